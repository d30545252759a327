package proxy_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
)

var signingKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// issuer returns the flags with which a proxy takes the tokens that sign makes.
func (r rig) issuer() (flags []string, sign func(user string) string) {
	key, err := signingKey()
	must.Succeed(r, err)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"1","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	}))
	r.Cleanup(keys.Close)
	return []string{"--jwks", keys.URL, "--issuer", keys.URL, "--audience", "proxy"}, func(user string) string {
		token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{"iss": keys.URL, "aud": "proxy", "sub": user, "exp": time.Now().Add(time.Hour).Unix()})
		token.Header["kid"] = "1"
		signed, err := token.SignedString(key)
		must.Succeed(r, err)
		return signed
	}
}

func TestEachUserHasTheirOwnChildTasksAndQuestions(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		flags, sign := r.issuer()
		p, url := r.listen(r.child(append(flags, soon, "--max-users=2")...)...)
		ada, bo := r.http(version, url, "ada", sign("ada")), r.http(version, url, "bo", sign("bo"))
		if pid := ada.childPID(); pid == bo.childPID() || pid != r.http(version, url, "ada", sign("ada")).childPID() {
			r.Error("each user should have one child")
		}
		adas, bos := ada.begin("ask", "ada"), bo.begin("ask", "bo")
		bo.expect("wait_for_task", adas, "not found")
		bo.expect("cancel_task", adas, "not found")
		if list := bo.call("list_task_handles", nil); strings.Contains(list, adas.Handle) || !strings.Contains(list, bos.Handle) {
			r.Errorf("bo's list is %q", list)
		}
		r.release("ada")
		r.release("bo")
		bo.expect("wait_for_task", bos, "hello bo")
		ada.expect("wait_for_task", adas, "hello ada")
		if bo.heard.Has("Who? ada") || ada.heard.Has("Who? bo") {
			r.Errorf("ada heard %q, and bo %q", ada.heard, bo.heard)
		}
		must.FailWith(r, r.newHost("cy").connect(overHTTP(url, sign("cy")), version), "limit of 2 users")

		if got := ada.call("crash", nil); !strings.Contains(got, inPart) || strings.Contains(got, "cheese") {
			r.Errorf("a user was told %q", got)
		}
		r.awaitIn(p.stderr, "out of cheese")
	})
}

func TestAnIdleUserMakesRoom(t *testing.T) {
	r := newRig(t)
	flags, sign := r.issuer()
	_, url := r.listen(r.child(append(flags, soon, "--max-users=1", "--idle-timeout=200ms")...)...)
	ada := r.http(legacy, url, "ada", sign("ada"))
	first, long := ada.childPID(), ada.begin("write", "a")
	r.sees("start a", 1)
	chans.Sleep(r.ctx, 500*time.Millisecond) // past the idle timeout, which must spare a user whose task is running
	must.FailWith(t, r.newHost("bo").connect(overHTTP(url, sign("bo")), legacy), "limit of 1 users")
	r.release("a")
	r.until("room for bo", func() bool { return r.newHost("bo").connect(overHTTP(url, sign("bo")), legacy) == nil })
	ada.expect("wait_for_task", long, "did a") // which needs no child
	r.until("room for ada again", func() bool { return !strings.Contains(ada.call("pid", nil), "limit") })
	if ada.childPID() == first {
		t.Errorf("ada still has the child %d", first)
	}
}

