package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/taskclient"
)

const connectTimeout = 30 * time.Second

// clientFlags are the flags of the commands that connect to a server.
type clientFlags struct {
	token, protocol string
	logMessages     bool
}

func addClientFlags(cmd *cobra.Command) *clientFlags {
	f := new(clientFlags)
	cmd.Flags().StringVar(&f.token, "token", "", "bearer token (default $"+envToken+", which other users cannot see in ps)")
	cmd.Flags().StringVar(&f.protocol, "protocol", "", "speak only this protocol version, such as 2025-11-25")
	cmd.Flags().BoolVar(&f.logMessages, "log-messages", false, "print every message sent and received to standard error")
	return f
}

func parseServer(text string) (*url.URL, error) {
	server, err := url.Parse(strings.TrimSpace(text))
	if err != nil || server.Scheme != "http" && server.Scheme != "https" || server.Host == "" {
		// Not err, which may quote part of a password.
		return nil, usagef("the server's URL must be valid and start with http:// or https://, as in http://localhost:8080/mcp")
	}
	return server, nil
}

// withoutSecrets returns server in a form that may be printed.
func withoutSecrets(server *url.URL) *url.URL {
	public := *server
	public.User = nil
	query := public.Query()
	for name := range query {
		if secretParameter.MatchString(name) {
			query.Del(name)
			public.RawQuery = query.Encode()
		}
	}
	return &public
}

// formatHandle joins a server and a task ID, as URL#ID. It is readable so that
// whoever is given one can see where their token will go.
func formatHandle(server *url.URL, taskID string) string {
	handle := withoutSecrets(server)
	handle.Fragment = taskID
	return handle.String()
}

func parseHandle(text string) (*url.URL, taskclient.Handle, error) {
	server, err := parseServer(text)
	if err != nil || server.Fragment == "" {
		return nil, taskclient.Handle{}, usagef("a handle is what 'call --detach' prints: the server's URL, '#' and the task's ID")
	}
	handle := taskclient.Handle{TaskID: server.Fragment}
	server.Fragment = ""
	return server, handle, nil
}

// credentials is an HTTP transport that authenticates. The SDK follows no redirect
// to another origin, so they reach only the one server.
type credentials struct {
	user   *url.Userinfo
	token  string
	status atomic.Int32 // of the latest response to a POST
}

func (c *credentials) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	} else if c.user != nil {
		password, _ := c.user.Password()
		req.SetBasicAuth(c.user.Username(), password)
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && req.Method == http.MethodPost {
		c.status.Store(int32(resp.StatusCode))
	}
	return resp, err
}

func (a *app) sessionOptions(flags *clientFlags) *taskclient.Options {
	log := slog.New(slog.NewTextHandler(noteWriter{a}, nil))
	opts := &taskclient.Options{Protocol: strings.TrimSpace(flags.protocol), Logger: log}
	if flags.logMessages {
		opts.MessageLog = log
	}
	opts.OnRetry = func(_ context.Context, err error, pause time.Duration) {
		if pause >= time.Second { // the first few tries are quick, and usually enough
			a.notef("Trying again in %v: %s", pause.Round(time.Second), oneLine(withoutURL(err).Error()))
		}
	}
	return opts
}

// A noteWriter prints each write as a note.
type noteWriter struct{ *app }

func (w noteWriter) Write(line []byte) (int, error) {
	w.notef("%s", strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

// withoutURL returns the cause of an HTTP client's error, without the SDK's layers
// and the URL, whose query may hold a secret.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

func (a *app) connect(ctx context.Context, server *url.URL, flags *clientFlags, opts *mcp.ClientOptions) (*taskclient.Session, error) {
	token := strings.TrimSpace(cmp.Or(flags.token, os.Getenv(envToken)))
	auth := &credentials{user: server.User, token: strings.TrimPrefix(token, "Bearer ")}
	endpoint := *server
	endpoint.User = nil
	transport := &mcp.StreamableClientTransport{Endpoint: endpoint.String(), HTTPClient: &http.Client{Transport: auth}}
	client := mcp.NewClient(&mcp.Implementation{Name: "mcptasks", Version: version()}, opts)

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	session, err := taskclient.Connect(ctx, client, transport, a.sessionOptions(flags))
	switch status := auth.status.Load(); {
	case err == nil:
		return session, nil
	case status == http.StatusUnauthorized && token == "":
		err = errors.New("the server wants a token: give --token or set " + envToken)
	case status == http.StatusUnauthorized:
		err = errors.New("the server refused the token")
	case status == http.StatusNotFound:
		err = errors.New("there is no MCP server at that path, which often ends in /mcp")
	}
	return nil, fmt.Errorf("connecting to %s: %w", withoutSecrets(server), withoutURL(err))
}
