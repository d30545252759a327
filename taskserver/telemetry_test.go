package taskserver_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// endedSpans is a span processor that hands over each span as it ends.
type endedSpans struct {
	*tracetest.SpanRecorder
	ended chan sdktrace.ReadOnlySpan
}

func (e endedSpans) OnEnd(s sdktrace.ReadOnlySpan) { e.ended <- s }

func recordSpans() (*sdktrace.TracerProvider, <-chan sdktrace.ReadOnlySpan) {
	e := endedSpans{tracetest.NewSpanRecorder(), make(chan sdktrace.ReadOnlySpan, 16)}
	return sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(e)), e.ended
}

func spanAttribute(s sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(s.Attributes()...)
	value, _ := set.Value(key)
	return value.String()
}

func TestEveryRunContinuesTheCallersTraceAcrossARestart(t *testing.T) {
	t.Parallel()
	const traceID, parentID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	hostSpan := trace.SpanContextConfig{TraceFlags: trace.FlagsSampled}
	hostSpan.TraceID, _ = trace.TraceIDFromHex(traceID)
	hostSpan.SpanID, _ = trace.SpanIDFromHex(parentID)

	for name, from := range map[string]struct {
		meta object
		span trace.SpanContext
	}{
		"_meta":           {meta: object{"traceparent": "00-" + traceID + "-" + parentID + "-01"}},
		"the host's span": {meta: object{"traceparent": "nonsense"}, span: trace.NewSpanContext(hostSpan)},
	} {
		t.Run(name, func(t *testing.T) {
			store, inHandler := memstore.New(), make(chan trace.SpanContext, 2)
			provider, spans := recordSpans()
			node := func() *host {
				h := newHost(t, store, taskserver.Options{TracerProvider: provider, Anonymous: true})
				h.tool("ask", nil, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					inHandler <- trace.SpanContextFromContext(ctx)
					return askParked(ctx, req)
				})
				handler := h.handler(nil)
				return h.serveHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					handler.ServeHTTP(w, r.WithContext(trace.ContextWithSpanContext(r.Context(), from.span)))
				}))
			}
			first := node()
			id := first.as("").Result(t, "tools/call", object{"name": "ask", "_meta": from.meta}).Get("taskId").Str
			runs := []sdktrace.ReadOnlySpan{receive(t, spans)}
			if err := first.stopNow(); err != nil {
				t.Fatal(err)
			}
			node().as("").Answer(t, id, object{"answer": "yes"})
			runs = append(runs, receive(t, spans))

			for i, s := range runs {
				got := []string{s.Name(), s.SpanContext().TraceID().String(), s.Parent().SpanID().String(),
					spanAttribute(s, "mcp.task.id"), spanAttribute(s, "mcp.task.attempt"), s.Status().Code.String()}
				want := []string{"tools/call ask", traceID, parentID, id, []string{"1", "2"}[i], "Unset"}
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("run %d (-want +got):\n%s", i+1, diff)
				}
				if !receive(t, inHandler).Equal(s.SpanContext()) {
					t.Errorf("run %d: the handler's context does not have its span", i+1)
				}
			}
		})
	}
}

func TestASpanSaysHowItsRunFailedWithoutItsText(t *testing.T) {
	t.Parallel()
	provider, spans := recordSpans()
	h := newHost(t, nil, taskserver.Options{TracerProvider: provider}).tool("stopped", nil, askBlocking)
	h.tool("tool_error", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		res := text("secret")
		res.IsError = true
		return res, nil
	})
	h.tool("-32603", nil, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, errors.New("secret")
	})
	alice := h.serve(nil).as("alice")
	for _, kind := range []string{"tool_error", "-32603", "stopped"} {
		if id := alice.Start(t, kind, nil); kind == "stopped" {
			alice.Await(t, id, "input_required")
			alice.Cancel(t, id)
		}
		s := receive(t, spans)
		if got := spanAttribute(s, "error.type"); got != kind || s.Status() != (sdktrace.Status{Code: codes.Error}) || len(s.Events()) > 0 {
			t.Errorf("%s: error.type %q, status %v, events %v", kind, got, s.Status(), s.Events())
		}
	}
}

// measurements returns each series by its name and labels: a sum's or gauge's
// value, or a histogram's count.
func measurements(t *testing.T, reader sdkmetric.Reader) map[string]int64 {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	found := map[string]int64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			key := func(labels attribute.Set) string { return m.Name + " " + labels.Encoded(attribute.DefaultEncoder()) }
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					found[key(p.Attributes)] = int64(p.Count)
				}
			}
			for _, p := range points {
				found[key(p.Attributes)] = p.Value
			}
		}
	}
	return found
}

// awaitMeasurements collects until done, since metrics give no event to wait on.
func awaitMeasurements(t *testing.T, reader sdkmetric.Reader, done func(map[string]int64) bool) map[string]int64 {
	t.Helper()
	for deadline := time.Now().Add(testrig.Patience); ; time.Sleep(5 * time.Millisecond) {
		if found := measurements(t, reader); done(found) || time.Now().After(deadline) {
			return found
		}
	}
}

