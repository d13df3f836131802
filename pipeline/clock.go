package pipeline

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

var epoch = time.Now().Add(-time.Second)

// Now reads the process's monotonic clock. A reading is never 0, which can
// therefore mean "never". It takes eight bytes, and fits into an atomic.
func Now() time.Duration { return time.Since(epoch) }

// TimeOf turns a reading of Now into a date.
func TimeOf(reading time.Duration) time.Time { return epoch.Add(reading) }

var (
	lastID atomic.Uint64
	// firstID keeps the processes of a fleet from showing the same ids, and all ids exact in a float.
	// It ends in zeros, so that people need only read the last digits.
	firstID = rand.Uint64N(1_000_000) * 1_000_000_000
)

// NextID returns a number above 0 and above all that it has returned before.
func NextID() uint64 { return firstID + lastID.Add(1) }
