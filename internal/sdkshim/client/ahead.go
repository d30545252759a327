package client

import (
	"context"
	"crypto/rand"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"
)

// The SDK scans a line five times before it decodes the message in it. So a long line is decoded
// here, and the SDK reads a short notification that holds its place among the others.

const longLine = 1 << 10

var placeholderMethod = rand.Text() // so that no server's message passes for one

// decodedAhead holds the messages whose placeholders are on their way through the SDK.
type decodedAhead chan jsonrpc.Message

// newDecodedAhead has room for all that there can be: the SDK reads one line ahead of its caller.
func newDecodedAhead() decodedAhead { return make(decodedAhead, 2) }

// instead returns next with placeholders for its long lines. A batch, or a line that does not
// decode, is left to the SDK.
func (d decodedAhead) instead(next func() ([]byte, error)) func() ([]byte, error) {
	placeholder := []byte(`{"jsonrpc":"2.0","method":"` + placeholderMethod + `"}` + "\n")
	return func() ([]byte, error) {
		line, err := next()
		if len(line) < longLine || line[0] != '{' {
			return line, err
		}
		// DecodeMessage would pass over anything after the first value.
		if msg, malformed := jsonrpc.DecodeMessage(line); malformed == nil && fastjson.Valid(line) {
			select {
			case d <- msg:
				return placeholder, err
			default:
			}
		}
		return line, err
	}
}

// A restoringTransport puts the messages back in their places.
type restoringTransport struct {
	mcp.Transport
	decoded decodedAhead
}

func (t restoringTransport) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := t.Transport.Connect(ctx)
	return restoringConn{conn, t.decoded}, err
}

type restoringConn struct {
	mcp.Connection
	decoded decodedAhead
}

func (c restoringConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	msg, err := c.Connection.Read(ctx)
	if req, ok := msg.(*jsonrpc.Request); ok && req.Method == placeholderMethod {
		return <-c.decoded, nil
	}
	return msg, err
}
