package taskserver

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcptasks/mcptasks/internal/runner"
	"github.com/mcptasks/mcptasks/internal/telemetry"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Runtime runs one service's tasks in this process, for any number of servers.
type Runtime struct {
	service  string
	store    *observedStore
	opts     Options
	invalid  error // reported by Start
	runner   *runner.Runner
	catalog  catalog
	tracer   trace.Tracer
	runTime  metric.Float64Histogram
	detached detachedSessions
}

// New returns a runtime for the named service. Nodes that share a store and a
// service name share tasks; different services never see each other's. opts may
// be nil.
func New(service string, store taskstore.TaskStore, opts *Options) *Runtime {
	rt := &Runtime{service: service}
	rt.detached.calls = map[mcp.Session]*call{}
	rt.opts, rt.invalid = opts.withDefaults()
	switch {
	case store == nil:
		rt.invalid = errors.New("the store is nil")
	case service == "":
		rt.invalid = errors.New("the service needs a name")
	default:
		rt.invalid = errors.Join(rt.invalid, taskstore.ValidateNames(service))
	}
	rt.store, rt.tracer = observe(store, &rt.opts), telemetry.Tracer(rt.opts.TracerProvider)
	rt.runTime = telemetry.NewMeter(rt.opts.MeterProvider).Histogram("mcptasks.run.duration", "s", "Time of one run of a tool on this node.", seconds...)
	rt.catalog = catalog{rt: rt, standing: map[string]*attachment{}, seen: map[string]bool{}}
	rt.runner = runner.New(runner.Config{
		Service: service, Store: rt.store, Tools: &rt.catalog,
		Lease: rt.opts.Lease, MaxRunning: rt.opts.MaxRunning, Logger: rt.opts.Logger,
	})
	return rt
}

// Start registers this node and begins to run, resume and recover tasks. Call it
// once, after adding tools and middleware. It returns at once: the runtime lives
// until [Runtime.Shutdown], whatever becomes of ctx, whose values are given to the
// runs that start from the store.
func (rt *Runtime) Start(ctx context.Context) error {
	err := rt.invalid
	if err == nil {
		rt.catalog.close()
		err = rt.runner.Start(ctx)
	}
	if err != nil {
		return fmt.Errorf("taskserver: %w", err)
	}
	rt.watchLevels()
	return nil
}

// Ready is for readiness probes. It returns nil if the runtime has started, is not
// shutting down, and can read its store. The bus has no say, since tasks work
// without it. The error may name the database, so log it and do not serve it.
func (rt *Runtime) Ready(ctx context.Context) error {
	if err := rt.runner.Ready(ctx); err != nil {
		return fmt.Errorf("taskserver: %w", err)
	}
	return nil
}

// Shutdown stops this node without losing work.
//
// At once it ends open listens and blocked tasks/result requests, hands over
// re-runnable tools that are only waiting for an answer, and makes tasks of calls
// that are waiting out [ToolOptions.After]. Calls that still arrive are stored for
// another node. Running tasks may finish until ctx ends; then their contexts end,
// re-runnable ones are handed over, and the rest fail with the reason. That takes
// at most five seconds more. A tool may wait days for an answer, so give ctx a
// deadline. Plain calls are left to the host's own server to drain.
//
// It returns an error only if the store could not be written. Other nodes then
// recover the tasks as after a crash.
func (rt *Runtime) Shutdown(ctx context.Context) error {
	if err := rt.runner.Shutdown(ctx); err != nil {
		return fmt.Errorf("taskserver: %w", err)
	}
	return nil
}
