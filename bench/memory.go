package main

import (
	"context"
	"fmt"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// startMany has the callers start n tasks between them, and returns the IDs.
func startMany(connected []*caller, n int, tool string) ([]string, error) {
	ids := make([]string, n)
	return ids, repeat(n, len(connected), func(_ context.Context, i int) (err error) {
		ids[i], err = connected[i%len(connected)].start(tool, usualArguments)
		return err
	})
}

// memoryOf is a contender that starts a fresh server each round, uses it, and weighs it.
func (l *lab) memoryOf(name string, spec func() (childSpec, error), p protocol, use func([]*caller) error) *contender {
	return contend(name, " MiB", func() (mib float64, _ error) {
		err := l.scoped(func() error {
			spec, err := spec()
			if err != nil {
				return err
			}
			server, err := l.startChild(spec)
			if err != nil {
				return err
			}
			connected, err := l.dial(server, p, callers)
			if err != nil {
				return err
			}
			if err := use(connected); err != nil {
				return err
			}
			mib, err = server.gauge("memory")
			return err
		})
		return mib, err
	})
}

func memorySuite(l *lab) ([]row, error) {
	hold := func(connected []*caller) error {
		_, err := startMany(connected, *few, "hold")
		return err
	}
	fresh := func() (childSpec, error) {
		db, err := l.newDatabase(onSQLite)
		return childSpec{Server: "ours", Database: db}, err
	}
	running, modern := l.memoryOf("ours", fresh, legacy, hold), l.memoryOf("ours", fresh, extension, hold)
	peer := l.memoryOf("mcp-go", func() (childSpec, error) { return childSpec{Server: "mcp-go"}, nil }, legacy, hold)
	if err := interleaveCold(running, modern, peer); err != nil {
		return nil, err
	}

	store, err := l.newStore(onSQLite)
	if err != nil {
		return nil, err
	}
	question := [][]byte{[]byte(`{"method":"elicitation/create","params":{"mode":"form","message":"Go on?"}}`)}
	err = store.fillLarge(*many, func(ctx context.Context, i int) error {
		t, err := store.create(ctx, callers+i/100) // other users than those who call below
		if err == nil {
			_, err = store.Update(ctx, taskstore.AnyOwner(service), t.ID, taskstore.Park{By: t.Holder(), Questions: question, State: []byte("{}")})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// Some work, and long enough for the node's poll and sweep to have run.
	work := func(connected []*caller) error {
		defer time.Sleep(*roundTime)
		return repeat(10*callers, callers, func(_ context.Context, i int) error { return connected[i%callers].lifecycle() })
	}
	parked := l.memoryOf("ours", func() (childSpec, error) { return childSpec{Server: "ours", Database: store.database}, nil }, extension, work)
	none := l.memoryOf("with none", fresh, extension, work)
	if err := interleaveCold(parked, none); err != nil {
		return nil, err
	}
	return []row{
		{work: fmt.Sprintf("Memory with %s running tasks", figure(float64(*few))), ours: &running.series, theirs: &peer.series, must: 0.8, goal: 0.5, lowerWins: true, peer: true},
		{work: "The same, ours on 2026-07-28", ours: &modern.series, theirs: &peer.series, must: 0.8, goal: 0.5, lowerWins: true, peer: true},
		{work: fmt.Sprintf("Node memory with %s parked tasks", figure(float64(*many))), ours: &parked.series, theirs: &none.series, must: 1.2, goal: 1.05, lowerWins: true},
	}, nil
}
