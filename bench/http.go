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

// newLoad starts a server, and has each caller repeat what prepare gives it.
func (l *lab) newLoad(name string, spec childSpec, p protocol, prepare func(*caller) (func() error, error)) (*load, error) {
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

func polls(c *caller) (func() error, error) {
	id, err := c.start("hold", usualArguments)
	return func() error {
		task, err := c.about("tasks/get", id)
		if err == nil && (task.Get("taskId").Str != id || task.Get("status").Str != "working") {
			return errWrongResult
		}
		return err
	}, err
}

func emptyPolls(c *caller) (func() error, error) {
	return func() error {
		_, err := c.about("tasks/get", "0123456789abcdefghijklmnopqrstuv0123")
		return err
	}, nil
}

func httpSuite(l *lab) (rows []row, err error) {
	// The first error stands, and makes the rest do nothing.
	newLoad := func(name string, spec childSpec, p protocol, prepare func(*caller) (func() error, error)) (ld *load) {
		if err == nil && spec.Database.Dialect != "" {
			spec.Database, err = l.newDatabase(spec.Database.Dialect)
		}
		if err == nil {
			ld, err = l.newLoad(name, spec, p, prepare)
		}
		return ld
	}
	inMemory, onDisk := childSpec{Server: "ours"}, childSpec{Server: "ours", Database: database{Dialect: onSQLite}}

	gets, legacyGets := newLoad("ours", inMemory, extension, polls), newLoad("ours", inMemory, legacy, polls)
	bare := newLoad("an empty method on the bare SDK", childSpec{Server: "sdk"}, extension, emptyPolls)
	peerGets := newLoad("mcp-go", childSpec{Server: "mcp-go"}, legacy, polls)
	ours, polled := newLoad("ours", onDisk, legacy, lifecycles), newLoad("ours", onDisk, extension, lifecycles)
	peer := newLoad("mcp-go in memory", childSpec{Server: "mcp-go"}, legacy, lifecycles)
	if err != nil {
		return nil, err
	}
	err = errors.Join(interleave(gets.contender, legacyGets.contender, bare.contender, peerGets.contender),
		interleave(ours.contender, polled.contender, peer.contender))
	if err != nil {
		return nil, err
	}
	return []row{
		{work: "HTTP lifecycles (call, then result), ours on SQLite", ours: &ours.series, theirs: &peer.series, must: 1, goal: 2, peer: true},
		{work: "Server CPU for one of those", ours: &ours.cpu, theirs: &peer.cpu, lowerWins: true},
		{work: "HTTP lifecycles, ours on SQLite polled on 2026-07-28", ours: &polled.series, theirs: &peer.series, peer: true},
		{work: "Server CPU for one of those", ours: &polled.cpu, theirs: &peer.cpu, lowerWins: true},
		{work: "tasks/get on 2026-07-28, ours in memory", ours: &gets.series, theirs: &bare.series, must: 0.9, goal: 1},
		{work: "Server CPU per tasks/get, ours on 2026-07-28", ours: &gets.cpu, theirs: &peerGets.cpu, goal: 0.5, lowerWins: true, peer: true},
		{work: "Server CPU per tasks/get on 2025-11-25", ours: &legacyGets.cpu, theirs: &peerGets.cpu, goal: 0.5, lowerWins: true, peer: true},
	}, nil
}
