package budget

import (
	"context"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A peer may be as slow as it likes until someone waits for its room. If another owner waits,
// the peer must move minProgress bytes between two checks. If only its own owner waits, it is
// cut off once it has moved nothing for maxStall. A stricter rule there would let two slow
// requests of one client keep cutting each other off.
const (
	checkEvery  = 5 * time.Second
	minProgress = 1 << 20
	maxStall    = 30 * time.Second
)

// A Peer is the client that sends a payload, or receives one.
type Peer struct {
	// Cut makes a transfer fail. It is called only while one is under way.
	Cut func()

	mu     sync.Mutex
	active int // transfers under way
	moved  int // bytes since the last check
}

// Transfer runs a read or write, which may block on the client.
func (p *Peer) Transfer(do func() (bytes int, _ error)) (bytes int, _ error) {
	p.note(+1, 0)
	defer func() { p.note(-1, bytes) }()
	return do()
}

// Close drops the peer's reference to its connection, after the last transfer. A task can keep
// its request's context for a long time, and would otherwise keep the connection in memory too.
func (p *Peer) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.Cut = func() {}
}

func (p *Peer) note(active, moved int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active, p.moved = p.active+active, p.moved+moved
}

// watch cuts the peer off if it is too slow. Only time spent in transfers counts, so the peer
// is not blamed when the node is waiting for something else, such as its store.
func (p *Peer) watch(stage *Stage, owner taskstore.Owner) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		var wasActive bool
		var stalled time.Duration
		for chans.Sleep(ctx, checkEvery) {
			byItself, byOthers := stage.Wanted(owner)
			p.mu.Lock()
			slow := wasActive && p.active > 0 && p.moved < minProgress
			if stalled += checkEvery; !slow || p.moved > 0 {
				stalled = 0
			}
			if slow && byOthers || stalled >= maxStall && byItself {
				p.Cut()
			}
			wasActive, p.moved = p.active > 0, 0
			p.mu.Unlock()
		}
	}()
	return stop
}
