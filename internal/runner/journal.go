package runner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// A journal is all that a run's handler has learned through the library, in this run and
// in the task's earlier ones. It is in memory until the run has a task, and is then stored
// with it.
//
// It reads and writes under the run's context and never the handler's. So a handler's
// deadline can neither change what is replayed, nor leave a write in doubt.
type journal struct {
	run *Run

	adding chans.Mutex // held across reads and writes of the store, so that entries keep their numbers

	mu sync.Mutex
	heads
}

// heads are a journal's entries, without their large values.
type heads struct {
	entries []*entry // by number, from 1
	byTry   map[try]*entry
	bytes   int // about how much memory they take
}

// A try names one try of a step or question. Number 0 stands for a step's success.
type try struct {
	key    string
	number int
}

// An entry has its value only if that is small.
type entry struct {
	record.Entry
	number int
	key    string
}

// openJournal returns the run's journal, with the heads of all its entries.
func (run *Run) openJournal() (*journal, error) {
	run.mu.Lock()
	w, stored := run.writer, 0
	if w != nil {
		stored = run.task.Entries // later ones are this run's own
	}
	if run.journal == nil {
		run.journal = &journal{run: run, heads: run.r.parts.takeHeads(run.id)}
		if run.journal.byTry == nil {
			run.journal.byTry = map[try]*entry{}
		}
	}
	j := run.journal
	run.mu.Unlock()
	if j.length() >= stored {
		return j, nil
	}
	j.adding.LockWithoutCancel()
	defer j.adding.Unlock()
	return j, EachPart(run.ctx, w.Parts, taskstore.EntryPart, j.length()+1, stored, func(n int, head []byte) error {
		e, err := record.DecodeEntry(head)
		if err != nil {
			return run.fail("Entry %d of the task's journal is damaged, so the task cannot go on.", n)
		}
		j.index(*e)
		return nil
	})
}

// HasJournal reports whether the run has recorded anything that a later round needs.
func (run *Run) HasJournal() bool {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.journal != nil && run.journal.length() > 0
}

func (j *journal) length() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.entries)
}

func (j *journal) index(e record.Entry) {
	if len(e.Value) > record.MaxHeadValue {
		e.Value = nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	indexed := &entry{e, len(j.entries) + 1, e.Key()}
	j.entries, j.byTry[try{indexed.key, e.Try}] = append(j.entries, indexed), indexed
	j.bytes += overhead + 2*len(indexed.key) + len(e.Value) + 8*len(e.Questions) + overhead*len(e.Inner)
}

// cacheJournal leaves the heads for the task's next run on this node. They are copied, since
// a handler's goroutines may outlast their run.
func (run *Run) cacheJournal() {
	run.mu.Lock()
	j := run.journal
	run.mu.Unlock()
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.entries) > 0 {
		run.r.parts.putHeads(run.id, heads{slices.Clone(j.entries), maps.Clone(j.byTry), j.bytes})
	}
}

// find returns the entry that stands for a try, or nil.
func (j *journal) find(t try) *entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	if e := j.byTry[t]; e != nil {
		return e
	}
	return j.byTry[try{key: t.key}]
}

// after returns the entries that follow the one with that number.
func (j *journal) after(number int) []*entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.entries[number:])
}

// add records entries, all or none, and durably if the run has a task.
func (j *journal) add(entries ...record.Entry) error { return j.addBeginning(nil, entries...) }

// addBeginning is add, and begins the wait in the same write, unless that is nil.
func (j *journal) addBeginning(wait *taskstore.Wait, entries ...record.Entry) error {
	j.run.flushOutput()
	encoded := make([]taskstore.Entry, len(entries))
	for i := range entries {
		entries[i].At = cmp.Or(entries[i].At, j.run.now().UnixMilli())
		var err error
		if encoded[i], err = entries[i].Encode(); err != nil {
			return err
		}
		entries[i].InBody = encoded[i].Body != nil
	}
	j.adding.LockWithoutCancel()
	defer j.adding.Unlock()
	if j.length()+len(entries) > taskstore.MaxEntries {
		return errJournalFull
	}
	if err := j.store(j.length()+1, encoded, wait); err != nil {
		return err
	}
	for _, e := range entries {
		j.index(e)
	}
	return nil
}

var errJournalFull = fmt.Errorf("%w: a task has at most %d steps", taskstore.ErrLimit, taskstore.MaxEntries)

func (j *journal) store(first int, entries []taskstore.Entry, wait *taskstore.Wait) error {
	run := j.run
	run.storing.LockWithoutCancel()
	w := run.Writer()
	if w == nil {
		run.unstored = append(run.unstored, entries...)
	}
	run.storing.Unlock()
	if w == nil {
		return nil
	}
	if err := w.write(run.ctx, taskstore.Record{By: w.holder, First: first, Entries: entries, Begins: wait}); err != nil {
		return err
	}
	for i, e := range entries {
		if e.Body != nil {
			run.r.parts.put(w.id, taskstore.BodyPart(first+i), e.Body)
		}
	}
	return nil
}

// value returns an entry's value, loading it if need be.
func (j *journal) value(e *entry) ([]byte, error) {
	if e.Value != nil {
		return e.Value, nil
	}
	run := j.run
	run.storing.LockWithoutCancel()
	unstored := run.unstored
	run.storing.Unlock()
	if e.number <= len(unstored) {
		return unstored[e.number-1].Body, nil
	}

	name := taskstore.EntryPart(e.number) // schema 1 kept a value of any size in the head
	if e.InBody {
		name = taskstore.BodyPart(e.number)
	} else if e.Answer > 0 {
		name = taskstore.AnswerPart(e.Answer)
	}
	parts, err := run.readCached(run.ctx, name)
	if err != nil || e.InBody || e.Answer > 0 {
		return parts[name], err
	}
	whole, err := record.DecodeEntry(parts[name])
	if err != nil {
		return nil, err
	}
	return whole.Value, nil
}

// readCached reads parts that never change, taking what it can from the node's cache.
func (run *Run) readCached(ctx context.Context, names ...string) (map[string][]byte, error) {
	w, cache := run.Writer(), &run.r.parts
	if w == nil {
		return nil, errNotHeld
	}
	parts := make(map[string][]byte, len(names))
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) (cached bool) {
		parts[name], cached = cache.get(w.id, name)
		return cached
	})
	if len(missing) == 0 {
		return parts, nil
	}
	loaded, err := w.Parts(ctx, missing...)
	for name, data := range loaded {
		parts[name] = data
		cache.put(w.id, name, data)
	}
	return parts, err
}
