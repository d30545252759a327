package storetest

import (
	"fmt"
	"slices"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

func ofTool(tool string) option { return func(n *taskstore.NewTask) { n.Tool = tool } }

func checkOldest(s *suite) {
	asking := s.create()
	asking = s.update(asking, taskstore.Park{By: asking.Holder(), Questions: [][]byte{nil}})
	other, bobs := s.create(ofTool("Tool")), s.create(ownedBy(s.bob), queued)
	s.update(s.create(), taskstore.Cancel{})
	s.create(inOtherService)
	want := byID(asking, other, bobs)

	equal(s, "all", s.list(s.all, taskstore.Oldest{}, 10), want)
	equal(s, "the first page", s.list(s.all, taskstore.Oldest{}, 2), want[:2])
	equal(s, "a range", s.list(s.all, taskstore.Oldest{IDs: taskstore.IDRange{After: want[0].ID, Before: want[2].ID}}, 10), want[1:2])
	equal(s, "an owner's", s.list(s.mine, taskstore.Oldest{}, 10), byID(asking, other))
	equal(s, "a tool's", s.list(s.all, taskstore.Oldest{Tool: "Tool"}, 10), []*task{other})
	equal(s, "with a status", s.list(s.all, taskstore.Oldest{Status: taskstore.InputRequired}, 10), []*task{asking})
}

// checkFinished uses a tool name that no other check has, so that it can list across every
// service and still find only its own tasks.
func checkFinished(s *suite) {
	tool, carol := s.service, s.user(s.service)
	ends := []func(taskstore.Holder) taskstore.Change{
		func(by taskstore.Holder) taskstore.Change { return taskstore.Complete{By: by} },
		func(by taskstore.Holder) taskstore.Change { return taskstore.Fail{By: by} },
		func(by taskstore.Holder) taskstore.Change {
			return taskstore.Complete{By: by, ToolError: true, ErrorText: awkward}
		},
		func(taskstore.Holder) taskstore.Change { return taskstore.Cancel{} },
	}
	var tasks []*task
	for i := range 9 {
		tasks = append(tasks, s.create(ofTool(tool), ownedBy([]taskstore.Owner{s.alice, s.bob, carol}[i%3])))
	}
	tasks = append(tasks, s.create(ofTool(tool), ownedBy(carol), inOtherService), s.create())
	for i, t := range slices.Backward(tasks) { // so that the order of finish is not that of creation
		tasks[i] = s.update(t, ends[i%len(ends)](t.Holder()))
		s.eventually("time has passed", func() bool { return i%2 == 0 || s.get(t).ReadAt.After(tasks[i].UpdatedAt) })
	}
	s.create(ofTool(tool))
	gone := s.update(s.create(ofTool(tool), keptBriefly), taskstore.Cancel{})
	s.eventually("a task is past its retention", func() bool { return s.get(tasks[0]).ReadAt.After(gone.ExpiresAt) })
	s.delete(s.all, s.update(s.create(ofTool(tool)), taskstore.Cancel{}).ID)
	slices.SortFunc(tasks, func(a, b *task) int { return b.Position().Compare(a.Position()) })
	ids := byID(tasks...)

	for _, scope := range []taskstore.Scope{s.all, s.mine, taskstore.AnyService(carol), taskstore.Everything(), {}} {
		for _, q := range []taskstore.Finished{
			{}, {Tool: tool}, {Tool: "absent" + tool},
			{Endings: []taskstore.Ending{taskstore.EndedWell}},
			{Endings: []taskstore.Ending{taskstore.EndedFailed, taskstore.EndedToolError}},
			{Since: tasks[8].UpdatedAt, Until: tasks[1].UpdatedAt},
			{IDs: taskstore.IDRange{After: ids[1].ID, Before: ids[8].ID}},
			{ByID: true},
			{ByID: true, Endings: []taskstore.Ending{taskstore.EndedWell, taskstore.EndedFailed}, IDs: taskstore.IDRange{After: ids[1].ID, Before: ids[9].ID}},
		} {
			if scope == taskstore.Everything() && q.Tool == "" {
				q.Tool = tool
			}
			want := slices.DeleteFunc(slices.Clone(tasks), func(t *task) bool { return !scope.Contains(t) || !q.Selects(t) })
			slices.SortFunc(want, q.Compare)
			for page := range slices.Chunk(want, 3) {
				equal(s, fmt.Sprintf("the page of %+v", q), s.list(scope, q, 3), page)
				q = q.After(page[len(page)-1])
			}
			equal(s, fmt.Sprintf("the end of %+v", q), s.list(scope, q, 3), nil)
		}
	}
	equal(s, "a negative limit", s.list(s.all, taskstore.Finished{}, -1), nil)
}

func checkEndedNodes(s *suite) {
	historian, ok := s.peer.(taskstore.NodeHistorian)
	if !ok {
		panic(failure{errNotOffered})
	}
	ended := taskstore.Node{ID: s.node("ended"), Service: s.service, Tools: []string{"tool"}}
	s.expect("Renew", s.store.Renew(s.ctx, taskstore.Node{ID: s.node("live"), Service: s.service}, time.Hour), nil)
	s.expect("Renew", s.store.Renew(s.ctx, taskstore.Node{ID: s.node("other"), Service: s.service + " "}, 0), nil)
	s.expect("Renew", s.store.Renew(s.ctx, ended, time.Millisecond), nil)
	var got []taskstore.Node
	s.eventually("a lease has ended", func() bool {
		var err error
		got, err = historian.EndedNodes(s.ctx, s.all)
		s.expect("EndedNodes", err, nil)
		return len(got) > 0
	})
	ended.RenewedAt, ended.ExpiresAt = got[0].RenewedAt, got[0].RenewedAt.Add(time.Millisecond)
	equal(s, "the ended nodes", got, []taskstore.Node{ended})
}
