package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

const (
	connectTimeout = time.Minute // a launcher such as npx may have to download the server
	retryFor       = 5 * time.Minute
)

// clientFlags are the flags of the commands that are a client of one server.
type clientFlags struct {
	*serverFlags
	timeout timeLimit
}

func (a *app) addClientFlags(cmd *cobra.Command) *clientFlags {
	f := &clientFlags{serverFlags: addServerFlags(cmd)}
	f.missing = func(name string) (string, error) { return a.askSecret(cmd.Context(), name) }
	cmd.Flags().Var(&f.timeout, "timeout", "stop waiting for the server after this `time`, such as 90s; a task keeps running")
	return f
}

// A timeLimit is a duration, or a number of seconds as curl takes it. Zero is no limit.
type timeLimit time.Duration

func (l *timeLimit) Set(text string) error {
	limit, err := time.ParseDuration(text)
	if err != nil && strings.Trim(text, "0123456789.") == "" {
		limit, err = time.ParseDuration(text + "s")
	}
	if err != nil || limit < 0 {
		return errors.New("give a time such as 90s, 15m or 2h")
	}
	*l = timeLimit(limit)
	return nil
}

func (l *timeLimit) String() string {
	if *l == 0 {
		return "0" // which help leaves out
	}
	return ops.Duration(time.Duration(*l))
}

func (*timeLimit) Type() string { return "duration" }

// target is [serverFlags.targets] for a command that talks to one server.
func (f *clientFlags) target(cmd *cobra.Command, args []string) (*target, []string, error) {
	targets, rest, err := f.targets(cmd, args)
	if err != nil {
		return nil, nil, err
	}
	if len(targets) > 1 {
		return nil, nil, usagef("%s has several servers: choose one of %v with --server", f.config, targets)
	}
	return targets[0], rest, nil
}

// A client is a command's connection to its server. It connects on first use, and again
// if the server goes away.
type client struct {
	*app
	flags  *clientFlags
	target *target
	server *agenttools.Collection
	talk   *conversation

	stderr   *lineWriter  // of a child
	status   atomic.Int32 // of the latest response to a POST
	answered atomic.Bool  // some POST has succeeded
	lost     atomic.Bool  // an outage has been reported, and its end has not
}

// withClient calls use with a client, and a context that ends at --timeout.
func (a *app) withClient(ctx context.Context, flags *clientFlags, t *target, use func(context.Context, *client) error) error {
	c := a.newClient(flags, t)
	defer c.close()
	if flags.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(flags.timeout))
		defer cancel()
	}
	return c.explain(ctx, use(ctx, c))
}

func (a *app) newClient(flags *clientFlags, t *target) *client {
	c := &client{app: a, flags: flags, target: t, talk: a.newConversation()}
	// Marked, so that no line can pass for the command's own words.
	c.stderr = &lineWriter{each: func(line string) { a.notef("server: %s", line) }}
	var server agenttools.Server
	switch named := t.server.(type) {
	case *agenttools.HTTP:
		own := *named
		own.Client = &http.Client{Transport: c}
		server = &own
	case *agenttools.Command:
		own := *named
		own.Stderr = c.stderr
		server = &own
	}
	tasks := flags.sessionOptions(slog.New(slog.NewTextHandler(a.log, nil)))
	tasks.RetryFor, tasks.OnRetry = retryFor, c.reportOutage
	tasks.Call.KeepOnCancel = true // the command cancels, once it has said how to resume
	c.server = agenttools.New(t.String(), server, &agenttools.Options{
		Implementation: &mcp.Implementation{Name: "mcptasks", Version: version()},
		Client:         c.talk.clientOptions(),
		Setup:          func(sdk *mcp.Client) { sdk.AddSendingMiddleware(c.watchPolls) },
		Tasks:          tasks,
		ConnectTimeout: max(connectTimeout, time.Duration(flags.timeout)),
	})
	return c
}

func (c *client) close() {
	c.talk.end()
	_ = c.server.Close() // always nil
	c.stderr.flush()
}

// RoundTrip keeps the HTTP status, which the SDK's errors do not tell.
func (c *client) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && req.Method == http.MethodPost {
		c.status.Store(int32(resp.StatusCode))
		c.answered.CompareAndSwap(false, resp.StatusCode/100 == 2)
		// Once changes are pushed again, the next poll is a long way off.
		if resp.StatusCode == http.StatusOK && req.Header.Get(wire.HeaderMethod) == wire.MethodListen {
			c.reportRecovery()
		}
	}
	return resp, err
}

func (c *client) reportOutage(_ context.Context, err error, pause time.Duration) {
	if task, ok := errors.AsType[*taskclient.Error](err); ok {
		err = task.Err
	} else if failure, ok := errors.AsType[*agenttools.ServerError](err); ok {
		err = failure.Err // without advice about settings that have worked
	}
	cause := oneLine(withoutURL(err).Error())
	if !c.lost.Swap(true) {
		c.notef("Lost the server, and trying again for up to %s: %s", ops.Duration(retryFor), cause)
	} else if pause >= time.Second { // the first few tries are too quick to read
		c.notef("Trying again in %v: %s", pause.Round(time.Second), cause)
	}
}

func (c *client) reportRecovery() {
	if c.lost.Swap(false) {
		c.notef("The server is back.")
	}
}

func (c *client) watchPolls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, req)
		if err == nil && (method == wire.MethodGet || method == wire.MethodCallTool) {
			c.reportRecovery()
		}
		return result, err
	}
}

// withoutURL returns the cause of an HTTP client's error, without the SDK's layers
// and the URL, whose query may hold a secret.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

// explain words err for a person.
func (c *client) explain(ctx context.Context, err error) error {
	if resumable, ok := errors.AsType[resumableError](err); ok {
		resumable.error = c.explain(ctx, resumable.error)
		return resumable
	}
	if _, worded := errors.AsType[exitError](err); worded || err == nil {
		return err
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return exitError{exitTimedOut, fmt.Errorf("timed out after %s", &c.flags.timeout)}
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	}
	if unanswered, ok := errors.AsType[answerError](err); ok {
		return exitError{exitCodeOf(err), unanswered} // without the advice to programmers
	}
	if failure, ok := errors.AsType[*agenttools.ServerError](err); ok && exitCodeOf(err) == exitFailure {
		return c.explainFailure(*failure)
	}
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code == jsonrpc.CodeInvalidParams && exitCodeOf(err) == exitFailure {
		return fmt.Errorf("the server refused the call: %s", refusal.Message) // without the SDK's layers
	}
	return err
}

func (c *client) explainFailure(failure agenttools.ServerError) error {
	server, _ := c.target.server.(*agenttools.HTTP)
	var advice string
	switch status := c.status.Load(); {
	case status == http.StatusUnauthorized && server.APIKey != "":
		advice = "the server refused the token"
	case status == http.StatusUnauthorized && len(server.Header) == 0 && c.target.url != nil:
		advice = "the server wants a token: give --token or set " + envToken
	case status == http.StatusNotFound && !c.answered.Load():
		advice = "there is no MCP server at that path, which often ends in /mcp"
	default:
		failure.Err, failure.Stderr = withoutURL(failure.Err), "" // it was shown as it came
		return &failure
	}
	return fmt.Errorf("%s: %s", c.target, advice)
}
