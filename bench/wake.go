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

// paced returns when each of a round's samples began and ended.
func paced(sample func(i int) error) (began, ended []time.Time, _ error) {
	for i := range wakeSamples {
		time.Sleep(wakePause)
		began = append(began, time.Now())
		if err := sample(i); err != nil {
			return nil, nil, err
		}
		ended = append(ended, time.Now())
	}
	return began, ended, nil
}

func medianMilliseconds(began, ended []time.Time) float64 {
	took := make([]float64, len(began))
	for i := range took {
		took[i] = ended[i].Sub(began[i]).Seconds() * 1000
	}
	return median(took)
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
	scope := taskstore.OwnedBy(service, owner)
	answer := taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"accept","content":{"go":true}}`)}}
	wake := contend("ours", " ms", func() (float64, error) {
		ids, err := startMany(connected[:1], wakeSamples, "ask")
		for i := 0; i < len(ids) && err == nil; i++ {
			if _, err = user.await(ids[i]); err == nil {
				_, err = store.Get(ctx, scope, ids[i]) // as tasks/update does, to check the answer
			}
		}
		if err != nil {
			return 0, err
		}
		time.Sleep(thinkingTime)
		began, held, err := paced(func(i int) error {
			_, err := store.Update(ctx, scope, ids[i], answer)
			return err
		})
		for i := 0; i < len(ids) && err == nil; i++ {
			var text string
			var nanoseconds int64
			if text, err = user.text(ids[i]); err == nil {
				nanoseconds, err = strconv.ParseInt(text, 10, 64)
				held[i] = time.Unix(0, nanoseconds)
			}
		}
		if err != nil {
			return 0, err
		}
		return medianMilliseconds(began, held), nil
	})

	_, pool, err := db.open(gorm.Config{})
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = pool.Close() })
	if _, err := pool.Exec(`CREATE TABLE floor (id int PRIMARY KEY, n int); INSERT INTO floor VALUES (1, 0)`); err != nil {
		return nil, err
	}
	commit := contend("one Postgres commit", " ms", func() (float64, error) {
		began, ended, err := paced(func(i int) error {
			_, err := pool.Exec(`UPDATE floor SET n = $1 WHERE id = 1`, i)
			return err
		})
		if err != nil {
			return 0, err
		}
		return medianMilliseconds(began, ended), nil
	})
	if err := interleave(wake, commit); err != nil {
		return nil, err
	}
	work := fmt.Sprintf("Answer to waiter across nodes, %s others waiting", figure(float64(*few)))
	return []row{{work: work, ours: &wake.series, theirs: &commit.series, must: 2.5, goal: 2, lowerWins: true}}, nil
}
