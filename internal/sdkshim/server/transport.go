package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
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
	// Version returns the session's protocol version.
	Version func() string

	logged bool // a LoggingTransport shows the host what the SDK reads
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
		l.logged = true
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
	mu      sync.Mutex
	batched sync.Map // the jsonrpc.ID of each call in a batch that is not yet answered
}

// expectBatch reports whether the calls' IDs are free, and if so takes them.
func (w *lineWriter) expectBatch(calls []*jsonrpc.Request) bool {
	for i, call := range calls {
		if _, taken := w.batched.LoadOrStore(call.ID, true); taken {
			for _, earlier := range calls[:i] {
				w.batched.Delete(earlier.ID)
			}
			return false
		}
	}
	return true
}

func (w *lineWriter) Write(line []byte) (int, error) {
	if isBatch(line) {
		for _, answered := range gjson.GetBytes(line, "#.id").Array() {
			var value any = json.Number(answered.Raw)
			if answered.Type == gjson.String {
				value = answered.Str
			}
			id, _ := jsonrpc.MakeID(value) // the SDK wrote it
			w.batched.Delete(id)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, err := w.WriteCloser.Write(unwrap(line)); err != nil {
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
	out    *lineWriter
	unread []byte

	mu    sync.Mutex
	aside Token
}

// setAside takes large arguments out of line, for one call at a time. The SDK may drop a call
// without telling us, and that call's arguments then stay in memory until the connection closes.
func (r *lineReader) setAside(line []byte, calls []*jsonrpc.Request) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(line) > large && len(calls) == 1 && !r.logged && !r.aside.pending() {
		line, r.aside = SetAsideArguments(line, calls[0], false)
	}
	return line
}

func (r *lineReader) Close() error {
	r.mu.Lock()
	r.aside.Release()
	r.mu.Unlock()
	return r.Closer.Close()
}

func (r *lineReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		line, end, err := r.readLine()
		if line = Trim(line); len(line) == 0 && end == nil {
			if err != nil {
				return 0, err
			}
			continue
		}
		if calls, refusal := r.check(line, end); refusal == nil {
			r.unread = append(r.setAside(line, calls), '\n')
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

// readLine returns the start and the end of a line that is too long. Otherwise end is nil.
func (r *lineReader) readLine() (line, end []byte, err error) {
	const kept = 512
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var piece []byte
		if piece, err = r.in.ReadSlice('\n'); end != nil {
			end = append(end[max(0, len(end)-kept):], piece[max(0, len(piece)-kept):]...)
		} else if line = wire.AppendPiece(line, piece); r.MaxMessage > 0 && len(line) > r.MaxMessage {
			end = bytes.Clone(line[max(0, len(line)-kept):])
		}
	}
	return line, end, err
}

func (r *lineReader) check(line, end []byte) (calls []*jsonrpc.Request, refusal []byte) {
	if end != nil {
		return nil, TooLarge(line, end, int64(r.MaxMessage))
	}
	calls, refusal = Parse(line, r.Version())
	if isBatch(line) && !r.out.expectBatch(calls) {
		return nil, IDInUse()
	}
	for _, call := range calls {
		r.Saw(call)
	}
	return calls, refusal
}

// inMemory works on messages, since an in-memory transport gives no access to its bytes.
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
	if req, ok := m.(*jsonrpc.Request); ok && req.IsCall() {
		c.Saw(req)
	}
	return m, err
}

func (c inMemoryConn) Write(ctx context.Context, m jsonrpc.Message) error {
	switch sent := m.(type) {
	case *jsonrpc.Request:
		if sent.Method != wire.NotifyProgress {
			break
		}
		if message := wrappedIn(sent.Params); message != nil {
			m = &jsonrpc.Request{Method: gjson.GetBytes(message, "method").Str, Params: unwrap([]byte(gjson.GetBytes(message, "params").Raw))}
		}
	case *jsonrpc.Response:
		if pieces, hasToken := withResult(sent.Result); pieces != nil {
			m = &jsonrpc.Response{ID: sent.ID, Result: slices.Concat(pieces...)}
		} else if hasToken {
			m = &jsonrpc.Response{ID: sent.ID, Error: errResultGone}
		}
	}
	return c.Connection.Write(ctx, m)
}
