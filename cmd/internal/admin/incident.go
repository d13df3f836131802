package admin

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/router/relay"
)

// This file decides what the status page says is wrong, and whom it blames.

const (
	// The page is red for this many points after a request has timed out, and amber for the rest of its history.
	redPoints = 10
	// longTime is how long a request must wait to turn the page amber, and a client keep a connection to be listed.
	longTime   = time.Second
	topHolders = 20
)

// Health is the verdict at the top of the page.
type Health struct {
	State  string
	Colour string // a class in status.css
	Alarms []string
	// Warnings are less urgent than Alarms.
	Warnings []string
}

func judge(notReady error, snap *snapshot, points []point) Health {
	h := Health{State: "ready", Colour: "ok", Warnings: warnings(snap)}
	if _, longest := snap.waiting(); longest >= longTime {
		h.State, h.Warnings = "queueing", append(h.Warnings, fmt.Sprintf("Requests are waiting for a server, the longest for %s.", seconds(longest.Seconds())))
	}
	var timeouts float64
	last := -1
	for i, p := range points {
		if p.timeouts > 0 {
			timeouts, last = timeouts+math.Round(p.timeouts*sampleInterval.Seconds()), i
		}
	}
	text := fmt.Sprintf("Requests have timed out waiting for a server (%s in the last %s).", number(timeouts), age(time.Duration(len(points))*sampleInterval))
	if ago := len(points) - 1 - last; last >= 0 && ago < redPoints {
		h.State, h.Alarms = "timing out", []string{text}
	} else if last >= 0 {
		h.Warnings = append(h.Warnings, fmt.Sprintf("%s The latest did so %s ago.", text, age(time.Duration(ago)*sampleInterval)))
	}
	if notReady != nil {
		h.State, h.Alarms = "not ready", append(strings.Split("Not ready: "+notReady.Error(), "\n"), h.Alarms...)
	}
	if h.Alarms != nil {
		h.Colour = "down"
	} else if h.Warnings != nil {
		h.Colour = "warn"
	}
	return h
}

func warnings(snap *snapshot) (texts []string) {
	for _, cluster := range withoutPrimary(snap.config, snap.nodes) {
		texts = append(texts, fmt.Sprintf("Cluster %s has no primary.", cluster))
	}
	if snap.pausedAll {
		texts = append(texts, "All databases are paused.")
	}
	for _, d := range snap.databases {
		if d.Paused && !snap.pausedAll {
			texts = append(texts, fmt.Sprintf("Database %s is paused.", d.Name))
		}
		if d.Disabled {
			texts = append(texts, fmt.Sprintf("Database %s refuses new clients.", d.Name))
		}
	}
	return texts
}

// holders returns the clients that have kept a server connection for long, and how many more there are.
// Those that block others come first, and idle sessions last.
func holders(clients []relay.Doing) (top []relay.Doing, more int) {
	for _, d := range clients {
		if d.Holding >= longTime || d.Blocks > 0 {
			top = append(top, d)
		}
	}
	slices.SortStableFunc(top, func(a, b relay.Doing) int {
		return cmp.Or(b.Blocks-a.Blocks, cmp.Compare(b.Transaction, a.Transaction))
	})
	return top[:min(len(top), topHolders)], max(0, len(top)-topHolders)
}

func applianceName(config *conf.Config) string {
	host, _ := os.Hostname() // the page can do without
	return cmp.Or(config.Admin.Name, host)
}
