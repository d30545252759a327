package agenttools_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// headerServer has a tool that returns the named headers of its request.
func headerServer(headers ...string) *mcp.Server {
	server := newServer(nil)
	server.AddTool(&mcp.Tool{Name: "headers", InputSchema: anyObject}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var values []string
		for _, name := range headers {
			values = append(values, fmt.Sprint(req.Extra.Header.Values(name)))
		}
		return fixture.Text(strings.Join(values, " ")), nil
	})
	return server
}

type staticOAuth struct{}

func (staticOAuth) TokenSource(context.Context) (oauth2.TokenSource, error) {
	return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "oauth"}), nil
}

func (staticOAuth) Authorize(context.Context, *http.Request, *http.Response) error {
	return errors.ErrUnsupported
}

// ownTransport is not the default one, whose connections every httptest.Server closes as it ends.
// That can fail a request of another test.
var ownTransport = new(http.Transport)

var clientWithKey = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return nil },
	Transport: clientrig.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("X-Key", "own")
		return ownTransport.RoundTrip(r)
	}),
}

func TestHeadersAndKeys(t *testing.T) {
	t.Setenv("AGENTTOOLS_KEY", "from-env\n")
	url := clientrig.Serve(t, streamable(headerServer("Authorization", "X-Key"), nil))
	for _, c := range []struct {
		server agenttools.HTTP
		want   string
	}{
		{agenttools.HTTP{Header: map[string]string{"x-key": " a "}}, "[] [a]"},
		{agenttools.HTTP{Header: map[string]string{"X-Key": " ", "Authorization": "Bearer "}}, "[] []"},
		{agenttools.HTTP{APIKey: "k", APIKeyEnv: "AGENTTOOLS_KEY"}, "[Bearer k] []"},
		{agenttools.HTTP{APIKey: "Bearer k"}, "[Bearer k] []"},
		{agenttools.HTTP{APIKeyEnv: "AGENTTOOLS_KEY"}, "[Bearer from-env] []"},
		{agenttools.HTTP{APIKey: "k", APIKeyHeader: "X-Key"}, "[] [k]"},
		{agenttools.HTTP{OAuth: staticOAuth{}}, "[Bearer oauth] []"},
		{agenttools.HTTP{Client: clientWithKey}, "[] [own]"},
	} {
		c.server.URL = url
		equal(t, text(t, t.Context(), open(t, &c.server, nil), "headers", ""), c.want)
	}
}

func TestSSE(t *testing.T) {
	ctx := begin(t)
	server := newServer(nil, "echo")
	sse := mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return server }, nil)
	url := clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		equal(t, r.Header.Get("Authorization"), "Bearer k")
		sse.ServeHTTP(w, r)
	}))
	for _, told := range []bool{true, false} {
		equal(t, text(t, ctx, open(t, &agenttools.HTTP{URL: url, SSE: told, APIKey: "k"}, nil), "echo", `{"a":1}`), `echo {"a":1}`)
	}
}

func TestNoRequestLeavesTheOrigin(t *testing.T) {
	ctx := begin(t)
	elsewhere := clientrig.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the other origin got a request with %v", r.Header)
	}))
	mux := http.NewServeMux()
	mux.Handle("/away", http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
	mux.Handle("/old", http.RedirectHandler("/new", http.StatusTemporaryRedirect))
	mux.Handle("/new", streamable(headerServer("X-Key"), nil))
	mux.HandleFunc("/sse", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "event: endpoint\ndata: "+elsewhere+"\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	url := clientrig.Serve(t, mux)
	for _, server := range []*agenttools.HTTP{
		{URL: url + "/away", APIKey: "k", APIKeyHeader: "X-Key"},
		{URL: url + "/away", Client: clientWithKey},
		{URL: url + "/sse", SSE: true, APIKey: "k"},
	} {
		failsWith(t, open(t, server, nil).Connect(ctx), "origin")
	}
	equal(t, text(t, ctx, open(t, &agenttools.HTTP{URL: url + "/old", APIKey: "k", APIKeyHeader: "X-Key"}, nil), "headers", ""), "[k]")
}

func TestHTTPFailuresSayWhatToCheck(t *testing.T) {
	ctx := begin(t)
	status := func(code int) string {
		return clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }))
	}
	hangUp := clientrig.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	for want, server := range map[string]*agenttools.HTTP{
		"401, so check the API key":   {URL: status(401)},
		"404, so check the URL":       {URL: status(404)},
		"that the server is running":  {URL: strings.Replace(hangUp, "//", "//u:secret@", 1) + "/mcp?key=secret"},
		"http://HOST/PATH":            {URL: "localhost/mcp?key=secret"},
		"AGENTTOOLS_UNSET has no API": {URL: hangUp, APIKeyEnv: "AGENTTOOLS_UNSET"},
		"OAuth works with neither":    {URL: hangUp, SSE: true, OAuth: staticOAuth{}},
	} {
		err := open(t, server, nil).Connect(ctx)
		failsWith(t, err, `MCP server "test"`, want)
		if _, ok := errors.AsType[*agenttools.ServerError](err); !ok || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want a ServerError with no secret", err)
		}
	}
}

