package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// memoryCap is the resident size, in MiB, at which a node is killed, as in a container.
const memoryCap = 1536

// A heavyCase is what one heavy user does to a node.
type heavyCase struct {
	name, work string
	mustMiB    float64 // the most that the node's peak may be; zero for no target
	// It needs this many finished results of resultBytes, which another node has made.
	results int
	load    func(ctx context.Context, u *heavyUser, scale int) error
}

var heavyCases = []heavyCase{
	{"calls", "200 calls of 4 MiB at once", 1024, 0, sendLargeCalls},
	{"listen", "a listen on 64 results of 15 MiB", 300, 64, listenToResults},
	{"readers", "40 readers that stall on 15 MiB", 0, 1, stallReaders},
	{"results", "40 tools that return 15 MiB", 0, 0, returnLargeResults},
}

func goHeavy(l *lab, chosen []string) error {
	cases, err := choose(heavyCases, func(c heavyCase) string { return c.name }, chosen)
	if err != nil {
		return err
	}
	fmt.Print("| Load | Database | Peak | Must | Served | Told to retry | Small calls | Failed | 99% within | Met |\n|---|---|--:|--:|--:|--:|--:|--:|--:|---|\n")
	allMet := true
	for _, c := range cases {
		for _, d := range dialects {
			err := l.scoped(func() error {
				db, ids, err := l.withResults(d, c.results)
				for _, scale := range []int{1, 10} {
					if err == nil {
						var met bool
						met, err = l.measureHeavy(c, db, ids, scale)
						allMet = allMet && met
					}
				}
				return err
			})
			if err != nil {
				return fmt.Errorf("%s on %s: %w", c.name, d, err)
			}
		}
	}
	if *check && !allMet {
		return errors.New(`a load misses its "must"`)
	}
	return nil
}

// withResults returns a new database with n large results of the heavy user's.
func (l *lab) withResults(d dialect, n int) (db database, ids []string, err error) {
	if db, err = l.newDatabase(d); err != nil || n == 0 {
		return db, nil, err
	}
	err = l.scoped(func() error {
		node, err := l.startChild(childSpec{Server: "ours", Database: db})
		if err == nil {
			ids, err = (&heavyUser{node: node}).makeResults(context.Background(), n, 2)
		}
		return err
	})
	return db, ids, err
}

// measureHeavy prints one row, from a node of its own.
func (l *lab) measureHeavy(c heavyCase, db database, ids []string, scale int) (met bool, _ error) {
	err := l.scoped(func() error {
		node, err := l.startChild(childSpec{Server: "ours", Database: db})
		if err != nil {
			return err
		}
		bystander, err := l.dial(node, extension, 1)
		if err != nil {
			return err
		}
		ctx, stop := context.WithTimeout(context.Background(), *loadTime)
		defer stop()
		var beside sync.WaitGroup
		var small smallCalls
		var capErr error
		beside.Go(func() { small.run(ctx, bystander[0]) })
		beside.Go(func() { capErr = node.enforceCap(ctx) })
		user := &heavyUser{node: node, results: ids}
		if err = c.load(ctx, user, scale); ctx.Err() != nil && user.served.Load() > 0 {
			err = nil // its time is up
		}
		stop()
		beside.Wait()
		peak, peakErr := node.resident("VmHWM")
		if err := errors.Join(capErr, err, peakErr); err != nil {
			return err
		}

		slices.Sort(small.took)
		p99 := small.took[len(small.took)*99/100]
		met = (c.mustMiB == 0 || peak < c.mustMiB) && small.failed == 0 && p99 < time.Second
		work, must, verdict := c.work, "–", "yes"
		if scale > 1 {
			work = fmt.Sprintf("%d times that", scale)
		}
		if c.mustMiB > 0 {
			must = fmt.Sprintf("< %.0f MiB", c.mustMiB)
		}
		if !met {
			verdict = "**no**"
		}
		fmt.Printf("| %s | %s | %.0f MiB | %s | %d | %d | %d | %d | %v | %s |\n", work, db.Dialect, peak, must,
			user.served.Load(), user.refused.Load(), len(small.took), small.failed, p99.Round(time.Millisecond), verdict)
		return nil
	})
	return met, err
}

// smallCalls are another user's, each timed from the call to its result.
type smallCalls struct {
	took   []time.Duration
	failed int
}

func (s *smallCalls) run(ctx context.Context, c *caller) {
	for more := true; more; more = chans.Sleep(ctx, 20*time.Millisecond) {
		began := time.Now()
		if err := errors.Join(c.conn.SetDeadline(began.Add(time.Minute)), c.lifecycle()); err != nil {
			if s.failed++; s.failed == 1 {
				fmt.Fprintln(os.Stderr, "bench: a small call failed:", err)
			}
		}
		s.took = append(s.took, time.Since(began))
	}
}

// enforceCap kills the child if it passes memoryCap. A cgroup would need privileges, and a
// limit on address space does not suit Go.
func (c *child) enforceCap(ctx context.Context) error {
	for chans.Sleep(ctx, 20*time.Millisecond) {
		if mib, err := c.resident("VmRSS"); err != nil {
			return err
		} else if mib > memoryCap {
			return errors.Join(fmt.Errorf("the node passed its cap of %d MiB", memoryCap), c.process.Kill())
		}
	}
	return nil
}

// resident reads one of Linux's figures for the child's memory, in MiB.
func (c *child) resident(field string) (float64, error) {
	status, err := os.Open(fmt.Sprintf("/proc/%d/status", c.process.Pid))
	if err != nil {
		return 0, err
	}
	defer status.Close()
	for lines := bufio.NewScanner(status); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), field+":"); found {
			var kib float64
			_, err := fmt.Sscan(value, &kib)
			return kib / 1024, err
		}
	}
	return 0, fmt.Errorf("the node has no %s: it has exited", field)
}
