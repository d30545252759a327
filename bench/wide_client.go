package main

import (
	"context"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// A route makes a transport to a server on the rig's database.
type route func(*wideRig) (mcp.Transport, error)

func overHTTP(w *wideRig) (mcp.Transport, error) {
	return &mcp.StreamableClientTransport{Endpoint: "http://" + w.server.addr + "/mcp", HTTPClient: &http.Client{Transport: bearer("user")}}, nil
}

func overStdio(w *wideRig) (mcp.Transport, error) {
	cmd, err := childCommand(childSpec{Server: "ours", Database: w.database, Stdio: true})
	return &mcp.CommandTransport{Command: cmd}, err
}

func inMemory(w *wideRig) (mcp.Transport, error) {
	tasks, server, err := ourNode(childSpec{Database: w.database})
	if err != nil {
		return nil, err
	}
	w.later(func() { _ = tasks.Shutdown(context.Background()) })
	near, far := mcp.NewInMemoryTransports()
	_, err = tasks.Connect(context.Background(), server, far)
	return near, err
}

// echoer returns a call of "echo" through taskclient.
func (w *wideRig) echoer(to route, size int) (operation, error) {
	transport, err := to(w)
	if err != nil {
		return nil, err
	}
	session, err := taskclient.Connect(context.Background(), mcp.NewClient(implementation, nil), transport, nil)
	if err != nil {
		return nil, err
	}
	w.later(func() { _ = session.Close() })
	text := prose(size)
	return func(ctx context.Context, _ int) error {
		res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: map[string]string{"text": text}})
		return expect(text)(textOf(res), err)
	}, nil
}

func clientCase(to route) prepareFunc {
	return func(w *wideRig, size int) (func() error, error) {
		echo, err := w.echoer(to, size)
		return func() error { return echo(context.Background(), 0) }, err
	}
}

func clientCallsCase(to route) prepareFunc {
	return func(w *wideRig, calls int) (func() error, error) {
		echo, err := w.echoer(to, len(argumentText))
		return func() error { return repeat(calls, callers, echo) }, err
	}
}
