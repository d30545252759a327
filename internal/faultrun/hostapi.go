package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

// Each node serves the host API over HTTP, as a host's own web pages and webhooks would. So
// its calls meet the same faults as any other. The method goes in the Mcp-Method header.
const (
	hostPath = "/host"

	hostSubmit = "Submit"
	hostGet    = "Get"
	hostList   = "List"
	hostWait   = "Wait"
	hostAnswer = "Answer"
	hostCancel = "Cancel"
	hostOutput = "Output"
	hostSignal = "Signal"

	hostDeleteAll = "DeleteAll"
)

type hostRequest struct {
	ID        string
	Tool      toolName
	Arguments arguments
	At        time.Time
	InTx      bool
	Key       string // of the call, or of a question
	Value     string // an answer or a signal
	Cursor    int
}

type hostReply struct {
	ID        string
	Ending    ending
	Questions map[string]string // by key
	Lines     []string
	Next      int

	Finished   bool
	SignalLate bool
	NotFound   bool
	Error      string
}

type hostAPI struct {
	tasks *taskserver.Runtime
	store *gormstore.Store
	db    *gorm.DB
}

func (h hostAPI) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var in hostRequest
	var reply hostReply
	err := json.NewDecoder(req.Body).Decode(&in)
	if err == nil {
		reply, err = h.serve(req.Context(), req.Header.Get(wire.HeaderMethod), in)
	}
	switch {
	case err == nil, errors.Is(err, taskserver.ErrDuplicateSignal): // the reply to an earlier try was lost
	case errors.Is(err, taskserver.ErrFinished):
		reply.Finished = true
	case errors.Is(err, taskserver.ErrSignalLate):
		reply.SignalLate = true
	default:
		reply.NotFound, reply.Error = errors.Is(err, taskserver.ErrNotFound), err.Error()
	}
	_, _ = fmt.Fprint(w, encode(reply)) // the client sees it if this fails
}

func (h hostAPI) serve(ctx context.Context, method string, in hostRequest) (reply hostReply, err error) {
	mine := h.tasks.As(taskserver.Caller{UserID: auth.TokenInfoFromContext(ctx).UserID})
	switch method {
	case hostSubmit:
		if in.InTx {
			return describe(h.submitInTx(ctx, mine, in))
		}
		return describe(mine.Submit(ctx, string(in.Tool), in.Arguments, &taskserver.SubmitOptions{At: in.At, Key: in.Key}))
	case hostGet:
		return describe(mine.Get(ctx, in.ID))
	case hostList:
		return describe(findInList(ctx, mine, in.ID))
	case hostWait:
		return describe(mine.Wait(ctx, in.ID))
	case hostAnswer:
		err = mine.Answer(ctx, in.ID, mcp.InputResponseMap{in.Key: &mcp.ElicitResult{Action: "accept", Content: object{"value": in.Value}}})
	case hostCancel:
		err = mine.Cancel(ctx, in.ID)
	case hostOutput:
		reply.Lines, reply.Next, err = mine.Output(ctx, in.ID, in.Cursor)
	case hostDeleteAll:
		_, err = mine.DeleteAll(ctx)
	case hostSignal:
		err = h.tasks.Signal(ctx, in.ID, signalName, in.Value)
	default:
		err = fmt.Errorf("unknown method %q", method)
	}
	return reply, err
}

var errRolledBack = errors.New("rolled back")

// submitInTx first submits the call under another key and rolls that back. If that left a task,
// the checker would find two for the job.
func (h hostAPI) submitInTx(ctx context.Context, mine *taskserver.CallerTasks, in hostRequest) (task *taskserver.Task, _ error) {
	submit := func(key string, end error) error {
		return h.db.WithContext(ctx).Transaction(func(tx *gorm.DB) (err error) {
			task, err = mine.Submit(ctx, string(in.Tool), in.Arguments, &taskserver.SubmitOptions{At: in.At, Key: key, Tx: h.store.In(tx)})
			return cmp.Or(err, end)
		})
	}
	if err := submit(in.Key+" rolled back", errRolledBack); !errors.Is(err, errRolledBack) {
		return nil, err
	}
	err := submit(in.Key, nil)
	return task, err
}

func findInList(ctx context.Context, mine *taskserver.CallerTasks, id string) (*taskserver.Task, error) {
	for cursor := ""; ; {
		page, next, err := mine.List(ctx, cursor)
		if i := slices.IndexFunc(page, func(t *taskserver.Task) bool { return t.ID == id }); i >= 0 {
			return page[i], nil
		}
		if cursor = next; err != nil || next == "" {
			return nil, cmp.Or(err, taskserver.ErrNotFound)
		}
	}
}

func describe(t *taskserver.Task, err error) (hostReply, error) {
	if err != nil {
		return hostReply{}, err
	}
	reply := hostReply{ID: t.ID, Ending: ending{t.Status, t.Message}, Questions: map[string]string{}}
	if t.Result != nil {
		reply.Ending.Text = t.Result.Content[0].(*mcp.TextContent).Text
	}
	for key, question := range t.Questions {
		reply.Questions[key] = question.(*mcp.ElicitParams).Message
	}
	return reply, nil
}
