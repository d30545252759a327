// Command job is a server whose tool is a real job. It submits a build to a flaky service,
// polls it, streams its log, waits for a manager, and publishes (release.go). When a task
// ends it sends a signed webhook, and stops a build that nobody wants any more (events.go).
//
//	cd examples/job && go run .
//
// It makes one release and cancels another, against stand-ins on loopback (fakes.go). Then
// it prints commands to try, and serves until Ctrl-C.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait
	if err := run(ctx, log.New(os.Stdout, "", 0), time.Second); err != nil {
		fmt.Fprintln(os.Stderr, "job:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends. pace is the time between polls, and between a build's lines.
func run(ctx context.Context, out *log.Logger, pace time.Duration) (err error) {
	secret, err := standardwebhooks.NewWebhookRaw([]byte(rand.Text()))
	if err != nil {
		return err
	}
	t := newTour(out)
	others := httptest.NewServer((&fakeServices{stage: pace, verifier: secret, onWebhook: t.onWebhook}).routes())
	defer others.Close()

	client := &http.Client{Timeout: 15 * time.Second}
	r := &releaser{ci: ciClient{client, others.URL}, webhooks: webhookSender{client, others.URL + "/webhooks", secret}, poll: pace}
	// With gormstore in its place, as in examples/server, releases outlive the process.
	tasks := taskserver.New(service, memstore.New(), r.options())
	web := httptest.NewServer(r.routes(tasks, t.tokens.verify))
	defer web.Close()
	if err := tasks.Start(ctx); err != nil {
		return err
	}
	defer func() { // runs before web.Close, which would wait for the clients' open streams
		out.Print("draining")
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
		defer cancel()
		err = errors.Join(err, tasks.Shutdown(drain))
		web.CloseClientConnections()
	}()

	if err := t.run(ctx, web.URL); err != nil && ctx.Err() == nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// tokens are the bearer tokens of two users, made up for this run. examples/server verifies real ones.
type tokens struct{ developer, manager string }

func (t tokens) verify(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	info := &auth.TokenInfo{Expiration: time.Now().Add(time.Hour)}
	switch token {
	case t.developer:
		info.UserID = "developer"
	case t.manager:
		info.UserID, info.Scopes = "manager", []string{approveScope}
	default:
		return nil, auth.ErrInvalidToken
	}
	return info, nil
}
