// Package redisbus is a [signalbus.Bus] on Redis pub/sub.
//
// It works with any go-redis client: standalone, Sentinel, Cluster or Ring.
// Each topic has its own channel, so a process receives only the signals that
// it waits for. Nothing is stored in Redis.
//
// A subscription holds one connection beside the client's pool. With a
// [redis.ClusterClient] or a [redis.Ring] it holds 16, spread over the shards,
// and uses sharded pub/sub, so that Redis does not copy each signal to every
// node. That needs Redis 7; see [Options.Unsharded]. Processes that share a bus
// must use the same kind of client and the same Prefix and Unsharded.
//
// A Redis user needs no more than the ACL rules
//
//	&mcptasks:* +@pubsub +@connection
//
// and whatever its client needs to discover a cluster.
package redisbus

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/internal/subscriber"
	"github.com/mcptasks/mcptasks/signalbus/internal/topic"
)

// shardCount is the number of hash slots that sharded channels use. One
// SSUBSCRIBE takes channels of one slot only, so with few slots a batch needs few commands.
// Nodes of different releases must agree on it.
const shardCount = 16

// Options configure a [Bus].
type Options struct {
	// Prefix starts every channel's name. The default is "mcptasks:". Redis
	// shares channels among all its databases, so deployments on one server
	// are kept apart only by their prefixes.
	Prefix string

	// Unsharded makes a cluster client use plain pub/sub, for Redis 6.
	Unsharded bool

	// Heartbeat is how often a subscription sends itself a signal, and how long
	// it waits for Redis before it reconnects. A silently dead connection, or
	// one left on a former primary, is thus replaced within twice this time.
	// The default is 5 seconds.
	Heartbeat time.Duration

	// Logger gets one line when a subscription loses Redis and one when it
	// recovers. The default is [slog.Default].
	Logger *slog.Logger
}

// A Bus is a [signalbus.Bus] on Redis. It holds nothing that needs closing.
type Bus struct {
	client  redis.UniversalClient
	options Options
	sharded bool
}

var _ signalbus.Bus = (*Bus)(nil)

// New returns a bus on client, which it never closes. It does not use the
// network. opts may be nil.
func New(client redis.UniversalClient, opts *Options) *Bus {
	b := &Bus{client: client, options: *cmp.Or(opts, &Options{})}
	b.options.Prefix = cmp.Or(b.options.Prefix, "mcptasks:")
	switch client.(type) {
	case *redis.ClusterClient:
		b.sharded = !b.options.Unsharded
	case *redis.Ring:
		b.sharded = true // a ring's servers know nothing of each other
	}
	return b
}

// Publish signals the topics in one round trip to each server involved. A read
// that is under way when ctx ends goes on until the client's read timeout.
func (b *Bus) Publish(ctx context.Context, topics ...string) error {
	if err := topic.Check(topics); err != nil {
		return fmt.Errorf("redisbus: %w", err)
	}
	channels := make([]string, len(topics))
	for i, name := range topics {
		channels[i] = b.channel(name)
	}
	if err := b.publish(ctx, channels...); err != nil {
		return fmt.Errorf("redisbus: publishing: %w", err)
	}
	return nil
}

func (b *Bus) publish(ctx context.Context, channels ...string) error {
	if len(channels) == 0 {
		return nil
	}
	send := redis.Cmdable.Publish
	if b.sharded {
		send = redis.Cmdable.SPublish
	}
	if len(channels) == 1 {
		return send(b.client, ctx, channels[0], "").Err()
	}
	pipeline := b.client.Pipeline()
	for _, channel := range channels {
		send(pipeline, ctx, channel, "")
	}
	_, err := pipeline.Exec(ctx)
	return err
}

// Subscribe implements [signalbus.Bus]. Close the subscription before the client.
func (b *Bus) Subscribe(wake func(topic string)) signalbus.Subscription {
	shards := 1
	if b.sharded {
		shards = shardCount
	}
	return subscriber.New(subscriber.Backend{
		Name:      "redisbus",
		Shards:    shards,
		Dial:      b.dial,
		Channel:   b.channel,
		Heartbeat: subscriber.Heartbeat(b.options.Heartbeat),
		Logger:    b.options.Logger,
	}, wake)
}

func (b *Bus) channel(name string) string {
	return b.shardPrefix(topic.Bucket(name, shardCount)) + name
}

// shardPrefix starts the name of each channel in a shard. The braces are a hash
// tag, which puts them all in one slot.
func (b *Bus) shardPrefix(shard int) string {
	if !b.sharded {
		return b.options.Prefix
	}
	return b.options.Prefix + "{" + strconv.Itoa(shard) + "}"
}
