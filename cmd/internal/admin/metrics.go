package admin

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/VictoriaMetrics/metrics"
)

// processFigures are those of the library's process and runtime figures that
// help to size an appliance, with their types. Only Linux has them all.
var processFigures = map[string]string{
	"process_cpu_seconds_total":     "counter",
	"process_resident_memory_bytes": "gauge",
	"process_start_time_seconds":    "gauge",
	"process_open_fds":              "gauge",
	"process_max_fds":               "gauge",
	"go_goroutines":                 "gauge",
	"go_threads":                    "gauge",
	"go_gomaxprocs":                 "gauge",
	"go_gc_cpu_seconds_total":       "counter",
	"go_memstats_heap_inuse_bytes":  "gauge",
	"go_memstats_stack_inuse_bytes": "gauge",
	"go_memstats_alloc_bytes_total": "counter",
	"go_memstats_mallocs_total":     "counter",
}

func metricsHandler(set *metrics.Set) http.HandlerFunc {
	metrics.ExposeMetadata(true) // TYPE lines; the library has only this global switch
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		set.WritePrometheus(w)
		writeProcessFigures(w)
	}
}

// writeProcessFigures publishes processFigures under the prefix pgtandem_.
func writeProcessFigures(w io.Writer) {
	var all bytes.Buffer
	metrics.WriteProcessMetrics(&all)
	metrics.WriteFDMetrics(&all)
	for line := range strings.Lines(all.String()) {
		name, _, _ := strings.Cut(line, " ")
		if kind, ok := processFigures[name]; ok {
			fmt.Fprintf(w, "# HELP pgtandem_%[1]s\n# TYPE pgtandem_%[1]s %[2]s\npgtandem_%[3]s", name, kind, line)
		}
	}
}
