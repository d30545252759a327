package ops

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^(\d{1,5})d`)

// parseAge reads a Go duration that may start with whole days.
func parseAge(s string) (time.Duration, error) {
	rest := strings.ToLower(strings.Join(strings.Fields(s), ""))
	if rest == "" {
		return 0, nil
	}
	days := 0
	if m := leadingDays.FindStringSubmatch(rest); m != nil {
		days, _ = strconv.Atoi(m[1])
		rest = "0s" + rest[len(m[0]):]
	}
	d, err := time.ParseDuration(rest)
	if d += time.Duration(days) * day; err != nil || d <= 0 {
		return 0, errors.New("an age must be a positive time such as 90s, 15m, 2h or 7d")
	}
	return d, nil
}

// Duration words d to two figures or so: 40ms, 1.5s, 12m, 3h20m, 2d4h.
func Duration(d time.Duration) string {
	pair := func(large, small time.Duration, names string) string {
		text := fmt.Sprintf("%d%c", d/large, names[0])
		if rest := d % large / small; rest > 0 && d < 10*large {
			text += fmt.Sprintf("%d%c", rest, names[1])
		}
		return text
	}
	switch {
	case d < time.Second:
		return max(d, 0).Truncate(time.Millisecond).String()
	case d < 10*time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	case d < time.Minute:
		return d.Truncate(time.Second).String()
	case d < time.Hour:
		return pair(time.Minute, time.Second, "ms")
	case d < day:
		return pair(time.Hour, time.Minute, "hm")
	}
	return pair(day, time.Hour, "dh")
}

// Time words t, in UTC so that it matches logs and other people's screens.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// Number words n with separators: 12,345.
func Number(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Count words n of a regular noun: 1 task, 2 tasks.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Progress words how far a task has come, or is "" if it has not said.
func Progress(done, total float64) string {
	switch {
	case total > 0:
		return fmt.Sprintf("%.0f%%", 100*done/total)
	case done != 0:
		return strconv.FormatFloat(done, 'g', 10, 64)
	}
	return ""
}

// Millis is a duration that JSON shows in milliseconds.
type Millis int64

func millis(d time.Duration) Millis { return Millis(d.Milliseconds()) }

func (m Millis) String() string { return Duration(time.Duration(m) * time.Millisecond) }
