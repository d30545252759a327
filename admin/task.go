package admin

import (
	"errors"
	"net/http"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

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
	detail, err := ops.Describe(r.Context(), h.store, id, access.Payloads)
	if err != nil {
		return err
	}
	return render(w, http.StatusOK, "task", struct {
		*ops.Detail
		CanCancel bool
	}{detail, access.Cancel && !detail.Finished()})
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
	task, err := ops.Cancel(r.Context(), h.store, id)
	switch {
	case err == nil:
		h.logger.InfoContext(r.Context(), "mcptasks: an operator cancelled a task", "task", id, "service", task.Service, "tool", task.Tool)
	case !errors.Is(err, taskstore.ErrFinished):
		return err
	case task.Status != taskstore.Cancelled:
		return refusal{http.StatusConflict, "The task was not cancelled: it had already " + string(task.Status) + "."}
	}
	// Not http.Redirect, which resolves against a path that the host may have stripped.
	w.Header().Set("Location", "?task="+id)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}
