package admin

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"pgtandem/router"
)

const (
	sampleInterval = time.Second
	historyLength  = 300
)

// A reading holds the series of the metrics, in the order of their export.
type reading []series

type series struct {
	name, labels string // the name without the prefix
	value        float64
}

func (s *Server) read() (r reading) {
	var text strings.Builder
	s.o.Metrics.WritePrometheus(&text)
	for line := range strings.Lines(text.String()) {
		name, space := seriesName(line), strings.LastIndexByte(line, ' ')
		if value, err := strconv.ParseFloat(strings.TrimSpace(line[space+1:]), 64); err == nil {
			r = append(r, series{strings.TrimPrefix(name, prefix), line[len(name):space], value})
		}
	}
	return r
}

// label returns the value of a label that needs no escapes, or "".
func (s series) label(name string) string {
	_, rest, _ := strings.Cut(s.labels, name+`="`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}

// sum adds up the series of a name whose labels hold the given text.
func (r reading) sum(name, labels string) (total float64) {
	for _, s := range r {
		if s.name == name && strings.Contains(s.labels, labels) {
			total += s.value
		}
	}
	return total
}

// A bucket counts the observations up to a bound.
type bucket struct{ bound, count float64 }

// bucketsSince returns what a histogram has observed since an earlier reading.
func (r reading) bucketsSince(before reading, name string) (buckets []bucket) {
	for _, s := range r {
		if s.name == name+"_bucket" {
			bound, _ := strconv.ParseFloat(s.label("le"), 64) // the library wrote it
			buckets = append(buckets, bucket{bound, s.value - before.sum(s.name, s.labels)})
		}
	}
	return buckets
}

// quantile interpolates as Prometheus does. Without observations it is NaN.
func quantile(q float64, buckets []bucket) float64 {
	var below bucket
	for _, b := range buckets {
		if rank := q * buckets[len(buckets)-1].count; rank > 0 && b.count >= rank {
			if math.IsInf(b.bound, 1) {
				return below.bound
			}
			return below.bound + (b.bound-below.bound)*(rank-below.count)/(b.count-below.count)
		}
		below = b
	}
	return math.NaN()
}

type nodeName struct{ cluster, node string }

// A sample is what the appliance's counters and gauges said at one moment.
type sample struct {
	at          time.Time
	metrics     reading
	nodes       []router.NodeReport
	waiting     int           // requests
	longestWait time.Duration // of those
}

// A point describes the time between two samples. Rates are per second, times
// are in seconds, and what is unknown is NaN.
type point struct {
	toPrimary, toReplicas  float64
	waitMedian, wait99     float64
	longestWait, timeouts  float64
	tableReads, onReplicas float64 // the second are among the first
	clients, queued        float64
	turns, lag             map[nodeName]float64 // lag only of replicas
}

func between(a, b sample) point {
	seconds := b.at.Sub(a.at).Seconds()
	rate := func(name, labels string) float64 {
		return (b.metrics.sum(name, labels) - a.metrics.sum(name, labels)) / seconds
	}
	waits := b.metrics.bucketsSince(a.metrics, "queue_wait_seconds")
	p := point{
		toPrimary: rate("routes_total", `target="primary"`), toReplicas: rate("routes_total", `target="replica"`),
		tableReads: rate("table_reads_total", ""), onReplicas: rate("table_reads_total", `target="replica"`),
		longestWait: b.longestWait.Seconds(), timeouts: rate("queue_timeouts_total", ""),
		waitMedian: quantile(0.5, waits), wait99: quantile(0.99, waits),
		clients: b.metrics.sum("clients_connected", ""), queued: float64(b.waiting),
		turns: map[nodeName]float64{}, lag: map[nodeName]float64{},
	}
	for _, n := range b.nodes {
		name := nodeName{n.Cluster, n.Name}
		if i := slices.IndexFunc(a.nodes, func(m router.NodeReport) bool { return name == nodeName{m.Cluster, m.Name} }); i >= 0 {
			p.turns[name] = float64(n.Turns-a.nodes[i].Turns) / seconds
		}
		if n.Role == "replica" && n.LagKnown {
			p.lag[name] = n.Lag.Seconds()
		}
	}
	return p
}

// A history keeps the latest historyLength points.
type history struct {
	mu     sync.Mutex
	points []point
}

func (h *history) add(p point) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.points = append(h.points[max(0, len(h.points)+1-historyLength):], p)
}

func (h *history) all() []point {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.points)
}

// record fills the history until ctx ends. It locks clients only while requests are waiting.
func (s *Server) record(ctx context.Context) {
	take := func() sample {
		now := sample{at: time.Now(), metrics: s.read(), nodes: s.o.Router.Nodes()}
		if s.o.Router.HasWaiting() {
			now.waiting, now.longestWait = s.snapshot().waiting()
		}
		return now
	}
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for last := take(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			next := take()
			s.history.add(between(last, next))
			last = next
		}
	}
}
