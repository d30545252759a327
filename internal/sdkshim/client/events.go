package client

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// A chunkReader reads the chunks that next returns, up to its first error.
type chunkReader struct {
	next  func() ([]byte, error)
	ready []byte
	err   error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.ready, r.err = r.next()
	}
	n := copy(p, r.ready)
	if r.ready = r.ready[n:]; len(r.ready) == 0 {
		r.ready = nil // a stream lives long, and a chunk can be large
	}
	return n, nil
}

// An eventFilter passes each whole event of a stream through its reply's filter.
type eventFilter struct {
	lines    *bufio.Reader
	reply    *reply
	maxEvent int // negative for no limit
}

func (f *eventFilter) nextEvent() ([]byte, error) {
	var event []byte
	for lineStart := 0; ; {
		chunk, err := f.lines.ReadSlice('\n')
		event = wire.AppendPiece(event, chunk)
		switch {
		case f.maxEvent > 0 && len(event) > f.maxEvent:
			if ex := f.reply.ex; ex != nil {
				ex.update(func() { ex.tooLarge = true })
			}
			return event, io.ErrShortBuffer // the SDK has the same limit, and names it
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF):
			event, _ = f.filterEvent(event)
			return event, err
		case err != nil:
			return nil, err
		case len(bytes.TrimRight(event[lineStart:], "\r\n")) == 0:
			return f.filterEvent(event)
		default:
			lineStart = len(event)
		}
	}
}

// filterEvent returns what the SDK should read in place of event, and [io.EOF] if
// the stream should end there.
func (f *eventFilter) filterEvent(event []byte) ([]byte, error) {
	var data, otherFields []byte
	for line := range bytes.Lines(event) {
		line = bytes.TrimRight(line, "\r\n")
		name, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimSpace(value); {
		case string(name) == "event" && string(value) == "endpoint" && f.reply.ex != nil && f.reply.ex.handshake:
			// Some servers on the 2024-11-05 transport open their stream for any method.
			f.reply.ex.update(func() { f.reply.ex.sawOldSSE = true })
			return nil, io.EOF
		case string(name) == "event" && len(value) > 0 && string(value) != "message":
			return event, nil
		case string(name) == "data" && data == nil:
			data = value[:len(value):len(value)] // no spare capacity, so append does not overwrite event
		case string(name) == "data":
			data = append(append(data, '\n'), value...)
		case len(line) > 0:
			otherFields = append(append(otherFields, line...), '\n')
		}
	}
	replacement, replace := f.reply.filter(data)
	if !replace {
		return event, nil
	}
	event = otherFields // even if the message is dropped, the event's ID counts for resuming
	for line := range bytes.Lines(replacement) {
		event = append(append(append(event, "data: "...), bytes.TrimSuffix(line, []byte("\n"))...), '\n')
	}
	return append(event, '\n'), nil
}
