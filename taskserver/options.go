package taskserver

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcptasks/mcptasks/internal/budget"
	"github.com/mcptasks/mcptasks/internal/record"
)

// Options configures a [Runtime]. The zero value of each field is its default.
type Options struct {
	// Identify says who sent an HTTP request, after the host's own middleware has
	// authenticated it. By default that is the UserID and Scopes of the request's
	// auth.TokenInfo. A multi-tenant host puts tenant and user together in UserID.
	Identify func(*http.Request) Caller

	// Anonymous gives tasks to HTTP callers with no identity, who otherwise get an
	// error. They all count as one owner, so only a task's unguessable ID guards it.
	Anonymous bool

	// ServerFor returns the server on which to run a task that has had to wait, or
	// is being resumed. A host that builds a server per request must set it. Otherwise the
	// runtime uses the servers that were given tools before Start.
	//
	// If it fails, or the server lacks the tool, the task is left to other nodes
	// and offered again one Lease later. ctx ends when ServerFor returns, or after
	// about one Lease. It is called for many tasks at once.
	ServerFor func(ctx context.Context, caller Caller, tool string) (*mcp.Server, error)

	// OnUnknownTool, if set, is called before a client's call of a name that is no task tool
	// of its server. It may add the tool, which then serves that call. It is for a host that
	// cannot know its tools ahead, and it should be quick.
	OnUnknownTool func(ctx context.Context, tool string)

	// Restore rebuilds credentials for a run that starts from the store, where tokens
	// and headers are never kept. It is called before every run of a task that waited
	// for its turn, returned questions, took a long wait, or was cut off by a crash or a
	// shutdown. If this node has a request for the run, such as the one that brought an
	// answer, ctx and extra already have that request's values. Restore may fill in extra,
	// and returns the run's context.
	//
	// Setting it also lets any node run a call that had to wait because of MaxRunning or
	// ToolOptions.Concurrency. Without it, that call stays with the node that has its request.
	//
	// An error from [Refuse] fails the task at once. After any other, Restore is tried
	// again for about one Lease; the error is logged, and the owner never sees it.
	Restore func(ctx context.Context, caller Caller, extra *mcp.RequestExtra) (context.Context, error)

	// OnEvent, if set, is called when a task of the service gets questions and when it ends,
	// whichever process caused that. Each event comes at least once, to one of the nodes that
	// have OnEvent, and one task's events come in order. If OnEvent fails, or has not returned
	// within one Lease, it is called again, until at least a week after the task has ended.
	//
	// If other nodes are running, the first one to have OnEvent takes a second longer to
	// start, so that they learn to record events.
	OnEvent func(ctx context.Context, e *Event) error

	// AcceptOnly has this node store calls for other nodes, and run no task tool itself.
	AcceptOnly bool

	// FallbackAfter, if set, bounds how long a client without tasks is kept
	// waiting. Its call then returns a text with a handle, and two added tools,
	// wait_for_task and cancel_task, let the model follow it up.
	FallbackAfter time.Duration

	// Lease is how long a node may go without reporting to the store before the others take
	// it to have crashed, and recover its tasks. Default 30 s.
	Lease time.Duration
	// Retention is how long a task is kept once it has finished. Default 24 h.
	Retention time.Duration
	// MaxAge is the age at which an unfinished task fails. Default 7 days.
	MaxAge time.Duration

	// MaxUnfinished is how many unfinished tasks an owner may have. Default 1,000.
	MaxUnfinished int
	// MaxRunning is how many tools run on this node at once; more wait in the
	// store. One that waits for an answer, a signal or a time does not count. Default
	// 10,000.
	MaxRunning int
	// MaxInputBytes bounds a task's arguments, and each question, answer and signal.
	// Default 4 MiB.
	MaxInputBytes int
	// MaxResultBytes bounds a task's result, and each step's. Default 16 MiB.
	MaxResultBytes int
	// MaxOutputBytes bounds what a task writes with [AppendOutput]. Each line counts 32 bytes more
	// than its text. Default 4 MiB.
	MaxOutputBytes int
	// MaxInFlightBytes bounds the payloads over 64 KiB that this node is receiving, and
	// likewise those that it is storing or sending. One owner gets a quarter of it, or
	// one payload of any size; more wait, or are told to ask again. What a running tool
	// holds is not counted. Default 64 MiB.
	MaxInFlightBytes int

	// Logger gets panics, outages and recoveries and, at debug level, each change in a
	// task. It never gets arguments, answers or results. Default [slog.Default].
	Logger *slog.Logger
	// TracerProvider makes a span for each run. Default: the global one.
	TracerProvider trace.TracerProvider
	// MeterProvider counts and times tasks. Default: the global one.
	MeterProvider metric.MeterProvider
}

