package pipeline

import (
	"sync/atomic"
	"time"
)

var epoch = time.Now().Add(-time.Second)

// Now reads the process's monotonic clock. A reading is never 0, which can
// therefore mean "never". It takes eight bytes, and fits into an atomic.
func Now() time.Duration { return time.Since(epoch) }

// TimeOf turns a reading of Now into a date.
func TimeOf(reading time.Duration) time.Time { return epoch.Add(reading) }

var lastID atomic.Uint64

// NextID returns a number above 0 and above all that it has returned before.
func NextID() uint64 { return lastID.Add(1) }
