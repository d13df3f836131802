package relay

import (
	"github.com/VictoriaMetrics/metrics"

	"pgtandem/pipeline"
	"pgtandem/router/autoprepare"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
	"pgtandem/router/session"
)

// Stats are the metrics of clients and servers.
type Stats struct {
	set *metrics.Set

	toReplica   *metrics.Counter
	toPrimary   [classify.Reasons]*metrics.Counter
	autoPrepare [autoprepare.Outcomes]*metrics.Counter // nil for those that are not counted
	batchSize   *metrics.PrometheusHistogram
	stalls      *metrics.Counter
	queueWait   *metrics.PrometheusHistogram
	turnTime    *metrics.PrometheusHistogram
	pinned      map[string]*metrics.Gauge   // by label
	pins        map[string]*metrics.Counter // likewise

	memoryRefusals, tableReadsOnReplicas, tableReadsOnPrimary *metrics.Counter

	timeoutsBusy, timeoutsDown, pinsRefused, replays, moves, retries, serversLost, connectFailures, panics *metrics.Counter
	unprovedTurns                                                                                          *metrics.Counter
}

// secondBuckets reach from a turn on loopback to a wait for a failover.
var secondBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}

// NewStats adds the metrics to set.
func NewStats(set *metrics.Set) *Stats {
	s := &Stats{
		set:             set,
		toReplica:       set.NewCounter(pipeline.Series("pgtandem_routes_total", "target", "replica", "reason", classify.Read.String())),
		batchSize:       set.NewPrometheusHistogramExt("pgtandem_batch_size", []float64{2, 4, 8, 16, 32, 64}),
		stalls:          set.NewCounter("pgtandem_batch_stalls_total"),
		queueWait:       set.NewPrometheusHistogramExt("pgtandem_queue_wait_seconds", secondBuckets),
		turnTime:        set.NewPrometheusHistogramExt("pgtandem_turn_seconds", secondBuckets),
		timeoutsBusy:    set.NewCounter(pipeline.Series("pgtandem_queue_timeouts_total", "cause", "pool_busy")),
		timeoutsDown:    set.NewCounter(pipeline.Series("pgtandem_queue_timeouts_total", "cause", "server_down")),
		pinsRefused:     set.NewCounter("pgtandem_pins_refused_total"),
		memoryRefusals:  set.NewCounter("pgtandem_memory_refusals_total"),
		panics:          set.GetOrCreateCounter("pgtandem_client_panics_total"),
		unprovedTurns:   set.NewCounter("pgtandem_unproved_turns_total"),
		replays:         set.NewCounter("pgtandem_setting_replays_total"),
		moves:           set.NewCounter("pgtandem_transaction_moves_total"),
		retries:         set.NewCounter("pgtandem_read_retries_total"),
		serversLost:     set.NewCounter("pgtandem_server_connections_lost_total"),
		connectFailures: set.NewCounter("pgtandem_server_connect_failures_total"),
	}
	s.tableReadsOnReplicas = set.NewCounter(pipeline.Series("pgtandem_table_reads_total", "target", "replica"))
	s.tableReadsOnPrimary = set.NewCounter(pipeline.Series("pgtandem_table_reads_total", "target", "primary"))
	for reason := range classify.Reasons {
		s.toPrimary[reason] = set.NewCounter(pipeline.Series("pgtandem_routes_total", "target", "primary", "reason", reason.String()))
	}
	for outcome := range autoprepare.Outcomes {
		if outcome != autoprepare.NotHot && outcome != autoprepare.Off {
			s.autoPrepare[outcome] = set.NewCounter(pipeline.Series("pgtandem_auto_prepare_total", "outcome", outcome.String()))
		}
	}
	s.pinned, s.pins = map[string]*metrics.Gauge{}, map[string]*metrics.Counter{}
	for label := range session.AllPins.Labels() {
		s.pinned[label] = set.NewGauge(pipeline.Series("pgtandem_pinned_clients", "reason", label), nil)
		s.pins[label] = set.NewCounter(pipeline.Series("pgtandem_pins_total", "reason", label))
	}
	return s
}

// nodeTurns returns a node's count of turns. A node that returns to the
// configuration goes on with the same one.
func (s *Stats) nodeTurns(n *cluster.Node) *metrics.Counter {
	return s.set.GetOrCreateCounter(pipeline.Series("pgtandem_node_turns_total", "cluster", n.ClusterName(), "node", n.Config().Name))
}

func (s *Stats) pinsChanged(was, now session.Pins) {
	for label := range (now &^ was).Labels() {
		s.pinned[label].Inc()
		s.pins[label].Inc()
	}
	for label := range (was &^ now).Labels() {
		s.pinned[label].Dec()
	}
}
