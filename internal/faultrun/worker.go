package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

// keptAlive keeps many idle connections. The default client closes most after each request, and
// would use up the machine's ports.
var keptAlive = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}

// An order is a handed-off task on its way to the worker.
type order struct {
	TaskID, Key string
	Work        time.Duration
	Output      output
}

func (o order) send(ctx context.Context, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(encode(o)))
	if err != nil {
		return err
	}
	resp, err := keptAlive.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the worker answered %s", resp.Status)
	}
	return nil
}

// A worker is outside work behind a webhook: it has only the store, and takes
// each key once.
type worker struct {
	ctx   context.Context
	store taskstore.TaskStore
	keys  sync.Map
	busy  sync.WaitGroup

	mu     sync.Mutex
	events []event
}

func (w *worker) ServeHTTP(reply http.ResponseWriter, req *http.Request) {
	var o order
	if err := json.NewDecoder(req.Body).Decode(&o); err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}
	if _, repeat := w.keys.LoadOrStore(o.Key, true); !repeat {
		w.busy.Go(func() { w.fulfil(o) })
	}
}

func (w *worker) fulfil(o order) {
	task, text := taskserver.Outside(w.store, service, o.TaskID), encode(o.Output)
	w.note(o, returned, text)
	for pause := o.Work; sleep(w.ctx, pause) == nil; pause = retryPause {
		err := task.Complete(w.ctx, textResult(text))
		if err == nil {
			w.note(o, outsideAck, text)
		}
		if err == nil || errors.Is(err, taskserver.ErrStopped) {
			return
		}
	}
}

func (w *worker) note(o order, kind eventKind, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event{Job: o.Output.Job, Kind: kind, Run: o.Output.Run, Text: text, At: time.Now()})
}
