package wire

import (
	"testing"
	"time"
)

func TestATimestampAlwaysHasThreeDecimals(t *testing.T) {
	for nanoseconds, want := range map[int]Timestamp{
		0:           "2027-01-02T02:04:05.000Z",
		100_000_000: "2027-01-02T02:04:05.100Z",
		1_999_999:   "2027-01-02T02:04:05.001Z",
		999_999_999: "2027-01-02T02:04:05.999Z",
	} {
		if got := At(time.Date(2027, 1, 2, 3, 4, 5, nanoseconds, time.FixedZone("", 3600))); got != want {
			t.Errorf("at %d ns: got %s, want %s", nanoseconds, got, want)
		}
	}
}
