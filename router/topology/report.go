package topology

import (
	"context"
	"log/slog"
	"math"

	"pgtandem/pipeline"
)

// announce logs what differs between two views, and calls OnChange.
func (c *Cluster) announce(old, view *View) {
	for i, n := range view.Nodes {
		was := NodeState{Problem: problemUnprobed}
		if i < len(old.Nodes) {
			was = old.Nodes[i]
		}
		log := c.log.With("node", c.watchers()[i].node.Name, "role", n.Role.String())
		level := slog.LevelInfo
		if n.Problem != "" {
			log, level = log.With("problem", n.Problem), slog.LevelWarn
		}
		switch {
		case n.Role != was.Role && (was.Problem == problemUnprobed || was.Problem == problemUnjudged):
			log.Log(context.Background(), level, "found node")
		case n.Role != was.Role:
			log.Log(context.Background(), level, "node changed role", "was", was.Role.String())
		case n.Problem == problemUnjudged || n.Problem == was.Problem:
		case n.Problem == problemTie || was.Problem == problemUnprobed:
			log.Warn("node is not usable")
		case n.Role == Primary && n.Problem != "" && n.Problem != problemStandIn:
			log.Error("the primary answers but cannot be watched, so a failover may go unnoticed")
		case n.Readable != was.Readable:
			if view.Primary < 0 {
				level = slog.LevelDebug // replicas that still stream keep overtaking each other
			}
			log.Log(context.Background(), level, "replica changed readability", "readable", n.Readable)
		}
	}
	if view.Primary < 0 && view.Settled && !c.opts.Config.ReadOnly && (old.Primary >= 0 || !old.Settled) {
		c.log.Warn("cluster has no usable primary")
	}
	if view.Peers != old.Peers {
		c.log.Info("presence of other appliances changed", "present", view.Peers)
	}
	for _, w := range c.watchers() {
		w.setGauges()
	}
	if c.opts.OnChange != nil && !view.routesLike(old) {
		c.opts.OnChange(old, view)
	}
}

// gauges returns the node's metrics by name. An unknown lag is NaN.
func (w *watcher) gauges() map[string]float64 {
	c := w.cluster
	var n NodeState
	if nodes := c.View().Nodes; w.index < len(nodes) {
		n = nodes[w.index]
	}
	seconds := math.NaN()
	if lag, known := c.Lag(w.index); known {
		seconds = lag.Seconds()
	}
	series := func(metric string, more ...string) string {
		return pipeline.Series(metric, append([]string{"cluster", c.opts.Config.Name, "node", w.node.Name}, more...)...)
	}
	gauges := map[string]float64{
		series("pgtandem_node_up"):              oneIf(n.Role != Down),
		series("pgtandem_node_readable"):        oneIf(n.Readable),
		series("pgtandem_node_lag_seconds"):     seconds,
		series("pgtandem_node_monitor_refused"): oneIf(c.monitorRefused(w.index)),
	}
	for _, role := range []Role{Down, Primary, Replica, Refused} {
		gauges[series("pgtandem_node_role", "role", role.String())] = oneIf(n.Role == role)
	}
	return gauges
}

func (c *Cluster) monitorRefused(node int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := &c.state.nodes[node]
	if n.problem != "" {
		return n.fault == faultRejected
	}
	return n.last.standIn
}

// setGauges looks the gauges up each time, because a node that this one
// replaces may still remove those of the same name.
func (w *watcher) setGauges() {
	if set := w.cluster.opts.Metrics; set != nil && !w.removed() {
		for name, value := range w.gauges() {
			set.GetOrCreateGauge(name, nil).Set(value)
		}
	}
}

func (w *watcher) dropGauges() {
	if set := w.cluster.opts.Metrics; set != nil {
		for name := range w.gauges() {
			set.UnregisterMetric(name)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
