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

// outside stands in for other people's servers: a flaky build service, and a receiver of webhooks.
type outside struct {
	stage     time.Duration // how long each line of a build's log takes
	verifier  *standardwebhooks.Webhook
	onWebhook func(webhook) // once for each ID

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

func (o *outside) routes() http.Handler {
	o.builds, o.received = map[string]*build{}, map[string]bool{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /webhooks", o.receive)
	mux.Handle("PUT /builds/{id}", o.withBuild(o.submit))
	mux.Handle("GET /builds/{id}", o.withBuild(o.status))
	mux.Handle("DELETE /builds/{id}", o.withBuild(o.stop))
	mux.Handle("PUT /builds/{id}/publication", o.withBuild(o.publish))
	return mux
}

func (o *outside) withBuild(serve func(*http.Request, *build) (status int, reply any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		o.mu.Lock()
		defer o.mu.Unlock()
		id := r.PathValue("id")
		if o.builds[id] == nil {
			o.builds[id] = new(build)
		}
		status, reply := serve(r, o.builds[id])
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // a client that misses it tries again
	}
}

func (o *outside) submit(r *http.Request, b *build) (int, any) {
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
func (o *outside) progress(b *build) (buildState, int) {
	state, until := running, time.Now()
	if !b.stoppedAt.IsZero() {
		state, until = stopped, b.stoppedAt
	}
	if b.began.IsZero() {
		return state, 0
	}
	lines := int(until.Sub(b.began)/o.stage) + 1
	if lines >= len(buildLog) {
		return passed, len(buildLog)
	}
	return state, max(lines, 0)
}

func (o *outside) status(r *http.Request, b *build) (int, any) {
	state, lines := o.progress(b)
	after, err := strconv.Atoi(r.FormValue("after"))
	if err != nil || after < 0 || after > lines {
		return http.StatusBadRequest, "the log has no such line"
	}
	return http.StatusOK, buildStatus{state, buildLog[after:lines]}
}

func (o *outside) stop(_ *http.Request, b *build) (int, any) {
	if b.stoppedAt.IsZero() {
		b.stoppedAt = time.Now()
	}
	return http.StatusOK, nil
}

func (o *outside) publish(_ *http.Request, b *build) (int, any) {
	b.published = true
	return http.StatusOK, "https://downloads.example/" + b.version
}

func (o *outside) receive(w http.ResponseWriter, r *http.Request) {
	var message webhook
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || o.verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &message) != nil {
		http.Error(w, "That is not a webhook of ours.", http.StatusBadRequest)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if id := r.Header.Get(standardwebhooks.HeaderWebhookID); !o.received[id] {
		o.received[id] = true
		o.onWebhook(message)
	}
}
