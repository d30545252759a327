package redisbus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/signalbus/internal/subscriber"
)

var errMoved = errors.New("the subscription was moved to another server")

// A conn is a subscriber.Conn on one Redis connection.
type conn struct {
	bus    *Bus
	pubsub *redis.PubSub
	prefix string
	// probe is a channel that only this connection listens to.
	probe string

	unconfirmed atomic.Int64  // channels whose start or stop Redis has yet to confirm
	confirmed   chan struct{} // unconfirmed has reached zero
	echoed      chan struct{} // a signal has arrived on probe
}

func (b *Bus) dial(ctx context.Context, shard int) (subscriber.Conn, error) {
	prefix := b.shardPrefix(shard)
	c := &conn{
		bus:       b,
		prefix:    prefix,
		probe:     prefix + "probe:" + rand.Text(),
		confirmed: make(chan struct{}, 1),
		echoed:    make(chan struct{}, 1),
	}
	// The handshake can outlast ctx, and then has to clean up after itself.
	opened := make(chan error)
	go func() {
		err := c.open(ctx)
		select {
		case opened <- err:
		case <-ctx.Done():
			c.pubsub.Close()
		}
	}()
	select {
	case err := <-opened:
		if err == nil {
			return c, nil
		}
		c.Close()
		b.reloadCluster(ctx)
		return nil, err
	case <-ctx.Done():
		b.reloadCluster(ctx)
		return nil, fmt.Errorf("connecting: %w", ctx.Err())
	}
}

// open subscribes to the probe channel. The client picks the server by that channel's name,
// and so picks the one that has the shard's other channels.
func (c *conn) open(ctx context.Context) error {
	if c.bus.sharded {
		c.pubsub = c.bus.client.SSubscribe(ctx, c.probe)
	} else {
		c.pubsub = c.bus.client.Subscribe(ctx, c.probe)
	}
	_, err := c.pubsub.Receive(ctx)
	if c.bus.sharded && redis.HasErrorPrefix(err, "unknown command") {
		return fmt.Errorf("sharded pub/sub needs Redis 7; for an older cluster set redisbus.Options.Unsharded: %w", err)
	}
	return err
}

// reloadCluster has a cluster client find out where slots now are, which a
// failed subscription does not prompt it to do.
func (b *Bus) reloadCluster(ctx context.Context) {
	if cluster, ok := b.client.(*redis.ClusterClient); ok && !errors.Is(ctx.Err(), context.Canceled) {
		cluster.ReloadState(ctx)
	}
}

func (c *conn) Receive(signal func(topic string)) error {
	// After a failed read go-redis would reconnect, which is package subscriber's job.
	// A context that has ended stops that, and go-redis still reads with it.
	noRedial, cancel := context.WithCancel(context.Background())
	cancel()
	for {
		received, err := c.pubsub.Receive(noRedial)
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Message:
			if received.Channel == c.probe {
				chans.Nudge(c.echoed)
			} else {
				signal(strings.TrimPrefix(received.Channel, c.prefix))
			}
		case *redis.Subscription:
			// A confirmation that nobody asked for means that Redis has moved the slot,
			// or that go-redis has replaced the connection. Signals may have been missed.
			switch left := c.unconfirmed.Add(-1); {
			case left < 0:
				return errMoved
			case left == 0:
				chans.Nudge(c.confirmed)
			}
		}
	}
}

func (c *conn) Change(ctx context.Context, start, stop []string) error {
	subscribe, unsubscribe := c.pubsub.Subscribe, c.pubsub.Unsubscribe
	if c.bus.sharded {
		subscribe, unsubscribe = c.pubsub.SSubscribe, c.pubsub.SUnsubscribe
	}
	c.unconfirmed.Add(int64(len(start) + len(stop)))
	if len(start) > 0 {
		if err := subscribe(ctx, start...); err != nil {
			return err
		}
	}
	if len(stop) > 0 {
		if err := unsubscribe(ctx, stop...); err != nil {
			return err
		}
	}
	return subscriber.Await(ctx, c.confirmed)
}

// Check sends a signal the way that real ones go. A PING would also be answered
// by a former primary that no longer gets them.
func (c *conn) Check(ctx context.Context) error {
	// In a goroutine, since go-redis does not interrupt a read for a context.
	published := make(chan error, 1)
	go func() { published <- c.bus.publish(ctx, c.probe) }()
	select {
	case err := <-published:
		if err != nil {
			return err
		}
		return subscriber.Await(ctx, c.echoed)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *conn) Close() { c.pubsub.Close() }
