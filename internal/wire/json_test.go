package wire

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func FuzzUnmarshalReadsATaskAsTheStandardLibraryDoes(f *testing.F) {
	for _, seed := range []string{
		`{"taskId":"a","STATUS":"working","ttl":null,"ttlMs":1e3,"createdAt":"2026-01-01T00:00:00Z","lastUpdatedAt":7,"_meta":{"a":[1]}}`,
		`{"result":{"content":[{"text":"\"\\"}]},"error":{"code":1,"message":"\ud800","data":null},"inputRequests":null}`,
		`{"taskId":1,"status":"failed"}`, `{"taskId":"a"} x`, `null`, ``, strings.Repeat("[", 1<<20),
		`{"result":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + `}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want ReceivedTask
		wantErr := json.Unmarshal(data, &want)
		got, err := Unmarshal[ReceivedTask](data)
		if diff := cmp.Diff(want, got); diff != "" || (err == nil) != (wantErr == nil) {
			t.Errorf("the error is %v, want %v: %s", err, wantErr, diff)
		}
	})
}

func TestIsShallowCountsDepthOutsideStrings(t *testing.T) {
	many := strings.Repeat("[", 1001)
	for text, want := range map[string]bool{
		many[1:]: true, many: false, strings.Repeat("[]", 2000): true, `"` + many: true, `"\"` + many: true, `"\\"` + many: false,
	} {
		if IsShallow([]byte(text)) != want {
			t.Errorf("%.10s: want %v", text, want)
		}
	}
}
