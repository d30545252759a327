package admin

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/taskstore"
)

const (
	pageSize = 25
	// maxWindow bounds what one request can make the host's process hold.
	maxWindow = 2 * ops.DefaultWindow
)

type overview struct {
	frame
	view
	Filter ops.FilterText
	Class  ops.Class

	// These are nil if the filter is wrong.
	Stats  *ops.Stats
	Charts []chart
	List   *ops.Listing
}

// Classes are the choices of status.
func (*overview) Classes() []ops.Class { return ops.Classes }

// Tiles are the classes that are counted.
func (*overview) Tiles() []ops.Class {
	return []ops.Class{
		ops.Stuck, ops.Class(taskstore.Working), ops.Class(taskstore.InputRequired),
		ops.Succeeded, ops.ToolError, ops.Class(taskstore.Failed), ops.Class(taskstore.Cancelled),
	}
}

// Periods are the choices of period.
func (*overview) Periods() []string { return []string{"15m", "1h", "6h", "24h", "7d", ""} }

// Narrowed reports whether more than the period applies to the counts.
func (o *overview) Narrowed() bool {
	f := o.Filter
	return cmp.Or(f.Service, f.Owner, f.Tool, f.OlderThan, f.NewerThan) != ""
}

// Counted links to the tasks behind a count, for the period that it really covers.
func (o *overview) Counted(class ops.Class, more ...string) string {
	changes := append([]string{"status", string(class), "error", ""}, more...)
	if o.Stats.FinishedCut && (class == "" || class.Finished()) {
		changes = append(changes, "since", ops.Stamp(o.Stats.Since))
	}
	return o.With(changes...) + "#tasks"
}

// OfTool is Counted for one tool.
func (o *overview) OfTool(t *ops.ToolStats, class ops.Class, more ...string) string {
	return o.Counted(class, append([]string{"service", t.Service, "tool", t.Tool}, more...)...)
}

// Started links to the tool's tasks that were created in the period.
func (o *overview) Started(t *ops.ToolStats) string {
	created := o.Stats.Started
	return o.OfTool(t, "", "newer", ops.Stamp(created.Since), "older", ops.Stamp(created.Until))
}

// ErrorText returns the text of the error that the list is filtered by.
func (o *overview) ErrorText() string {
	if o.List != nil && len(o.List.Tasks) > 0 {
		return o.List.Tasks[0].Message
	}
	return o.Filter.Error
}

func (h *handler) overview(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	o := &overview{frame: frame{Title: "Tasks"}, view: view{query}, Filter: ops.FilterText{
		Service: query.Get("service"), Owner: query.Get("owner"), Tool: query.Get("tool"), Status: query.Get("status"), Error: query.Get("error"),
		OlderThan: query.Get("older"), NewerThan: query.Get("newer"), Since: query.Get("since"), Until: query.Get("until"),
	}}
	filter, filterErr := o.Filter.Parse()
	o.Class = filter.Class()
	from, cursorErr := ops.ParseCursor(query.Get("cursor"))
	window, windowErr := strconv.Atoi(cmp.Or(query.Get("window"), strconv.Itoa(ops.DefaultWindow)))
	if windowErr != nil || window < 1 || window > maxWindow {
		windowErr = errors.New("the window must be from 1 to " + ops.Number(maxWindow))
	}
	if err := cmp.Or(filterErr, cursorErr, windowErr); err != nil {
		o.Problem = sentence(err.Error())
		return render(w, http.StatusBadRequest, "overview", o)
	}

	survey := ops.NewSurvey(h.store, filter, window)
	var err error
	if o.Stats, err = survey.Stats(r.Context(), ops.Cursor{}); err != nil {
		return err
	}
	if o.List, err = survey.List(r.Context(), from, pageSize); err != nil {
		return err
	}
	o.Charts, o.ReadAt, o.Source = charts(o.Stats), o.Stats.ReadAt, "?"+query.Encode()
	return render(w, http.StatusOK, "overview", o)
}
