package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcptasks/mcptasks/taskclient"
)

// A tour plays the developer and the manager.
type tour struct {
	out      *log.Logger
	tokens   tokens
	webhooks chan webhook
}

func newTour(out *log.Logger) *tour {
	return &tour{out, tokens{rand.Text(), rand.Text()}, make(chan webhook, 8)}
}

func (t *tour) onWebhook(w webhook) {
	t.out.Printf("webhook: %s for %q, task %s", w.Type, w.Data.Version, w.Data.TaskID)
	select {
	case t.webhooks <- w:
	default: // the tour is over
	}
}

func (t *tour) awaitWebhook(ctx context.Context, kind string) (notice, error) {
	for {
		select {
		case w := <-t.webhooks:
			if w.Type == kind {
				return w.Data, nil
			}
		case <-ctx.Done():
			return notice{}, context.Cause(ctx)
		}
	}
}

func bearer(ctx context.Context, token string) *http.Client {
	return oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
}

func (t *tour) run(ctx context.Context, url string) error {
	client := mcp.NewClient(&mcp.Implementation{Name: "tour", Version: "1.0.0"}, nil)
	session, err := taskclient.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: bearer(ctx, t.tokens.developer)}, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	if err := t.release(ctx, session, url); err != nil {
		return err
	}
	if err := t.cancelMidway(ctx, session); err != nil {
		return err
	}
	t.out.Printf(`
Try it yourself, or press Ctrl-C:
  mcptasks call --token %s %s/mcp release '{"version": "2.0"}'
  curl -X POST -H 'Authorization: Bearer %s' %[2]s/releases/TASK/approve`, t.tokens.developer, url, t.tokens.manager)
	return nil
}

func (t *tour) release(ctx context.Context, session *taskclient.Session, url string) error {
	t.out.Print("releasing 1.0")
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if err := t.approveNext(ctx, url); err != nil {
			cancel(err)
		}
	}()
	result, err := session.Call(ctx, releaseOf("1.0"), &taskclient.CallOptions{OnOutput: t.show})
	if err != nil {
		return err
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError {
		return errors.New(text)
	}
	t.out.Print("result: ", text)
	_, err = t.awaitWebhook(ctx, "release.published")
	return err
}

func (t *tour) approveNext(ctx context.Context, url string) error {
	asked, err := t.awaitWebhook(ctx, "release.needs_approval")
	if err != nil {
		return err
	}
	resp, err := bearer(ctx, t.tokens.manager).Post(url+"/releases/"+asked.TaskID+"/approve", "", nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("approving: %s", resp.Status)
	}
	return nil
}

func (t *tour) cancelMidway(ctx context.Context, session *taskclient.Session) error {
	t.out.Print("\nreleasing 1.1, and cancelling at its first line")
	calling, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := session.Call(calling, releaseOf("1.1"), &taskclient.CallOptions{OnOutput: func(next taskclient.Handle, lines []string) {
		t.show(next, lines)
		cancel()
	}})
	if calling.Err() == nil {
		return errors.Join(errors.New("the release ended before it was cancelled"), err)
	}
	_, err = t.awaitWebhook(ctx, "release.cancelled")
	return err
}

func (t *tour) show(_ taskclient.Handle, lines []string) {
	for _, line := range lines {
		t.out.Print("| ", line)
	}
}

func releaseOf(version string) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: "release", Arguments: releaseInput{version}}
}
