package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

type (
	request = mcp.CallToolRequest
	result  = mcp.CallToolResult
)

// ownTransport is not the default one, whose connections every httptest.Server closes as it ends.
// That can fail a request of another test.
var ownTransport = new(http.Transport)

// A node is a real server, whose tools do what their arguments say.
type node struct {
	url     string
	web     *httptest.Server
	stopped chan struct{} // hears when a run of "hold" is stopped
	down    atomic.Bool   // it answers every request with 503
	key     atomic.Value  // a string that each request must have, in X-Key or as api_key
}

type script struct {
	Text   string         `json:"text,omitempty"`
	Schema map[string]any `json:"schema,omitempty"`
	URL    string         `json:"url,omitempty"`
	Files  []string       `json:"files,omitempty"`
}

func (s script) String() string {
	encoded, _ := json.Marshal(s)
	return string(encoded)
}

func form(properties string, required ...string) (schema map[string]any) {
	names, _ := json.Marshal(append([]string{}, required...))
	if err := json.Unmarshal([]byte(`{"type":"object","properties":{`+properties+`},"required":`+string(names)+`}`), &schema); err != nil {
		panic(err)
	}
	return schema
}

var nameForm = script{Text: "Who?", Schema: form(`"name":{"type":"string"}`, "name")}

func text(s string) (*result, any, error) {
	return &result{Content: []mcp.Content{&mcp.TextContent{Text: s}}}, nil, nil
}

func describeAnswer(answer *mcp.ElicitResult) string {
	content, _ := json.Marshal(answer.Content)
	return answer.Action + " " + string(content)
}

