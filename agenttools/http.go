package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
)

// An HTTP is a server on streamable HTTP, or on the older SSE transport. No
// request goes to another origin than that of URL, so neither does a credential.
type HTTP struct {
	URL string
	// SSE chooses the transport of protocol 2024-11-05. Without it, that transport is
	// tried only if the server refuses the newer one.
	SSE bool

	// Header is added to every request. Blank values are left out.
	Header map[string]string
	// APIKey is sent as a bearer token.
	APIKey string
	// APIKeyEnv names the environment variable to read if APIKey is empty.
	APIKeyEnv string
	// APIKeyHeader names a header to carry the key as it is, such as X-API-Key.
	APIKeyHeader string
	// Credentials says whom a call is for. Each user has a connection and a list
	// of tools of their own. It is called again for every request, with the values
	// of the call's context, so it can renew a token during a long task.
	Credentials func(ctx context.Context) (Credentials, error)
	// OAuth authorizes requests. It needs streamable HTTP, and serves one user.
	OAuth auth.OAuthHandler

	// Client sends the requests.
	Client *http.Client
	// These are passed to the [mcp.StreamableClientTransport].
	MaxRetries           int
	MaxEventSize         int
	DisableStandaloneSSE bool

	// Tools narrows the tools, as an entry of a configuration file does.
	Tools ToolFilter
}

// Credentials are those of one user.
type Credentials struct {
	// User tells users apart, and is not sent. It must not be empty.
	User string
	// Token replaces [HTTP.APIKey], and is sent in the same way.
	Token string
	// Header adds to [HTTP.Header].
	Header map[string]string
}

func parseEndpoint(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL must be of the form http://HOST/PATH or https://HOST/PATH")
	}
	return u, nil
}

func (h *HTTP) open(user string) (*backend, error) {
	endpoint, err := parseEndpoint(h.URL)
	if err != nil {
		return nil, err
	}
	if h.OAuth != nil && (h.SSE || h.Credentials != nil) {
		return nil, errors.New("HTTP.OAuth works with neither SSE nor Credentials")
	}
	key := h.APIKey
	if blank(key) && h.APIKeyEnv != "" {
		if key = os.Getenv(h.APIKeyEnv); blank(key) {
			return nil, fmt.Errorf("the environment variable %s has no API key", h.APIKeyEnv)
		}
	}
	var client http.Client
	if h.Client != nil {
		client = *h.Client
	}
	if h.Credentials != nil && client.Jar != nil {
		client.Jar, _ = cookiejar.New(nil) // cookies are credentials too; New never fails
	}
	rt := &authorizer{server: h, origin: endpoint, user: user, header: http.Header{}, next: client.Transport}
	if rt.next == nil {
		rt.next = shim.PooledTransport()
	}
	h.setHeaders(rt.header, h.Header, key)
	client.Transport = rt
	if h.SSE {
		return &backend{transport: &mcp.SSEClientTransport{Endpoint: endpoint.String(), HTTPClient: &client, MaxEventSize: h.MaxEventSize}}, nil
	}
	return &backend{transport: &mcp.StreamableClientTransport{
		Endpoint: endpoint.String(), HTTPClient: &client, OAuthHandler: h.OAuth,
		MaxRetries: h.MaxRetries, MaxEventSize: h.MaxEventSize, DisableStandaloneSSE: h.DisableStandaloneSSE,
	}}, nil
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func (h *HTTP) setHeaders(to http.Header, from map[string]string, key string) {
	for name, value := range from {
		// A bare scheme is what "Bearer ${TOKEN}" leaves of an empty token.
		if value = strings.TrimSpace(value); value != "" && value != "Bearer" {
			to.Set(strings.TrimSpace(name), value)
		}
	}
	if key = strings.TrimSpace(key); key == "" {
		return
	}
	name := cmp.Or(h.APIKeyHeader, "Authorization")
	if h.APIKeyHeader == "" && !strings.HasPrefix(key, "Bearer ") {
		key = "Bearer " + key
	}
	to.Set(name, key)
}

func (h *HTTP) credentials(ctx context.Context) (Credentials, error) {
	creds, err := h.Credentials(ctx)
	if err == nil && creds.User == "" {
		err = errors.New("the User is empty, and users must not share a connection")
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("choosing credentials: %w", err)
	}
	return creds, nil
}

func (h *HTTP) advise(e *ServerError, status int) {
	endpoint, err := parseEndpoint(h.URL)
	if err != nil {
		return
	}
	address := endpoint.Scheme + "://" + endpoint.Host
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		e.advice = fmt.Sprintf("%s answered %d, so check the API key or other credentials", address, status)
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusOK:
		e.advice = fmt.Sprintf("%s answered %d, so check the URL's path", address, status)
	default:
		e.advice = "check the settings for " + address + ", and that the server is running there"
	}
}

// An authorizer adds one connection's credentials to its requests.
type authorizer struct {
	server *HTTP
	origin *url.URL
	user   string
	header http.Header
	next   http.RoundTripper
}

func (a *authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	authorized, err := a.authorize(req)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	resp, err := a.next.RoundTrip(authorized)
	if trace, ok := req.Context().Value(httpTraceKey{}).(*httpTrace); ok {
		trace.record(req, resp)
	}
	return resp, err
}

func (a *authorizer) authorize(req *http.Request) (*http.Request, error) {
	// Refuse a redirect or an SSE endpoint on another origin. Leaving out our headers would not be
	// enough, as the caller's transport may add credentials of its own.
	if !sameOrigin(a.origin, req.URL) {
		return nil, fmt.Errorf("the server points to another origin, %s://%s; if you trust it, use that in the URL", req.URL.Scheme, req.URL.Host)
	}
	if len(a.header) == 0 && a.server.Credentials == nil {
		return req, nil
	}
	req = req.Clone(req.Context())
	for name, values := range a.header {
		if req.Header[name] == nil { // the protocol's own headers, and OAuth's, win
			req.Header[name] = values
		}
	}
	if a.server.Credentials != nil {
		creds, err := a.server.credentials(req.Context())
		if err != nil {
			return nil, err
		}
		if creds.User != a.user {
			return nil, errors.New("the request's context names another user than its connection's")
		}
		a.server.setHeaders(req.Header, creds.Header, creds.Token)
	}
	return req, nil
}

// sameOrigin also allows the upgrade from http to https on the default ports.
func sameOrigin(from, to *url.URL) bool {
	ports := map[string]string{"http": "80", "https": "443"}
	fromPort, toPort := cmp.Or(from.Port(), ports[from.Scheme]), cmp.Or(to.Port(), ports[to.Scheme])
	return strings.EqualFold(from.Hostname(), to.Hostname()) &&
		(from.Scheme == to.Scheme && fromPort == toPort || to.Scheme == "https" && fromPort == "80" && toPort == "443")
}

// An httpTrace records what became of one operation's HTTP requests, which the
// SDK's errors do not tell.
type httpTrace struct {
	sent   atomic.Bool
	status atomic.Int32 // of the last request, or 0 if it had no response
}

type httpTraceKey struct{}

func (t *httpTrace) record(req *http.Request, resp *http.Response) {
	if req.Method == http.MethodDelete { // closing a session is no part of an operation
		return
	}
	status := 0
	if resp != nil {
		status = resp.StatusCode
	}
	t.sent.Store(true)
	t.status.Store(int32(status))
}

func (t *httpTrace) unauthorized() bool {
	status := t.status.Load()
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}
