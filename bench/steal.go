package main

import (
	"fmt"
	"os"
)

// maxSteal is the percentage of steal above which a run is marked as disturbed.
const maxSteal = 2

// cpuTicks is the time of all cores since boot, and the part of it in which a
// hypervisor ran something else though this machine had work to do.
type cpuTicks struct{ all, stolen int64 }

// readTicks returns zeros where the machine does not tell.
func readTicks() cpuTicks {
	stat, _ := os.ReadFile("/proc/stat")
	return parseTicks(string(stat))
}

// parseTicks leaves out the guests' columns, which the users' already include.
func parseTicks(stat string) cpuTicks {
	var user, nice, system, idle, wait, irq, softIRQ, stolen int64
	if _, err := fmt.Sscanf(stat, "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &wait, &irq, &softIRQ, &stolen); err != nil {
		return cpuTicks{}
	}
	return cpuTicks{user + nice + system + idle + wait + irq + softIRQ + stolen, stolen}
}

// stealSince returns a percentage of all cores' time.
func (t cpuTicks) stealSince(before cpuTicks) float64 {
	return 100 * float64(t.stolen-before.stolen) / float64(max(1, t.all-before.all))
}

func (s sample) disturbed() bool { return s[steal] > maxSteal }
