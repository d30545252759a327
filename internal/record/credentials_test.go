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

type headersError struct {
	Header http.Header
	Tries  []*exchange
}

func (*headersError) Error() string { return "too many requests" }

func TestAStoredFailureHasNoCredentials(t *testing.T) {
	original := &headersError{
		Header: http.Header{"Retry-After": {"7"}, "Set-Cookie": {"session=secret"}},
		Tries:  []*exchange{nil, {http.Header{"authorization": {"Bearer secret"}}}},
	}
	stored := record.EncodeFailure(original, 1<<20)
	if strings.Contains(string(stored), "secret") || original.Header.Get("Set-Cookie") == "" {
		t.Errorf("stored %s, and left %+v", stored, original)
	}
	failure, err := record.DecodeFailure(stored)
	must.Succeed(t, err)
	if replayed, ok := errors.AsType[*headersError](failure.Replay(record.Doubts{})); !ok || replayed.Header.Get("Retry-After") != "7" {
		t.Errorf("replayed %+v", replayed)
	}
}
