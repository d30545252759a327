package taskclient

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
)

// extensionAsker is the asker for the extension. It puts each key to the client's
// handlers once, and sends each answer as soon as it is given.
type extensionAsker struct {
	f     *follower
	asked map[string]*question
}

type question struct {
	withdraw   context.CancelFunc
	answeredAt atomic.Pointer[time.Time]
}

func (a *extensionAsker) see(ctx context.Context, t *Task) error {
	for key, q := range a.asked {
		if t.Questions[key] == nil {
			q.withdraw()
		}
	}
	questions := t.Questions
	if a.f.s.opts.RawForms {
		questions = t.rawQuestions()
	}
	for key, request := range questions {
		q := a.asked[key]
		if q == nil {
			a.ask(ctx, key, request)
		} else if at := q.answeredAt.Load(); at != nil && a.f.receivedAt.Sub(*at) > a.f.s.opts.RequestTimeout {
			return fmt.Errorf("%w: the server accepted the answer to %q and still asks for it", ErrUnanswered, key)
		}
	}
	return nil
}

func (a *extensionAsker) expectsChange(t *Task) bool {
	for key := range t.Questions {
		if q := a.asked[key]; q != nil && q.answeredAt.Load() != nil {
			return true
		}
	}
	return false
}

// ask starts a goroutine that lasts as long as the handler, whose context ends
// when the question is withdrawn or the follower stops.
func (a *extensionAsker) ask(ctx context.Context, key string, request mcp.InputRequest) {
	f := a.f
	open, withdraw := context.WithCancel(ctx)
	q := &question{withdraw: withdraw}
	if a.asked == nil {
		a.asked = make(map[string]*question)
	}
	a.asked[key] = q
	go func() {
		answer, err := shim.AskClient(open, f.s.client, f.s.ClientSession, request)
		if open.Err() != nil {
			return
		}
		if err != nil {
			f.inbox.putError(unanswered(err))
			return
		}
		if err := f.s.answer(ctx, f.handle, mcp.InputResponseMap{key: answer}); err != nil {
			f.inbox.putError(err)
			return
		}
		q.answeredAt.Store(new(time.Now()))
		f.inbox.putPoll()
	}()
}

func unanswered(handlerErr error) error {
	return fmt.Errorf("%w: %w (resume the task with a client whose handler can answer)", ErrUnanswered, handlerErr)
}
