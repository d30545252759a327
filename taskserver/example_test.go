package taskserver_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

type deployInput struct {
	Service string `json:"service"`
}

func ExampleAddTool() {
	tasks := taskserver.New("deployer", memstore.New(), nil) // gormstore, for tasks that outlive the process
	server := mcp.NewServer(&mcp.Implementation{Name: "deployer", Version: "1.0.0"}, nil)

	// An ordinary SDK handler. Its question waits in the task for as long as it takes.
	deploy := func(ctx context.Context, req *mcp.CallToolRequest, in deployInput) (*mcp.CallToolResult, any, error) {
		answer, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Deploy " + in.Service + "?"})
		if err != nil {
			return nil, nil, err
		}
		if answer.Action != "accept" {
			return textResult("left as it was"), nil, nil
		}
		return textResult("deployed " + in.Service), nil, nil
	}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, deploy, nil)

	if err := tasks.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer shutDown(tasks)
	callAndPrint(inMemory(tasks, server), "deploy", deployInput{Service: "billing"})
	// Output:
	// asked: Deploy billing?
	// deployed billing
}

// This handler runs twice, since it asks by returning its question. Its step runs once.
func ExampleStep() {
	tasks := taskserver.New("deployer", memstore.New(), nil)
	server := mcp.NewServer(&mcp.Implementation{Name: "deployer", Version: "1.0.0"}, nil)

	deploy := func(ctx context.Context, req *mcp.CallToolRequest, in deployInput) (*mcp.CallToolResult, any, error) {
		image, err := taskserver.Step(ctx, "build", func(context.Context, string) (string, error) {
			fmt.Println("building")
			return in.Service + ":42", nil
		})
		if err != nil {
			return nil, nil, err
		}
		answer, answered := req.Params.InputResponses["approval"].(*mcp.ElicitResult)
		switch {
		case !answered:
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{
				"approval": &mcp.ElicitParams{Message: "Deploy " + image + "?"},
			}}, nil, nil
		case answer.Action != "accept":
			return textResult("left as it was"), nil, nil
		}
		return textResult("deployed " + image), nil, nil
	}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, deploy, &taskserver.ToolOptions{Rerunnable: true})

	if err := tasks.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer shutDown(tasks)
	callAndPrint(inMemory(tasks, server), "deploy", deployInput{Service: "billing"})
	// Output:
	// building
	// asked: Deploy billing:42?
	// deployed billing:42
}

func ExampleHandOff() {
	store := memstore.New()
	tasks := taskserver.New("deployer", store, nil)
	server := mcp.NewServer(&mcp.Implementation{Name: "deployer", Version: "1.0.0"}, nil)

	type job struct{ taskID, service string }
	queue := make(chan job, 1) // a real one is durable, and drops a job whose key it has seen
	deploy := func(ctx context.Context, _ *mcp.CallToolRequest, in deployInput) (*mcp.CallToolResult, any, error) {
		return nil, nil, taskserver.HandOff(ctx, func(_ context.Context, taskID, _ string) error {
			queue <- job{taskID, in.Service}
			return nil
		})
	}
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"}, deploy, nil)

	// The worker needs only the store, and may be another program.
	go func() {
		next := <-queue
		task := taskserver.Outside(store, "deployer", next.taskID)
		if err := task.Complete(context.Background(), textResult("the worker deployed "+next.service)); err != nil {
			log.Fatal(err)
		}
	}()

	if err := tasks.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer shutDown(tasks)
	callAndPrint(inMemory(tasks, server), "deploy", deployInput{Service: "billing"})
	// Output: the worker deployed billing
}

// A host that builds a server for each request says who is calling, and how to
// build the server again for a task that resumes.
func Example_serverPerRequest() {
	// What the host's own authentication finds out.
	type account struct{ tenant, user string }
	type accountKey struct{}

	var tasks *taskserver.Runtime
	serverOf := func(tenant string) *mcp.Server {
		server := mcp.NewServer(&mcp.Implementation{Name: "deployer", Version: "1.0.0"}, nil)
		taskserver.AddTool(tasks, server, &mcp.Tool{Name: "deploy"},
			func(ctx context.Context, _ *mcp.CallToolRequest, in deployInput) (*mcp.CallToolResult, any, error) {
				return textResult(taskserver.CallerFrom(ctx).UserID + " deployed " + in.Service + " in " + tenant), nil, nil
			}, nil)
		return server
	}
	tasks = taskserver.New("deployer", memstore.New(), &taskserver.Options{
		Identify: func(r *http.Request) taskserver.Caller {
			a := r.Context().Value(accountKey{}).(account)
			return taskserver.Caller{UserID: a.tenant + "/" + a.user, Value: a.tenant}
		},
		ServerFor: func(_ context.Context, caller taskserver.Caller, _ string) (*mcp.Server, error) {
			return serverOf(caller.Value), nil
		},
	})
	if err := tasks.Start(context.Background()); err != nil {
		log.Fatal(err)
	}

	handler := tasks.Handler(func(r *http.Request) *mcp.Server {
		return serverOf(r.Context().Value(accountKey{}).(account).tenant)
	}, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signedIn := account{"acme", "alice"} // a real host checks the request's credentials
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), accountKey{}, signedIn)))
	}))
	defer web.Close()
	defer shutDown(tasks) // first, since it ends the streams that web would wait for
	callAndPrint(&mcp.StreamableClientTransport{Endpoint: web.URL}, "deploy", deployInput{Service: "billing"})
	// Output: acme/alice deployed billing in acme
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// shutDown gives running tools 20 seconds to finish.
func shutDown(tasks *taskserver.Runtime) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := tasks.Shutdown(ctx); err != nil {
		log.Print(err)
	}
}

// inMemory returns the client's end of a connection to server.
func inMemory(tasks *taskserver.Runtime, server *mcp.Server) mcp.Transport {
	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	if _, err := tasks.Connect(context.Background(), server, serverEnd); err != nil {
		log.Fatal(err)
	}
	return clientEnd
}

// callAndPrint follows a call's task to its end, and accepts whatever it asks.
func callAndPrint(transport mcp.Transport, tool string, arguments deployInput) {
	ctx := context.Background()
	client := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1.0.0"}, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			fmt.Println("asked:", req.Params.Message)
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	session, err := taskclient.Connect(ctx, client, transport, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Content[0].(*mcp.TextContent).Text)
}
