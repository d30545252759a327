package sdkshim

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// A Local is the server's side of a stdio or in-memory connection.
type Local struct {
	// MaxMessage is the longest line read, unless the transport has its own limit.
	MaxMessage int
	// Saw is given each request just before the SDK.
	Saw func(*jsonrpc.Request)
	// AllowsBatches reports whether the negotiated protocol has them.
	AllowsBatches func() bool
}

// Wrap returns a transport like t through which [Notify] works.
func (l Local) Wrap(t mcp.Transport) (mcp.Transport, error) {
	switch t := t.(type) {
	case *mcp.StdioTransport:
		return l.wrapLines(os.Stdin, keptOpen{os.Stdout}, t.MaxLineLength), nil
	case *mcp.IOTransport:
		return l.wrapLines(t.Reader, t.Writer, t.MaxLineLength), nil
	case *mcp.InMemoryTransport:
		return inMemory{l, t}, nil
	case *mcp.LoggingTransport:
		inner, err := l.Wrap(t.Transport)
		return &mcp.LoggingTransport{Transport: inner, Writer: t.Writer}, err
	}
	return nil, fmt.Errorf("a %T may serve more than the one local user: use a stdio, IO or in-memory transport, or Handler for HTTP", t)
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }

// wrapLines works on the bytes, because a wrapped Connection would hide the
// session's version from the SDK's own.
func (l Local) wrapLines(r io.ReadCloser, w io.WriteCloser, limit int) mcp.Transport {
	if limit != 0 {
		l.MaxMessage = limit
	}
	out := &lineWriter{WriteCloser: w}
	return &mcp.IOTransport{Reader: &lineReader{Local: l, Closer: r, in: bufio.NewReaderSize(r, 64<<10), out: out}, Writer: out, MaxLineLength: -1}
}

type lineWriter struct {
	io.WriteCloser
	mu sync.Mutex
}

func (w *lineWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, err := w.WriteCloser.Write(unload(line)); err != nil {
		return 0, err
	}
	return len(line), nil
}

// A lineReader passes on good lines and answers bad ones itself. The SDK would
// end the connection at the first, and with it a stdio server.
type lineReader struct {
	Local
	io.Closer
	in     *bufio.Reader
	out    io.Writer
	unread []byte
}

func (r *lineReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		line, tooLong, err := r.readLine()
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		if len(line) == 0 {
			if err != nil {
				return 0, err
			}
			continue
		}
		if refusal := r.check(line, tooLong); refusal == nil {
			r.unread = append(line, '\n')
		} else if _, err := r.out.Write(append(refusal, '\n')); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	if r.unread = r.unread[n:]; len(r.unread) == 0 {
		r.unread = nil
	}
	return n, nil
}

// readLine keeps only the start of a line that is too long.
func (r *lineReader) readLine() (line []byte, tooLong bool, err error) {
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var piece []byte
		if piece, err = r.in.ReadSlice('\n'); !tooLong {
			line = append(line, piece...)
			tooLong = r.MaxMessage > 0 && len(line) > r.MaxMessage
		}
	}
	return line, tooLong, err
}

func (r *lineReader) check(line []byte, tooLong bool) (refusal []byte) {
	if tooLong {
		return TooLarge(line, int64(r.MaxMessage))
	}
	messages, batch, refusal := Parse(line)
	switch {
	case refusal != nil:
		return refusal
	case !json.Valid(line): // Parse, like the SDK's decoder, stops after the first value
		return Refusal(line, jsonrpc.CodeParseError, "the line is not one JSON value")
	case batch && !r.AllowsBatches():
		return Refusal(nil, jsonrpc.CodeInvalidRequest, "this protocol version has no batches")
	}
	for _, m := range messages {
		r.see(m)
	}
	return nil
}

func (l Local) see(m jsonrpc.Message) {
	if req, ok := m.(*jsonrpc.Request); ok && req.IsCall() {
		l.Saw(req)
	}
}

// An in-memory transport keeps its bytes to itself.
type inMemory struct {
	Local
	transport mcp.Transport
}

func (t inMemory) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := t.transport.Connect(ctx)
	return inMemoryConn{t.Local, conn}, err
}

type inMemoryConn struct {
	Local
	mcp.Connection
}

func (c inMemoryConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	m, err := c.Connection.Read(ctx)
	c.see(m)
	return m, err
}

func (c inMemoryConn) Write(ctx context.Context, m jsonrpc.Message) error {
	if req, ok := m.(*jsonrpc.Request); ok && req.Method == wire.NotifyProgress {
		if message := cargoOf(req.Params); message != nil {
			m = &jsonrpc.Request{
				Method: gjson.GetBytes(message, "method").Str,
				Params: json.RawMessage(gjson.GetBytes(message, "params").Raw),
			}
		}
	}
	return c.Connection.Write(ctx, m)
}