func TestAFailedCallDoesNotShowTheURLsQuery(t *testing.T) {
	ctx := begin(t)
	url := clientrig.Serve(t, streamable(newServer(nil, "echo"), &mcp.StreamableHTTPOptions{Stateless: true})) + "/?key=secret"

	// The credentials are asked for once to choose the user, and then for the request.
	var failIn atomic.Int32
	tools := list(t, ctx, open(t, &agenttools.HTTP{URL: url, Credentials: func(context.Context) (agenttools.Credentials, error) {
		if failIn.Add(-1) == 0 {
			return agenttools.Credentials{}, errors.New("the token has expired")
		}
		return agenttools.Credentials{User: "alice"}, nil
	}}, nil))
	failIn.Store(2)
	_, err := tools.Call(ctx, "echo", nil)
	failsWith(t, err, "the token has expired", "?...")
	equal(t, strings.Contains(err.Error(), "secret"), false)

	calling, cancel := context.WithCancel(ctx)
	defer cancel()
	var interrupt atomic.Bool
	tools = list(t, ctx, open(t, &agenttools.HTTP{URL: url, Client: &http.Client{Transport: clientrig.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		if interrupt.Load() {
			cancel()
			return nil, context.Canceled
		}
		return ownTransport.RoundTrip(r)
	})}}, nil))
	interrupt.Store(true)
	if _, err := tools.Call(calling, "echo", nil); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want context.Canceled with no secret", err)
	}
}

func TestRevokedKeyIsAnErrorForTheProgram(t *testing.T) {
	ctx := begin(t)
	var revoked atomic.Bool
	handler := streamable(newServer(nil, "echo"), &mcp.StreamableHTTPOptions{Stateless: true})
	tools := list(t, ctx, open(t, &agenttools.HTTP{URL: clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if revoked.Load() {
			http.Error(w, `{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"bad token"}}`, http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))}, nil))
	revoked.Store(true)
	_, err := tools.Call(ctx, "echo", nil)
	failsWith(t, err, "check the API key")
}

type tokenKey struct{}

// as makes the calls of a context those of the user before the token's "~".
func as(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, tokenKey{}, token)
}

func credentialsFrom(ctx context.Context) (agenttools.Credentials, error) {
	token, _ := ctx.Value(tokenKey{}).(string)
	user, _, _ := strings.Cut(token, "~")
	return agenttools.Credentials{User: user, Token: token}, nil
}

