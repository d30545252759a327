package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

const (
	wakeSamples = 60
	// The sides take turns of this many samples, since a disk's speed drifts.
	wakeTurn = 20
	// A person takes longer than this to answer, and the waiter has subscribed by then.
	thinkingTime = 200 * time.Millisecond
)

// A wakeSide is one way for this process to wake a waiter in another.
type wakeSide struct {
	series
	begin   func() (id string, _ error)
	wake    func(id string) error
	wokenAt func(id string) (unixNanoseconds string, _ error)
}

// timeWakes gives each side its median of each round, from the call of wake until the waiter goes on.
func timeWakes(sides ...*wakeSide) error {
	for round := range *rounds + 1 {
		medians, err := wakeRound(sides)
		if err != nil {
			return err
		}
		for s := 0; round > 0 && s < len(sides); s++ { // the first warms up
			sides[s].add(medians[s])
		}
	}
	return nil
}

func wakeRound(sides []*wakeSide) (medians []float64, err error) {
	ids, began := make([][wakeSamples]string, len(sides)), make([][wakeSamples]time.Time, len(sides))
	for s, side := range sides {
		for i := range wakeSamples {
			if ids[s][i], err = side.begin(); err != nil {
				return nil, err
			}
		}
	}
	runtime.GC()
	time.Sleep(thinkingTime)
	for first := 0; first < wakeSamples; first += wakeTurn {
		for s, side := range sides {
			for i := first; i < first+wakeTurn; i++ {
				time.Sleep(*pause)
				began[s][i] = time.Now()
				if err := side.wake(ids[s][i]); err != nil {
					return nil, err
				}
			}
		}
	}
	time.Sleep(*pause)
	for s, side := range sides {
		took := make([]float64, wakeSamples)
		for i, id := range ids[s] {
			text, err := side.wokenAt(id)
			if err != nil {
				return nil, err
			}
			nanoseconds, err := strconv.ParseInt(text, 10, 64)
			if err != nil {
				return nil, err
			}
			took[i] = time.Unix(0, nanoseconds).Sub(began[s][i]).Seconds() * 1000
		}
		medians = append(medians, median(took))
	}
	return medians, nil
}

func wakeSuite(l *lab) ([]row, error) {
	redis, err := localserver.Redis(context.Background())
	if err != nil {
		return nil, err
	}
	l.later(redis.Stop)
	var answers, bare, overRedis, overPostgres, peer *wakeSide
	err = l.scoped(func() (err error) {
		if answers, err = l.ourAnswers(redis.URL); err != nil {
			return err
		}
		if bare, err = l.bareWakes(redis.URL); err != nil {
			return err
		}
		return timeWakes(answers, bare)
	})
	if err != nil {
		return nil, err
	}
	if overRedis, err = l.ourSignals(redis.URL); err != nil {
		return nil, err
	}
	if overPostgres, err = l.ourSignals("postgres"); err != nil {
		return nil, err
	}
	if peer, err = l.dbosSignals(); err != nil {
		return nil, err
	}
	if err := timeWakes(overRedis, overPostgres, peer); err != nil {
		return nil, err
	}
	return []row{
		{work: "Signal to waiter across nodes, through Redis", ours: &overRedis.series, theirs: &peer.series, goal: 0.5, lowerWins: true, peer: true},
		{work: "The same, ours through Postgres alone", ours: &overPostgres.series, theirs: &peer.series, goal: 0.5, lowerWins: true, peer: true},
		{
			work: fmt.Sprintf("Answer to waiter across nodes, %s others waiting", figure(float64(*few))),
			ours: &answers.series, theirs: &bare.series, must: 1.4, goal: 1.1, lowerWins: true,
		},
	}, nil
}
