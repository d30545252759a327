package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	wakeSamples = 100
	// The two sides take turns of this many samples, since a disk's speed drifts.
	wakeTurn = 20
	// A person takes longer than this to answer, and the waiter has subscribed by then.
	thinkingTime = 100 * time.Millisecond
)

// A sampler is one side of the comparison, and when its samples began and ended.
type sampler struct {
	sample       func(i int) error
	began, ended [wakeSamples]time.Time
}

func takeTurns(sides ...*sampler) error {
	for first := 0; first < wakeSamples; first += wakeTurn {
		for _, s := range sides {
			for i := first; i < first+wakeTurn; i++ {
				time.Sleep(*pause)
				s.began[i] = time.Now()
				if err := s.sample(i); err != nil {
					return err
				}
				s.ended[i] = time.Now()
			}
		}
	}
	return nil
}

func (s *sampler) medianMilliseconds() float64 {
	took := make([]float64, wakeSamples)
	for i := range took {
		took[i] = s.ended[i].Sub(s.began[i]).Seconds() * 1000
	}
	return median(took)
}

// wakeSuite times an answer from the start of its write, in this process, to the
// return of Elicit in a node in another, while many other tasks wait there.
func wakeSuite(l *lab) ([]row, error) {
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, err
	}
	redis, err := localserver.Redis(context.Background())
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
	bus, err := dburl.OpenBus(redis.URL, "", "", nil)
	if err != nil {
		return nil, err
	}
	store, closeStore, err := db.openStore(bus)
	if err != nil {
		return nil, err
	}
	l.later(closeStore)

	_, pool, err := db.open(gorm.Config{})
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = pool.Close() })
	if _, err := pool.Exec(`CREATE TABLE floor (id int PRIMARY KEY, n int); INSERT INTO floor VALUES (1, 0)`); err != nil {
		return nil, err
	}
	commits := &sampler{sample: func(i int) error {
		_, err := pool.Exec(`UPDATE floor SET n = $1 WHERE id = 1`, i)
		return err
	}}

	wake, commit := &series{name: "ours", unit: " ms"}, &series{name: "one Postgres commit", unit: " ms"}
	for round := range *rounds + 1 {
		answers, err := answerBeside(commits, connected[0], store)
		if err != nil {
			return nil, err
		}
		if round > 0 { // the first warms up
			wake.add(answers.medianMilliseconds())
			commit.add(commits.medianMilliseconds())
		}
	}
	work := fmt.Sprintf("Answer to waiter across nodes, %s others waiting", figure(float64(*few)))
	return []row{{work: work, ours: wake, theirs: commit, must: 2.5, goal: 2, lowerWins: true}}, nil
}

// answerBeside starts tasks that ask the first user, and answers them in turns with other.
func answerBeside(other *sampler, user *caller, store taskstore.TaskStore) (*sampler, error) {
	ctx := context.Background()
	owner, _ := taskstore.User(userName(0))
	scope := taskstore.OwnedBy(service, owner)
	ids, err := startMany([]*caller{user}, wakeSamples, "ask")
	for i := 0; i < len(ids) && err == nil; i++ {
		if _, err = user.await(ids[i]); err == nil {
			_, err = store.Get(ctx, scope, ids[i]) // as tasks/update does, to check the answer
		}
	}
	if err != nil {
		return nil, err
	}
	runtime.GC()
	time.Sleep(thinkingTime)
	answer := taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"accept","content":{"go":true}}`)}}
	answers := &sampler{sample: func(i int) error {
		_, err := store.Update(ctx, scope, ids[i], answer)
		return err
	}}
	err = takeTurns(answers, other)
	for i := 0; i < len(ids) && err == nil; i++ {
		var text string
		var nanoseconds int64
		if text, err = user.text(ids[i]); err == nil {
			nanoseconds, err = strconv.ParseInt(text, 10, 64)
			answers.ended[i] = time.Unix(0, nanoseconds)
		}
	}
	return answers, err
}
