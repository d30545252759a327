package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

// cancelTimeout is how long an operator waits for a database that is locked or away.
const cancelTimeout = 5 * time.Second

type taskPage struct {
	frame
	*ops.Detail
	CanCancel bool
}

func taskID(r *http.Request) (string, error) {
	id, err := ops.ParseID(r.URL.Query().Get("task"))
	if err != nil {
		return "", refusal{http.StatusBadRequest, sentence(err.Error())}
	}
	return id, nil
}

func (h *handler) detail(w http.ResponseWriter, r *http.Request, access Access) error {
	id, err := taskID(r)
	if err != nil {
		return err
	}
	page, err := h.readTask(r.Context(), id, access, r.URL.Query().Has("uncancelled"))
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, "task", page)
}

// readTask is told whether a cancel has just gone wrong. What it says of that follows the task,
// since a write that timed out may yet be made.
func (h *handler) readTask(ctx context.Context, id string, access Access, uncancelled bool) (*taskPage, error) {
	d, err := ops.Describe(ctx, h.store, id, access.Payloads)
	if err != nil {
		return nil, err
	}
	page := &taskPage{frame{Title: d.Tool, Source: "?task=" + id, ReadAt: d.Read}, d, access.Cancel && !d.Finished()}
	if !uncancelled {
		return page, nil
	}
	page.Source += "&uncancelled"
	switch {
	case d.Reported && !d.Finished():
		page.Problem = "The task was not cancelled: its outside work has already ended."
	case !d.Finished():
		page.Problem = "The task was not cancelled, and is still running: the database was locked or could not be reached. Try again."
	case d.Status != taskstore.Cancelled:
		page.Problem = "The task was not cancelled: it had already " + string(d.Status) + "."
	}
	return page, nil
}

func (h *handler) cancel(w http.ResponseWriter, r *http.Request, access Access) error {
	if !access.Cancel {
		return refusal{http.StatusForbidden, "You are not allowed to cancel tasks."}
	}
	id, err := taskID(r)
	if err != nil {
		return err
	}
	if r.URL.Query().Get("do") != "cancel" {
		return refusal{http.StatusBadRequest, "The only thing to post is do=cancel."}
	}
	ctx, stop := context.WithTimeout(r.Context(), cancelTimeout)
	defer stop()
	task, err := ops.Cancel(ctx, h.store, id)
	switch {
	case err == nil:
		h.logger.InfoContext(ctx, "mcptasks: an operator cancelled a task", "task", id, "service", task.Service, "tool", task.Tool)
	case errors.Is(err, taskstore.ErrNotFound):
		return err
	case !errors.Is(err, taskstore.ErrFinished):
		h.logger.ErrorContext(ctx, "mcptasks: an operator's cancel failed", "task", id, "error", err)
		return h.uncancelled(w, r, id, access, http.StatusServiceUnavailable)
	case task.Status != taskstore.Cancelled:
		return h.uncancelled(w, r, id, access, http.StatusConflict)
	}
	// Not http.Redirect, which resolves against a path that the host may have stripped.
	w.Header().Set("Location", "?task="+id)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// uncancelled shows the task that a cancel has left as it was.
func (h *handler) uncancelled(w http.ResponseWriter, r *http.Request, id string, access Access, status int) error {
	ctx, stop := context.WithTimeout(r.Context(), cancelTimeout/2)
	defer stop()
	page, err := h.readTask(ctx, id, access, true)
	if err != nil {
		h.logger.ErrorContext(ctx, "mcptasks: the admin page failed", "error", err)
		return refusal{status, "The cancel was not confirmed, so take the task to be still running: the database was locked or could not be reached."}
	}
	return render(w, status, "task", page)
}