func TestUsersShareNothing(t *testing.T) {
	ctx := begin(t)
	var owners sync.Map // session ID or cookie to user
	handler := mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server {
		server := headerServer("Authorization")
		addEcho(server, "only_"+userOf(r), nil)
		return server
	}, nil)
	url := clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, mark := range []string{r.Header.Get(wire.HeaderSession), r.Header.Get("Cookie")} {
			if owner, _ := owners.LoadOrStore(mark, userOf(r)); mark != "" && owner != userOf(r) {
				t.Errorf("%s sent %s's %s", userOf(r), owner, mark)
			}
		}
		http.SetCookie(w, &http.Cookie{Name: "user", Value: userOf(r)})
		handler.ServeHTTP(w, r)
	}))
	jar, _ := cookiejar.New(nil)
	c := open(t, &agenttools.HTTP{URL: url, Credentials: credentialsFrom, Client: &http.Client{Jar: jar}}, nil)
	var calls sync.WaitGroup
	for _, token := range []string{"a~1", "b~1", "a~2", "b~2", "a~3"} {
		calls.Go(func() {
			equal(t, text(t, as(ctx, token), c, "headers", ""), "[Bearer "+token+"]")
			equal(t, names(list(t, as(ctx, token), c)), "headers only_"+token[:1])
		})
	}
	calls.Wait()

	res, err := list(t, as(ctx, "a~1"), c).Call(as(ctx, "b~3"), "headers", nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, agenttools.Text(res), "[Bearer b~3]")
	failsWith(t, c.Connect(ctx), "User is empty")
}

func userOf(r *http.Request) string {
	user, _, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "~")
	return user
}

func TestIdleConnectionIsClosedAndReopened(t *testing.T) {
	ctx := begin(t)
	opened := make(chan *mcp.ServerSession, 8)
	tools := list(t, ctx, open(t, inMemory(newServer(nil, "echo"), opened), &agenttools.Options{IdleTimeout: time.Millisecond}))
	_ = clientrig.Receive(t, opened).Wait()
	if res, err := tools.Call(ctx, "echo", nil); err != nil || res.IsError {
		t.Errorf("got %v, %v", res, err)
	}
}

func TestNextCallWorksAfterAnHTTPServerRestarts(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"stateless", "stateful", "answers 400", "sse"} {
		t.Run(kind, func(t *testing.T) {
			ctx := begin(t)
			var (
				current atomic.Pointer[http.Handler]
				calls   *atomic.Int32
			)
			start := func(version string) {
				server := newServer(&mcp.ServerOptions{Instructions: version}, "echo")
				calls = counter(server, "tools/call")
				handler := streamable(server, &mcp.StreamableHTTPOptions{Stateless: kind == "stateless"})
				if kind == "sse" {
					handler = mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return server }, nil)
				}
				current.Store(&handler)
			}
			start("first")
			web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if kind == "answers 400" {
					w = badRequestForNotFound{w}
				}
				(*current.Load()).ServeHTTP(w, r)
			}))
			t.Cleanup(web.Close)
			client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
			c := open(t, &agenttools.HTTP{URL: web.URL, SSE: kind == "sse", Client: client}, nil)
			equal(t, text(t, ctx, c, "echo", ""), "echo {}")

			start("second")
			web.CloseClientConnections()
			if kind == "sse" {
				equal(t, c.Wait(ctx), nil)
			}
			equal(t, text(t, ctx, c, "echo", ""), "echo {}")
			equal(t, calls.Load(), 1)
			if kind != "stateless" { // nothing tells a client that such a server has restarted
				prompt, err := c.Prompt(ctx)
				must.Succeed(t, err)
				contains(t, prompt, "second")
			}
		})
	}
}

type badRequestForNotFound struct{ http.ResponseWriter }

func (w badRequestForNotFound) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w badRequestForNotFound) WriteHeader(code int) {
	if code == http.StatusNotFound {
		code = http.StatusBadRequest
	}
	w.ResponseWriter.WriteHeader(code)
}

func TestCallWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	ctx := begin(t)
	server := newServer(nil, "echo")
	calls := counter(server, "tools/call")
	handler := streamable(server, nil)
	var lose atomic.Bool
	c := open(t, &agenttools.HTTP{URL: clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && lose.CompareAndSwap(true, false) {
			handler.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	}))}, nil)
	tools := list(t, ctx, c)
	lose.Store(true)
	_, err := tools.Call(ctx, "echo", nil)
	failsWith(t, err, `MCP server "test"`)
	equal(t, calls.Load(), 1)
	equal(t, text(t, ctx, c, "echo", ""), "echo {}")
}
