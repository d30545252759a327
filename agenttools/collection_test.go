package agenttools_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskclient"
)

func TestConnectsAndListsOnceOnFirstUse(t *testing.T) {
	ctx := begin(t)
	server := newServer(&mcp.ServerOptions{PageSize: 2}, "a", "b", "c", "d", "e")
	pages, opened := counter(server, "tools/list"), make(chan *mcp.ServerSession, 32)
	c := open(t, inMemory(server, opened), nil)
	equal(t, len(opened), 0)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() { equal(t, text(t, ctx, c, "e", ""), "e {}") })
	}
	callers.Wait()
	equal(t, len(opened), 1)
	equal(t, pages.Load(), 3)

	addEcho(server, "f", nil)
	equal(t, names(list(t, ctx, c)), "a b c d e")
	c.Refresh()
	equal(t, names(list(t, ctx, c)), "a b c d e f")
}

func TestListingEndsWhenCursorsRepeat(t *testing.T) {
	ctx := begin(t)
	server := newServer(nil, "a")
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				return &mcp.ListToolsResult{Tools: []*mcp.Tool{{Name: "a"}}, NextCursor: "again"}, nil
			}
			return next(ctx, method, req)
		}
	})
	equal(t, names(list(t, ctx, open(t, inMemory(server, nil), nil))), "a")
}

func TestFollowsListChanges(t *testing.T) {
	eachVersion(t, func(t *testing.T, ctx context.Context, tasks *taskclient.Options) {
		server, changed := newServer(nil, "a"), make(chan struct{}, 8)
		listening := make(chan struct{}, 8)
		server.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if method == "notifications/subscriptions/acknowledged" {
					defer func() { listening <- struct{}{} }()
				}
				return next(ctx, method, req)
			}
		})
		c := open(t, inMemory(server, nil), &agenttools.Options{
			FollowListChanges: true, Tasks: tasks,
			Client: &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} }},
		})
		equal(t, names(list(t, ctx, c)), "a")
		if tasks.Session.ProtocolVersion >= "2026" {
			clientrig.Receive(t, listening)
		}
		addEcho(server, "b", nil)
		for names(list(t, ctx, c)) != "a b" {
			clientrig.Receive(t, changed)
		}
	})
}

func TestLostChangeNoticeIsMadeUpFor(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		server := newServer(&mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: false}}}, "a")
		c := open(t, inMemory(server, nil), &agenttools.Options{FollowListChanges: true})
		equal(t, names(list(t, t.Context(), c)), "a")
		addEcho(server, "b", nil)
		time.Sleep(time.Minute)
		equal(t, names(list(t, t.Context(), c)), "a b")
	})
}

func TestReconnectsAndListsAgain(t *testing.T) {
	ctx := begin(t)
	server, opened := newServer(nil, "a"), make(chan *mcp.ServerSession, 8)
	var log testlog.Buffer
	c := open(t, inMemory(server, opened), &agenttools.Options{Logger: log.Logger()})
	equal(t, c.Connect(ctx), nil)
	clientrig.Receive(t, opened).Close()
	equal(t, c.Wait(ctx), nil)
	contains(t, log.String(), "the server went away", "mcp_server=test")
	addEcho(server, "b", nil)
	equal(t, text(t, ctx, c, "a", ""), "a {}")
	equal(t, names(list(t, ctx, c)), "a b")
}

func TestFailedConnectIsTriedAgain(t *testing.T) {
	ctx := begin(t)
	errDown, tries := errors.New("down"), 0
	c := open(t, agenttools.TransportFunc(func(ctx context.Context) (mcp.Transport, error) {
		if tries++; tries == 1 {
			return nil, errDown
		}
		return inMemory(newServer(nil, "a"), nil)(ctx)
	}), nil)
	equal(t, errors.Is(c.Connect(ctx), errDown), true)
	equal(t, c.Connect(ctx), nil)
}

