package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/execute"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A Submission is a call from the host's own code.
type Submission struct {
	Caller    execute.Caller
	Owner     taskstore.Owner
	Tool      string
	Arguments json.RawMessage

	At  time.Time
	Key string
	Tx  taskstore.Transaction
}

// Submit starts a call as the protocol would, and stores its task for any node to run.
func (s *Service) Submit(ctx context.Context, in Submission) (*taskstore.Task, error) {
	call, err := s.x.HostCall(ctx, in.Caller, in.Tool, in.Arguments)
	if err != nil {
		return nil, err
	}
	call.Owner, call.Storage.At = in.Owner, in.At
	if in.Tx != nil {
		call.Storage.Tx = observedTx{in.Tx, s.store}
	}
	if in.Key != "" {
		if call.Key, err = StoredKey(in.Owner, in.Key); err != nil {
			return nil, err
		}
	}
	started, err := s.Start(ctx, call)
	if err != nil || started.Task != nil {
		return started.Task, err
	}
	if res, _ := started.Result.(*mcp.CallToolResult); res != nil && res.IsError && len(res.Content) > 0 {
		if text, ok := res.Content[0].(*mcp.TextContent); ok {
			return nil, fmt.Errorf("the call was refused: %s", text.Text)
		}
	}
	return nil, errors.New("the server's middleware answered the call itself, so it has no task")
}

// An observedTx counts and logs as its store does. It cannot know of a rollback.
type observedTx struct {
	taskstore.Transaction
	store *observedStore
}

func (o observedTx) Create(ctx context.Context, n taskstore.NewTask) (*taskstore.Task, error) {
	return o.store.create(ctx, o.Transaction, n)
}
