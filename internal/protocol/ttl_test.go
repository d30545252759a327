package protocol

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/mcptasks/mcptasks/taskstore"
)

type getFunc func(context.Context) error

func (f getFunc) Get(ctx context.Context, _ string) (*taskstore.Task, error) { return nil, f(ctx) }

func workingTask(id string, retention time.Duration) *taskstore.Task {
	return &taskstore.Task{ID: id, Status: taskstore.Working, CreatedAt: time.Now(), ReadAt: time.Now(), Retention: retention}
}

func TestAHeardTTLNeverRunsOut(t *testing.T) {
	for name, store := range map[string]getFunc{
		"store up":      func(context.Context) error { return nil },
		"store down":    func(context.Context) error { return errors.New("down") },
		"store hanging": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				expiry, sent := map[string]time.Time{}, 0
				send := func(task *taskstore.Task) {
					mu.Lock()
					defer mu.Unlock()
					sent++
					expiry[task.ID] = task.CreatedAt.Add(task.TTL())
					if expiry[task.ID].After(time.Now().Add(task.Retention)) {
						t.Errorf("%s is promised for longer than it would be kept", task.ID)
					}
				}
				ctx, cancel := context.WithCancel(t.Context())
				r := newTTLRenewer(ctx)
				defer r.stop()
				defer cancel()
				r.tell(store, workingTask("long", time.Hour), send)
				r.tell(store, workingTask("short", time.Minute), send)
				for range 3 * 3600 {
					time.Sleep(time.Second)
					mu.Lock()
					for id, at := range expiry {
						if !at.After(time.Now()) {
							t.Errorf("the TTL of %s ran out at %v", id, at)
							delete(expiry, id)
						}
					}
					mu.Unlock()
				}
				mu.Lock()
				defer mu.Unlock()
				if most := 2 + 4*(3+3*60); sent > most {
					t.Errorf("sent %d notifications, want at most %d", sent, most)
				}
			})
		})
	}
}

func TestAFinishedOrDeletedTaskIsNotRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan string, 1000)
		send := func(task *taskstore.Task) { sent <- task.ID }
		exists, gone := getFunc(func(context.Context) error { return nil }), getFunc(func(context.Context) error { return taskstore.ErrNotFound })
		r := newTTLRenewer(t.Context())
		defer r.stop()
		r.tell(gone, workingTask("deleted", time.Minute), send)
		r.tell(exists, workingTask("finished", time.Minute), send)
		r.tell(exists, &taskstore.Task{ID: "finished", Status: taskstore.Completed}, send)
		if time.Sleep(time.Hour); len(sent) != 3 {
			t.Errorf("sent %d notifications, want 3", len(sent))
		}
	})
}

func TestAStoppedRenewerKeepsNothingOfItsListener(t *testing.T) {
	type requestKey struct{}
	request := new([1 << 10]byte)
	kept := weak.Make(request)
	r := newTTLRenewer(context.WithValue(t.Context(), requestKey{}, request))
	r.tell(nil, workingTask("quiet", time.Hour), func(*taskstore.Task) { runtime.KeepAlive(request) })
	r.stop()
	if runtime.GC(); kept.Value() != nil {
		t.Error("the request is still in memory")
	}
	runtime.KeepAlive(r) // as its stopped timer may
}
