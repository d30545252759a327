package taskclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// A Handle names a task. Save it as JSON to resume the task in another process,
// on a session to the same service as the same user. It holds no credentials,
// though a server with no authentication lets anyone who has the ID use it.
//
// Only TaskID is required.
type Handle struct {
	TaskID string `json:"taskId"`
	// Tool names the task's span.
	Tool string `json:"tool,omitempty"`
	// KeptUntil is how long the server first promised to keep the task. It
	// tells [ErrExpired] from [ErrNotFound].
	KeptUntil time.Time `json:"keptUntil,omitzero"`
	// OutputCursor is where [Session.Wait] and [Session.Output] start to read the
	// task's output. Zero is its first line.
	OutputCursor int `json:"outputCursor,omitempty"`
}

// A Status is where a task is in its life.
type Status string

// The statuses. The last three are final.
const (
	Working       Status = "working"
	InputRequired Status = "input_required"
	Completed     Status = "completed"
	Failed        Status = "failed"
	Cancelled     Status = "cancelled"
)

func (s Status) final() bool { return s == Completed || s == Failed || s == Cancelled }

// A Task is the state of a tool call at one moment.
type Task struct {
	// Handle is zero for a call that the server runs without a task.
	Handle Handle
	Status Status
	// Message says what the task is doing, or why it ended.
	Message string
	// Progress and Total are zero where the server does not give them.
	Progress, Total float64
	// CreatedAt and UpdatedAt are by the server's clock.
	CreatedAt, UpdatedAt time.Time
	// Questions are the open questions, by key, for [Session.Answer]. A server
	// on 2025-11-25 does not show them: [Session.Wait] receives them.
	Questions mcp.InputRequestMap
	// Result is set when the status is [Completed]. A tool's own error is a
	// result with IsError set, as it is in a direct call.
	Result *mcp.CallToolResult

	failure          *jsonrpc.Error
	writtenQuestions json.RawMessage
}

// Done reports whether the task has reached a final status.
func (t *Task) Done() bool { return t.Status.final() }

// Err returns an [*Error] for a task that failed or was cancelled, and
// otherwise nil.
func (t *Task) Err() error {
	var err error
	switch t.Status {
	case Failed:
		err = ErrFailed
	case Cancelled:
		err = ErrCancelled
	default:
		return nil
	}
	switch {
	case t.failure != nil && isInvalidParams(t.failure) && t.failure.Message == wire.TaskNotFound:
		err = explainMissing(t.failure, t.Handle.KeptUntil)
	case t.failure != nil:
		err = fmt.Errorf("%w: %w", err, t.failure)
	case t.Message != "":
		err = fmt.Errorf("%w: %s", err, t.Message)
	}
	return &Error{Handle: t.Handle, Err: err}
}

// What became of a task, for [errors.Is].
var (
	// ErrFailed means that the task ended in a protocol error, which
	// [errors.As] finds as a [*jsonrpc.Error].
	ErrFailed = errors.New("failed")
	// ErrCancelled means that the task was cancelled on the server.
	ErrCancelled = errors.New("cancelled")
	// ErrExpired means that the server no longer has the task, and its time was up.
	ErrExpired = errors.New("expired")
	// ErrNotFound means that the server has no such task for this user.
	ErrNotFound = errors.New("not found")
	// ErrUnanswered means that the task is still waiting on a question: the
	// client has no handler for it, the handler failed, or the server did not
	// take the answer.
	ErrUnanswered = errors.New("question unanswered")
)

// An Error is any error that concerns a known task. Unless it is [ErrFailed],
// [ErrCancelled], [ErrExpired] or [ErrNotFound], the task may still be running,
// and [Session.Wait] resumes it.
type Error struct {
	Handle Handle
	Err    error
}

func (e *Error) Error() string { return fmt.Sprintf("task %q: %v", e.Handle.TaskID, e.Err) }

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// explainMissing turns the error that servers give for a task they do not have
// into [ErrExpired] or [ErrNotFound]. The specs use one code for both.
func explainMissing(err error, keptUntil time.Time) error {
	if !isInvalidParams(err) {
		return err
	}
	message := shim.ServerError(err).Message
	lower := strings.ToLower(message)
	saysExpired := strings.Contains(lower, "expired") && !strings.Contains(lower, "not found")
	if saysExpired || !keptUntil.IsZero() && time.Now().After(keptUntil) {
		return fmt.Errorf("%w: %s", ErrExpired, message)
	}
	return fmt.Errorf("%w: %s", ErrNotFound, message)
}

func isInvalidParams(err error) bool { return hasCode(err, jsonrpc.CodeInvalidParams) }

func hasCode(err error, code int64) bool {
	e := shim.ServerError(err)
	return e != nil && e.Code == code
}

// decodeCreated reads the reply that creates a task. Only the ID is required of it,
// since a poll gives the rest.
func decodeCreated(data json.RawMessage) (*wire.ReceivedTask, error) {
	state, err := wire.Unmarshal[wire.ReceivedTask](data)
	if err != nil {
		return nil, fmt.Errorf("the server sent a malformed task: %w", err)
	}
	if state.ID == "" {
		return nil, errors.New("the server sent a task with no taskId")
	}
	return &state, nil
}

func decodeState(data json.RawMessage) (*wire.ReceivedTask, error) {
	state, err := decodeCreated(data)
	if err != nil {
		return nil, err
	}
	if status := Status(state.Status); !status.final() && status != Working && status != InputRequired {
		return nil, fmt.Errorf("the server sent a task with the unknown status %q", status)
	}
	return state, nil
}

// summarize returns the task without its questions or outcome.
func summarize(h Handle, state *wire.ReceivedTask) *Task {
	progress, _ := state.Progress()
	return &Task{
		Handle:    h,
		Status:    Status(state.Status),
		Message:   state.Message,
		Progress:  progress.Progress,
		Total:     progress.Total,
		CreatedAt: state.CreatedAt.Time,
		UpdatedAt: state.UpdatedAt.Time,
	}
}

// detail returns the task with the questions or outcome that the extension
// puts inside it.
func detail(h Handle, state *wire.ReceivedTask) (*Task, error) {
	t := summarize(h, state)
	var err error
	switch t.Status {
	case InputRequired:
		if t.writtenQuestions = state.InputRequests; len(state.InputRequests) > 0 {
			if err = json.Unmarshal(state.InputRequests, &t.Questions); err != nil {
				err = fmt.Errorf("%w: the client cannot read it: %w", ErrUnanswered, err)
			}
		}
	case Completed:
		t.Result, err = decodeResult(state.Result)
	case Failed:
		t.fail(state.Error)
	}
	return t, err
}

func (t *Task) fail(cause *jsonrpc.Error) {
	t.Status, t.failure = Failed, cause
	if cause != nil {
		t.Message = cmp.Or(t.Message, cause.Message)
	}
}

func decodeResult(data json.RawMessage) (*mcp.CallToolResult, error) {
	if len(data) == 0 || string(data) == "null" {
		return nil, errors.New("the server completed the task with no result")
	}
	var res mcp.CallToolResult
	if err := res.UnmarshalJSON(data); err != nil {
		return nil, fmt.Errorf("the server sent a malformed result: %w", err)
	}
	return &res, nil
}
