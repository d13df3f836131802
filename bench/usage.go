package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// clockTick is the unit of CPU time in /proc, on every Linux that Go supports.
const clockTick = 10 * time.Millisecond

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

func (ps processes) cpu() (cpuReading, error) {
	start := time.Now()
	var used time.Duration
	for _, pid := range ps {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return cpuReading{}, fmt.Errorf("a process of the proxy ended: %w", err)
		}
		// The name, in parentheses, may hold spaces. After it, utime is twelfth.
		for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[11:13] {
			ticks, err := strconv.Atoi(field)
			if err != nil {
				return cpuReading{}, err
			}
			used += time.Duration(ticks) * clockTick
		}
	}
	// Reading a thousand processes on a busy machine takes a while.
	return cpuReading{used, start.Add(time.Since(start) / 2)}, nil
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
