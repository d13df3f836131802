package pipeline

import "time"

var epoch = time.Now().Add(-time.Second)

// Now reads the process's monotonic clock. A reading is never 0, which can
// therefore mean "never". It takes eight bytes, and fits into an atomic.
func Now() time.Duration { return time.Since(epoch) }

// TimeOf turns a reading of Now into a date.
func TimeOf(reading time.Duration) time.Time { return epoch.Add(reading) }
