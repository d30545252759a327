// Package backoff computes the pauses between tries.
package backoff

import (
	"math/rand/v2"
	"time"
)

// A Policy is a pause that doubles with each try, from First up to Max.
type Policy struct{ First, Max time.Duration }

// Exact returns pause number n, counting from 0.
func (p Policy) Exact(n int) time.Duration {
	if n = max(n, 0); p.First > p.Max>>n { // shifting First up could overflow
		return p.Max
	}
	return p.First << n
}

// Jittered returns between half and all of [Policy.Exact], so that callers that
// failed together do not try again together.
func (p Policy) Jittered(n int) time.Duration {
	half := p.Exact(n) / 2
	return half + rand.N(half+1)
}