// minLease catches a number given without its unit, and leases that no database
// round trip would fit.
const minLease = 100 * time.Millisecond

func (o *Options) withDefaults() (Options, error) {
	var r Options
	if o != nil {
		r = *o
	}
	r.Lease = cmp.Or(r.Lease, 30*time.Second)
	r.Retention = cmp.Or(r.Retention, 24*time.Hour)
	r.MaxAge = cmp.Or(r.MaxAge, 7*24*time.Hour)
	r.MaxUnfinished = cmp.Or(r.MaxUnfinished, 1000)
	r.MaxRunning = cmp.Or(r.MaxRunning, 10_000)
	r.MaxInputBytes = cmp.Or(r.MaxInputBytes, record.DefaultMaxInput)
	r.MaxResultBytes = cmp.Or(r.MaxResultBytes, record.DefaultMaxResult)
	r.MaxOutputBytes = cmp.Or(r.MaxOutputBytes, 4<<20)
	r.MaxInFlightBytes = cmp.Or(r.MaxInFlightBytes, budget.Default)
	r.Logger = cmp.Or(r.Logger, slog.Default())
	if r.Identify == nil {
		r.Identify = tokenCaller
	}
	switch {
	case r.Lease < minLease:
		return r, errors.New("Options.Lease must be at least 100 ms")
	case min(r.Retention, r.MaxAge) < time.Millisecond:
		return r, errors.New("Options.Retention and MaxAge must be at least 1 ms")
	case r.FallbackAfter < 0 || min(r.MaxUnfinished, r.MaxRunning, r.MaxInputBytes, r.MaxResultBytes, r.MaxOutputBytes, r.MaxInFlightBytes) < 0:
		return r, errors.New("no limit in Options may be negative")
	}
	return r, nil
}

// ToolOptions configures one tool. By default every call from a client that has
// tasks becomes one.
type ToolOptions struct {
	// When decides for each call whether it may become a task. If not, it is
	// served as for a client without tasks. Use it to ask a question before the
	// task exists. A 2025-11-25 client decides for itself, so When is not called for it.
	When func(context.Context, *mcp.CallToolRequest) bool

	// After makes a call a task only once it has run this long, or asks a
	// question, takes a [Step] or hands off. A quicker call writes nothing.
	After time.Duration

	// Required refuses clients without tasks, unless Options.FallbackAfter is set.
	Required bool

	// Rerunnable declares that the tool is safe to run again from the start after
	// a crash or shutdown, even while a node that has lost the store is still running
	// it. The tool's ReadOnlyHint implies that too. Otherwise an interrupted task fails.
	// Setting Rerunnable also lets a long [Sleep] or [Await] give up its goroutine,
	// which the hint alone does not.
	Rerunnable bool

	// Retention and MaxAge override those in [Options].
	Retention time.Duration
	MaxAge    time.Duration

	// Concurrency is how many calls of the tool run at once on each node. By
	// default only Options.MaxRunning limits it.
	Concurrency int

	// ClusterLimit is how many of the tool's tasks may be under way on all nodes together. A
	// task is under way from its first run until it finishes, through waits and questions. Every
	// call of such a tool is stored, so After has no effect, and the caller needs an identity.
	ClusterLimit int
	// ClusterLimitKey, if set, makes ClusterLimit apply to each key, such as a tenant or an
	// environment. Tasks of different tools count together if their keys are the same.
	ClusterLimitKey func(context.Context, *mcp.CallToolRequest) string
}
