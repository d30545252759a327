package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// fakeServices stands in for other people's servers: a flaky build service, and a receiver of webhooks.
type fakeServices struct {
	stage     time.Duration // how long each line of a build's log takes
	verifier  *standardwebhooks.Webhook
	onWebhook func(webhook) // called once for each webhook ID

	mu       sync.Mutex
	builds   map[string]*build
	received map[string]bool
}

type build struct {
	version   string
	refusals  int
	began     time.Time // zero until it is accepted
	stoppedAt time.Time
	published bool
}

var buildLog = []string{"fetching", "compiling", "testing", "packaging"}

func (f *fakeServices) routes() http.Handler {
	f.builds, f.received = map[string]*build{}, map[string]bool{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /webhooks", f.receive)
	mux.Handle("PUT /builds/{id}", f.withBuild(f.submit))
	mux.Handle("GET /builds/{id}", f.withBuild(f.status))
	mux.Handle("DELETE /builds/{id}", f.withBuild(f.stop))
	mux.Handle("PUT /builds/{id}/publication", f.withBuild(f.publish))
	return mux
}

func (f *fakeServices) withBuild(serve func(*http.Request, *build) (status int, reply any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		id := r.PathValue("id")
		if f.builds[id] == nil {
			f.builds[id] = new(build)
		}
		status, reply := serve(r, f.builds[id])
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // a client that misses it tries again
	}
}

func (f *fakeServices) submit(r *http.Request, b *build) (int, any) {
	switch b.version = r.FormValue("version"); {
	case b.version == "":
		return http.StatusBadRequest, "a build needs a version"
	case b.refusals < 2:
		b.refusals++
		return http.StatusServiceUnavailable, "busy"
	case b.began.IsZero():
		b.began = time.Now()
	}
	return http.StatusOK, nil
}

// progress returns the build's state, and how many lines its log has.
func (f *fakeServices) progress(b *build) (buildState, int) {
	state, until := running, time.Now()
	if !b.stoppedAt.IsZero() {
		state, until = stopped, b.stoppedAt
	}
	if b.began.IsZero() {
		return state, 0
	}
	lines := int(until.Sub(b.began)/f.stage) + 1
	if lines >= len(buildLog) {
		return passed, len(buildLog)
	}
	return state, max(lines, 0)
}

func (f *fakeServices) status(r *http.Request, b *build) (int, any) {
	state, lines := f.progress(b)
	after, err := strconv.Atoi(r.FormValue("after"))
	if err != nil || after < 0 || after > lines {
		return http.StatusBadRequest, "the log has no such line"
	}
	return http.StatusOK, buildStatus{state, buildLog[after:lines]}
}

func (f *fakeServices) stop(_ *http.Request, b *build) (int, any) {
	if b.stoppedAt.IsZero() {
		b.stoppedAt = time.Now()
	}
	return http.StatusOK, nil
}

func (f *fakeServices) publish(_ *http.Request, b *build) (int, any) {
	b.published = true
	return http.StatusOK, "https://downloads.example/" + b.version
}

func (f *fakeServices) receive(w http.ResponseWriter, r *http.Request) {
	var message webhook
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || f.verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &message) != nil {
		http.Error(w, "That is not a webhook of ours.", http.StatusBadRequest)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if id := r.Header.Get(standardwebhooks.HeaderWebhookID); !f.received[id] {
		f.received[id] = true
		f.onWebhook(message)
	}
}
