package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

// configure writes a configuration file in which each server is a child with that folder.
func (r rig) configure(servers map[string]folder) (file string) {
	entries := map[string]any{}
	for name, f := range servers {
		entries[name] = map[string]any{"command": self(), "args": []any{asUpstream, f}}
	}
	file = filepath.Join(r.home, "mcp.json")
	encoded, err := json.Marshal(map[string]any{"mcpServers": entries})
	must.Succeed(r, errors.Join(err, os.WriteFile(file, encoded, 0o600)))
	return file
}

func TestAReadGoesOnlyToItsOwnerAfterAListingWasCutOff(t *testing.T) {
	r := newRig(t)
	owner := r
	owner.folder = folder(t.TempDir())
	h := r.stdio(legacy, "--config", r.configure(map[string]folder{"a": r.folder, "b": owner.folder}))
	params := &mcp.ReadResourceParams{URI: owner.uri("/doc")}
	owner.note("hold list")
	ctx, cancel := context.WithCancel(r.ctx)
	go h.ReadResource(ctx, params) //nolint:errcheck // it is cancelled
	owner.sees("resources/list", 1)
	cancel()
	owner.sees("notifications/cancelled", 1)
	owner.release("list")
	_, err := h.ReadResource(r.ctx, params)
	if must.Succeed(t, err); r.count("resources/read") != 0 {
		t.Error("another upstream was asked for the resource")
	}
}

func TestOneHostsUnsubscribeLeavesAnothersSubscription(t *testing.T) {
	r := newRig(t)
	_, url := r.listen(r.child()...)
	leaving, coming, uri := r.http(legacy, url, "ada", ""), r.http(legacy, url, "ada", ""), r.uri("/doc")
	must.Succeed(t, leaving.Subscribe(r.ctx, &mcp.SubscribeParams{URI: uri}))
	r.note("hold subscribe")
	var both sync.WaitGroup
	var errs [2]error
	both.Go(func() { errs[0] = coming.Subscribe(r.ctx, &mcp.SubscribeParams{URI: uri}) })
	r.sees("subscribe "+uri, 2)
	both.Go(func() { errs[1] = leaving.Unsubscribe(r.ctx, &mcp.UnsubscribeParams{URI: uri}) })
	chans.Sleep(r.ctx, 200*time.Millisecond) // time for it to overtake, which it must not
	r.release("subscribe")
	both.Wait()
	if must.Succeed(t, errors.Join(errs[:]...)); r.count("drop "+uri) != 0 {
		t.Error("the upstream was told to drop a subscription that a host has")
	}
}
