package taskstore

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/signalbus"
)

const (
	publishTimeout = 2 * time.Second
	// Past this many unsent signals, more are dropped: the poll covers for them.
	maxUnsent = 1 << 16
)

// A publisher sends signals in batches, off the writers' path. Nil sends none.
type publisher struct {
	bus    signalbus.Bus
	logger *slog.Logger

	mu      sync.Mutex
	unsent  map[string]struct{}
	drained chan struct{} // not nil while send runs
	failing bool          // send's own
}

func (p *publisher) add(topic string) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unsent == nil {
		p.unsent = map[string]struct{}{}
	}
	if len(p.unsent) < maxUnsent {
		p.unsent[topic] = struct{}{}
	}
	if p.drained == nil {
		p.drained = make(chan struct{})
		go p.send()
	}
}

func (p *publisher) send() {
	for topics := p.take(); len(topics) > 0; topics = p.take() {
		ctx, cancel := context.WithTimeout(context.Background(), publishTimeout)
		err := p.bus.Publish(ctx, topics...)
		cancel()
		if err != nil && !p.failing {
			p.logger.Warn("mcptasks: cannot publish signals; other nodes will notice changes by polling", "error", err)
		}
		p.failing = err != nil
	}
}

func (p *publisher) take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	topics := slices.Collect(maps.Keys(p.unsent))
	p.unsent = nil
	if len(topics) == 0 {
		close(p.drained)
		p.drained = nil
	}
	return topics
}

func (p *publisher) flush(ctx context.Context) {
	if p == nil {
		return
	}
	p.mu.Lock()
	drained := p.drained
	p.mu.Unlock()
	if drained != nil {
		await(ctx, drained)
	}
}
