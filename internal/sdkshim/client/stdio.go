package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"syscall"
	"time"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// pipes returns a transport on r and w that skips what is not a message.
func (c *Conn) pipes(r io.ReadCloser, w io.WriteCloser, maxLine int) mcp.Transport {
	c.Stdio, maxLine = true, cmp.Or(maxLine, maxMessage)
	filter := &lineFilter{lines: bufio.NewReaderSize(r, 32<<10), maxLine: maxLine, log: c.opts.Logger}
	decoded := newDecodedAhead()
	reader := struct {
		io.Reader
		io.Closer
	}{&chunkReader{next: decoded.instead(filter.nextMessage)}, r}
	return messageTransport{restoringTransport{&mcp.IOTransport{Reader: reader, Writer: w, MaxLineLength: maxLine}, decoded}, c}
}

// command does the job of t, which gives no access to the child's output.
func (c *Conn) command(t *mcp.CommandTransport) mcp.Transport {
	return TransportFunc(func(context.Context) (mcp.Transport, error) {
		// A Cmd starts only once. Restoring this copy lets it start again, and keeps
		// the caller's pointer on the process that is running.
		cmd, unstarted := t.Command, *t.Command
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return nil, err
		}
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return nil, err
		}
		timeout := cmp.Or(max(t.TerminateDuration, 0), 5*time.Second)
		cmd.WaitDelay = cmp.Or(cmd.WaitDelay, timeout) // a descendant may hold standard error open
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		c.reset = func() { *cmd = unstarted }
		return c.pipes(io.NopCloser(stdout), childInput{stdin, cmd, timeout}, t.MaxLineLength), nil
	})
}

// childInput is a child's standard input. Closing it ends the child as the SDK does.
type childInput struct {
	io.WriteCloser
	cmd     *exec.Cmd
	timeout time.Duration
}

func (in childInput) Close() error {
	process := in.cmd.Process
	// Either signal fails only if the child has gone, or the system has no SIGTERM.
	defer time.AfterFunc(in.timeout, func() { _ = process.Signal(syscall.SIGTERM) }).Stop()
	defer time.AfterFunc(2*in.timeout, func() { _ = process.Kill() }).Stop()
	return errors.Join(in.WriteCloser.Close(), in.cmd.Wait())
}

// maxWarnings is how many skipped lines are logged as warnings. The rest are logged
// at debug level.
const maxWarnings = 20

// A lineFilter reads the JSON-RPC messages in a server's standard output. Servers
// also print banners and logs there, at which the SDK would end the connection.
type lineFilter struct {
	lines   *bufio.Reader
	maxLine int // negative for no limit
	log     *slog.Logger

	sawMessage bool
	skipped    int
}

func (f *lineFilter) nextMessage() ([]byte, error) {
	var object []byte // an object that is being printed with indentation
	for {
		line, err := f.readLine(len(object))
		text := bytes.TrimSpace(line)
		if object != nil {
			indented := len(line) > 0 && (line[0] == ' ' || line[0] == '\t')
			if indented && err == nil {
				object = append(object, line...)
				continue
			}
			if string(text) == "}" {
				text = append(object, '}')
			} else {
				f.skip(object)
			}
			object = nil
		}
		if string(text) == "{" && err == nil {
			object = line
		} else if message := f.message(text); message != nil {
			return append(message, '\n'), err
		}
		if err != nil {
			return nil, err
		}
	}
}

// message returns the message in text, if there is one, and logs the rest.
func (f *lineFilter) message(text []byte) []byte {
	// A banner with no line end runs into the first response. Later, such a line is
	// more likely to be a log that quotes a message.
	if start := bytes.IndexByte(text, '{'); start > 0 && !f.sawMessage && !isMessage(text) {
		if rest := text[start:]; isMessage(rest) && !gjson.GetBytes(rest, "method").Exists() {
			f.skip(text[:start])
			text = rest
		}
	}
	if !isMessage(text) {
		f.skip(text)
		return nil
	}
	f.sawMessage = true
	return text
}

// isMessage reports whether text claims to be a message or a batch. One that is
// malformed is left for the SDK to report, as skipping it would hang its call.
func isMessage(text []byte) bool {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("[")))
	return bytes.HasPrefix(text, []byte("{")) && gjson.GetBytes(text, "jsonrpc").Exists()
}

func (f *lineFilter) skip(text []byte) {
	if len(text) == 0 {
		return
	}
	level := slog.LevelWarn
	if f.skipped++; f.skipped > maxWarnings {
		level = slog.LevelDebug
	}
	f.log.Log(context.Background(), level, "skipped output of the server that is not JSON-RPC", "text", fmt.Sprintf("%.200s", text))
}

// readLine reads the next line of a message that has had used bytes so far.
func (f *lineFilter) readLine(used int) (line []byte, err error) {
	for {
		chunk, err := f.lines.ReadSlice('\n')
		if line = wire.AppendPiece(line, chunk); f.maxLine > 0 && used+len(line) > f.maxLine {
			return nil, fmt.Errorf("a line from the server exceeded the maximum line length of %d bytes", f.maxLine)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}
