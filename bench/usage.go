package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processes holds the ids of processes whose use of the machine is measured.
type processes []int

// processesIn lists the members of the process groups.
func processesIn(groups []int) (processes, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	var found processes
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if group, err := syscall.Getpgid(pid); err == nil && slices.Contains(groups, group) {
			found = append(found, pid)
		}
	}
	return found, nil
}

type cpuReading struct {
	used time.Duration // user and system time of all threads
	at   time.Time
}

// cpu reads the processes' CPU clocks. The 10 ms ticks of /proc would round
// away the work of a proxy that spreads it over a thousand processes.
func (ps processes) cpu() (cpuReading, error) {
	var used time.Duration
	for _, pid := range ps {
		var t unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		if err := unix.ClockGettime(clock, &t); err != nil {
			return cpuReading{}, fmt.Errorf("process %d of the proxy is gone: %w", pid, err)
		}
		used += time.Duration(t.Nano())
	}
	return cpuReading{used, time.Now()}, nil
}

// memory returns the proportional set size, which counts a shared page once.
func (ps processes) memory() (int64, error) {
	var total int64
	for _, pid := range ps {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if err != nil {
			return 0, err
		}
		_, pss, _ := strings.Cut(string(rollup), "\nPss:")
		var kib int64
		if _, err := fmt.Sscan(pss, &kib); err != nil {
			return 0, fmt.Errorf("memory of process %d: %w", pid, err)
		}
		total += kib << 10
	}
	return total, nil
}
