package router

import (
	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/relay"
)

func (r *Router) publishGauges() {
	r.publishMemoryGauges()
	r.metrics.NewGauge("pgtandem_intake_turns", func() float64 { return float64(len(r.env.Intake)) })
	r.metrics.NewGauge("pgtandem_shape_cache_bytes", func() float64 {
		bytes, _ := r.classifier.CacheSize()
		return float64(bytes)
	})
	r.metrics.NewGauge("pgtandem_shape_cache_shapes", func() float64 {
		_, shapes := r.classifier.CacheSize()
		return float64(shapes)
	})
}

func (r *Router) publishMemoryGauges() {
	m := r.env.Memory
	r.metrics.NewGauge("pgtandem_memory_limit_bytes", func() float64 { return float64(m.Limit) })
	r.metrics.NewGauge("pgtandem_memory_waiting_requests", func() float64 {
		_, toRead := m.Messages.Usage()
		_, toParse := m.Parsing.Usage()
		return float64(toRead + toParse)
	})
	for use, bytes := range map[string]func() int{
		"statements":    m.Statements.Used,
		"notifications": m.Notifications.Used,
		"messages": func() int {
			used, _ := m.Messages.Usage()
			return max(0, used-m.Statements.Used()-m.Notifications.Used())
		},
		"parsing": func() int {
			used, _ := m.Parsing.Usage()
			return used
		},
	} {
		r.metrics.NewGauge(pipeline.Series("pgtandem_memory_used_bytes", "use", use), func() float64 { return float64(bytes()) })
	}
}

// publishNodeGauges goes by names, so a node that returns to the configuration
// goes on with the same series.
func (r *Router) publishNodeGauges(config *conf.Config) {
	for name, configured := range config.Clusters {
		for _, node := range configured.Nodes {
			gauge := func(metric string, pick func(relay.Occupancy) int, labels ...string) {
				r.metrics.GetOrCreateGauge(pipeline.Series(metric, append([]string{"cluster", name, "node", node.Name}, labels...)...), func() (sum float64) {
					for _, cl := range r.allClusters() {
						if cl.Name == name {
							occupancy, _ := cl.NodeUsage(node.Name)
							sum += float64(pick(occupancy))
						}
					}
					return sum
				})
			}
			gauge("pgtandem_server_connections", func(o relay.Occupancy) int { return o.Active }, "state", "active")
			gauge("pgtandem_server_connections", func(o relay.Occupancy) int { return o.Idle }, "state", "idle")
			gauge("pgtandem_queued_requests", func(o relay.Occupancy) int { return o.Queued })
		}
	}
}
