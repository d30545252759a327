package protocol

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/taskstore"
)

func TestAConnectionForgetsTasksThatItNoLongerPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rs relays
		poll := func(id string) *polledTask { return rs.notePoll(&taskstore.Task{ID: id, Asked: 1, Open: []int{1}}) }
		poll("abandoned")
		first := poll("polled")
		for range 4 {
			time.Sleep(forgetPollsAfter / 2)
			if poll("polled") != first {
				t.Fatal("a task that is still polled was forgotten")
			}
		}
		poll("new")
		if diff := cmp.Diff([]string{"new", "polled"}, slices.Sorted(maps.Keys(rs.polled))); diff != "" {
			t.Errorf("the tasks that are remembered (-want +got):\n%s", diff)
		}
	})
}
