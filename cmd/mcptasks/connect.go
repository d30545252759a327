package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

const (
	envToken       = "MCPTASKS_TOKEN"
	connectTimeout = 30 * time.Second
)

func tokenFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("token", "", "bearer token (default $"+envToken+", which other users cannot see in ps)")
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
	status atomic.Int32 // of the latest response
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
	if err == nil {
		c.status.Store(int32(resp.StatusCode))
	}
	return resp, err
}

func connect(ctx context.Context, server *url.URL, token string, opts *mcp.ClientOptions) (*taskclient.Session, error) {
	token = strings.TrimSpace(cmp.Or(token, os.Getenv(envToken)))
	auth := &credentials{user: server.User, token: strings.TrimPrefix(token, "Bearer ")}
	endpoint := *server
	endpoint.User = nil
	transport := &mcp.StreamableClientTransport{Endpoint: endpoint.String(), HTTPClient: &http.Client{Transport: auth}}
	client := mcp.NewClient(&mcp.Implementation{Name: "mcptasks", Version: version()}, opts)

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	session, err := taskclient.Connect(ctx, client, transport, nil)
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
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // without the SDK's layers
	}
	return nil, fmt.Errorf("connecting to %s: %w", withoutSecrets(server), err)
}
