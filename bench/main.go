// Command bench measures mcptasks beside its peers, in interleaved rounds, and
// checks every result. It needs Postgres and Redis installed, and a quiet machine.
//
//	go run .          # the whole table, as Markdown
//	go run . -check   # and exit 1 if a ratio misses its "must"
//	go run . -wide    # how time grows with size, in place of the table
//	go run . -heavy   # a node's peak memory under one heavy user, in place of the table
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

var (
	check     = flag.Bool("check", false, `exit 1 if a ratio misses its "must"`)
	only      = flag.String("only", "", "run only these, separated by commas: store, http, submit, memory, wake, growth, sleep, proxy, or cases of -wide or -heavy")
	wide      = flag.Bool("wide", false, "measure how time grows with size, in place of the table")
	heavy     = flag.Bool("heavy", false, "measure a node under one heavy user, in place of the table")
	loadTime  = flag.Duration("load", 40*time.Second, "longest time for each load of -heavy")
	rounds    = flag.Int("rounds", 3, "measured rounds")
	roundTime = flag.Duration("time", 750*time.Millisecond, "length of a round")
	few       = flag.Int("few", 10_000, "rows in a table before it is measured, and tasks running or waiting at once")
	many      = flag.Int("many", 1_000_000, "rows in a large table")
	pause     = flag.Duration("pause", 5*time.Millisecond, "idle time before each sample of wake")
	chart     = flag.String("chart", "", "also draw the comparisons with peers in this SVG file")
)

type suite struct {
	name string
	run  func(*lab) ([]row, error)
}

var suites = []suite{
	{"store", storeSuite}, {"http", httpSuite}, {"submit", submitSuite}, {"memory", memorySuite}, {"wake", wakeSuite}, {"growth", growthSuite}, {"sleep", sleepSuite},
	{"proxy", proxySuite},
}

func main() {
	var err error
	if spec := os.Getenv(childVariable); spec != "" {
		err = serveAsChild(spec)
	} else {
		flag.Parse()
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// choose returns the items that have the given names, or all of them if there are no names.
func choose[T any](items []T, nameOf func(T) string, names []string) ([]T, error) {
	for _, name := range names {
		if !slices.ContainsFunc(items, func(item T) bool { return nameOf(item) == name }) {
			return nil, fmt.Errorf("there is no suite or case %q", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return len(names) > 0 && !slices.Contains(names, nameOf(item)) }), nil
}

func run() error {
	if *rounds < 1 || *few < 1 || *many < 1 {
		return errors.New("-rounds, -few and -many must be at least 1")
	}
	chosen := strings.FieldsFunc(*only, func(r rune) bool { return r == ',' || r == ' ' })
	if *heavy {
		return inLab(func(l *lab) error { return goHeavy(l, chosen) })
	}
	fmt.Printf("%s, %s/%s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if *wide {
		fmt.Printf("; medians of %d runs after a warm-up, or one run if that takes over %v\n\n", *rounds, longRun)
		return inLab(func(l *lab) error { return goWide(l, chosen) })
	}
	fmt.Printf("; medians of %d rounds of %v, ± half the range\n\n", *rounds, *roundTime)
	picked, err := choose(suites, func(s suite) string { return s.name }, chosen)
	if err != nil {
		return err
	}

	fmt.Print(tableHead)
	var table []row
	for _, s := range picked {
		err := inLab(func(l *lab) error {
			rows, err := s.run(l)
			for _, r := range rows {
				fmt.Print(r)
			}
			table = append(table, rows...)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if *chart != "" {
		var svg bytes.Buffer
		if err := errors.Join(drawChart(&svg, table), os.WriteFile(*chart, svg.Bytes(), 0o644)); err != nil {
			return err
		}
	}
	if *check && slices.ContainsFunc(table, row.fails) {
		return errors.New(`a ratio misses its "must"`)
	}
	return nil
}