func TestMetricsCountTasksWithNoOwnerOrIDInALabel(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		reader, store := sdkmetric.NewManualReader(), memstore.New()
		owner, _ := taskstore.User("carol")
		orphan, err := store.Create(t.Context(), taskstore.NewTask{
			ID: taskstore.NewID(), Service: "test", Owner: owner, Tool: "lost", Node: "dead", Retention: time.Hour, MaxAge: time.Hour, MaxUnfinished: 1,
		})
		if err != nil {
			t.Fatal(err)
		}
		h := newHost(t, store, taskserver.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), MaxUnfinished: 2, Lease: time.Second})
		holding := make(chan bool, 2)
		h.tool("ask", nil, askBlocking).tool("hold", nil, func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			holding <- true
			<-ctx.Done()
			return nil, ctx.Err()
		})
		alice := h.serveInMemory().as("alice")
		answered := alice.Start(t, "ask", nil)
		alice.Answer(t, answered, object{"answer": "yes"})
		alice.Text(t, answered)
		cancelled := alice.Start(t, "hold", nil)
		receive(t, holding)
		alice.Cancel(t, cancelled)
		alice.Start(t, "hold", nil)
		alice.Start(t, "ask", nil)
		alice.Send(t, "tools/call", object{"name": "hold"})
		h.as("~nobody").Send(t, "tools/call", object{"name": "hold"})
		h.as("carol").Await(t, orphan.ID, "failed")

		want := map[string]int64{
			"mcptasks.tasks.started service=test,tool=ask":                    2,
			"mcptasks.tasks.started service=test,tool=hold":                   2,
			"mcptasks.tasks.finished service=test,status=completed,tool=ask":  1,
			"mcptasks.tasks.finished service=test,status=cancelled,tool=hold": 1,
			"mcptasks.tasks.finished service=test,status=failed,tool=lost":    1,
			"mcptasks.task.duration service=test,status=completed,tool=ask":   1,
			"mcptasks.task.duration service=test,status=cancelled,tool=hold":  1,
			"mcptasks.task.duration service=test,status=failed,tool=lost":     1,
			"mcptasks.tasks.recovered service=test,status=failed,tool=lost":   1,
			"mcptasks.tasks.refused reason=limit,service=test,tool=hold":      1,
			"mcptasks.tasks.refused reason=identity,service=test,tool=hold":   1,
			"mcptasks.run.duration service=test,tool=ask":                     1,
			"mcptasks.run.duration service=test,tool=hold":                    1,
			"mcptasks.runs.running service=test":                              1,
			"mcptasks.runs.waiting service=test":                              1,
		}
		got := awaitMeasurements(t, reader, func(got map[string]int64) bool { return cmp.Equal(want, got) })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestTheLogTellsATasksLifeWithoutItsPayloads(t *testing.T) {
	t.Parallel()
	var log testlog.Buffer
	h := newHost(t, nil, taskserver.Options{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	alice := h.tool("ask", nil, askParked).serve(nil).as("alice~secret")
	id := alice.Start(t, "ask", object{"password": "secret"})
	alice.Answer(t, id, object{"answer": "secret"})
	alice.Text(t, id)
	if err := h.tasks.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}

	var events []string
	for _, match := range regexp.MustCompile(`"mcptasks: task (\w+)" task=`+id+` service=test tool=ask owner=user:alice`).FindAllStringSubmatch(log.String(), -1) {
		events = append(events, match[1])
	}
	slices.Sort(events) // each is logged by its own writer
	if diff := cmp.Diff([]string{"answered", "claimed", "completed", "created", "parked"}, events); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if strings.Contains(log.String(), "secret") {
		t.Errorf("the log has a payload:\n%s", log.String())
	}
}

func TestReadinessFollowsTheDatabaseAndNotTheBus(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	database, bus := testenv.Proxy(t, url), testenv.Proxy(t, testenv.Redis(t))
	db, err := dburl.Open(database.Reroute(url))
	if err == nil {
		err = migrations.Up(t.Context(), db, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	pool, _ := db.DB()
	redisOptions, _ := redis.ParseURL(bus.Reroute(testenv.Redis(t)))
	client, reader := redis.NewClient(redisOptions), sdkmetric.NewManualReader()
	t.Cleanup(func() { _, _ = pool.Close(), client.Close() })
	store, err := gormstore.New(db, &gormstore.Options{
		Bus: redisbus.New(client, &redisbus.Options{Logger: discardLogger}), Logger: discardLogger, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
	})
	if err != nil {
		t.Fatal(err)
	}
	h := newHost(t, store, taskserver.Options{}).tool("ask", nil, askParked)
	expectReady := func(when string, ready bool) {
		t.Helper()
		if err := h.tasks.Ready(t.Context()); (err == nil) != ready {
			t.Errorf("%s: Ready returned %v", when, err)
		}
	}
	signal := func(up int64, outcome string) {
		t.Helper()
		h.as("alice").Await(t, h.as("alice").Start(t, "ask", nil), "input_required")
		seen := func(m map[string]int64) bool {
			return m["mcptasks.bus.up "] == up && m["mcptasks.bus.signals outcome="+outcome] > 0 &&
				m["mcptasks.store.batch.size kind=write"] > 0 && m["mcptasks.store.batch.duration kind=read"] > 0
		}
		if got := awaitMeasurements(t, reader, seen); !seen(got) {
			t.Errorf("no sign of a %s signal in %v", outcome, got)
		}
	}

	expectReady("before Start", false)
	h.serve(nil)
	expectReady("after Start", true)
	signal(1, "published")
	bus.Cut()
	signal(0, "failed")
	expectReady("with no bus", true)
	database.Cut()
	expectReady("with no database", false)
	database.Restore()
	h.awaitReady() // the pool finds its dead connections one query at a time
	_ = h.stopNow()
	expectReady("after Shutdown", false)
}
