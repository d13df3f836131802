package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"pgtandem/pipeline/memory"
)

// limitHeap makes the garbage collector work harder as the process nears its
// memory limit. GOMEMLIMIT in the environment takes its place.
func limitHeap(configured int) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(memory.HeapLimit(memory.Limit(configured))))
	}
}

// returnMemory gives the garbage of a burst, such as thousands of logins, back to
// the system once things are quiet. The runtime would take minutes over that.
func returnMemory(ctx context.Context) {
	const (
		interval  = time.Second
		quiet     = interval / 20 // of CPU time
		burst     = 32 << 20      // bytes allocated
		manyEnded = 500           // goroutines that have ended, as when their clients are parked
	)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var returnedAt uint64 // the bytes that had been allocated when memory was last returned
	var goroutines int    // the most that there have been since then
	for used := cpuTime(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(allocated)
		total, now := allocated[0].Value.Uint64(), runtime.NumGoroutine()
		goroutines = max(goroutines, now)
		hasGarbage := total-returnedAt > burst || goroutines-now > manyEnded
		if hasGarbage && cpuTime()-used < quiet {
			runtime.GC() // pooled buffers outlast one collection
			debug.FreeOSMemory()
			returnedAt, goroutines = total, now
		}
		used = cpuTime()
	}
}
