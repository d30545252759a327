package tasktest_test

import (
	"net/http"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/tasktest"
)

func TestAResponseMayBeLeftOpen(t *testing.T) {
	tasktest.Run(t, func(t *testing.T, s *tasktest.Server) {
		s.Start("test", nil, func(*taskserver.Runtime) http.Handler { return http.NotFoundHandler() })
		resp, err := s.HTTPClient().Get("http://localhost/approve") //nolint:bodyclose // as after a t.Fatal
		must.Succeed(t, err)
		if resp.StatusCode != http.StatusNotFound {
			t.Errorf("got %s", resp.Status)
		}
	})
}
