// Package memory finds how much memory the process may use, and shares that out.
package memory

import (
	"bytes"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// assumed is the memory of a machine that does not tell.
const assumed = 4 << 30

// Limit returns the bytes that the process may use: configured, unless that is 0,
// and otherwise the least that its cgroups, resource limits and machine allow.
func Limit(configured int) int {
	if configured > 0 {
		return configured
	}
	return found()
}

// found is taken once, since it depends on what the process has mapped so far.
var found = sync.OnceValue(func() int {
	return find(os.DirFS("/"), resourceLimit(syscall.RLIMIT_AS), resourceLimit(syscall.RLIMIT_DATA))
})

func resourceLimit(resource int) int {
	var l syscall.Rlimit
	if syscall.Getrlimit(resource, &l) != nil {
		return math.MaxInt
	}
	return int(min(l.Cur, math.MaxInt))
}

func find(root fs.FS, addressSpace, data int) int {
	machine := kilobytes(root, "proc/meminfo", "MemTotal:")
	if machine == 0 {
		machine = assumed
	}
	return min(machine, cgroupLimit(root),
		usable(addressSpace, kilobytes(root, "proc/self/status", "VmSize:")),
		usable(data, kilobytes(root, "proc/self/status", "VmData:")))
}

// usable returns how much memory fits under a limit on mappings. Such a limit also
// counts threads' stacks and the holes in the heap, which is never unmapped.
func usable(limit, mapped int) int {
	const least = 32 << 20
	return max(least, (limit-mapped)/4*3)
}

// cgroupLimit returns the lowest limit of the process's cgroup and those above it.
// In a container the mount may begin at any of them.
func cgroupLimit(root fs.FS) int {
	limit := math.MaxInt
	for line := range strings.Lines(read(root, "proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, files := "sys/fs/cgroup", []string{"memory.max", "memory.high"}
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, files = "sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}
		} else if controllers != "" {
			continue
		}
		for dir := path.Join("/", group); ; dir = path.Dir(dir) {
			for _, file := range files {
				if n, err := strconv.Atoi(read(root, path.Join(mount, dir, file))); err == nil && n > 0 {
					limit = min(limit, n)
				}
			}
			if dir == "/" {
				break
			}
		}
	}
	return limit
}

// kilobytes returns in bytes the value of a line such as "MemTotal: 1024 kB", or 0.
func kilobytes(root fs.FS, file, label string) int {
	for line := range strings.Lines(read(root, file)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == label {
			n, _ := strconv.Atoi(fields[1]) // 0 if it is no number
			return n << 10
		}
	}
	return 0
}

func read(root fs.FS, file string) string {
	text, _ := fs.ReadFile(root, file) // a file that is missing sets no limit
	return string(bytes.TrimSpace(text))
}
