package protocol

import "testing"

func TestARecentSetIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	const inUse = -1
	var s recentSet[int]
	s.add(inUse)
	for key := range 10 * maxRecent {
		if !s.add(key) || s.add(key) || s.add(inUse) {
			t.Fatalf("after %d keys, one was taken for what it is not", key)
		}
	}
	if n := len(s.newer) + len(s.older); n > 2*maxRecent {
		t.Errorf("it keeps %d keys", n)
	}
	if s.remove(inUse); !s.add(inUse) {
		t.Error("a removed key is still there")
	}
}
