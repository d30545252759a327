// Command demo shows a task outliving its server. It starts a server process on
// SQLite, starts a task that asks a question, kills the server, starts another,
// answers, and gets the result, which a second user cannot see.
//
//	go run ./examples/demo
//
// It checks each step, and exits with status 1 if one goes wrong.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcptasks/mcptasks/taskclient"
)

func main() {
	role := demo
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		role = serve // the demo runs itself as the server
	}
	if err := role(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "mcptasks-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	alice, bob := rand.Text(), rand.Text()
	config := serverConfig{Database: filepath.Join(dir, "tasks.db"), Users: map[string]string{alice: "alice", bob: "bob"}}

	first, err := startServer(ctx, config)
	if err != nil {
		return err
	}
	defer first.kill()
	fmt.Printf("1. A server is running on SQLite, as process %d.\n", first.pid())

	handle, err := startDeployment(ctx, first.url, alice)
	if err != nil {
		return fmt.Errorf("starting a task: %w", err)
	}

	first.kill()
	fmt.Printf("4. Process %d is killed, with no chance to save anything.\n", first.pid())
	second, err := startServer(ctx, config)
	if err != nil {
		return err
	}
	defer second.kill()
	fmt.Printf("5. A new server is running on the same file, as process %d.\n", second.pid())

	if err := approve(ctx, second.url, alice, handle); err != nil {
		return fmt.Errorf("finishing the task after the restart: %w", err)
	}
	if err := lookAsStranger(ctx, second.url, bob, handle); err != nil {
		return fmt.Errorf("asking as a second user: %w", err)
	}
	return nil
}

func connect(ctx context.Context, url, token string) (*taskclient.Session, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "demo", Version: "1.0.0"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{}},
	})
	bearer := oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
	return taskclient.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: bearer}, nil)
}

func startDeployment(ctx context.Context, url, token string) (taskclient.Handle, error) {
	session, err := connect(ctx, url, token)
	if err != nil {
		return taskclient.Handle{}, err
	}
	defer session.Close()
	task, err := session.Start(ctx, &mcp.CallToolParams{Name: "deploy", Arguments: deployment{Release: "billing v2"}})
	if err != nil {
		return taskclient.Handle{}, err
	}
	fmt.Printf("2. Alice calls deploy, and gets task %s.\n", task.Handle.TaskID)

	_, question, err := awaitQuestion(ctx, session, task.Handle)
	if err != nil {
		return taskclient.Handle{}, err
	}
	fmt.Printf("3. The task asks her: %q\n", question)
	return task.Handle, nil
}

func awaitQuestion(ctx context.Context, session *taskclient.Session, handle taskclient.Handle) (key, message string, err error) {
	for task, err := range session.Watch(ctx, handle) {
		if err != nil {
			return "", "", err
		}
		for key, question := range task.Questions {
			if form, ok := question.(*mcp.ElicitParams); ok {
				return key, form.Message, nil
			}
		}
	}
	return "", "", errors.New("the task ended with its question unanswered")
}

func approve(ctx context.Context, url, token string, handle taskclient.Handle) error {
	session, err := connect(ctx, url, token)
	if err != nil {
		return err
	}
	defer session.Close()
	key, _, err := awaitQuestion(ctx, session, handle)
	if err != nil {
		return err
	}
	yes := &mcp.ElicitResult{Action: "accept", Content: map[string]any{"approve": true}}
	if err := session.Answer(ctx, handle, mcp.InputResponseMap{key: yes}); err != nil {
		return err
	}
	fmt.Println("6. The question is still open. Alice approves.")

	result, err := session.Wait(ctx, handle, nil)
	if err != nil {
		return err
	}
	var got string
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok {
			got += text.Text
		}
	}
	if want := "Deployed billing v2, approved by alice."; result.IsError || got != want {
		return fmt.Errorf("the result is %q, not %q", got, want)
	}
	fmt.Printf("7. The task completes: %q\n", got)
	return nil
}

func lookAsStranger(ctx context.Context, url, token string, handle taskclient.Handle) error {
	session, err := connect(ctx, url, token)
	if err != nil {
		return err
	}
	defer session.Close()
	switch _, err := session.Get(ctx, handle); {
	case err == nil:
		return errors.New("the server showed them the task")
	case !errors.Is(err, taskclient.ErrNotFound):
		return err
	}
	fmt.Println("8. Bob asks for the same task ID: not found.")
	return nil
}
