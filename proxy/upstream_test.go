package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// With this as its first argument, the test binary is an upstream on stdio. The second is its folder.
const asUpstream = "upstream"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == asUpstream {
		fmt.Println("a banner that is not MCP")
		server := newUpstream(folder(os.Args[2]), os.Args[3:]...)
		_ = server.Run(context.Background(), &mcp.StdioTransport{}) // it ends with its input, however that ends
		return
	}
	testenv.Main(m)
}

// A folder is how a test and its upstream's tools see and release each other.
type folder string

func (f folder) note(event string) {
	file, err := os.OpenFile(filepath.Join(string(f), "events"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil { // or else the test has ended
		defer file.Close()
		fmt.Fprintln(file, event)
	}
}

func (f folder) count(event string) int {
	events, _ := os.ReadFile(filepath.Join(string(f), "events")) // there is no file before the first
	return strings.Count(string(events), event+"\n")
}

func (f folder) await(ctx context.Context, event string, times int) bool {
	for f.count(event) < times {
		if !chans.Sleep(ctx, 5*time.Millisecond) {
			return false
		}
	}
	return true
}

type job struct {
	Job string `json:"job,omitempty"`
}

// work lasts until the test releases its job.
func (f folder) work(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, any, error) {
	if token := req.Params.GetProgressToken(); token != nil {
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1, Total: 2, Message: "halfway"})
	}
	f.note("start " + in.Job)
	if !f.await(ctx, "release "+in.Job, 1) {
		f.note("stop " + in.Job)
		return nil, nil, ctx.Err()
	}
	return say("did %s", in.Job), nil, nil
}

func say(format string, args ...any) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

// nameForm has fields out of alphabetical order.
var nameForm = json.RawMessage(`{"type":"object","properties":{"name":{"type":"string"},"age":{"type":"integer"}}}`)

// exactSchema has properties out of alphabetical order, and a number that a float64 would change.
const exactSchema = `{"type":"object","properties":{"z":{"type":"integer","maximum":9007199254740993},"a":{"type":"string"}}}`

