package main

import (
	"context"
	"errors"
	"io"
	"regexp"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func TestWorkerAsksReportsCompletesAndLearnsOfACancel(t *testing.T) {
	t.Parallel()
	var out testlog.Buffer
	err := demo(patient(t), &out, testenv.Postgres(t))
	t.Log(out.String())
	must.Succeed(t, err)
	// A slow client skips progress, but the cancel is sent only once it has seen some.
	const want = `(?s)Which format\? csv\n(  writing page \d of 3\n)*  exported 3 pages as csv\n.*River's job is cancelled\n$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("the output does not match %s", want)
	}
}

// A rig starts servers and workers on one database.
type rig struct {
	*testing.T
	ctx context.Context
	url string
}

func newRig(t *testing.T) rig { return rig{t, patient(t), testenv.Postgres(t)} }

func (r rig) backend() *backend {
	b, err := openBackend(r.ctx, r.url)
	must.Succeed(r.T, err)
	r.Cleanup(b.close)
	return b
}

// node starts a server that calls inserted after each insert.
func (r rig) node(inserted func(context.Context, *rivertype.JobInsertResult) error) (*taskserver.Runtime, *taskclient.Session) {
	b := r.backend()
	queue, err := b.inserter()
	must.Succeed(r.T, err)
	tasks := taskserver.New(service, b.store, nil)
	r.Cleanup(func() { must.Succeed(r.T, tasks.Shutdown(r.ctx)) })
	session, err := connect(r.ctx, io.Discard, tasks, newServer(tasks, func(ctx context.Context, args river.JobArgs, opts *river.InsertOpts) (*rivertype.JobInsertResult, error) {
		result, err := queue.Insert(ctx, args, opts)
		if err != nil {
			return nil, err
		}
		return result, inserted(ctx, result)
	}))
	must.Succeed(r.T, err)
	r.Cleanup(func() { session.Close() })
	return tasks, session
}

func (r rig) worker(patience time.Duration, kind river.EventKind) <-chan *river.Event {
	worker, err := r.backend().worker(patience)
	must.Succeed(r.T, err)
	events, _ := worker.Subscribe(kind)
	must.Succeed(r.T, worker.Start(r.ctx))
	r.Cleanup(func() { must.Succeed(r.T, worker.StopAndCancel(context.Background())) })
	return events
}

func (r rig) wantExported(session *taskclient.Session, h taskclient.Handle) {
	result, err := session.Wait(r.ctx, h, nil)
	must.Succeed(r.T, err)
	if got, want := result.Content[0].(*mcp.TextContent).Text, "exported 1 pages as csv"; got != want {
		r.Errorf("result = %q, want %q", got, want)
	}
}

func receive[T any](r rig, from <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-from:
	case <-r.ctx.Done():
		r.Fatal(r.ctx.Err())
	}
	return value
}

func TestRerunEnqueuesNoSecondJob(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	inserts := make(chan *rivertype.JobInsertResult, 2)
	stopping, session := r.node(func(ctx context.Context, result *rivertype.JobInsertResult) error {
		inserts <- result
		<-ctx.Done() // the job is in, but the node stops before it hears so
		return ctx.Err()
	})
	task, err := session.Start(r.ctx, export(1))
	must.Succeed(t, err)
	first := receive(r, inserts)
	now, cancel := context.WithCancel(r.ctx)
	cancel()
	must.Succeed(t, stopping.Shutdown(now))

	_, session = r.node(func(_ context.Context, result *rivertype.JobInsertResult) error {
		inserts <- result
		return nil
	})
	if second := receive(r, inserts); !second.UniqueSkippedAsDuplicate || second.Job.ID != first.Job.ID {
		t.Errorf("the re-run made job %d beside job %d", second.Job.ID, first.Job.ID)
	}
	completed := r.worker(time.Minute, river.EventKindJobCompleted)
	r.wantExported(session, task.Handle)
	if event := receive(r, completed); event.Job.ID != first.Job.ID {
		t.Errorf("job %d completed, want %d", event.Job.ID, first.Job.ID)
	}
}

func TestSnoozedJobAsksOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, session := r.node(func(context.Context, *rivertype.JobInsertResult) error { return nil })
	snoozed := r.worker(500*time.Millisecond, river.EventKindJobSnoozed)
	task, err := session.Start(r.ctx, export(1))
	must.Succeed(t, err)
	receive(r, snoozed)
	receive(r, snoozed)
	r.wantExported(session, task.Handle)

	stored, err := r.backend().store.Get(r.ctx, taskstore.AnyOwner(service), task.Handle.TaskID)
	if must.Succeed(t, err); stored.Asked != 1 {
		t.Errorf("the user was asked %d times", stored.Asked)
	}
}

func TestLastAttemptFailsTheTask(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	inserts := make(chan *rivertype.JobInsertResult, 1)
	_, session := r.node(func(_ context.Context, result *rivertype.JobInsertResult) error {
		inserts <- result
		return nil
	})
	task, err := session.Start(r.ctx, export(1))
	must.Succeed(t, err)
	last := receive(r, inserts).Job
	last.Attempt = last.MaxAttempts

	timedOut, cancel := context.WithTimeout(r.ctx, 0)
	defer cancel()
	worker := &exportWorker{store: r.backend().store, patience: time.Minute}
	if err := worker.Work(timedOut, &river.Job[exportJob]{JobRow: last, Args: exportJob{TaskID: task.Handle.TaskID}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Work = %v, want the timeout", err)
	}
	if _, err := session.Wait(r.ctx, task.Handle, nil); !errors.Is(err, taskclient.ErrFailed) {
		t.Errorf("Wait = %v, want ErrFailed", err)
	}
}
