package taskserver_test

import (
	"context"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

type panicsOnCreate struct{ taskstore.TaskStore }

func (panicsOnCreate) Create(context.Context, taskstore.NewTask) (*taskstore.Task, error) {
	panic("broken")
}

func TestAPanicInTheHostsStoreFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	h := newHost(t, panicsOnCreate{memstore.New()}, taskserver.Options{Logger: discardLogger}).tool("ask", nil, askParked).serve(nil)
	if m := h.as("alice").Send(t, "tools/call", object{"name": "ask"}); m.Code() != jsonrpc.CodeInternalError {
		t.Errorf("got %s", m.Raw)
	}
}
