package topic

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	if err := Check([]string{"az_09", strings.Repeat("x", 48)}); err != nil {
		t.Error(err)
	}
	for _, bad := range []string{"", strings.Repeat("x", 49), "A", "a,b", "a b", "a'", `a"`, "{a}", "probe:a", "é", "a\x00", "\xff"} {
		if Check([]string{"good", bad}) == nil {
			t.Errorf("%q passed", bad)
		}
	}
}

func TestBucketNeverChanges(t *testing.T) {
	// The check value of CRC-32 is 0xCBF43926.
	if got := Bucket("123456789", 256); got != 0x26 {
		t.Errorf("got bucket %#x, want 0x26: nodes of earlier releases would not hear this one", got)
	}
}
