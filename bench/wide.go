package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A wideCase times one piece of work at sizes that nothing was tuned for. Its time
// should grow no faster than the size.
type wideCase struct {
	name, what string
	sizes      []int
	// prepare returns the work to time.
	prepare func(w *wideRig, size int) (func() error, error)
}

// A wideRig is a fresh server for one case.
type wideRig struct {
	*lab
	database database
	server   *child
	proxy    *localserver.Proxy // in front of Postgres, for the cases that ask for it
	*caller
}

var wideCases = []wideCase{
	{"payload", "call and result, each of that many bytes", []int{10, 40_000, 400_000, 4<<20 - 100}, echoCase(extension)},
	{"legacy", "the same on 2025-11-25", []int{10, 40_000, 400_000, 4<<20 - 100}, echoCase(legacy)},
	{"stdio", "the same through taskclient over stdio", []int{10, 40_000, 400_000, 4<<20 - 100}, clientCase(overStdio)},
	{"memory", "the same through taskclient in memory", []int{10, 40_000, 400_000, 4<<20 - 100}, clientCase(inMemory)},
	{"client", "the same through taskclient over HTTP", []int{10, 40_000, 400_000, 4<<20 - 100}, clientCase(overHTTP)},
	{"command", "the same through `mcptasks call`", []int{10, 100_000}, commandCase},
	{"stdio-calls", "that many calls through one taskclient over stdio, 64 at once", []int{500, 5000}, clientCallsCase(overStdio)},
	{"memory-calls", "the same in memory", []int{500, 5000}, clientCallsCase(inMemory)},
	{"poll", "one tasks/get of a task with that many bytes of arguments", []int{10, 4<<20 - 100}, pollCase},
	{"owners", "5,000 lifecycles among that many users", []int{1, 100, 5000}, ownersCase},
	{"running", "starting that many tasks for one user", []int{100, 1000}, runningCase},
	{"rounds", "a task with that many parked rounds of questions", []int{10, 100, 1000}, questionsCase("rounds")},
	{"stepped", "the same, with a step in each round, and the earlier ones replayed", []int{100, 1000}, questionsCase("stepped")},
	{"stepped-large", "the same, with 1 KiB from each step", []int{30, 300}, questionsCase("stepped-large")},
	{"questions", "a task with that many blocking questions", []int{10, 100, 1000}, questionsCase("questions")},
	{"steps", "a task with that many steps", []int{100, 1000, 10_000}, countCase("steps")},
	{"progress", "a task with that many progress reports", []int{10_000, 100_000, 1_000_000}, countCase("progress")},
	{"output", "a task with that many lines of output", []int{10_000, 100_000}, countCase("output")},
	{"sleeps", "a task with that many sleeps of 1 ms", []int{50, 500}, countCase("sleeps")},
	{"signals", "a task that awaits that many signals", []int{100, 1000}, countCase("signals")},
	{"events", "that many lifecycles by 64 users, and their events", []int{500, 5000}, eventsCase},
	{"encrypted", "that many lifecycles by 64 users, with encryption", []int{500, 5000}, lifecyclesCase},
	{"encrypted-payload", "`payload` with encryption", []int{400_000, 4<<20 - 100}, echoCase(extension)},
	{"limit", "that many tasks of 1 ms, under a cluster limit of 4", []int{100, 1000}, limitCase},
	{"list", "tasks/list through that many tasks", []int{1000, 10_000}, listCase},
	{"listen", "the states of that many tasks through one listen", []int{100, 1000, 10_000}, listenCase},
	{"distance", "640 lifecycles by 64 users, with Postgres that many ms away", []int{0, 2}, distanceCase},
}

func goWide(l *lab, chosen []string) error {
	cases, err := choose(wideCases, func(c wideCase) string { return c.name }, chosen)
	if err != nil {
		return err
	}
	// This starts one Postgres for all cases, where each would otherwise start its own.
	if _, err := l.newDatabase(onPostgres); err != nil {
		return err
	}
	fmt.Print("| Work | SQLite (size: time, server's peak memory) | Postgres |\n|---|---|---|\n")
	for _, c := range cases {
		cells := map[dialect][]string{}
		for _, d := range dialects {
			if c.name == "distance" && d == onSQLite {
				continue
			}
			for _, size := range c.sizes {
				var cell string
				if err := l.scoped(func() (err error) { cell, err = c.measure(l, d, size); return err }); err != nil {
					return fmt.Errorf("%s at %d on %s: %w", c.name, size, d, err)
				}
				cells[d] = append(cells[d], cell)
			}
		}
		fmt.Printf("| `%s`: %s | %s | %s |\n", c.name, c.what, strings.Join(cells[onSQLite], "<br>"), strings.Join(cells[onPostgres], "<br>"))
	}
	return nil
}

