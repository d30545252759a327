package subscriber

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/signalbus/internal/logtest"
)

// An idleConn accepts every request and receives nothing until its end.
type idleConn struct {
	life context.Context
	end  context.CancelFunc
}

func newIdleConn(lifetime time.Duration) Conn {
	life, end := context.WithTimeout(context.Background(), lifetime)
	return idleConn{life, end}
}

func (c idleConn) Receive(func(string)) error                     { <-c.life.Done(); return c.life.Err() }
func (idleConn) Change(context.Context, []string, []string) error { return nil }
func (idleConn) Check(context.Context) error                      { return nil }
func (c idleConn) Close()                                         { c.end() }

func TestOutageIsLoggedOnceAndRetriedGently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const shards = 4
		logger, log := logtest.New()
		var dials atomic.Int64
		start := time.Now()
		s := New(Backend{Shards: shards, Heartbeat: time.Second, Logger: logger, Dial: func(_ context.Context, shard int) (Conn, error) {
			dials.Add(1)
			if time.Since(start) < time.Duration(shard+1)*time.Minute {
				return nil, errors.New("refused")
			}
			return newIdleConn(time.Hour), nil
		}}, nil)
		defer s.Close()

		time.Sleep(shards*time.Minute - time.Second)
		log.Next(t, "WARN", logtest.Outage, "refused")
		if len(log) > 0 {
			t.Errorf("logged %q while a shard was still down", <-log)
		}
		time.Sleep(time.Second + reconnectBackoff.Max)
		synctest.Wait()
		if len(log) != 1 {
			t.Fatalf("logged %d lines within the longest backoff, want 1", len(log))
		}
		log.Next(t, "INFO", logtest.Recovery)
		if n := dials.Load(); n > 640 {
			t.Errorf("dialled %d times in 600 seconds of shard outage", n)
		}
	})
}

func TestBacksOffFromAServerThatKeepsHangingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logger, _ := logtest.New()
		dials := 0
		s := New(Backend{Shards: 1, Heartbeat: time.Second, Logger: logger, Dial: func(context.Context, int) (Conn, error) {
			dials++
			return newIdleConn(time.Millisecond), nil
		}}, nil)
		time.Sleep(time.Minute)
		s.Close()
		if dials < 30 || dials > 70 {
			t.Errorf("dialled %d times in a minute, want one every second or two", dials)
		}
	})
}

func TestChannelsFollowWantedTopics(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// Some channels carry several topics, and some only one.
	channelOf := func(topic string) string { return topic[:min(len(topic), 3)] }
	topics, channels := newTopicSet(), newChannelSet(channelOf)
	wanted, listening := map[string]bool{}, map[string]bool{}
	for round := range 60 {
		addShare := random.Float64()
		for range random.IntN(3 * maxChanges) {
			if topic := strconv.Itoa(random.IntN(5000)); random.Float64() < addShare {
				topics.add(topic)
				wanted[topic] = true
			} else {
				topics.remove(topic)
				delete(wanted, topic)
			}
		}
		if round%10 == 9 {
			topics.reset()
			channels, listening = newChannelSet(channelOf), map[string]bool{}
		}
		for more := true; more; {
			start, stop := channels.apply(topics.takeChanges())
			if n := len(start) + len(stop); n > maxChanges {
				t.Fatalf("round %d: %d changes in one request", round, n)
			}
			for _, channel := range start {
				listening[channel] = true
			}
			for _, channel := range stop {
				delete(listening, channel)
			}
			if more = len(topics.pending) > 0; more {
				<-topics.pending
			}
		}
		want := map[string]bool{}
		for topic := range wanted {
			want[channelOf(topic)] = true
		}
		if !maps.Equal(want, listening) {
			t.Fatalf("round %d (-want +got):\n%s", round, cmp.Diff(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(listening))))
		}
	}
}
