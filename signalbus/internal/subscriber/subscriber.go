// Package subscriber builds a signalbus.Subscription on a back end's
// connections. It keeps the wanted topics, checks each connection, reconnects
// with backoff and wakes topics whose signals may have been missed.
package subscriber

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/internal/topic"
)

const defaultHeartbeat = 5 * time.Second

// A Conn is one listening connection. Receive runs beside the other methods,
// which are called one at a time.
type Conn interface {
	// Receive passes on each signal until the connection fails or is closed.
	Receive(signal func(topic string)) error
	// Change starts and stops channels. It returns once the server has done so.
	Change(ctx context.Context, start, stop []string) error
	// Check returns nil if the connection can receive signals.
	Check(ctx context.Context) error
	// Close makes Receive return.
	Close()
}

// A Backend describes a bus's server.
type Backend struct {
	// Name opens each log message.
	Name string
	// Shards is the number of connections, which share the topics by
	// [topic.Bucket] and fail independently.
	Shards int
	// Dial opens a shard's connection. ctx covers only the dialling.
	Dial func(ctx context.Context, shard int) (Conn, error)
	// Channel names the channel that carries a topic. Topics may share one.
	Channel func(topic string) string
	// Heartbeat is the time between checks, and the time allowed for a reply.
	Heartbeat time.Duration
	// Logger, or slog.Default if it is nil, is told of outages.
	Logger *slog.Logger
}

// Heartbeat returns a host's setting of the heartbeat, or the default if it has none.
func Heartbeat(setting time.Duration) time.Duration {
	if setting <= 0 {
		return defaultHeartbeat
	}
	return setting
}

type subscription struct {
	backend Backend
	wake    func(topic string)
	outage  outageLog
	shards  []*topicSet

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// New returns a subscription that connects in the background.
func New(backend Backend, wake func(topic string)) signalbus.Subscription {
	ctx, stop := context.WithCancel(context.Background())
	s := &subscription{
		backend: backend,
		wake:    wake,
		outage:  outageLog{name: backend.Name, logger: cmp.Or(backend.Logger, slog.Default())},
		shards:  make([]*topicSet, backend.Shards),
		stop:    stop,
	}
	for shard := range s.shards {
		s.shards[shard] = newTopicSet()
	}
	for shard := range s.shards {
		s.workers.Go(func() { s.stayConnected(ctx, shard) })
	}
	return s
}

func (s *subscription) Add(topics ...string) {
	for _, name := range topics {
		s.shardOf(name).add(name)
	}
}

func (s *subscription) Remove(topics ...string) {
	for _, name := range topics {
		s.shardOf(name).remove(name)
	}
}

func (s *subscription) Close() {
	s.stop()
	s.workers.Wait()
}

func (s *subscription) shardOf(name string) *topicSet {
	return s.shards[topic.Bucket(name, len(s.shards))]
}

func (s *subscription) wakeIfWanted(name string) {
	if s.shardOf(name).has(name) {
		s.wake(name)
	}
}