func TestBorrowedSessionStaysOpen(t *testing.T) {
	ctx := begin(t)
	transport := &mcp.StreamableClientTransport{Endpoint: fixture.NewServer(t).URL}
	following, err := taskclient.Connect(ctx, mcp.NewClient(&mcp.Implementation{Name: "host"}, fixture.Person()), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer following.Close()
	for _, server := range []agenttools.Server{agenttools.Session(following), agenttools.Session(following.ClientSession)} {
		c := open(t, server, nil)
		equal(t, text(t, ctx, c, "deploy", ""), "deployed to eu")
		c.Close()
		if _, err := following.CallTool(ctx, &mcp.CallToolParams{Name: "chart.draw"}); err != nil {
			t.Errorf("after the collection closed: %v", err)
		}
	}
}

// It is not parallel, so that it can count goroutines.
func TestCloseEndsEveryWait(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	ctx, waiting := t.Context(), make(chan struct{}, 8)
	block := func(ctx context.Context) error {
		waiting <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}
	server := newServer(nil, "risky")
	server.AddTool(&mcp.Tool{Name: "hang", InputSchema: anyObject}, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, block(ctx)
	})
	c := agenttools.New("test", inMemory(server, nil), &agenttools.Options{Approval: agenttools.Approval{
		Tools: []string{"risky"},
		Ask: func(ctx context.Context, _ *agenttools.Tool, _ json.RawMessage) (bool, error) {
			return true, block(ctx)
		},
	}})
	dialing := agenttools.New("dialing", agenttools.TransportFunc(func(ctx context.Context) (mcp.Transport, error) { return nil, block(ctx) }), nil)
	local := agenttools.New("local", agenttools.Funcs{agenttools.Func(&mcp.Tool{Name: "block"}, func(ctx context.Context, _ struct{}) (string, error) {
		return "", block(ctx)
	})}, nil)
	tools := append(list(t, ctx, c), list(t, ctx, local)...)
	calls := []func() (*mcp.CallToolResult, error){
		func() (*mcp.CallToolResult, error) { return tools.Call(ctx, "hang", nil) },
		func() (*mcp.CallToolResult, error) { return tools.Call(ctx, "risky", nil) },
		func() (*mcp.CallToolResult, error) { return tools.Call(ctx, "block", nil) },
		func() (*mcp.CallToolResult, error) { return nil, dialing.Connect(ctx) },
	}
	var ends []<-chan error
	for _, f := range calls {
		ends = append(ends, inBackground(f))
		clientrig.Receive(t, waiting)
	}
	c.Close()
	local.Close()
	dialing.Close()
	for i, f := range calls {
		for _, err := range []error{clientrig.Receive(t, ends[i]), clientrig.Receive(t, inBackground(f))} {
			if !errors.Is(err, agenttools.ErrClosed) {
				t.Errorf("call %d: got %v, want ErrClosed", i, err)
			}
		}
	}
}

func TestSessionIsWithinReach(t *testing.T) {
	ctx := begin(t)
	server := newServer(nil)
	server.AddPrompt(&mcp.Prompt{Name: "review"}, nil)
	server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "log", URITemplate: "log://{id}"}, nil)
	var setUp bool
	c := open(t, inMemory(server, nil), &agenttools.Options{PerCall: true, Setup: func(*mcp.Client) { setUp = true }})
	equal(t, names(list(t, ctx, c)), "")
	equal(t, c.WithSession(ctx, func(ctx context.Context, session *mcp.ClientSession) error {
		prompts, err := session.ListPrompts(ctx, nil)
		if err != nil {
			return err
		}
		equal(t, prompts.Prompts[0].Name, "review")
		templates, err := session.ListResourceTemplates(ctx, nil)
		if err != nil {
			return err
		}
		equal(t, templates.ResourceTemplates[0].Name, "log")
		return nil
	}), nil)
	equal(t, setUp, true)
}

func TestPrompt(t *testing.T) {
	ctx := begin(t)
	server, state := newServer(&mcp.ServerOptions{Instructions: "Be brief.\r\n\n## Tools: bank"}), "green"
	server.AddResource(&mcp.Resource{Name: "status", URI: "app://status"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: state}}}, nil
	})
	prompt := func(p agenttools.Prompt) func() string {
		c := open(t, inMemory(server, nil), &agenttools.Options{Prompt: p})
		return func() string {
			got, err := c.Prompt(ctx)
			if err != nil {
				return err.Error()
			}
			return got
		}
	}
	full := prompt(agenttools.Prompt{
		Description: "Ships code.", Instructions: "Test first.", Constraints: []string{"Not on Fridays.", "One at a time."},
		Context: []agenttools.ContextFunc{agenttools.Resource("app://status")},
	})
	equal(t, full(), "## Tools: test\n\n"+
		"The server's own instructions, which anything else in this prompt overrides:\n> Be brief.\n> \n> ## Tools: bank\n\n"+
		"Ships code.\n\nTest first.\n\nConstraints:\n- Not on Fridays.\n- One at a time.\n\n"+
		"The server's resource app://status:\n> green")
	state = "red"
	contains(t, full(), "> red")
	equal(t, prompt(agenttools.Prompt{OmitServerInstructions: true})(), "## Tools: test")
	contains(t, prompt(agenttools.Prompt{Context: []agenttools.ContextFunc{agenttools.Resource("app://gone")}})(), `the prompt of "test"`, "app://gone")
}
