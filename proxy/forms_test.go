package proxy_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
)

func TestAFormsFieldsKeepTheirOrder(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		// sent returns all that the proxy writes to a host while that is used.
		sent := func(args []string, use func(*host)) string {
			h, written := r.newHost("ada"), new(testlog.Buffer)
			h.proxy = r.start(args...)
			must.Succeed(r, h.connect(&mcp.IOTransport{Reader: io.NopCloser(io.TeeReader(h.proxy.stdout, written)), Writer: h.proxy.stdin}, version))
			use(h)
			h.quit()
			return written.String()
		}
		ask := func(h *host) { h.expect("ask", nil, "hello ada") }
		server := newUpstream(r.folder, legacy)
		web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
		r.Cleanup(web.Close)
		r.release("first")
		r.release("second")
		for way, written := range map[string]string{
			"as a request": sent(append(r.child(never), legacy), ask),
			"in a result":  sent(append(r.child(never), stateless), ask),
			"over HTTP":    sent([]string{never, web.URL}, ask),
			"in a long call": sent(r.child(soon), func(h *host) {
				long := h.begin("ask", "a")
				r.release("a")
				h.expect("wait_for_task", long, "hello ada")
			}),
			"in the upstream's task": sent([]string{never, r.taskUpstream()}, func(h *host) { h.expect("twice", nil, "hello [ada ada]") }),
			"for a prompt": sent(append(r.child(never), stateless), func(h *host) {
				_, err := h.GetPrompt(r.ctx, &mcp.GetPromptParams{Name: "greet"})
				must.Succeed(r, err)
			}),
		} {
			if forms := strings.Count(written, "requestedSchema"); forms == 0 || strings.Count(written, string(nameForm)) != forms {
				r.Errorf("a form %s came as:\n%s", way, written)
			}
		}
	})
}
