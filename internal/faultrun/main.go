// Command faultrun sends seeded work through four nodes while it kills, freezes and
// restarts them, their database and their bus, and drops replies. It then checks the
// clients' history against the database and the tools' own logs, prints its
// figures, and exits with status 1 if a promise was broken.
//
//	go run ./internal/faultrun -tasks 60000 -faults 200 -seed 1
//
// The seed fixes the work and the faults, but not how they interleave. Everything
// runs on loopback, from installed programs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// defaultRate leaves a machine with two cores some idle time. Without that, leases are renewed
// late, and the recovery times measure the machine and not the library.
const defaultRate = 200

func main() {
	var err error
	if fleet.Name() != "" {
		err = serveNode(func(s *gormstore.Store) taskstore.TaskStore { return s })
	} else {
		err = command()
	}
	exit(err)
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "faultrun:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func command() (err error) {
	c := config{jobs: mixedJobs, progress: os.Stderr}
	flag.StringVar((*string)(&c.databaseKind), "database", string(onPostgres), "postgres, mariadb or sqlite")
	flag.StringVar((*string)(&c.bus), "bus", string(byRedis), "redis, postgres or none")
	flag.BoolVar(&c.encrypt, "encrypt", false, "give the stores encryption keys")
	flag.IntVar(&c.tasks, "tasks", 5000, "how many tasks the clients are given")
	flag.IntVar(&c.faults, "faults", 20, "how many faults to inject")
	flag.IntVar(&c.rate, "rate", defaultRate, "the most tasks to start in a second")
	flag.Uint64Var(&c.seed, "seed", 1, "fixes the work and the faults")
	flag.DurationVar(&c.lease, "lease", time.Second, "the nodes' lease, which also scales the faults")
	limit := flag.Duration("limit", 20*time.Minute, "when to give up")
	flag.Parse()
	if c.tasks < 1 || c.faults < 1 || c.rate < 1 || c.lease < 100*time.Millisecond || flag.NArg() > 0 {
		return errors.New("give only flags, with -tasks, -faults and -rate at least 1 and -lease at least 100ms")
	}
	if _, known := auditSQL[c.databaseKind]; !known {
		return errors.New("-database must be postgres, mariadb or sqlite")
	}
	if c.bus != byRedis && c.bus != noBus && (c.bus != byPostgres || c.databaseKind != onPostgres) {
		return errors.New("-bus must be redis or none or, with that database, postgres")
	}
	c.kinds = faultKinds(c.databaseKind, c.bus)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, *limit, fmt.Errorf("the run passed its -limit of %v", *limit))
	defer cancel()
	if c.dir, err = os.MkdirTemp("", "mcptasks-faultrun-"); err != nil {
		return err
	}
	debug.SetGCPercent(400) // the CPU is for the nodes
	h, err := run(ctx, c)
	if err != nil {
		return fmt.Errorf("%w\nthe logs are in %s", err, c.dir)
	}
	violations := check(h)
	report(os.Stdout, h, violations)
	if len(violations) > 0 {
		return errors.Join(fmt.Errorf("%d violations; the logs and evidence are in %s", len(violations), c.dir), saveEvidence(c.dir, h, violations))
	}
	return os.RemoveAll(c.dir)
}
