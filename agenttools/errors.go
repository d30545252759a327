package agenttools

import (
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

var (
	// ErrClosed means that the collection was closed. Its tasks keep running on
	// a server that outlives the connection.
	ErrClosed = fmt.Errorf("the collection is closed: %w", mcp.ErrConnectionClosed)
	// ErrNotApproved means that a call needed approval and did not get it.
	ErrNotApproved = errors.New("not approved")
)

// A ServerError is a failure to reach a server, or to get an answer from it.
type ServerError struct {
	// Server is the collection's name.
	Server string
	Err    error
	// Stderr is the end of a child process's standard error.
	Stderr string

	advice string
	secret string // the URL's query, which may hold a key; net/http puts it in its errors, and Error hides it
}

// serverError returns err as a failure of c's server, with no advice yet.
func (c *Collection) serverError(err error) *ServerError {
	e := &ServerError{Server: c.name, Err: err}
	if c.http != nil {
		if endpoint, err := parseEndpoint(c.http.URL); err == nil {
			e.secret = endpoint.RawQuery
		}
	}
	return e
}

func (e *ServerError) Error() string {
	text := fmt.Sprintf("MCP server %q: %v", e.Server, e.Err)
	if e.secret != "" {
		text = strings.ReplaceAll(text, "?"+e.secret, "?...")
	}
	if e.advice != "" {
		text += "; " + e.advice
	}
	if e.Stderr != "" {
		text += "; its standard error ended with:\n" + e.Stderr
	}
	return text
}

// Unwrap returns e.Err.
func (e *ServerError) Unwrap() error { return e.Err }