func startNode(t *testing.T, store taskstore.TaskStore) *node {
	// A lease renewal also finds cancelled tasks, and with this lease none comes to hide a lost signal.
	tasks := taskserver.New("svc", store, &taskserver.Options{Lease: time.Hour})
	server := mcp.NewServer(&mcp.Implementation{Name: "svc"}, nil)
	n := &node{stopped: make(chan struct{}, 10)}
	add := func(name string, handler mcp.ToolHandlerFor[script, any]) {
		taskserver.AddTool(tasks, server, &mcp.Tool{Name: name}, handler, nil)
	}
	say := func(_ context.Context, _ *request, in script) (*result, any, error) { return text(in.Text) }
	mcp.AddTool(server, &mcp.Tool{Name: "direct", Description: hostile}, say)
	add("say", say)
	add("err", func(_ context.Context, _ *request, in script) (*result, any, error) {
		return nil, nil, errors.New(in.Text)
	})
	add("fail", func(_ context.Context, _ *request, in script) (*result, any, error) {
		return nil, nil, &jsonrpc.Error{Code: 7, Message: in.Text}
	})
	add("hold", func(ctx context.Context, req *request, in script) (*result, any, error) {
		progress := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Message: in.Text, Progress: 1, Total: 4}
		if err := req.Session.NotifyProgress(ctx, progress); err != nil {
			return nil, nil, err
		}
		<-ctx.Done()
		n.stopped <- struct{}{}
		return nil, nil, ctx.Err()
	})
	add("ask", func(ctx context.Context, req *request, in script) (*result, any, error) {
		if _, err := taskserver.Step(ctx, "prepare", func(context.Context, string) (int, error) { return 7, nil }); err != nil {
			return nil, nil, err
		}
		question := &mcp.ElicitParams{Message: in.Text, URL: in.URL}
		if in.URL == "" {
			question.RequestedSchema = in.Schema
		}
		answer, err := req.Session.Elicit(ctx, question)
		if err != nil {
			return nil, nil, err
		}
		return text(describeAnswer(answer))
	})
	add("log", func(ctx context.Context, req *request, in script) (*result, any, error) {
		if err := taskserver.AppendOutput(ctx, in.Text); err != nil {
			return nil, nil, err
		}
		if _, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Who?", RequestedSchema: nameForm.Schema}); err != nil {
			return nil, nil, err
		}
		return &result{Content: []mcp.Content{&mcp.TextContent{Text: "logged"}}}, nil, taskserver.AppendOutput(ctx, "last\r\n")
	})
	add("ask_many", func(_ context.Context, req *request, in script) (*result, any, error) {
		questions, answers := mcp.InputRequestMap{}, ""
		for _, key := range in.Text {
			if answer, ok := req.Params.InputResponses[string(key)].(*mcp.ElicitResult); ok {
				answers += answer.Content["name"].(string)
			}
			questions[string(key)] = &mcp.ElicitParams{Message: string(key), RequestedSchema: nameForm.Schema}
		}
		if answers == "" {
			return &result{InputRequests: questions}, nil, nil
		}
		return text(answers)
	})
	add("files", func(_ context.Context, _ *request, in script) (*result, any, error) {
		content := []mcp.Content{&mcp.TextContent{Text: "made"}, &mcp.ImageContent{MIMEType: "image/jpeg", Data: []byte("\xff\xd8\x1b")}}
		for _, uri := range in.Files {
			content = append(content, &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: uri, MIMEType: "text/plain", Text: "from " + uri}})
		}
		if in.URL != "" {
			content = append(content, &mcp.ResourceLink{URI: in.URL, Name: "link"})
		}
		return &result{Content: content}, nil, nil
	})
	server.AddResource(&mcp.Resource{URI: "report://2026/q1.pdf", Name: "q1"}, func(_ context.Context, req *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: req.Params.URI, Blob: []byte("%PDF\x00")}}}, nil
	})
	must.Succeed(t, tasks.Start(t.Context()))

	verify := func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		if token != "alice" && token != "bob" {
			return nil, auth.ErrInvalidToken
		}
		return &auth.TokenInfo{UserID: token, Expiration: time.Now().Add(time.Hour)}, nil
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", auth.RequireBearerToken(verify, nil)(tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil)))
	serveSSE(mux, tasks, server)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch key, _ := n.key.Load().(string); {
		case n.down.Load():
			http.Error(w, "", http.StatusServiceUnavailable)
		case key != "" && key != r.Header.Get("X-Key") && key != r.URL.Query().Get("api_key"):
			http.Error(w, "", http.StatusForbidden)
		default:
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		_ = tasks.Shutdown(t.Context()) // the context has ended, so the tools are stopped at once
		web.Close()
	})
	n.web, n.url = web, web.URL+"/mcp"
	return n
}

// serveSSE serves the older transport at /sse, as a gateway does in front of a server on stdio.
// The SDK's own SSE server refuses the methods of tasks.
func serveSSE(mux *http.ServeMux, tasks *taskserver.Runtime, server *mcp.Server) {
	var inputs sync.Map
	mux.HandleFunc("GET /sse", func(w http.ResponseWriter, r *http.Request) {
		id := rand.Text()
		near, far := net.Pipe()
		defer context.AfterFunc(r.Context(), func() { near.Close() })()
		inputs.Store(id, near)
		go tasks.Run(r.Context(), server, &mcp.IOTransport{Reader: far, Writer: far}) //nolint:errcheck // it ends when the client leaves
		w.Header().Set("Content-Type", "text/event-stream")
		send := func(event, data string) {
			fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, data)
			w.(http.Flusher).Flush()
		}
		send("endpoint", "/messages/"+id)
		for lines := bufio.NewScanner(near); lines.Scan(); {
			send("message", lines.Text())
		}
	})
	mux.HandleFunc("POST /messages/{id}", func(w http.ResponseWriter, r *http.Request) {
		input, _ := inputs.Load(r.PathValue("id"))
		message, err := io.ReadAll(r.Body)
		if err == nil {
			_, err = input.(net.Conn).Write(append(message, '\n'))
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
		}
	})
}

func (n *node) awaitStop(t *testing.T) {
	t.Helper()
	select {
	case <-n.stopped:
	case <-time.After(testrig.Patience):
		t.Fatal("the tool was not stopped")
	}
}
