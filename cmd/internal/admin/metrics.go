package admin

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"pgtandem/pipeline"

	"github.com/VictoriaMetrics/metrics"
)

// serveMetrics adds HELP and TYPE lines, which the library cannot supply. Each
// source writes a family's series together.
func (s *Server) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	var series bytes.Buffer
	s.o.Metrics.WritePrometheus(&series)
	s.derivedMetrics().WritePrometheus(&series)
	writeProcessFigures(&series)

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	var last family
	for line := range strings.Lines(series.String()) {
		if f, ok := familyOf[seriesName(line)]; ok && f != last {
			fmt.Fprintf(w, "# HELP %[1]s %[2]s\n# TYPE %[1]s %[3]s\n", prefix+f.name, f.help, f.kind)
			last = f
		}
		fmt.Fprint(w, line)
	}
}

// seriesName returns the name with which a line of Prometheus text begins.
func seriesName(line string) string { return line[:max(0, strings.IndexAny(line, "{ "))] }

// writeProcessFigures publishes those of the library's figures that families lists.
func writeProcessFigures(w io.Writer) {
	var all bytes.Buffer
	metrics.WriteProcessMetrics(&all)
	metrics.WriteFDMetrics(&all)
	for line := range strings.Lines(all.String()) {
		if _, ok := familyOf[prefix+seriesName(line)]; ok {
			fmt.Fprint(w, prefix, line)
		}
	}
}

// derivedMetrics returns the gauges that follow from the configuration and the
// router's reports. They are made anew each time, so none outlives its block.
func (s *Server) derivedMetrics() *metrics.Set {
	set, snap := metrics.NewSet(), s.snapshot()
	put := func(name string, value float64, labelValues ...string) {
		var pairs []string
		for i, label := range strings.Fields(familyOf[prefix+name].labels) {
			pairs = append(pairs, label, labelValues[i])
		}
		set.GetOrCreateGauge(pipeline.Series(prefix+name, pairs...), nil).Set(value)
	}
	put("build_info", 1, s.o.Version, runtime.Version())
	put("ready", oneIf(s.o.Ready() == nil))
	put("clients_limit", float64(snap.config.Front.MaxClients))
	headless := withoutPrimary(snap.config, snap.nodes)
	for _, n := range snap.nodes {
		if cl := snap.config.Clusters[n.Cluster]; cl != nil && !cl.ReadOnly {
			put("cluster_primary_present", oneIf(!slices.Contains(headless, n.Cluster)), n.Cluster)
		}
		put("node_drained", oneIf(n.Drained), n.Cluster, n.Name)
		put("server_connections_limit", float64(n.MaxConnections), n.Cluster, n.Name)
	}
	for name := range snap.config.Databases {
		b := snap.block(name)
		put("database_clients", float64(b.clients), name)
		put("database_waiting_clients", float64(b.waiting), name)
		put("database_longest_wait_seconds", b.longestWait.Seconds(), name)
		put("database_pool_saturation_ratio", b.saturation, name)
		put("database_paused", oneIf(b.paused), name)
		put("database_disabled", oneIf(b.disabled), name)
	}
	return set
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
