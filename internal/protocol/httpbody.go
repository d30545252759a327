package protocol

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/execute"
	shim "github.com/mcptasks/mcptasks/internal/sdkshim/server"
)

const (
	// maxWaitingRequests is how many of an owner's large requests may wait for room. Each holds
	// a connection, with its buffers and goroutine, so the connections of any more are closed.
	maxWaitingRequests = 256
	// idBytes is how much of a refused body is searched for the request's ID.
	idBytes = 512
)

// readBody returns a request's body, or answers and returns false. A large body is read only
// once it has room, which is left in arrived.
func (h *httpHandler) readBody(w http.ResponseWriter, r *http.Request, arrived *arrival) (body []byte, ok bool) {
	source, limit := io.Reader(r.Body), int64(math.MaxInt32)
	if h.opts.MaxRequestBodyBytes > 0 {
		source, limit = http.MaxBytesReader(w, r.Body, h.opts.MaxRequestBodyBytes), min(limit, h.opts.MaxRequestBodyBytes)
	}
	var err error
	size := min(r.ContentLength, limit)
	if size <= budget.Small { // or unknown
		if body, err = io.ReadAll(io.LimitReader(source, budget.Small+1)); len(body) > budget.Small {
			size = limit
		}
	}
	if err == nil && size > budget.Small {
		if h.budget().Requests.Waiting(arrived.owner) >= maxWaitingRequests {
			w.Header().Set("Connection", "close") // so that net/http answers without reading the body
			return nil, h.refuseAsBusy(w, "5", io.LimitReader(io.MultiReader(bytes.NewReader(body), source), idBytes))
		}
		sender := h.peer(http.NewResponseController(w).SetReadDeadline)
		defer sender.Close()
		arrived.body = &budget.Hold{Stage: h.budget().Requests, Owner: arrived.owner, Peer: sender}
		if !awaitRoom(r, arrived.body, int(size)) {
			return nil, h.refuseAsBusy(w, "1", io.MultiReader(bytes.NewReader(body), source))
		}
		whole := bytes.NewBuffer(body)
		// A declared length is read with no copy, but is not believed past the default limit.
		whole.Grow(int(min(r.ContentLength, limit, int64(h.maxMessageBytes()))) + bytes.MinRead)
		_, err = whole.ReadFrom(watchedReader{source, sender})
		body = whole.Bytes()
		arrived.body.Charge(len(body))
	}

	if err == nil {
		return body, true
	} else if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, refuse(w, http.StatusRequestEntityTooLarge, shim.TooLarge(body, nil, tooLarge.Limit))
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, refuse(w, http.StatusRequestTimeout, shim.Refusal(body, jsonrpc.CodeInternalError, "the body did not arrive in time; ask again"))
	}
	return nil, refuse(w, http.StatusBadRequest, shim.Refusal(body, jsonrpc.CodeParseError, "the body could not be read"))
}

func awaitRoom(r *http.Request, body *budget.Hold, size int) bool {
	if r.ProtoMajor > 1 {
		// Its unread body would use up the connection's flow-control window, and so stop
		// every other request on that connection, even those whose room it waits for.
		return body.Try(size)
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxRequestWait)
	defer cancel()
	return body.Wait(ctx, size) == nil
}

// refuseAsBusy discards the body first, since many clients read no answer until they have sent it.
func (h *httpHandler) refuseAsBusy(w http.ResponseWriter, retrySeconds string, body io.Reader) (ok bool) {
	h.warn("mcptasks: a large request was told to ask again, for lack of room in Options.MaxInFlightBytes")
	start, _ := io.ReadAll(io.LimitReader(body, idBytes))
	_, _ = io.Copy(io.Discard, body) // the answer is the same if this fails
	w.Header().Set("Retry-After", retrySeconds)
	return refuse(w, http.StatusTooManyRequests, shim.Refusal(start, execute.ErrBusy.Code, "%s", execute.ErrBusy.Message))
}

// peer returns one direction of a client's connection.
func (h *httpHandler) peer(setDeadline func(time.Time) error) *budget.Peer {
	return &budget.Peer{Cut: func() {
		if err := setDeadline(time.Now()); err != nil {
			h.warn("mcptasks: a slow client holds up large payloads, and cannot be cut off: give the middleware's http.ResponseWriter an Unwrap method", "error", err)
		} else {
			h.warn("mcptasks: a slow client was cut off, because it held up other large payloads")
		}
	}}
}

func (h *httpHandler) warn(message string, args ...any) {
	if h.throttle.Allow(message) {
		h.Service.Executor().Logger.Warn(message, args...)
	}
}

type watchedReader struct {
	io.Reader
	peer *budget.Peer
}

func (r watchedReader) Read(p []byte) (int, error) {
	return r.peer.Transfer(func() (int, error) { return r.Reader.Read(p) })
}

type watchedWriter struct {
	http.ResponseWriter
	peer *budget.Peer
}

// Write sends a piece at a time, so that a slow reader can be told from one that has stopped.
func (w watchedWriter) Write(p []byte) (written int, _ error) {
	for {
		piece := p[written:min(written+budget.Small, len(p))]
		n, err := w.peer.Transfer(func() (int, error) { return w.ResponseWriter.Write(piece) })
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

// FlushError is for [http.ResponseController], as is Unwrap.
func (w watchedWriter) FlushError() error {
	_, err := w.peer.Transfer(func() (int, error) { return 0, http.NewResponseController(w.ResponseWriter).Flush() })
	return err
}

func (w watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
