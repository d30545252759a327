// Package fair shares a scarce resource among keys, such as the owners of tasks, so that a
// key that wants a lot of it does not hold up the others for long.
package fair

import "container/list"

// A Queue keeps each key's values in order, and serves the keys in turn. The zero Queue is
// empty. It is not safe for concurrent use.
type Queue[K comparable, V any] struct {
	lines map[K]*line[K]
	turns list.List // of *line[K], starting with the one whose turn is next
	size  int
}

// A line is one key's values. It is never empty.
type line[K comparable] struct {
	key    K
	values list.List
	turn   *list.Element // in Queue.turns
}

// Len returns the number of values.
func (q *Queue[K, V]) Len() int { return q.size }

// LenOf returns the number of key's values.
func (q *Queue[K, V]) LenOf(key K) int {
	if l := q.lines[key]; l != nil {
		return l.values.Len()
	}
	return 0
}

// Push adds v after key's other values, and returns its place for [Queue.Remove].
func (q *Queue[K, V]) Push(key K, v V) (place *list.Element) {
	q.size++
	return q.lineOf(key).values.PushBack(v)
}

// PushFront is Push, but adds v before key's other values. The key's turn does not change.
func (q *Queue[K, V]) PushFront(key K, v V) (place *list.Element) {
	q.size++
	return q.lineOf(key).values.PushFront(v)
}

// lineOf returns key's line. A new one gets the last turn.
func (q *Queue[K, V]) lineOf(key K) *line[K] {
	l := q.lines[key]
	if l == nil {
		if q.lines == nil {
			q.lines = map[K]*line[K]{}
		}
		l = &line[K]{key: key}
		q.lines[key], l.turn = l, q.turns.PushBack(l)
	}
	return l
}

// Next returns the value whose turn it is, and leaves it in the queue, which must not be empty.
func (q *Queue[K, V]) Next() V { return q.turns.Front().Value.(*line[K]).values.Front().Value.(V) }

// Remove takes one of key's values out. If it was served, key has had its turn and goes last.
func (q *Queue[K, V]) Remove(key K, place *list.Element, served bool) {
	l := q.lines[key]
	l.values.Remove(place)
	q.size--
	if l.values.Len() == 0 {
		q.turns.Remove(l.turn)
		delete(q.lines, key)
	} else if served {
		q.turns.MoveToBack(l.turn)
	}
}

// Serve offers each key's first value to take, key after key and round after round, and
// removes the values that take accepts. A key whose value is declined gets no further offer
// in this call, and keeps its turn for the next. take must not change the queue.
func (q *Queue[K, V]) Serve(take func(V) bool) {
	// The keys that were declined stay at the front, and those that were served go to the back.
	var lastDeclined *list.Element
	for turn := q.turns.Front(); turn != nil; {
		l := turn.Value.(*line[K])
		if first := l.values.Front(); take(first.Value.(V)) {
			q.Remove(l.key, first, true)
		} else {
			lastDeclined = turn
		}
		if turn = q.turns.Front(); lastDeclined != nil {
			turn = lastDeclined.Next()
		}
	}
}
