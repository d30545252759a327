package tasktest

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

type clientKind struct {
	name, description string
	version           string
	tasks             bool
}

var (
	extension   = clientKind{"tasks", "a client with the tasks extension", wire.ExtensionVersion, true}
	clientKinds = []clientKind{
		extension,
		{"tasks-2025", "a client with the tasks of 2025-11-25", wire.LegacyVersion, true},
		{"no-tasks", "a client without tasks", wire.ExtensionVersion, false},
		{"no-tasks-2025", "a client of 2025-06-18", "2025-06-18", false},
	}
)

// A client makes one call.
type client struct {
	server  *Server
	session *mcp.ClientSession
	close   func()
}

func (c *Call) connect(user string) (*client, error) {
	s := c.server
	header := s.Header.Clone()
	if user != "" {
		header.Set("Authorization", "Bearer "+user)
	}
	transport := &mcp.StreamableClientTransport{Endpoint: "http://localhost" + mcpPath, HTTPClient: &http.Client{Transport: withHeader{s.web, header}}}
	sdk := mcp.NewClient(&mcp.Implementation{Name: "tasktest", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: c.ask,
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{
			Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{},
		}},
	})
	// Closing fails once the node has gone, and nothing is left to learn from that.
	if kind := s.path.client; !kind.tasks {
		session, err := sdk.Connect(context.Background(), transport, &mcp.ClientSessionOptions{ProtocolVersion: kind.version})
		return &client{s, session, func() { _ = session.Close() }}, err
	}
	sdk.AddSendingMiddleware(s.holdIdlePolls)
	session, err := taskclient.Connect(context.Background(), sdk, transport, &taskclient.Options{Protocol: s.path.client.version, RequestTimeout: maxWait})
	if err != nil {
		return nil, err
	}
	return &client{s, session.ClientSession, func() { _ = session.Close() }}, nil
}

type withHeader struct {
	next   http.RoundTripper
	header http.Header
}

func (h withHeader) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	for name, values := range h.header {
		req.Header[http.CanonicalHeaderKey(name)] = values
	}
	return h.next.RoundTrip(req)
}

// holdIdlePolls is client middleware that delays each tasks/get until something has changed
// since the last. Otherwise a day of polls on the fake clock would take seconds of real time.
func (s *Server) holdIdlePolls(next mcp.MethodHandler) mcp.MethodHandler {
	last := make(chan (<-chan struct{}), 1) // holds a channel that is closed at the first change since the last poll
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if method != wire.MethodGet {
			return next(ctx, method, req)
		}
		select {
		case changed := <-last:
			awaitChange(ctx, changed)
		default:
		}
		changed := s.nextChange()
		res, err := next(ctx, method, req)
		if err == nil {
			select {
			case last <- changed:
			default:
			}
		}
		return res, err
	}
}

// awaitChange gives up after an hour, since a task's retention ends with no write to tell of it.
func awaitChange(ctx context.Context, changed <-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	chans.Await(ctx, changed)
}

// fallbackHandle finds the handle in the text that a call returns after Options.FallbackAfter.
var fallbackHandle = regexp.MustCompile(`^The call to .* is still running; .* Its handle is (\w+)\.`)

// call returns the tool's result. It follows a handle from Options.FallbackAfter as a model would.
func (c *client) call(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	var handle map[string]string
	for {
		changed := c.server.nextChange()
		res, err := c.session.CallTool(ctx, params)
		if ctx.Err() != nil && handle != nil {
			_, err = c.session.CallTool(context.WithoutCancel(ctx), &mcp.CallToolParams{Name: "cancel_task", Arguments: handle})
			return nil, errors.Join(ctx.Err(), err)
		}
		found := fallbackHandle.FindStringSubmatch(describe(res, err).Text)
		if found == nil || c.server.opts.FallbackAfter == 0 {
			return res, err
		}
		handle = map[string]string{"handle": found[1]}
		params = &mcp.CallToolParams{Name: "wait_for_task", Arguments: handle}
		awaitChange(ctx, changed)
	}
}

// requiresTasks reports whether err is the refusal of a tool that is marked Required.
func requiresTasks(err error) bool {
	refusal := shim.ServerError(err)
	if refusal == nil {
		return false
	}
	return refusal.Code == jsonrpc.CodeMethodNotFound || strings.Contains(string(refusal.Data), wire.Extension)
}

// describe turns a call's outcome into a Result.
func describe(res *mcp.CallToolResult, err error) Result {
	if errors.Is(err, context.Canceled) || errors.Is(err, taskclient.ErrCancelled) {
		return Result{Text: "cancelled", IsError: true}
	} else if failure := shim.ServerError(err); failure != nil {
		return Result{Text: failure.Message, IsError: true}
	} else if err != nil {
		return Result{Text: err.Error(), IsError: true}
	}
	var items []string
	for _, content := range res.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			items = append(items, text.Text)
		} else {
			items = append(items, asJSON(content))
		}
	}
	result := Result{Text: strings.Join(items, "\n"), IsError: res.IsError}
	if res.StructuredContent != nil {
		result.Structured = asJSON(res.StructuredContent)
	}
	return result
}

func asJSON(decoded any) string {
	encoded, _ := json.Marshal(decoded) // it came from JSON
	return string(encoded)
}
