package pipeline

import (
	"math/rand/v2"
	"sync/atomic"
)

var (
	lastID atomic.Uint64
	// firstID is random, so that the processes of a fleet do not show the same ids. It
	// is below 2^52, so that a float64 holds every id exactly. It ends in zeros, so that people
	// need only read the last digits.
	firstID = rand.Uint64N(1_000_000) * 1_000_000_000
)

// NextID returns a number above 0 and above all that it has returned before.
func NextID() uint64 { return firstID + lastID.Add(1) }
