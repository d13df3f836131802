package router

import (
	"slices"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/pipeline"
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
	turnTime  *metrics.PrometheusHistogram
	pinned    [len(pinKinds)]*metrics.Gauge
	pins      [len(pinKinds)]*metrics.Counter

	timeoutsBusy, timeoutsDown, pinsRefused, replays, moves, retries, serversLost, connectFailures, panics *metrics.Counter
}

// secondBuckets reach from a turn on loopback to a wait for a failover.
var secondBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}

func (r *Router) newStats(set *metrics.Set) *stats {
	s := &stats{
		toReplica:       set.NewCounter(pipeline.Series("pgtandem_routes_total", "target", "replica", "reason", classify.Read.String())),
		batchSize:       set.NewPrometheusHistogramExt("pgtandem_batch_size", []float64{2, 4, 8, 16, 32, 64}),
		stalls:          set.NewCounter("pgtandem_batch_stalls_total"),
		queueWait:       set.NewPrometheusHistogramExt("pgtandem_queue_wait_seconds", secondBuckets),
		turnTime:        set.NewPrometheusHistogramExt("pgtandem_turn_seconds", secondBuckets),
		timeoutsBusy:    set.NewCounter(pipeline.Series("pgtandem_queue_timeouts_total", "cause", "pool_busy")),
		timeoutsDown:    set.NewCounter(pipeline.Series("pgtandem_queue_timeouts_total", "cause", "server_down")),
		pinsRefused:     set.NewCounter("pgtandem_pins_refused_total"),
		panics:          set.GetOrCreateCounter("pgtandem_client_panics_total"),
		replays:         set.NewCounter("pgtandem_setting_replays_total"),
		moves:           set.NewCounter("pgtandem_transaction_moves_total"),
		retries:         set.NewCounter("pgtandem_read_retries_total"),
		serversLost:     set.NewCounter("pgtandem_server_connections_lost_total"),
		connectFailures: set.NewCounter("pgtandem_server_connect_failures_total"),
	}
	for reason := range classify.Reasons {
		s.toPrimary[reason] = set.NewCounter(pipeline.Series("pgtandem_routes_total", "target", "primary", "reason", reason.String()))
	}
	for i, kind := range pinKinds {
		s.pinned[i] = set.NewGauge(pipeline.Series("pgtandem_pinned_clients", "reason", kind.label), nil)
		s.pins[i] = set.NewCounter(pipeline.Series("pgtandem_pins_total", "reason", kind.label))
	}
	set.NewGauge("pgtandem_intake_turns", func() float64 { return float64(len(r.intake)) })
	set.NewGauge("pgtandem_shape_cache_bytes", func() float64 { return float64(r.classifier.Stats().Bytes) })
	set.NewGauge("pgtandem_shape_cache_shapes", func() float64 { return float64(r.classifier.Stats().Shapes) })
	return s
}

// nodeStats publishes a node's gauges, and returns its count of turns. A node
// that returns to the configuration goes on with the same metrics.
func (r *Router) nodeStats(cluster, node string) *metrics.Counter {
	labels := []string{"cluster", cluster, "node", node}
	gauge := func(name string, pick func(backend.Stats) int, more ...string) {
		r.metrics.GetOrCreateGauge(pipeline.Series(name, slices.Concat(labels, more)...), func() (sum float64) {
			for _, g := range r.allGroups() {
				for _, p := range g.pools() {
					if g.cluster.name == cluster && p.node.config().Name == node {
						sum += float64(pick(p.Stats()))
					}
				}
			}
			return sum
		})
	}
	gauge("pgtandem_server_connections", func(s backend.Stats) int { return s.Open - s.Opening - s.Idle }, "state", "active")
	gauge("pgtandem_server_connections", func(s backend.Stats) int { return s.Idle }, "state", "idle")
	gauge("pgtandem_queued_requests", func(s backend.Stats) int { return s.Waiting })
	return r.metrics.GetOrCreateCounter(pipeline.Series("pgtandem_node_turns_total", labels...))
}

func (s *stats) routed(to topology.Role, reason classify.Reason) {
	if to == primary {
		s.toPrimary[reason].Inc()
	} else {
		s.toReplica.Inc()
	}
}

func (s *stats) batched(reads int) { s.batchSize.Update(float64(reads)) }
