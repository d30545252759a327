package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	idleTime = 3 * time.Second // of each round, long enough for several polls and sweeps
	// suspendingSleep is well over the longest that a tool sleeps in place.
	suspendingSleep = 8 * time.Second
	sleepsPerRound  = 40
	sleepSpacing    = 50 * time.Millisecond
)

func sleepSuite(l *lab) ([]row, error) { return l.onEachDialect(compareSleepers) }

func compareSleepers(l *lab, d dialect) ([]row, error) {
	var nodes [2]*child // with the sleeping tasks, and with none
	full, err := l.newStore(d)
	if err == nil {
		err = full.fillWithSleepers(*many)
	}
	if err != nil {
		return nil, err
	}
	empty, err := l.newDatabase(d)
	for i, db := range []database{full.database, empty} {
		if err == nil {
			nodes[i], err = l.startChild(childSpec{Server: "sleeper", Database: db})
			time.Sleep(500 * time.Millisecond) // so that neither's polls find the machine woken by the other's
		}
	}
	if err != nil {
		return nil, err
	}
	memory, busy, err := measureIdle(nodes)
	if err != nil {
		return nil, err
	}
	connected, err := l.dial(nodes[0], extension, callers)
	if err != nil {
		return nil, err
	}

	spaced, _, err := sleepMany(connected, *rounds*sleepsPerRound, sleepSpacing)
	if err != nil {
		return nil, err
	}
	late := &series{unit: " ms"}
	for round := range slices.Chunk(spaced, sleepsPerRound) {
		late.add(median(round))
	}
	together, calling, err := sleepMany(connected, *few, 0)
	if err != nil {
		return nil, err
	}

	once := func(name string, milliseconds float64) *series { return &series{name, " ms", []float64{milliseconds}} }
	with := fmt.Sprintf("with %s sleeping tasks, %s", figure(float64(*many)), d)
	return []row{
		{work: "Node memory " + with, ours: &memory[0], theirs: &memory[1], must: 1.2, lowerWins: true},
		{work: "Idle database time " + with, ours: &busy[0], theirs: &busy[1], must: 1.2, lowerWins: true},
		{work: "Median lateness of a sleep " + with, ours: late, theirs: once("the target", 100), must: 1, lowerWins: true},
		{
			work: fmt.Sprintf("Until all of %s sleeps that end together have run, %s", figure(float64(*few)), d),
			ours: once("", slices.Max(together)), theirs: once("making their calls", float64(calling.Milliseconds())), lowerWins: true,
		},
	}, nil
}

// fillWithSleepers adds tasks that are suspended for a day.
func (s *ourStore) fillWithSleepers(n int) error {
	until := time.Now().Add(24 * time.Hour)
	return s.fillLarge(n, func(ctx context.Context, i int) error {
		t, err := s.create(ctx, callers+i/100) // other users than those who call
		if err == nil {
			_, err = s.Update(ctx, taskstore.AnyOwner(service), t.ID, taskstore.Suspend{By: t.Holder(), Until: until.Add(time.Duration(i) * time.Millisecond)})
		}
		return err
	})
}

// measureIdle watches both nodes over the same rounds, so that whatever else the machine does
// falls on both.
func measureIdle(nodes [2]*child) (memory, busy [2]series, _ error) {
	memory[1].name, busy[1].name = "with none", "with none"
	for round := range *rounds + 1 {
		time.Sleep(idleTime)
		var microseconds [2]float64
		var err error
		for i, node := range nodes {
			if microseconds[i], err = node.gauge("database"); err != nil {
				return memory, busy, err
			}
		}
		for i, node := range nodes {
			mib, err := node.gauge("memory")
			if err != nil {
				return memory, busy, err
			}
			if memory[i].unit, busy[i].unit = " MiB", " µs/s"; round > 0 {
				memory[i].add(mib)
				busy[i].add(microseconds[i] / idleTime.Seconds())
			}
		}
	}
	return memory, busy, nil
}

// sleepMany has n tasks sleep until times that are that far apart. It returns how many
// milliseconds late each woke, and how long it took to start them.
func sleepMany(connected []*caller, n int, apart time.Duration) (late []float64, calling time.Duration, _ error) {
	start := time.Now()
	first := start.Add(suspendingSleep + time.Duration(n)*time.Millisecond) // a millisecond for each call
	ids, late := make([]string, n), make([]float64, n)
	err := repeat(n, len(connected), func(_ context.Context, i int) (err error) {
		ids[i], err = connected[i%len(connected)].start("sleep", fmt.Sprintf(`{"until":%d}`, first.Add(time.Duration(i)*apart).UnixNano()))
		return err
	})
	if calling = time.Since(start); err != nil {
		return nil, 0, err
	}
	time.Sleep(time.Until(first.Add(time.Duration(n) * apart)))
	deadline := time.Now().Add(2 * time.Minute)
	return late, calling, repeat(n, len(connected), func(_ context.Context, i int) error {
		for ; time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) { // seldom, to leave the cores to the node
			task, err := connected[i%len(connected)].about("tasks/get", ids[i])
			if err != nil {
				return err
			} else if task.Get("status").Str == "working" {
				continue
			}
			if late[i], err = strconv.ParseFloat(task.Get("result.content.0.text").Str, 64); err != nil || late[i] < 0 {
				return fmt.Errorf("%w: %.600s", errWrongResult, task.Raw)
			}
			return nil
		}
		return errors.New("a sleep never ended")
	})
}

// sleepServer has the tool "sleep", which returns how many milliseconds late it woke, and the
// gauge "database", which gives the microseconds spent in the store since it was last read.
func sleepServer(spec childSpec) (http.Handler, error) {
	opened, _, err := spec.Database.openStore(nil)
	if err != nil {
		return nil, err
	}
	store := &timedStore{TaskStore: opened}
	http.HandleFunc("/database", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, store.spent.Swap(0)/1000) })
	tasks := taskserver.New(service, store, &taskserver.Options{
		Restore: func(ctx context.Context, _ taskserver.Caller, _ *mcp.RequestExtra) (context.Context, error) {
			return ctx, nil
		},
	})
	server := mcp.NewServer(implementation, nil)
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "sleep", InputSchema: anyObject}, sleepUntil, &taskserver.ToolOptions{Rerunnable: true})
	return tasks.Handler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{JSONResponse: true}), tasks.Start(context.Background())
}

func sleepUntil(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	until := time.Unix(0, gjson.GetBytes(req.Params.Arguments, "until").Int())
	left := time.Until(until)
	if err := taskserver.Sleep(ctx, "sleep", left); err != nil {
		return nil, err
	}
	late := time.Since(until)
	if left > 0 && late >= 0 {
		return nil, errors.New("the sleep was not suspended: the machine is too busy to make the calls in time")
	}
	return textResult(fmt.Sprint(late.Seconds() * 1000)), nil
}

// A timedStore adds up the time of the calls that an idle node makes.
type timedStore struct {
	taskstore.TaskStore
	spent atomic.Int64 // nanoseconds
}

func (s *timedStore) add(start time.Time) { s.spent.Add(int64(time.Since(start))) }

func (s *timedStore) List(ctx context.Context, scope taskstore.Scope, q taskstore.Query, limit int) ([]*taskstore.Task, error) {
	defer s.add(time.Now())
	return s.TaskStore.List(ctx, scope, q, limit)
}

func (s *timedStore) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	defer s.add(time.Now())
	return s.TaskStore.Renew(ctx, n, lease)
}

func (s *timedStore) Nodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	defer s.add(time.Now())
	return s.TaskStore.Nodes(ctx, scope)
}
