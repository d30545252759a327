package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/localserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	wakeSamples = 100
	// Both sides pause this long before each sample, so both start from idle.
	wakePause = 5 * time.Millisecond
	// A person takes longer than this to answer, and the waiter has subscribed by then.
	thinkingTime = 100 * time.Millisecond
)

// latency is a contender whose round is the median of its samples, in milliseconds.
func latency(name string, prepare func() error, sample func(i int) (time.Duration, error)) *contender {
	return contend(name, " ms", func() (float64, error) {
		if err := prepare(); err != nil {
			return 0, err
		}
		samples := make([]float64, wakeSamples)
		for i := range samples {
			time.Sleep(wakePause)
			took, err := sample(i)
			if err != nil {
				return 0, err
			}
			samples[i] = took.Seconds() * 1000
		}
		return median(samples), nil
	})
}

// wakeSuite times an answer from the start of its write, in this process, to the
// return of Elicit in a node in another, while many other tasks wait there.
func wakeSuite(l *lab) ([]row, error) {
	ctx := context.Background()
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, err
	}
	redis, err := localserver.Redis(ctx)
	if err != nil {
		return nil, err
	}
	l.later(redis.Stop)
	node, err := l.startChild(childSpec{Server: "ours", Database: db, Redis: redis.URL})
	if err != nil {
		return nil, err
	}
	connected, err := l.dial(node, extension, callers)
	if err != nil {
		return nil, err
	}
	if _, err := startMany(connected, *few, "ask"); err != nil {
		return nil, err
	}
	bus, err := dburl.OpenBus(redis.URL, "", nil)
	if err != nil {
		return nil, err
	}
	store, closeStore, err := db.openStore(bus)
	if err != nil {
		return nil, err
	}
	l.later(closeStore)

	user := connected[0]
	owner, _ := taskstore.User(userName(0))
	var ids []string
	wake := latency("ours", func() (err error) {
		if ids, err = startMany(connected[:1], wakeSamples, "ask"); err == nil {
			_, err = user.await(ids[len(ids)-1])
		}
		time.Sleep(thinkingTime)
		return err
	}, func(i int) (time.Duration, error) {
		// As tasks/update does, which reads the question before it writes the answer.
		if _, err := store.Get(ctx, taskstore.OwnedBy(service, owner), ids[i]); err != nil {
			return 0, err
		}
		time.Sleep(wakePause)
		start := time.Now()
		answer := taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"accept","content":{"go":true}}`)}}
		if _, err := store.Update(ctx, taskstore.OwnedBy(service, owner), ids[i], answer); err != nil {
			return 0, err
		}
		time.Sleep(wakePause) // polling at once would take a core from the waiter
		text, err := user.text(ids[i])
		if err != nil {
			return 0, err
		}
		held, err := strconv.ParseInt(text, 10, 64)
		return time.Unix(0, held).Sub(start), err
	})

	_, pool, err := db.open(gorm.Config{})
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = pool.Close() })
	if _, err := pool.Exec(`CREATE TABLE floor (id int PRIMARY KEY, n int); INSERT INTO floor VALUES (1, 0)`); err != nil {
		return nil, err
	}
	commit := latency("one Postgres commit", func() error { return nil }, func(i int) (time.Duration, error) {
		start := time.Now()
		_, err := pool.Exec(`UPDATE floor SET n = $1 WHERE id = 1`, i)
		return time.Since(start), err
	})
	if err := interleave(wake, commit); err != nil {
		return nil, err
	}
	work := fmt.Sprintf("Answer to waiter across nodes, %s others waiting", figure(float64(*few)))
	return []row{{work: work, ours: &wake.series, theirs: &commit.series, must: 2.5, goal: 2, lowerWins: true}}, nil
}
