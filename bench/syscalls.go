package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tracepointFile is there once tracefs is mounted, and usually only root may read it.
const tracepointFile = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id"

// callCounters are the kernel's counters of system calls, one for each thread.
type callCounters []*os.File

// countSystemCalls starts counting for all threads, and for those that they
// start later. It fails where the kernel does not allow that.
func (ps processes) countSystemCalls() (counters callCounters, err error) {
	if len(ps) == 0 {
		return nil, nil
	}
	text, err := os.ReadFile(tracepointFile)
	if err != nil {
		return nil, err
	}
	event := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Bits: unix.PerfBitInherit}
	event.Size = uint32(unsafe.Sizeof(event))
	if event.Config, err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err != nil {
		return nil, err
	}
	threads, err := ps.threads()
	if err != nil {
		return nil, err
	}
	for _, thread := range threads {
		fd, err := unix.PerfEventOpen(&event, thread, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if errors.Is(err, unix.ESRCH) { // it has ended
			continue
		}
		if err != nil {
			counters.close()
			return nil, fmt.Errorf("perf_event_open: %w", err)
		}
		counters = append(counters, os.NewFile(uintptr(fd), "counter"))
	}
	return counters, nil
}

func (ps processes) threads() ([]int, error) {
	var threads []int
	for _, pid := range ps {
		entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			thread, err := strconv.Atoi(entry.Name())
			if err != nil {
				return nil, err
			}
			threads = append(threads, thread)
		}
	}
	return threads, nil
}

func (counters callCounters) total() (int64, error) {
	var total int64
	for _, counter := range counters {
		var count int64
		if err := binary.Read(counter, binary.NativeEndian, &count); err != nil {
			return 0, err
		}
		total += count
	}
	return total, nil
}

func (counters callCounters) close() {
	for _, counter := range counters {
		counter.Close()
	}
}
