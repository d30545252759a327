package record_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskstore"
)

// rewriters each decode a kind of record, and encode it again. They return nil if it does
// not decode.
var rewriters = map[string]func(stored []byte) ([]byte, error){
	"call": func(stored []byte) ([]byte, error) {
		call, err := record.DecodeCall(stored)
		if err != nil {
			return nil, nil
		}
		if call.DescribeClient(nil).Capabilities == nil {
			return nil, errors.New("the client has no capabilities")
		}
		call.Limits.Input, call.Value = math.MaxInt, call.Value[:min(len(call.Value), 1024)] // only encoding has limits
		return call.Encode()
	},
	"round": func(stored []byte) ([]byte, error) {
		round, err := record.DecodeRound(stored)
		if err != nil {
			return nil, nil
		}
		return round.Encode()
	},
	"entry": func(stored []byte) ([]byte, error) {
		entry, err := record.DecodeEntry(stored)
		if err != nil {
			return nil, nil
		}
		encoded, err := entry.Encode()
		return encoded.Head, err
	},
	"result": func(stored []byte) ([]byte, error) {
		result, err := record.DecodeResult(stored)
		if err != nil {
			return nil, nil
		}
		return record.EncodeResult(result)
	},
	"report": func(stored []byte) ([]byte, error) {
		result, err := record.DecodeReport(stored)
		if err != nil {
			return record.ReportError(err), nil
		}
		encoded, err := record.EncodeResult(result)
		return record.ReportResult(encoded), err
	},
	"error": func(stored []byte) ([]byte, error) {
		encoded, _ := record.EncodeError(record.ErrorOf(&taskstore.Task{Status: taskstore.Failed, Outcome: stored}))
		return encoded, nil
	},
}

// Whatever a damaged row holds, a decoder refuses it, or gives a record that can be stored
// and read again.
func FuzzDecoders(f *testing.F) {
	call, err := fullCall().Encode()
	must.Succeed(f, err)
	result, err := record.EncodeResult(fullResult())
	must.Succeed(f, err)
	for _, seed := range []string{
		string(call), string(result), string(record.ReportResult(result)), string(record.ReportError(errDeclined)),
		`{"state":"/w==","keys":["a"],"pauses":1}`, `{"code":1,"message":"no","data":[1]}`,
		`{"name":"s","try":1,"result":{"text":"x"},"failed":true,"questions":[1],"inner":{"step t":1}}`,
		`{"meta":{"io.modelcontextprotocol/clientCapabilities":{"roots":{}},"io.modelcontextprotocol/clientInfo":null}}`,
		`{"content":[{"type":"resource","resource":{"uri":"a"}},{"type":"resource_link","uri":"a"},{"type":"audio"}]}`,
		"", "null", `{"content":[null]}`, `{"inputResponses":{"a":null}}`, `{"inputRequests":{"a":null}}`, `{"result":null}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		for kind, rewrite := range rewriters {
			var versions [3][]byte // the first may still be spelled as it came
			for i, previous := 0, stored; i < len(versions); i++ {
				next, err := rewrite(previous)
				if err != nil || next == nil && i > 0 {
					t.Fatalf("as a %s, %q cannot be read and stored again: %v", kind, previous, err)
				}
				if versions[i], previous = next, next; next == nil {
					break
				}
			}
			if !bytes.Equal(versions[1], versions[2]) {
				t.Fatalf("as a %s, %q became %q", kind, versions[1], versions[2])
			}
		}
	})
}

// Whatever a stored failure holds, a handler can look into it, and an outer step can fail with it.
func FuzzFailure(f *testing.F) {
	for _, err := range ordinaryErrors(f) {
		f.Add([]byte(record.EncodeFailure(err, record.DefaultMaxResult)))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		if _, err := record.DecodeFailure(stored); err != nil {
			return
		}
		replayed := replayStored(t, stored).err
		observe(replayed)
		outer := fmt.Errorf("outer: %w", replayed)
		if got := replayOf(t, outer).err.Error(); got != outer.Error() {
			t.Errorf("got %q, want %q", got, outer)
		}
	})
}