// longRun is the time past which a warm-up makes little difference.
const longRun = 400 * time.Millisecond

func (c wideCase) measure(l *lab, d dialect, size int) (string, error) {
	w := &wideRig{lab: l}
	db, err := l.newDatabase(d)
	if err != nil {
		return "", err
	}
	if c.name == "distance" {
		if w.proxy, err = localserver.NewProxy(l.postgres.Addr); err != nil {
			return "", err
		}
		l.later(w.proxy.Stop)
		db.DSN = w.proxy.Reroute(db.DSN)
	}
	w.database = db
	if w.server, err = l.startChild(childSpec{Server: "ours", Database: db, Encrypts: strings.HasPrefix(c.name, "encrypted"), Events: c.name == "events"}); err != nil {
		return "", err
	}
	connected, err := l.dial(w.server, extension, 1)
	if err != nil {
		return "", err
	}
	w.caller = connected[0]
	work, err := c.prepare(w, size)
	if err != nil {
		return "", err
	}
	var took series
	for run := range *rounds + 1 {
		start := time.Now()
		if err := work(); err != nil {
			return "", err
		}
		elapsed := time.Since(start)
		long := run == 0 && elapsed > longRun
		if run > 0 || long {
			took.add(elapsed.Seconds() * 1000)
		}
		if long {
			break
		}
	}
	cell := figure(float64(size)) + ": " + figure(took.median()) + " ms"
	if strings.HasPrefix(c.name, "stdio") || strings.HasPrefix(c.name, "memory") { // its server has no address to ask
		return cell, nil
	}
	peak, err := w.server.gauge("peak")
	return cell + ", " + figure(peak) + " MiB", err
}

type count struct {
	N int `json:"n"`
}

// addWideTools adds "echo", and tools that do something n times and return n.
func addWideTools(tasks *taskserver.Runtime, server *mcp.Server) {
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "echo", InputSchema: anyObject},
		func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return textResult(gjson.GetBytes(req.Params.Arguments, "text").Str), nil
		}, nil)
	question := &mcp.ElicitParams{Message: "Go on?", RequestedSchema: anyObject}
	for name, once := range map[string]func(context.Context, *mcp.ServerSession, int) error{
		"questions": func(ctx context.Context, s *mcp.ServerSession, _ int) error {
			_, err := s.Elicit(ctx, question)
			return err
		},
		"steps": func(ctx context.Context, _ *mcp.ServerSession, i int) error { return numberedStep(ctx, i) },
		"progress": func(ctx context.Context, s *mcp.ServerSession, i int) error {
			return s.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "p", Progress: float64(i)})
		},
	} {
		addCountTool(tasks, server, name, once)
	}
	for name, step := range map[string]func(context.Context, int) error{"rounds": nil, "stepped": numberedStep, "stepped-large": largeStep} {
		taskserver.AddTool(tasks, server, &mcp.Tool{Name: name},
			func(ctx context.Context, req *mcp.CallToolRequest, in count) (_ *mcp.CallToolResult, _ any, err error) {
				done, _ := strconv.Atoi(req.Params.RequestState)
				for i := 0; step != nil && i <= done && err == nil; i++ { // all but the last are replayed
					err = step(ctx, i)
				}
				if done == in.N {
					return textResult(strconv.Itoa(done)), nil, err
				}
				return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"go": question}, RequestState: strconv.Itoa(done + 1)}, nil, err
			}, nil)
	}
	addJobTools(tasks, server)
}

func numberedStep(ctx context.Context, i int) error {
	_, err := taskserver.Step(ctx, strconv.Itoa(i), func(context.Context, string) (int, error) { return i, nil })
	return err
}

// largeStep has a result that is stored apart from its journal entry.
func largeStep(ctx context.Context, i int) error {
	return expect(resultText)(taskserver.Step(ctx, strconv.Itoa(i), func(context.Context, string) (string, error) { return resultText, nil }))
}

func addCountTool(tasks *taskserver.Runtime, server *mcp.Server, name string, once func(context.Context, *mcp.ServerSession, int) error) {
	taskserver.AddTool(tasks, server, &mcp.Tool{Name: name},
		func(ctx context.Context, req *mcp.CallToolRequest, in count) (_ *mcp.CallToolResult, _ any, err error) {
			for i := 0; i < in.N && err == nil; i++ {
				err = once(ctx, req.Session, i)
			}
			return textResult(strconv.Itoa(in.N)), nil, err
		}, nil)
}
