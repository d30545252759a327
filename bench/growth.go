package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// lifecycleTime is the time that the store takes for each lifecycle under full load.
func lifecycleTime(store *ourStore) (microseconds float64, _ error) {
	done, took, err := drive(callers, store.lifecycle)
	return float64(took.Microseconds()) / float64(done), err
}

func growthSuite(l *lab) ([]row, error) { return l.onEachDialect(compareSizes) }

func compareSizes(l *lab, d dialect) ([]row, error) {
	store, err := l.newStore(d)
	if err != nil {
		return nil, err
	}
	// The oldest fifth are past their retention, for the sweeps to work on.
	add := func(ctx context.Context, i int) error {
		_, err := store.finished(ctx, i%callers)
		return err
	}
	usual := store.retention
	store.retention = time.Millisecond
	if err := store.fillLarge(*many/5, add); err != nil {
		return nil, err
	}
	store.retention = usual
	if err := store.fillLarge(*many-*many/5, add); err != nil {
		return nil, err
	}

	large := contend("ours", " µs", func() (float64, error) { return lifecycleTime(store) })
	sweeping := contend("ours", " µs", func() (float64, error) { return timeDuringSweep(store) })
	small := contend(fmt.Sprintf("at %s rows", figure(float64(*few))), " µs", func() (took float64, _ error) {
		err := l.scoped(func() error {
			store, err := l.newStore(d)
			if err == nil {
				_, err = store.fill(*few)
			}
			if err == nil {
				took, err = lifecycleTime(store)
			}
			return err
		})
		return took, err
	})
	if err := interleave(large, sweeping, small); err != nil {
		return nil, err
	}
	work := fmt.Sprintf("Lifecycle time at %s rows, %s", figure(float64(*many)), d)
	return []row{
		{work: work, ours: &large.series, theirs: &small.series, must: 1.5, goal: 1.2, lowerWins: true},
		{work: work + ", during a sweep", ours: &sweeping.series, theirs: &small.series, must: 1.5, goal: 1.2, lowerWins: true},
	}, nil
}

// timeDuringSweep runs a node, which sweeps, from its first deletion for one round.
func timeDuringSweep(store *ourStore) (float64, error) {
	ctx := context.Background()
	oldest := func() (string, error) {
		expired, err := store.List(ctx, taskstore.AnyOwner(service), taskstore.Expired{}, 1)
		if err == nil && len(expired) == 0 {
			return "", errors.New("the sweep ran out of rows before the round ended: raise -many")
		} else if err != nil {
			return "", err
		}
		return expired[0].ID, nil
	}
	first, err := oldest()
	if err != nil {
		return 0, err
	}
	node := taskserver.New(service, store.TaskStore, nil)
	if err := node.Start(ctx); err != nil {
		return 0, err
	}
	defer node.Shutdown(ctx) //nolint:errcheck // it has run nothing
	atStart := first
	for ; atStart == first && err == nil; atStart, err = oldest() {
		time.Sleep(5 * time.Millisecond)
	}
	if err != nil {
		return 0, err
	}
	took, err := lifecycleTime(store)
	if err != nil {
		return 0, err
	}
	atEnd, err := oldest()
	if err == nil && atEnd == atStart {
		err = errors.New("the sweep stood still during the round")
	}
	return took, err
}
