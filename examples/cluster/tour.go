package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/taskclient"
)

// tour is the client, which knows only the proxy's URL.
func tour(ctx context.Context, out io.Writer, url string, victim *fleet.Node) error {
	client := mcp.NewClient(&mcp.Implementation{Name: "tour", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil
		},
	})
	session, err := taskclient.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url}, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	// The proxy sends each call to the next node, so every node gets one call of each tool.
	var handles []taskclient.Handle
	for _, tool := range []string{"deploy", "charge"} {
		for range nodes {
			task, err := session.Start(ctx, &mcp.CallToolParams{Name: tool})
			if err != nil {
				return err
			}
			handles = append(handles, task.Handle)
		}
	}
	fmt.Fprintln(out, "\nEach node is running two tools, which wait for an answer:")
	for i, h := range handles {
		question, err := awaitQuestion(ctx, session, h)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  %d. %s\n", i+1, question)
	}

	victim.Kill()
	fmt.Fprintf(out, "\nKilled %s, whose lease runs out within %v. Answering yes to all:\n", victim.Name, lease)
	for i, h := range handles {
		switch result, err := session.Wait(ctx, h, nil); {
		case errors.Is(err, taskclient.ErrFailed):
			fmt.Fprintf(out, "  %d. %v\n", i+1, err)
		case err != nil:
			return err
		default:
			fmt.Fprintf(out, "  %d. completed: %s\n", i+1, result.Content[0].(*mcp.TextContent).Text)
		}
	}
	return nil
}

func awaitQuestion(ctx context.Context, session *taskclient.Session, h taskclient.Handle) (string, error) {
	for task, err := range session.Watch(ctx, h) {
		if err != nil {
			return "", err
		}
		for _, question := range task.Questions {
			return question.(*mcp.ElicitParams).Message, nil
		}
	}
	return "", fmt.Errorf("task %s ended without asking", h.TaskID)
}
