package router

import (
	"strings"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/router/backend"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// stats are the router's metrics.
type stats struct {
	toReplica *metrics.Counter
	toPrimary [classify.Reasons]*metrics.Counter
	batchSize *metrics.PrometheusHistogram
	stalls    *metrics.Counter
	queueWait *metrics.PrometheusHistogram
	pinned    [len(pinKinds)]*metrics.Gauge
	pins      [len(pinKinds)]*metrics.Counter

	timeoutsBusy, timeoutsDown, pinsRefused, replays, moves, retries, serversLost, connectFailures *metrics.Counter
}

var secondBuckets = []float64{0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10}

func (r *Router) newStats(set *metrics.Set) *stats {
	s := &stats{
		toReplica:       set.NewCounter(labelled("pgtandem_routes_total", "target", "replica", "reason", classify.Read.String())),
		batchSize:       set.NewPrometheusHistogramExt("pgtandem_batch_size", []float64{2, 4, 8, 16, 32, 64}),
		stalls:          set.NewCounter("pgtandem_batch_stalls_total"),
		queueWait:       set.NewPrometheusHistogramExt("pgtandem_queue_wait_seconds", secondBuckets),
		timeoutsBusy:    set.NewCounter(labelled("pgtandem_queue_timeouts_total", "cause", "pool_busy")),
		timeoutsDown:    set.NewCounter(labelled("pgtandem_queue_timeouts_total", "cause", "server_down")),
		pinsRefused:     set.NewCounter("pgtandem_pins_refused_total"),
		replays:         set.NewCounter("pgtandem_setting_replays_total"),
		moves:           set.NewCounter("pgtandem_transaction_moves_total"),
		retries:         set.NewCounter("pgtandem_read_retries_total"),
		serversLost:     set.NewCounter("pgtandem_server_connections_lost_total"),
		connectFailures: set.NewCounter("pgtandem_server_connect_failures_total"),
	}
	for reason := range classify.Reasons {
		s.toPrimary[reason] = set.NewCounter(labelled("pgtandem_routes_total", "target", "primary", "reason", reason.String()))
	}
	for i, kind := range pinKinds {
		s.pinned[i] = set.NewGauge(labelled("pgtandem_pinned_clients", "reason", kind.label), nil)
		s.pins[i] = set.NewCounter(labelled("pgtandem_pins_total", "reason", kind.label))
	}
	set.NewGauge("pgtandem_shape_cache_bytes", func() float64 { return float64(r.classifier.Stats().Bytes) })
	set.NewGauge("pgtandem_shape_cache_shapes", func() float64 { return float64(r.classifier.Stats().Shapes) })
	for _, cl := range r.clusters {
		for _, n := range cl.nodes {
			gauge := func(name string, pick func(backend.Stats) int, labels ...string) {
				set.NewGauge(labelled(name, append([]string{"cluster", cl.config.Name, "node", n.Name}, labels...)...),
					func() float64 { return float64(r.sumPools(n, pick)) })
			}
			gauge("pgtandem_server_connections", func(s backend.Stats) int { return s.Open - s.Opening - s.Idle }, "state", "active")
			gauge("pgtandem_server_connections", func(s backend.Stats) int { return s.Idle }, "state", "idle")
			gauge("pgtandem_queued_requests", func(s backend.Stats) int { return s.Waiting })
		}
	}
	return s
}

func (r *Router) sumPools(n *node, pick func(backend.Stats) int) (sum int) {
	for _, g := range r.allGroups() {
		if n.index < len(g.pools) && g.pools[n.index].node == n {
			sum += pick(g.pools[n.index].Stats())
		}
	}
	return sum
}

func (s *stats) routed(to topology.Role, reason classify.Reason) {
	if to == primary {
		s.toPrimary[reason].Inc()
	} else {
		s.toReplica.Inc()
	}
}

func (s *stats) batched(reads int) { s.batchSize.Update(float64(reads)) }

func (s *stats) waited(d time.Duration) { s.queueWait.Update(d.Seconds()) }

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// labelled returns a metric's name with pairs of label and value.
func labelled(name string, pairs ...string) string {
	var labels []string
	for i := 0; i < len(pairs); i += 2 {
		labels = append(labels, pairs[i]+`="`+labelEscaper.Replace(pairs[i+1])+`"`)
	}
	return name + "{" + strings.Join(labels, ",") + "}"
}
