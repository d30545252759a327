package main

import (
	"context"
	"errors"
	"fmt"
)

// A load is a contender that also records the server's CPU for each operation.
type load struct {
	*contender
	cpu series
}

// A preparer returns the operation that a caller is to repeat.
type preparer func(*caller) (func() error, error)

// newLoad starts a server, and has each caller repeat what prepare gives it.
func (l *lab) newLoad(name string, spec childSpec, p protocol, prepare preparer) (*load, error) {
	server, err := l.startChild(spec)
	if err != nil {
		return nil, err
	}
	connected, err := l.dial(server, p, callers)
	if err != nil {
		return nil, err
	}
	ops := make([]func() error, callers)
	for i, c := range connected {
		if ops[i], err = prepare(c); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	ld, warm := &load{cpu: series{name: name, unit: " µs"}}, false
	ld.contender = contend(name, "/s", func() (float64, error) {
		before, errBefore := server.gauge("cpu")
		done, took, err := drive(callers, func(_ context.Context, caller int) error { return ops[caller]() })
		after, errAfter := server.gauge("cpu")
		if warm {
			ld.cpu.add((after - before) / float64(done))
		}
		warm = true
		return float64(done) / took.Seconds(), errors.Join(errBefore, err, errAfter)
	})
	return ld, nil
}

// lifecycles first gives the server some finished tasks.
func lifecycles(c *caller) (op func() error, err error) {
	for i := 0; i < *few/callers && err == nil; i++ {
		err = c.lifecycle()
	}
	return c.lifecycle, err
}

// polls has the caller poll that many running tasks of its own, in turn.
func polls(tasks int) preparer {
	return func(c *caller) (_ func() error, err error) {
		ids, polled := make([]string, tasks), 0
		for i := 0; i < tasks && err == nil; i++ {
			ids[i], err = c.start("hold", usualArguments)
		}
		return func() error {
			id := ids[polled%tasks]
			polled++
			task, err := c.about("tasks/get", id)
			if err == nil && (task.Get("taskId").Str != id || task.Get("status").Str != "working") {
				return errWrongResult
			}
			return err
		}, err
	}
}

// httpSuite measures the cheapest way to use each server, and then the usual one: default
// options, many tasks, and a trace context in each request.
func httpSuite(l *lab) ([]row, error) {
	plain, err := httpRows(l, "", false, 1)
	if err != nil {
		return nil, err
	}
	usual, err := httpRows(l, ", default options and traced", true, max(*few/callers, 1))
	return append(plain, usual...), err
}

func httpRows(l *lab, setting string, usual bool, tasksEach int) (rows []row, err error) {
	// Once err is set, later calls of newLoad do nothing, so it is checked only after the last.
	newLoad := func(name string, spec childSpec, p protocol, prepare preparer) (ld *load) {
		if spec.Defaults = usual; err == nil && spec.Database.Dialect != "" {
			spec.Database, err = l.newDatabase(spec.Database.Dialect)
		}
		if err == nil {
			ld, err = l.newLoad(name, spec, p, func(c *caller) (func() error, error) {
				c.traced = usual
				return prepare(c)
			})
		}
		return ld
	}
	withMemstore, onDisk, mcpGo := childSpec{Server: "ours"}, childSpec{Server: "ours", Database: database{Dialect: onSQLite}}, childSpec{Server: "mcp-go"}

	gets, legacyGets := newLoad("ours", withMemstore, extension, polls(tasksEach)), newLoad("ours", withMemstore, legacy, polls(tasksEach))
	peerGets := newLoad("mcp-go", mcpGo, legacy, polls(tasksEach))
	ours, oursLegacy := newLoad("ours", onDisk, extension, lifecycles), newLoad("ours", onDisk, legacy, lifecycles)
	peer := newLoad("mcp-go in memory", mcpGo, legacy, lifecycles)
	if err != nil {
		return nil, err
	}
	err = errors.Join(interleave(gets.contender, legacyGets.contender, peerGets.contender),
		interleave(ours.contender, oursLegacy.contender, peer.contender))
	if err != nil {
		return nil, err
	}
	return []row{
		{work: "Server CPU per tasks/get on 2026-07-28, memstore" + setting, ours: &gets.cpu, theirs: &peerGets.cpu, must: 0.7, goal: 0.4, lowerWins: true, peer: true},
		{work: "Server CPU per tasks/get on 2025-11-25, memstore" + setting, ours: &legacyGets.cpu, theirs: &peerGets.cpu, lowerWins: true, peer: true},
		{work: "HTTP lifecycles on 2026-07-28, SQLite" + setting, ours: &ours.series, theirs: &peer.series, must: 1.1, goal: 2, peer: true},
		{work: "Server CPU for one of those", ours: &ours.cpu, theirs: &peer.cpu, lowerWins: true},
		{work: "HTTP lifecycles on 2025-11-25, SQLite" + setting, ours: &oursLegacy.series, theirs: &peer.series, must: 0.8, goal: 2, peer: true},
		{work: "Server CPU for one of those", ours: &oursLegacy.cpu, theirs: &peer.cpu, lowerWins: true},
	}, nil
}
