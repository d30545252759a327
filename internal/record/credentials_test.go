package record_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

type exchange struct{ Sent http.Header }

// JSON has the fields of an embedded struct, even if its type is not exported.
type redirect struct{ exchange }

type headersError struct {
	Header http.Header
	Tries  []*exchange
	Last   redirect
}

func (*headersError) Error() string { return "too many requests" }

func TestAStoredFailureHasNoCredentials(t *testing.T) {
	original := &headersError{
		Header: http.Header{"Retry-After": {"7"}, "Set-Cookie": {"session=secret"}},
		Tries:  []*exchange{nil, {http.Header{"authorization": {"Bearer secret"}}}},
		Last:   redirect{exchange{http.Header{"Cookie": {"session=secret"}}}},
	}
	stored := record.EncodeFailure(original, 1<<20)
	if strings.Contains(string(stored), "secret") || original.Header.Get("Set-Cookie") == "" {
		t.Errorf("stored %s, and left %+v", stored, original)
	}
	failure, err := record.DecodeFailure(stored)
	must.Succeed(t, err)
	if replayed, ok := errors.AsType[*headersError](failure.Replay(record.ReplayHooks{})); !ok || replayed.Header.Get("Retry-After") != "7" {
		t.Errorf("replayed %+v", replayed)
	}
}
