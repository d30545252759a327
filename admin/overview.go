package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/mcptasks/mcptasks/internal/ops"
)

const (
	pageSize = 25
	// maxWindow bounds what one request can make the host's process hold.
	maxWindow = 10 * ops.DefaultWindow
)

type overview struct {
	Filter  ops.FilterText
	Classes []ops.Class
	Problem string // what is wrong with the filter; there is then nothing else

	Stats  *ops.Stats
	Charts []chart
	List   *ops.Listing

	query url.Values
}

// With links to this view with one parameter changed. Another status or window
// starts the list again.
func (o *overview) With(name string, value any) string {
	query := maps.Clone(o.query)
	query.Del("cursor")
	query.Set(name, fmt.Sprint(value))
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return "?" + query.Encode()
}

// Param returns a parameter of this view.
func (o *overview) Param(name string) string { return o.query.Get(name) }

// Filtered reports whether this is anything but the default view.
func (o *overview) Filtered() bool { return o.With("", "") != "?" }

// Narrowed reports whether the filter applies to the counts too.
func (o *overview) Narrowed() bool { return o.Filter != ops.FilterText{Status: o.Filter.Status} }

// Wider links to this view with the largest window, unless it has that already.
func (o *overview) Wider() string {
	if o.Stats.Window == maxWindow {
		return ""
	}
	return o.With("window", maxWindow)
}

func (h *handler) overview(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	o := &overview{Classes: ops.Classes, query: query, Filter: ops.FilterText{
		Service: query.Get("service"), Owner: query.Get("owner"), Tool: query.Get("tool"), Status: query.Get("status"),
		OlderThan: query.Get("older"), NewerThan: query.Get("newer"),
	}}
	filter, filterErr := o.Filter.Parse()
	listFrom, listErr := ops.ParseCursor(query.Get("cursor"))
	countFrom, countErr := ops.ParseCursor(query.Get("counts"))
	window, windowErr := strconv.Atoi(cmp.Or(query.Get("window"), strconv.Itoa(ops.DefaultWindow)))
	if windowErr != nil || window < 1 || window > maxWindow {
		windowErr = errors.New("the window must be from 1 to " + ops.Number(maxWindow))
	}
	if err := cmp.Or(filterErr, listErr, countErr, windowErr); err != nil {
		o.Problem = sentence(err.Error())
		return render(w, http.StatusBadRequest, "overview", o)
	}

	survey := ops.NewSurvey(h.store, filter, window)
	var err error
	if o.Stats, err = survey.Stats(r.Context(), countFrom); err != nil {
		return err
	}
	if o.List, err = survey.List(r.Context(), listFrom, pageSize); err != nil {
		return err
	}
	o.Charts = charts(o.Stats)
	return render(w, http.StatusOK, "overview", o)
}
