package subscriber

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
)

var reconnectBackoff = backoff.Policy{First: 20 * time.Millisecond, Max: 2 * time.Second}

// MinDialTimeout allows for the several round trips of a new connection, however
// short the heartbeat is.
const MinDialTimeout = 5 * time.Second

// stayConnected runs one session after another until ctx ends.
func (s *subscription) stayConnected(ctx context.Context, shard int) {
	for failures := 0; ; failures++ {
		var upSince time.Time
		err := s.runSession(ctx, shard, sync.OnceFunc(func() {
			upSince = time.Now()
			s.outage.up(shard)
		}))
		if ctx.Err() != nil {
			return
		}
		s.outage.down(shard, err)
		// A server that accepts connections and soon drops them is still down.
		if !upSince.IsZero() && time.Since(upSince) > reconnectBackoff.Max {
			failures = 0
		}
		if !chans.Sleep(ctx, reconnectBackoff.Jittered(failures)) {
			return
		}
	}
}

// runSession serves a shard on one connection, and returns why that ended. It
// calls up whenever the connection has caught up with the wanted topics.
func (s *subscription) runSession(ctx context.Context, shard int, up func()) error {
	topics := s.shards[shard]
	topics.reset()
	dialCtx, cancel := context.WithTimeout(ctx, max(s.backend.Heartbeat, MinDialTimeout))
	conn, err := s.backend.Dial(dialCtx, shard)
	cancel()
	if err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	var receiver sync.WaitGroup
	receiver.Go(func() { fail(conn.Receive(s.wakeIfWanted)) })
	// Whichever of Receive and serve fails first stops the other, and its error is returned.
	fail(s.serve(ctx, conn, topics, up))
	conn.Close()
	receiver.Wait()
	return context.Cause(ctx)
}

// serve sends conn each change to the wanted topics, and checks it at every heartbeat.
func (s *subscription) serve(ctx context.Context, conn Conn, topics *topicSet, up func()) error {
	channels := newChannelSet(s.backend.Channel)
	heartbeat := time.NewTicker(s.backend.Heartbeat)
	defer heartbeat.Stop()
	err := s.request(ctx, conn.Check)
	for err == nil {
		changes := topics.takeChanges()
		if start, stop := channels.apply(changes); len(start)+len(stop) > 0 {
			if err := s.request(ctx, func(ctx context.Context) error { return conn.Change(ctx, start, stop) }); err != nil {
				return err
			}
		}
		up()
		for topic, wanted := range changes {
			if wanted {
				s.wakeIfWanted(topic)
			}
		}
		select {
		case <-topics.pending:
		case <-heartbeat.C:
			err = s.request(ctx, conn.Check)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// request gives the server one heartbeat to answer.
func (s *subscription) request(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.backend.Heartbeat, noReplyError(s.backend.Heartbeat))
	defer cancel()
	return send(ctx)
}

// noReplyError is the error for a server that did not answer in the given time.
type noReplyError time.Duration

func (e noReplyError) Error() string { return fmt.Sprintf("no reply in %v", time.Duration(e)) }

// Await waits for a Conn's Receive to send on replies.
func Await(ctx context.Context, replies <-chan struct{}) error {
	select {
	case <-replies:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
