package taskserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/internal/protocol"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/service"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Runtime runs one service's tasks in this process, for any number of servers.
type Runtime struct {
	opts     Options
	invalid  error // what is wrong with the arguments of New, which Start reports
	service  *service.Service
	endpoint *protocol.Endpoint
}

// New returns a runtime for the named service. Nodes that share a store and a
// service name share tasks; different services never see each other's. opts may
// be nil.
func New(name string, store taskstore.TaskStore, opts *Options) *Runtime {
	rt := new(Runtime)
	rt.opts, rt.invalid = opts.withDefaults()
	switch {
	case store == nil:
		rt.invalid = errors.New("the store is nil")
	case name == "":
		rt.invalid = errors.New("the service needs a name")
	default:
		rt.invalid = errors.Join(rt.invalid, taskstore.ValidateNames(name))
	}

	o := &rt.opts
	config := execute.Config{
		Service: name, Store: store, Lease: o.Lease, MaxUnfinished: o.MaxUnfinished, MaxRunning: o.MaxRunning,
		Limits: record.Limits{Input: o.MaxInputBytes, Result: o.MaxResultBytes}, Budget: budget.New(o.MaxInFlightBytes),
		MaxOutput: o.MaxOutputBytes, AcceptOnly: o.AcceptOnly,
		Logger: o.Logger, TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider,
	}
	if o.ServerFor != nil {
		config.ServerFor = rt.serverFor
	}
	if o.Restore != nil {
		config.Restore = func(ctx context.Context, caller execute.Caller, extra *mcp.RequestExtra) (context.Context, error) {
			return o.Restore(ctx, Caller(caller), extra)
		}
	}
	var hook service.Hook
	if o.OnEvent != nil {
		hook = rt.deliver
	}
	rt.service = service.New(config, hook)
	rt.endpoint = &protocol.Endpoint{
		Service: rt.service, Anonymous: o.Anonymous, FallbackAfter: o.FallbackAfter, OnUnknownTool: o.OnUnknownTool,
		Identify: func(r *http.Request) execute.Caller { return execute.Caller(o.Identify(r)) },
	}
	return rt
}

func (rt *Runtime) serverFor(ctx context.Context, caller execute.Caller, tool string) (*execute.Server, error) {
	server, err := rt.opts.ServerFor(ctx, Caller(caller), tool)
	if err != nil || server == nil {
		return nil, err
	}
	return rt.endpoint.Attach(server).Tools, nil
}

// Start registers this node and begins to run, resume and recover tasks. Call it
// once, after adding tools and middleware. It does not block, and the runtime lives
// until [Runtime.Shutdown] even if ctx ends. The values of ctx are given to
// Options.Restore, and to runs that have no request.
func (rt *Runtime) Start(ctx context.Context) error {
	err := cmp.Or(rt.invalid, protocol.CheckSDK())
	if err == nil {
		err = rt.service.StartNode(ctx)
	}
	return wrap(err)
}

// Ready is for readiness probes. It returns nil if the runtime has started, is not
// shutting down, and can read and write its store. It does not check the store's bus, if
// there is one, since tasks work without that. The error may name the database, so log it and do not serve it.
func (rt *Runtime) Ready(ctx context.Context) error {
	return wrap(rt.service.Ready(ctx))
}

// Shutdown stops this node without losing work.
//
// At once, it:
//
//   - ends clients' subscriptions and blocked tasks/result requests;
//   - passes to other nodes the re-runnable tools that are only waiting for an answer;
//   - makes tasks of the calls that have not yet run for [ToolOptions.After];
//   - queues for other nodes the calls that have not begun to run, and any that still arrive.
//
// Running tools may finish until ctx ends. Then their contexts end, re-runnable ones are
// passed to other nodes, and the rest fail with the reason. That takes at most five seconds
// more. A tool may wait days for an answer, so give ctx a deadline; a second call of Shutdown
// can bring that forward. Calls of tools that are not task tools are left for the host's
// own server to drain.
//
// It returns an error only if the store could not be written. Other nodes then
// recover the tasks as after a crash.
func (rt *Runtime) Shutdown(ctx context.Context) error {
	return wrap(rt.service.Shutdown(ctx))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("taskserver: %w", err)
}
