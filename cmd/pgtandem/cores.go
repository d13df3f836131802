package main

import (
	"context"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	coreInterval = 100 * time.Millisecond
	// Cores double above busyShare of them, and halve after calmIntervals in which
	// that would have left them below calmShare.
	busyShare, calmShare = 0.7, 0.5
	calmIntervals        = 10
)

// fitCores lets the scheduler use only as many cores as the load needs, until ctx
// ends. With a core to spare it wakes a second thread for nearly every message,
// which doubles the CPU time of a lightly loaded proxy and adds to its latency.
// GOMAXPROCS in the environment turns this off.
func fitCores(ctx context.Context) {
	most := runtime.GOMAXPROCS(0)
	if os.Getenv("GOMAXPROCS") != "" || most == 1 {
		return
	}
	defer runtime.SetDefaultGOMAXPROCS()
	fit := coreFit{cores: 1, most: most}
	ticker := time.NewTicker(coreInterval)
	defer ticker.Stop()
	for since, used := time.Now(), cpuTime(); ; {
		runtime.GOMAXPROCS(fit.cores) // free unless it changes
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now, total := time.Now(), cpuTime()
		fit.observe(float64(total-used) / float64(now.Sub(since)))
		since, used = now, total
	}
}

// A coreFit decides on the number of cores.
type coreFit struct{ cores, most, calm int }

// observe takes how many cores' worth of time the last interval used.
func (f *coreFit) observe(load float64) {
	half := (f.cores + 1) / 2
	switch {
	case load > busyShare*float64(f.cores):
		f.cores, f.calm = min(2*f.cores, f.most), 0
	case load > calmShare*float64(half):
		f.calm = 0
	case f.calm+1 < calmIntervals:
		f.calm++
	default:
		f.cores, f.calm = half, 0
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // cannot fail for this process
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
