package taskclient_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// serveDeployer starts a server whose tool "deploy" asks for approval.
func serveDeployer(ctx context.Context) (url string, stop func()) {
	tasks := taskserver.New("deployer", memstore.New(), &taskserver.Options{Anonymous: true})
	server := mcp.NewServer(&mcp.Implementation{Name: "deployer"}, nil)
	deploy := func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Deploy now?"})
		if err != nil {
			return nil, nil, err
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "deployment: " + answer.Action}}}, nil, nil
	}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, deploy, nil)
	if err := tasks.Start(ctx); err != nil {
		log.Fatal(err)
	}
	web := httptest.NewServer(tasks.Handler(func(*http.Request) *mcp.Server { return server }, nil))
	return web.URL, func() {
		if err := tasks.Shutdown(ctx); err != nil {
			log.Fatal(err)
		}
		web.Close()
	}
}

func approvingClient() *mcp.Client {
	return mcp.NewClient(&mcp.Implementation{Name: "agent"}, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			fmt.Println(req.Params.Message)
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
}

func ExampleConnect() {
	ctx := context.Background()
	url, stop := serveDeployer(ctx)
	defer stop()

	session, err := taskclient.Connect(ctx, approvingClient(), &mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "deploy"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
	// Output:
	// Deploy now?
	// deployment: accept
}

// A handle saved by one session resumes the task in another.
func ExampleSession_Wait() {
	ctx := context.Background()
	url, stop := serveDeployer(ctx)
	defer stop()
	transport := &mcp.StreamableClientTransport{Endpoint: url}

	first, err := taskclient.Connect(ctx, approvingClient(), transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	task, err := first.Start(ctx, &mcp.CallToolParams{Name: "deploy"})
	if err != nil {
		log.Fatal(err)
	}
	saved, err := json.Marshal(task.Handle)
	if err != nil {
		log.Fatal(err)
	}
	first.Close()

	var handle taskclient.Handle
	if err := json.Unmarshal(saved, &handle); err != nil {
		log.Fatal(err)
	}
	second, err := taskclient.Connect(ctx, approvingClient(), transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer second.Close()
	result, err := second.Wait(ctx, handle, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
	// Output:
	// Deploy now?
	// deployment: accept
}

// Watch leaves the questions to its caller.
func ExampleSession_Watch() {
	ctx := context.Background()
	url, stop := serveDeployer(ctx)
	defer stop()
	session, err := taskclient.Connect(ctx, approvingClient(), &mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	started, err := session.Start(ctx, &mcp.CallToolParams{Name: "deploy"})
	if err != nil {
		log.Fatal(err)
	}
	for task, err := range session.Watch(ctx, started.Handle) {
		if err != nil {
			log.Fatal(err)
		}
		for key := range task.Questions {
			if err := session.Answer(ctx, task.Handle, mcp.InputResponseMap{key: &mcp.ElicitResult{Action: "decline"}}); err != nil {
				log.Fatal(err)
			}
		}
		if task.Status == taskclient.Completed {
			fmt.Println(task.Result.Content[0].(*mcp.TextContent).Text)
		}
	}
	// Output: deployment: decline
}
