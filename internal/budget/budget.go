// Package budget bounds the memory that large payloads take on a node.
//
// Each stage that a payload passes through has its own allowance of bytes, called room, which
// the owners of tasks share. Two rules keep the budget from deadlocking: code that holds room
// never waits for more, and room that others can wait for is never held while waiting for a tool.
package budget

import (
	"context"
	"sync"

	"github.com/mcptasks/mcptasks/internal/fair"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	// Small is the size up to which a payload is not counted, and never waits.
	Small = 64 << 10
	// Default is the room in each stage, unless the host says otherwise.
	Default = 64 << 20
	// shares is how many owners it takes to fill a stage, since each may use only its share.
	shares = 4
)

// A Stage is the room, in bytes, for the payloads that are at one point of their way through a node.
type Stage = fair.Pool[taskstore.Owner]

// A Budget is the stages of one node.
type Budget struct {
	// Requests are being read, decoded or stored.
	Requests *Stage
	// Queued are calls that wait for a slot and are not stored as tasks. They hold their room
	// until another tool ends, so a call that finds no room here is refused and does not wait.
	Queued *Stage
	// Results are being encoded or stored.
	Results *Stage
	// Replies are being loaded or sent.
	Replies *Stage
	// Events are being given to the host's hook.
	Events *Stage
}

// New returns a budget with that many bytes in each stage.
func New(bytes int) Budget {
	stage := func() *Stage { return fair.NewPool[taskstore.Owner](bytes, bytes/shares) }
	return Budget{stage(), stage(), stage(), stage(), stage()}
}

// A Hold is the room that one message has in a stage. Once it has some, it never waits for more.
// It keeps none after Release, so work that outlasts its request cannot leak any.
type Hold struct {
	Stage *Stage
	Owner taskstore.Owner
	// Gone, if set, ends any wait for room when it is done, as when the client has hung up.
	Gone context.Context
	// Peer, if set, is the client of the message. It is cut off if it is slow while others wait
	// for the room.
	Peer *Peer

	mu       sync.Mutex
	bytes    int
	released bool
	unwatch  func()
}

// Bytes returns how much room it has. h may be nil.
func (h *Hold) Bytes() int {
	if h == nil {
		return 0
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.bytes
}

func (h *Hold) needs(bytes int) bool { return bytes > Small && h.Bytes() == 0 }

// Try takes room for a payload of that size, if it needs any, and reports whether the payload
// may go ahead. It never waits.
func (h *Hold) Try(bytes int) bool {
	if !h.needs(bytes) {
		return true
	}
	ok := h.Stage.TryAcquire(h.Owner, bytes)
	if ok {
		h.keep(bytes)
	}
	return ok
}

// Wait returns once a payload of that size may go ahead, or with a context's error.
func (h *Hold) Wait(ctx context.Context, bytes int) error {
	if h.Try(bytes) {
		return nil
	}
	if h.Gone != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(h.Gone, cancel)()
	}
	err := h.Stage.Acquire(ctx, h.Owner, bytes)
	if err == nil {
		h.keep(bytes)
	}
	return err
}

// Charge takes room for a large payload that is in memory already, even if the stage is full.
// That replaces the room that h had.
func (h *Hold) Charge(bytes int) {
	if bytes > Small {
		h.Stage.Charge(h.Owner, bytes)
		h.keep(bytes)
	}
}

// keep records room that has just been taken from the stage, and gives back what h had before.
func (h *Hold) keep(bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		h.Stage.Release(h.Owner, bytes)
		return
	}
	if h.bytes > 0 {
		h.Stage.Release(h.Owner, h.bytes)
	}
	h.bytes = bytes
	if h.Peer != nil && h.unwatch == nil {
		h.unwatch = h.Peer.watch(h.Stage, h.Owner)
	}
}

// Release gives the room back. It may be repeated, and h may be nil.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bytes > 0 {
		h.Stage.Release(h.Owner, h.bytes)
	}
	if h.unwatch != nil {
		h.unwatch()
	}
	h.bytes, h.released, h.unwatch = 0, true, nil
}

// Load returns the payload that read gives, once h has room for it. It is for a payload whose
// size is known only when it has been read. If there is no room then, Load drops the payload,
// waits for room, and reads it again.
func Load[T any](ctx context.Context, h *Hold, read func() (_ T, bytes int, _ error)) (none T, _ error) {
	payload, bytes, err := read()
	if err != nil || h.Try(bytes) {
		return payload, err
	}
	if err := h.Wait(ctx, bytes); err != nil {
		return none, err
	}
	payload, _, err = read()
	return payload, err
}
