package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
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

// cpuDuring returns the user and system time that all threads used while f ran,
// and how long that was.
func (ps processes) cpuDuring(f func() error) (used, elapsed time.Duration, err error) {
	before, err := ps.cpu()
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if err := f(); err != nil {
		return 0, 0, err
	}
	elapsed = time.Since(start)
	after, err := ps.cpu()
	return after - before, elapsed, err
}

// cpu reads the processes' CPU clocks. The 10 ms ticks of /proc would round
// away the work of a proxy that spreads it over a thousand processes.
func (ps processes) cpu() (time.Duration, error) {
	var used time.Duration
	for _, pid := range ps {
		var t unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		if err := unix.ClockGettime(clock, &t); err != nil {
			return 0, fmt.Errorf("process %d is gone: %w", pid, err)
		}
		used += time.Duration(t.Nano())
	}
	return used, nil
}

// resetPeak makes the peak resident size start again from the present one,
// which it returns.
func (ps processes) resetPeak() (int64, error) {
	for _, pid := range ps {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0); err != nil {
			return 0, err
		}
	}
	return ps.peak()
}

func (ps processes) peak() (int64, error) { return ps.sum("status", "VmHWM") }

// memory returns the proportional set size, which counts a shared page once.
func (ps processes) memory() (int64, error) { return ps.sum("smaps_rollup", "Pss") }

// sum adds up, in bytes, a field of a file in each process's directory.
func (ps processes) sum(file, field string) (int64, error) {
	var total int64
	for _, pid := range ps {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		if err != nil {
			return 0, err
		}
		var kib int64
		if _, err := fmt.Sscan(procField(text, field), &kib); err != nil {
			return 0, fmt.Errorf("memory of process %d: %w", pid, err)
		}
		total += kib << 10
	}
	return total, nil
}

// procField returns the first value of a name in lines of "name: value".
func procField(text []byte, name string) string {
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// hardware describes this machine, as far as it tells.
func hardware() string {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	memory, _ := os.ReadFile("/proc/meminfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	var kib float64
	_, _ = fmt.Sscan(procField(memory, "MemTotal"), &kib)
	release := regexp.MustCompile(`^\d+\.\d+`).Find(kernel)
	return fmt.Sprintf("%d cores of %s, %.0f GiB of memory, Linux %s",
		runtime.NumCPU(), cmp.Or(procField(cpus, "model name"), runtime.GOARCH), kib/(1<<20), release)
}