func (r rig) status(url string, header ...string) int {
	r.Helper()
	const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"a","version":"1"}}}`
	req, err := http.NewRequestWithContext(r.ctx, http.MethodPost, url, strings.NewReader(initialize))
	must.Succeed(r, err)
	for header = append(header, "Content-Type", "application/json", "Accept", "application/json, text/event-stream"); len(header) > 0; header = header[2:] {
		req.Header.Set(header[0], header[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := ownTransport.RoundTrip(req)
	must.Succeed(r, err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	must.Succeed(r, err)
	return resp.StatusCode
}

const listenToken = "the-token-for-hosts"

func TestWhoMayConnect(t *testing.T) {
	r := newRig(t)
	_, open := r.listen(r.child()...)
	_, guarded := r.with("MCPTASKS_LISTEN_TOKEN=" + listenToken).listen(r.child()...)
	for _, c := range []struct {
		url    string
		header []string
		want   int
	}{
		{open, nil, http.StatusOK},
		{open, []string{"Origin", "https://foreign.example"}, http.StatusForbidden},
		{open, []string{"Host", "foreign.example"}, http.StatusForbidden},
		{guarded, nil, http.StatusUnauthorized},
		{guarded, []string{"Authorization", "Bearer proxy"}, http.StatusUnauthorized},
		{guarded, []string{"Authorization", "Bearer " + listenToken}, http.StatusOK},
		{guarded, []string{"Authorization", "Bearer " + listenToken, "Origin", "https://foreign.example"}, http.StatusForbidden},
	} {
		if got := r.status(c.url, c.header...); got != c.want {
			t.Errorf("%q got %d, want %d", c.header, got, c.want)
		}
	}
	if got := r.http(legacy, guarded, "ada", listenToken).call("surroundings", nil); strings.Contains(got, listenToken) || !strings.Contains(got, r.home) {
		t.Error("a child should have the proxy's environment, but for its token")
	}
}

func TestNoCallersTokenGoesUpstream(t *testing.T) {
	eachCase(t, []string{legacy, stateless}, func(r rig, version string) {
		server, headers := newUpstream(r.folder), new(testlog.Buffer)
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: version == stateless})
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprintln(headers, req.Header)
			handler.ServeHTTP(w, req)
		}))
		r.Cleanup(web.Close)
		_, url := r.listen(never, "--listen-token", listenToken, "--token", "the-upstreams", web.URL)
		h := r.http(version, url, "ada", listenToken)
		h.expect("ask", nil, "hello ada")
		if got := h.call("surroundings", nil) + headers.String(); strings.Contains(got, listenToken) || !strings.Contains(got, "Bearer the-upstreams") {
			r.Errorf("the upstream saw %s", headers)
		}
	})
}

// Each of these is refused before anything listens or is opened.
func TestBadFlags(t *testing.T) {
	r := newRig(t)
	for flags, want := range map[string]string{
		"--listen :0":        "anyone who can reach",
		"--listen 0.0.0.0:0": "anyone who can reach",
		"--listen 127.0.0.1:0 --url https://example.com":    "anyone who can reach",
		"--listen 127.0.0.1:0 --listen-token short":         "at least 16",
		"--listen 127.0.0.1:0 --issuer i --audience a":      "give all three",
		"--listen 127.0.0.1:0 --db postgres://127.0.0.1:1/": "give --service",
		"--listen 8080": "such as localhost:8080",
		"--issuer i":    "need --listen",
		"--after 0":     "above zero",
	} {
		p := r.start(r.child(strings.Fields(flags)...)...)
		if err := p.Wait(); p.ProcessState.ExitCode() != 2 || !strings.Contains(p.stderr.String(), want) {
			t.Errorf("%s ended with %v and %q, want %q", flags, err, p.stderr, want)
		}
	}
}

func TestNodesSharePostgresAndRedis(t *testing.T) {
	r := newRig(t)
	r = r.with("MCPTASKS_DB="+testenv.Postgres(t), "MCPTASKS_BUS="+testenv.Redis(t), "MCPTASKS_LISTEN_TOKEN="+listenToken)
	migrate := exec.Command(command(t), "migrate", "up")
	migrate.Env = r.env
	must.Succeed(t, migrate.Run())
	args := r.child(soon, "--service=shared", "--grace=0s")
	first, url := r.listen(args...)
	_, otherURL := r.listen(args...)
	one, other := r.http(stateless, url, "ada", listenToken), r.http(legacy, otherURL, "ada", listenToken)

	asking, moving := one.begin("ask", "asking"), one.begin("read", "moving")
	r.release("asking")
	other.expect("wait_for_task", asking, "hello ada")
	r.sees("start moving", 1)
	must.Succeed(t, first.Process.Signal(syscall.SIGTERM))
	must.Succeed(t, first.Wait())
	r.sees("start moving", 2)
	r.release("moving")
	other.expect("wait_for_task", moving, "did moving")
}
