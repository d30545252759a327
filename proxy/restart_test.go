package proxy_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/proxy"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// These tests run the proxy in this process under synctest, to put events in an exact order.

// connectInProcess starts a proxy that speaks 2025-11-25 to the upstream, and connects a host with
// tasks on the given version. stop ends both.
func connectInProcess(t *testing.T, store taskstore.TaskStore, upstream agenttools.TransportFunc, version string) (_ *taskclient.Session, log *testlog.Buffer, stop func()) {
	log = new(testlog.Buffer)
	p, err := proxy.New("test", store, map[string]agenttools.Server{"": upstream}, &proxy.Options{
		After: time.Second, Upstream: &taskclient.Options{Protocol: legacy}, Logger: log.Logger(),
	})
	must.Succeed(t, err)
	must.Succeed(t, p.Start(t.Context()))
	near, far := mcp.NewInMemoryTransports()
	go p.Run(t.Context(), far) //nolint:errcheck // it ends when the host leaves
	client := mcp.NewClient(&mcp.Implementation{Name: "host"}, &mcp.ClientOptions{ElicitationHandler: clientrig.Accept})
	session, err := taskclient.Connect(t.Context(), client, near, &taskclient.Options{Protocol: version})
	must.Succeed(t, err)
	stop = sync.OnceFunc(func() {
		_ = session.Close()
		noGrace, cancel := context.WithCancel(t.Context())
		cancel()
		must.Succeed(t, p.Shutdown(noGrace))
	})
	t.Cleanup(stop)
	return session, log, stop
}

// A strayAsker is an upstream with tasks, which also asks questions that belong to no call.
type strayAsker struct {
	*mcp.Server
	tasks  *taskserver.Runtime
	accept chan struct{} // lets a call become its task
	finish chan struct{} // lets the task end
	latest atomic.Pointer[mcp.ServerSession]
}

func newStrayAsker(t *testing.T) *strayAsker {
	s := &strayAsker{
		Server: mcp.NewServer(&mcp.Implementation{Name: "upstream"}, nil), tasks: taskserver.New("upstream", memstore.New(), nil),
		accept: make(chan struct{}), finish: make(chan struct{}),
	}
	taskserver.AddTool(s.tasks, s.Server, &mcp.Tool{Name: "write"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ job) (*mcp.CallToolResult, any, error) {
		chans.Await(ctx, s.finish)
		return say("written"), nil, ctx.Err()
	}, nil)
	s.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if method == "tools/call" {
				chans.Await(ctx, s.accept)
			}
			return next(ctx, method, req)
		}
	})
	must.Succeed(t, s.tasks.Start(t.Context()))
	t.Cleanup(func() { must.Succeed(t, s.tasks.Shutdown(t.Context())) })
	return s
}

func (s *strayAsker) connect(context.Context) (mcp.Transport, error) {
	near, far := mcp.NewInMemoryTransports()
	session, err := s.tasks.Connect(context.Background(), s.Server, far)
	s.latest.Store(session)
	return near, err
}

// ask returns once the proxy has done all that it can with the question.
func (s *strayAsker) ask(ctx context.Context) {
	go s.latest.Load().Elicit(ctx, &mcp.ElicitParams{Message: "Sign in?"}) //nolint:errcheck // it may go unanswered
	synctest.Wait()
}

// A slowJournal holds each read of a task's steps until ready is closed.
type slowJournal struct {
	taskstore.TaskStore
	ready chan struct{}
}

func (s slowJournal) Parts(ctx context.Context, t *taskstore.Task, names ...string) (map[string][]byte, error) {
	if slices.Contains(names, taskstore.EntryPart(1)) {
		chans.Await(ctx, s.ready)
	}
	return s.TaskStore.Parts(ctx, t, names...)
}

// The proxy can only guess that such a question is for the call under way, and stores it in that call's task.
func TestAStrayQuestionDoesNotLoseTheUpstreamsTask(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ answered, asksAgain bool }{
		"open when the proxy stops": {},
		"answered":                  {answered: true},
		"answered, and another comes as the call resumes": {answered: true, asksAgain: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, store, upstream := clientrig.Context(t), memstore.New(), newStrayAsker(t)
				session, _, stop := connectInProcess(t, store, upstream.connect, stateless)
				task, err := session.Start(ctx, &mcp.CallToolParams{Name: "write"})
				must.Succeed(t, err)
				upstream.ask(ctx)
				task, err = session.Get(ctx, task.Handle)
				if must.Succeed(t, err); len(task.Questions) != 1 {
					t.Fatalf("the task is %+v, want it to have the question", task)
				}
				if c.answered {
					for key := range task.Questions {
						must.Succeed(t, session.Answer(ctx, task.Handle, mcp.InputResponseMap{key: &mcp.ElicitResult{Action: "decline"}}))
					}
				}
				close(upstream.accept)
				synctest.Wait()
				stop()

				slow := slowJournal{store, make(chan struct{})}
				session, log, _ := connectInProcess(t, slow, upstream.connect, stateless)
				if synctest.Wait(); c.asksAgain {
					upstream.ask(ctx)
				}
				close(slow.ready)
				synctest.Wait()
				close(upstream.finish)
				if res, err := session.Wait(ctx, task.Handle, nil); clientrig.Text(res) != "written" {
					t.Errorf("got %q, %v", clientrig.Text(res), err)
				}
				if log.Has("level=WARN") {
					t.Errorf("nothing went wrong, and the proxy logged:\n%s", log)
				}
			})
		})
	}
}

func TestACallWaitsUntilANewUpstreamHasTheSubscriptions(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, mayAccept := clientrig.Context(t), make(chan struct{}, 1)
		var subscriptions atomic.Int32
		server := mcp.NewServer(&mcp.Implementation{Name: "upstream"}, &mcp.ServerOptions{
			SubscribeHandler: func(ctx context.Context, _ *mcp.SubscribeRequest) error {
				chans.Await(ctx, mayAccept)
				subscriptions.Add(1)
				return nil
			},
			UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
		})
		mcp.AddTool(server, &mcp.Tool{Name: "count"}, func(context.Context, *mcp.CallToolRequest, job) (*mcp.CallToolResult, any, error) {
			return say("%d", subscriptions.Load()), nil, nil
		})
		session, _, _ := connectInProcess(t, memstore.New(), func(context.Context) (mcp.Transport, error) {
			near, far := mcp.NewInMemoryTransports()
			_, err := server.Connect(context.Background(), far, nil)
			return near, err
		}, legacy)
		mayAccept <- struct{}{}
		must.Succeed(t, session.Subscribe(ctx, &mcp.SubscribeParams{URI: "test://doc"}))
		for upstream := range server.Sessions() {
			must.Succeed(t, upstream.Close())
		}

		time.Sleep(2 * time.Second) // the proxy has connected again by itself, and is subscribing
		time.AfterFunc(time.Second, func() { mayAccept <- struct{}{} })
		if res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "count"}); clientrig.Text(res) != "2" {
			t.Errorf("the call ran after %s subscriptions (%v), want 2", clientrig.Text(res), err)
		}
	})
}
