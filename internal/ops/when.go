package ops

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A when is an age or a time, or neither.
type when struct {
	age  time.Duration
	time time.Time
}

// at returns the zero time for neither.
func (w when) at(now time.Time) time.Time {
	if w.age > 0 {
		return now.Add(-w.age)
	}
	return w.time
}

var (
	leadingDays = regexp.MustCompile(`^(\d{1,5})d`)
	timeLayouts = []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05", "2006-01-02 15:04Z07:00", "2006-01-02 15:04", time.DateOnly}
)

// parseWhen reads a time, which is in UTC unless it has an offset, or a Go duration that may
// start with whole days.
func parseWhen(s string) (when, error) {
	stamp := strings.Replace(strings.TrimSpace(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(s)), "UTC")), "T", " ", 1)
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, stamp); err == nil && !t.IsZero() {
			return when{time: t.UTC()}, nil
		}
	}
	rest := strings.TrimSuffix(strings.ToLower(strings.Join(strings.Fields(s), "")), "ago")
	if strings.TrimSpace(s) == "" {
		return when{}, nil
	}
	days := 0
	if m := leadingDays.FindStringSubmatch(rest); m != nil {
		days, _ = strconv.Atoi(m[1])
		rest = "0s" + rest[len(m[0]):]
	}
	d, err := time.ParseDuration(rest)
	if d += time.Duration(days) * day; err != nil || d <= 0 {
		return when{}, errors.New("give a positive age such as 90s, 15m, 2h or 7d, or a time in UTC such as 2026-11-03 09:30")
	}
	return when{age: d}, nil
}

// Stamp writes t for a filter, to the millisecond. The zero time is no bound.
func Stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.999Z")
}
