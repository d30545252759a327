// Package admin is the operators' page: which tools are failing and why, what is stuck,
// the live nodes, and each task's timeline, with a button to cancel it.
//
// The page shows every service and owner in its store. It is one URL, with its
// state in the query, so it works at any path and behind any proxy. It loads nothing
// else, and works without its one script, which keeps the figures current.
package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Access is what one request may do. The zero Access is nothing.
type Access struct {
	// View allows the page, and the other two count only with it. The page shows
	// owners, status messages, the text of errors and of questions, and the names of steps and waits.
	View bool
	// Cancel allows cancelling any task.
	Cancel bool
	// Payloads also shows arguments, answers, signals, output, results and the data of errors.
	Payloads bool
}

// Options configures the page.
type Options struct {
	// Hosts are the names that the page is served under, such as "ops.example.com".
	// One without a port matches any port. Any other Host header is refused, so that
	// a site which points its own name at your server cannot read the page. The
	// default is localhost, 127.0.0.1 and [::1].
	Hosts []string

	// Logger hears of each cancel and of the store's errors. Default [slog.Default].
	Logger *slog.Logger
}

type handler struct {
	store       taskstore.TaskStore
	authorize   func(*http.Request) Access
	hosts       []*url.URL
	logger      *slog.Logger
	crossOrigin http.CrossOriginProtection
}

// New returns the page for a store. authorize is asked about every request.
func New(store taskstore.TaskStore, authorize func(*http.Request) Access, opts *Options) (http.Handler, error) {
	if store == nil {
		return nil, errors.New("admin: the store is nil")
	}
	if authorize == nil {
		return nil, errors.New("admin: the page shows every user's tasks, so it needs a function that authorizes requests")
	}
	opts = cmp.Or(opts, new(Options))
	h := &handler{store: store, authorize: authorize, logger: cmp.Or(opts.Logger, slog.Default())}
	hosts := opts.Hosts
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "[::1]"}
	}
	for _, host := range hosts {
		parsed, err := url.Parse("//" + host)
		if err != nil || parsed.Host != host || parsed.Hostname() == "" || strings.Contains(host, "*") {
			return nil, fmt.Errorf(`admin: Options.Hosts has %q: give a name such as "ops.example.com" or "ops.example.com:8443"`, host)
		}
		h.hosts = append(h.hosts, parsed)
	}
	return h, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	if !h.servesHost(r.Host) {
		http.Error(w, "The page is not served under this host name. If it should be, add the name to admin.Options.Hosts.", http.StatusMisdirectedRequest)
		return
	}
	if err := h.crossOrigin.Check(r); err != nil {
		http.Error(w, "Another site may not post to this page.", http.StatusForbidden)
		return
	}
	access := h.authorize(r)
	if !access.View {
		http.Error(w, "You are not allowed to see this page.", http.StatusForbidden)
		return
	}

	var err error
	switch query := r.URL.Query(); {
	case r.Method == http.MethodPost:
		err = h.cancel(w, r, access)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD, POST")
		err = refusal{http.StatusMethodNotAllowed, "The page takes only GET and POST."}
	case query.Has("task"):
		err = h.detail(w, r, access)
	default:
		err = h.overview(w, r)
	}
	if err != nil {
		h.fail(w, r, err)
	}
}

func (h *handler) servesHost(host string) bool {
	asked := url.URL{Host: host}
	return slices.ContainsFunc(h.hosts, func(served *url.URL) bool {
		return strings.EqualFold(served.Hostname(), asked.Hostname()) && (served.Port() == "" || served.Port() == asked.Port())
	})
}

// A refusal is an error that the operator may read.
type refusal struct {
	Status int
	Text   string
}

func (r refusal) Error() string { return r.Text }

func (h *handler) fail(w http.ResponseWriter, r *http.Request, err error) {
	shown, refused := errors.AsType[refusal](err)
	switch {
	case refused:
	case errors.Is(err, taskstore.ErrNotFound):
		shown = refusal{http.StatusNotFound, "There is no such task. It may be past its retention."}
	case r.Context().Err() != nil:
		return
	default:
		// A driver's error may name hosts and users.
		h.logger.ErrorContext(r.Context(), "mcptasks: the admin page failed", "error", err)
		shown = refusal{http.StatusInternalServerError, "The store could not be reached or read. The server's log has the cause."}
	}
	page := struct {
		frame
		Task string // to go back to
	}{frame: frame{Title: strconv.Itoa(shown.Status), Problem: shown.Text, Typed: r.URL.Query().Get("task")}}
	if shown.Status != http.StatusNotFound {
		page.Task, _ = taskID(r) // "" if there is none
	}
	if err := render(w, shown.Status, "refusal", page); err != nil {
		http.Error(w, shown.Text, shown.Status)
	}
}
