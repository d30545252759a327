package fair

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestKeysTakeTurnsAcrossCallsOfServe(t *testing.T) {
	for perCall := 1; perCall <= 7; perCall++ {
		var q Queue[byte, string]
		for _, v := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "c1"} {
			q.Push(v[0], v)
		}
		var got []string
		for q.Len() > 0 {
			end := len(got) + perCall
			q.Serve(func(v string) bool {
				if len(got) == end {
					return false
				}
				got = append(got, v)
				return true
			})
		}
		if diff := cmp.Diff([]string{"a1", "b1", "c1", "a2", "b2", "a3", "a4"}, got); diff != "" {
			t.Errorf("%d at a time (-want +got):\n%s", perCall, diff)
		}
	}
}

func TestOnlyBeingServedCostsAKeyItsTurn(t *testing.T) {
	var q Queue[byte, string]
	a1 := q.Push('a', "a1")
	q.Push('a', "a2")
	q.Push('b', "b1")
	q.Remove('a', a1, false)
	a0 := q.PushFront('a', "a0")
	got := []string{q.Next()}
	q.Remove('a', a0, true)
	q.Push('c', "c1")
	q.Serve(func(v string) bool { got = append(got, v); return v != "b1" })
	q.Push('a', "a3")
	if diff := cmp.Diff([]string{"a0", "b1", "a2", "c1", "b1"}, append(got, q.Next())); diff != "" || q.Len() != 2 {
		t.Errorf("%d values are left (-want +got):\n%s", q.Len(), diff)
	}
}

func TestSmallAmountsDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool[string](10, 3)
		if !p.TryAcquire("a", 3) || p.TryAcquire("a", 1) {
			t.Fatal("a key gets its share, and no more")
		}
		done := make(chan error)
		go func() { done <- p.Acquire(t.Context(), "large", 100) }()
		synctest.Wait()
		if p.TryAcquire("b", 1) {
			t.Error("a small amount overtook the large one")
		}
		p.Release("a", 3)
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	})
}

func TestPoolKeepsItsBoundsAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, share = 20, 8
		p, random := NewPool[int](limit, share), rand.New(rand.NewPCG(1, 2))
		var mu sync.Mutex
		var all sync.WaitGroup
		total, held := 0, map[int]int{}
		count := func(key, n int) {
			mu.Lock()
			defer mu.Unlock()
			total, held[key] = total+n, held[key]+n
			if total > limit || n > 0 && held[key] > max(share, n) {
				t.Errorf("%d in use, %d of them by one key", total, held[key])
			}
		}
		for i := range 1000 {
			key, n, patience := random.IntN(6), 1+random.IntN(12), time.Duration(random.IntN(300))*time.Second
			if i%2 == 0 {
				patience = time.Hour // enough for all
			}
			all.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if err := p.Acquire(ctx, key, n); err != nil {
					if patience == time.Hour || !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("after %v: %v", patience, err)
					}
					return
				}
				count(key, n)
				time.Sleep(time.Second)
				count(key, -n)
				p.Release(key, n)
			})
		}
		all.Wait()
		if p.used != 0 || len(p.usedBy)+len(p.waiting.lines)+p.waiting.Len() != 0 {
			t.Errorf("left over: %d units, %v, %d waiters", p.used, p.usedBy, p.waiting.Len())
		}
	})
}