func newUpstream(f folder, versions ...string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "upstream", Version: "7"}, &mcp.ServerOptions{
		Instructions: "Be brief.", PageSize: 3, SupportedProtocolVersions: versions,
		SubscribeHandler: func(ctx context.Context, req *mcp.SubscribeRequest) error {
			f.note("subscribe " + req.Params.URI)
			f.await(ctx, "release subscribe", f.count("hold subscribe"))
			return nil
		},
		UnsubscribeHandler: func(_ context.Context, req *mcp.UnsubscribeRequest) error {
			f.note("drop " + req.Params.URI)
			return nil
		},
		InitializedHandler: func(ctx context.Context, req *mcp.InitializedRequest) { // as the filesystem server does
			go func() {
				if answer, err := req.Session.ListRoots(context.WithoutCancel(ctx), nil); err == nil {
					f.note("began with " + answer.Roots[0].URI)
				}
			}()
		},
		RootsListChangedHandler: func(context.Context, *mcp.RootsListChangedRequest) { f.note("roots changed") },
		CompletionHandler: func(_ context.Context, req *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: []string{req.Params.Ref.Name + req.Params.Ref.URI}}}, nil
		},
	})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if f.note(method); method == "resources/list" {
				f.await(ctx, "release list", f.count("hold list"))
			}
			return next(ctx, method, req)
		}
	})
	add := func(name string, handle func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error)) {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, any, error) {
			res, err := handle(ctx, req, in)
			return res, nil, err
		})
	}
	mcp.AddTool(server, &mcp.Tool{Name: "write"}, f.work)
	mcp.AddTool(server, &mcp.Tool{Name: "safe"}, f.work)
	mcp.AddTool(server, &mcp.Tool{Name: "read", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}, f.work)
	server.AddTool(&mcp.Tool{Name: "echo", InputSchema: json.RawMessage(exactSchema)}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		res := say("%s", req.Params.Arguments)
		res.StructuredContent, res.Meta = req.Params.Arguments, mcp.Meta{"example.com/echo": req.Params.Meta["example.com/given"]}
		return res, nil
	})
	add("cancel_task", func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error) {
		return say("the upstream's"), nil
	})
	add("pid", func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error) {
		return say("%d", os.Getpid()), nil
	})
	add("surroundings", func(_ context.Context, req *mcp.CallToolRequest, _ job) (*mcp.CallToolResult, error) {
		return say("%s %v %v %v", req.ClientInfo().Name, req.Params.Meta, req.Extra, os.Environ()), nil
	})
	add("crash", func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error) {
		fmt.Fprintln(os.Stderr, "out of cheese")
		os.Exit(3)
		return nil, nil
	})
	add("refuse", func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error) {
		return nil, &jsonrpc.Error{Code: 4001, Message: "not today", Data: json.RawMessage(`{"try":"tomorrow"}`)}
	})
	add("ask", func(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, error) {
		if in.Job != "" && !f.await(ctx, "release "+in.Job, 1) {
			return nil, ctx.Err()
		}
		if answer, ok := req.Params.InputResponses["name"].(*mcp.ElicitResult); ok {
			return say("hello %s", answer.Content["name"]), nil
		}
		// Before 2026-07-28 the SDK sends this as a request.
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"name": &mcp.ElicitParams{Message: "Who? " + in.Job, RequestedSchema: nameForm}}}, nil
	})
	add("sample", func(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, error) {
		if in.Job != "" && !f.await(ctx, "release "+in.Job, 1) {
			return nil, ctx.Err()
		}
		answer, err := req.Session.CreateMessage(ctx, &mcp.CreateMessageParams{MaxTokens: 1})
		if err != nil {
			return nil, err
		}
		return &mcp.CallToolResult{Content: []mcp.Content{answer.Content}}, nil
	})
	add("roots", func(ctx context.Context, req *mcp.CallToolRequest, _ job) (*mcp.CallToolResult, error) {
		answer, err := req.Session.ListRoots(ctx, nil)
		if err != nil {
			return nil, err
		}
		return say("%d roots, the first %s", len(answer.Roots), answer.Roots[0].URI), nil
	})
	add("log", func(ctx context.Context, req *mcp.CallToolRequest, in job) (*mcp.CallToolResult, error) {
		for _, level := range []mcp.LoggingLevel{"debug", "error"} {
			if err := req.Session.Log(ctx, &mcp.LoggingMessageParams{Level: level, Data: "at " + level}); err != nil {
				return nil, err
			}
		}
		f.await(ctx, "release "+in.Job, 1)
		return say("logged"), nil
	})
	own := "test://" + filepath.Base(string(f))
	readResource := func(_ context.Context, req *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		f.note("read " + req.Params.URI)
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: req.Params.URI, Text: "from " + own}}}, nil
	}
	greet := func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		answer, ok := req.Params.InputResponses["name"].(*mcp.ElicitResult)
		if !ok {
			return &mcp.GetPromptResult{InputRequests: mcp.InputRequestMap{"name": &mcp.ElicitParams{Message: "Who?", RequestedSchema: nameForm}}}, nil
		}
		return &mcp.GetPromptResult{Description: fmt.Sprint("greet ", answer.Content["name"])}, nil
	}
	add("change", func(ctx context.Context, _ *mcp.CallToolRequest, _ job) (*mcp.CallToolResult, error) {
		add("added", func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, error) { return say("new"), nil })
		server.AddPrompt(&mcp.Prompt{Name: "added"}, greet)
		server.AddResource(&mcp.Resource{URI: own + "/added", Name: "added"}, readResource)
		return say("changed"), server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: own + "/doc"})
	})
	server.AddPrompt(&mcp.Prompt{Name: "greet"}, greet)
	server.AddResource(&mcp.Resource{URI: own + "/doc", Name: "doc"}, readResource)
	server.AddResourceTemplate(&mcp.ResourceTemplate{URITemplate: own + "/items/{id}", Name: "item"}, readResource)
	return server
}
