package ops

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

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
func Number(n int) string { return decimal(float64(n)) }

// decimal words f with separators, at most two places, and no exponent.
func decimal(f float64) string {
	if math.Abs(f) >= 1e18 {
		return "over a quintillion"
	}
	whole, places, _ := strings.Cut(strconv.FormatFloat(math.Abs(f), 'f', 2, 64), ".")
	for i := len(whole) - 3; i > 0; i -= 3 {
		whole = whole[:i] + "," + whole[i:]
	}
	if f < 0 {
		whole = "-" + whole
	}
	return strings.TrimSuffix(whole+"."+strings.TrimRight(places, "0"), ".")
}

// Count words n of a regular noun: 1 task, 2 tasks.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Progress words how far a task has come, or is "" if it has not said. Only all of it is 100%.
func Progress(done, total float64) string {
	switch {
	case total <= 0 && done == 0:
		return ""
	case total <= 0:
		return decimal(done) + " done"
	case done < 0 || done > total:
		return decimal(done) + " of " + decimal(total)
	case done == total:
		return "100%"
	}
	const slack = 1e-9 // 0.29 of 1 is a little under 29%
	return fmt.Sprintf("%d%%", min(int(done/total*100+slack), 99))
}

// Remark words a task's progress and its status message.
func Remark(done, total float64, message string) string {
	progress := Progress(done, total)
	if progress != "" && message != "" {
		return progress + " · " + message
	}
	return progress + message
}

// Millis is a duration that JSON shows in milliseconds.
type Millis int64

func millis(d time.Duration) Millis { return Millis(d.Milliseconds()) }

func (m Millis) String() string { return Duration(time.Duration(m) * time.Millisecond) }
