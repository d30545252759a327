package proxy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/backoff"
	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

// A question is an upstream's request for elicitation, sampling or roots. It comes on one
// user's link, so whichever way it takes from here, it reaches only that user.
type question struct {
	method string
	params mcp.Params
}

const (
	methodElicit = "elicitation/create"
	methodSample = "sampling/createMessage"
	methodRoots  = "roots/list"
)

// questionIn returns nil if the message is no question.
func questionIn(method string, req mcp.Request) *question {
	if method == methodRoots && !mcp.HasParams(req) {
		return newQuestion(new(mcp.ListRootsParams))
	}
	params, _ := req.GetParams().(mcp.InputRequest)
	return newQuestion(params)
}

func newQuestion(asked mcp.InputRequest) (q *question) {
	switch params := asked.(type) {
	case *mcp.ElicitParams:
		form := *params
		form.Mode = cmp.Or(form.Mode, "form") // the SDK would write the missing default as ""
		q = &question{methodElicit, &form}
	case *mcp.CreateMessageWithToolsParams:
		q = &question{methodSample, new(*params)}
	case *mcp.ListRootsParams:
		q = &question{methodRoots, new(*params)}
	default:
		return nil
	}
	q.params.SetMeta(passedOn(q.params.GetMeta()))
	return q
}

func (q *question) declaredBy(h *host) bool {
	can := cmp.Or(h.session.Load().InitializeParams().Capabilities, new(mcp.ClientCapabilities))
	return map[string]bool{methodElicit: can.Elicitation != nil, methodSample: can.Sampling != nil, methodRoots: can.RootsV2 != nil}[q.method]
}

var errNobodyToAsk = errorf(jsonrpc.CodeInternalError, "no host that can answer is connected to the proxy")

// ask finds who can answer a question that came as req.
func (l *link) ask(ctx context.Context, req mcp.Request, q *question) (mcp.Result, error) {
	if r := l.askerOf(ctx, req); r != nil {
		return r.ask(ctx, q)
	}
	// The protocol does not say which request a plain question is for, if any.
	requests := l.currentRequests()
	if len(requests) == 1 && q.method != methodRoots {
		if res, err := requests[0].ask(ctx, q); err == nil || requests[0].ctx.Err() == nil {
			return res, err
		}
	}
	// A session will do for whichever request it is.
	for _, h := range l.hostsToAsk(q) {
		if res, err := l.sendToHost(ctx, h, q.method, q.params); err == nil || replyIn(err) != nil || ctx.Err() != nil {
			return res, err
		}
	}
	// A guess may end before it is answered, which shows that it was another's question.
	for ctx.Err() == nil {
		r := l.newest(func(r *request) bool { return r.call != nil })
		if r == nil {
			break
		}
		if res, err := r.askInTask(ctx, q); err == nil || r.ctx.Err() == nil {
			return res, err
		}
	}
	return nil, errNobodyToAsk
}

// askerOf returns the request that a question is known to be for, or nil.
func (l *link) askerOf(ctx context.Context, req mcp.Request) *request {
	if !req.GetID().IsValid() { // it was read from a task, with the context of the call that follows that
		r, _ := ctx.Value(requestKey{}).(*request)
		return r
	}
	related, _ := metaOf(req)[relatedTaskKey].(map[string]any)
	id, _ := related["taskId"].(string)
	return l.newest(func(r *request) bool {
		if r.call == nil || id == "" {
			return false
		}
		h := r.call.handle.Load()
		return h != nil && h.TaskID == id
	})
}

// hostsToAsk returns the hosts with sessions that have declared q's kind: first those with a
// request under way, and the latest first.
func (l *link) hostsToAsk(q *question) []*host {
	hosts := l.user.currentHosts()
	for _, r := range l.currentRequests() {
		if i := slices.Index(hosts, r.host); i >= 0 {
			hosts = append(slices.Delete(hosts, i, i+1), r.host)
		}
	}
	slices.Reverse(hosts)
	return slices.DeleteFunc(hosts, func(h *host) bool { return !q.declaredBy(h) })
}

// ask asks on the host's session if it can, so that a quick call still writes nothing and a
// refusal reaches the upstream. But a person may be long in answering, so a task's form is
// stored, for whichever host follows the task.
func (r *request) ask(ctx context.Context, q *question) (mcp.Result, error) {
	if r.host != nil && (q.method != methodElicit || taskserver.TaskID(r.ctx) == "") {
		if res, err := r.link.sendToHost(ctx, r.host, q.method, q.params); err == nil || replyIn(err) != nil || ctx.Err() != nil {
			return res, err
		}
	}
	if r.call == nil {
		return nil, errNobodyToAsk
	}
	return r.askInTask(ctx, q)
}

// askInTask makes the question a step. Otherwise a run that resumes would take an earlier answer
// for that of a new question in the same words.
func (r *request) askInTask(ctx context.Context, q *question) (res mcp.Result, err error) {
	r.call.storeHandle()
	// Only the asking ends with ctx. A step that failed would fail again for a later run's question.
	_, failed := r.call.questions.next(r.ctx, func(inStep context.Context) (none struct{}) {
		asking, release := endingWith(inStep, ctx)
		defer release()
		res, err = r.link.user.sendTo(asking, r.session, q.method, q.params)
		return none
	})
	if err = cmp.Or(err, failed); err != nil {
		return nil, err
	}
	return res, nil
}

// A round is what a result on the stateless protocol may ask for, before its request is repeated.
type round struct {
	questions mcp.InputRequestMap
	state     string
}

// roundPauses spaces the repeats of a request whose results ask nothing.
var roundPauses = backoff.Policy{First: 50 * time.Millisecond, Max: 5 * time.Second}

// inRounds calls send until its result asks for nothing more. In between it asks the
// questions, and sets answers and state for the next round.
func (r *request) inRounds(answers *mcp.InputResponseMap, state *string, send func() (round, error)) error {
	for pauses := 0; ; {
		next, err := send()
		if err != nil || next.questions == nil && next.state == "" {
			return err
		}
		if *answers, *state = (mcp.InputResponseMap{}), next.state; len(next.questions) == 0 {
			if pauses++; !chans.Sleep(r.ctx, roundPauses.Exact(pauses-1)) {
				return r.ctx.Err()
			}
		}
		for _, key := range slices.Sorted(maps.Keys(next.questions)) {
			q := newQuestion(next.questions[key])
			if q == nil {
				return errorf(jsonrpc.CodeInternalError, "the server behind the proxy asks a kind of question that the proxy does not know")
			}
			answer, err := r.ask(r.ctx, q)
			if err != nil {
				return err
			}
			(*answers)[key] = answer.(mcp.InputResponse)
		}
	}
}

// inRounds is for a prompt or a resource, whose rounds a stateless host takes itself.
func (l *link) inRounds(ctx context.Context, req mcp.Request, answers *mcp.InputResponseMap, state *string, send func() (round, error)) error {
	if isStateless(req) {
		_, err := send()
		return err
	}
	r := &request{ctx: ctx, link: l, host: hostOf(ctx)}
	return r.inRounds(answers, state, send)
}
