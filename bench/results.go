package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A figure is something that a run measures. Its value is its key in the JSON.
type figure string

const (
	tps        figure = "tps"
	rate       figure = "mb_per_s"
	perClient  figure = "kib_per_client"
	loginTime  figure = "all_logins_ms"
	refused    figure = "refused"
	pause      figure = "worst_pause_ms"
	p50        figure = "p50_ms"
	p99        figure = "p99_ms"
	cpu        figure = "proxy_cpu_us" // per transaction
	loadCPU    figure = "driver_cpu_us"
	idleCPU    figure = "idle_cpu_percent" // of one core
	resident   figure = "proxy_memory_mib"
	growth     figure = "peak_growth_mb"
	shapeCache figure = "shape_cache_mib"
	tupleTime  figure = "latency_per_tuple_us"
	tupleCPU   figure = "proxy_cpu_per_tuple_us"
	onReplicas figure = "reads_on_replicas_percent"

	totalTime   figure = "total_ms"
	connections figure = "peak_server_connections"
	lookUpCPU   figure = "look_up_cpu_percent" // of one core of the primary
	coldStart   figure = "database_first_statement_ms"
	// How much longer a tenant's first statement takes than its second.
	firstP50   figure = "first_statement_extra_p50_ms"
	firstP99   figure = "first_statement_extra_p99_ms"
	firstWorst figure = "first_statement_extra_worst_ms"

	// Counts per transaction. The first three are of connections that serve clients.
	statements   figure = "server_statements"
	added        figure = "added_statements" // beyond the clients' own
	serverWrites figure = "server_writes"
	probes       figure = "background_statements" // of monitors and catalog look-ups
	systemCalls  figure = "proxy_system_calls"

	heldFor   figure = "delay_under_load_ms"
	addedTrip figure = "delay_at_rest_ms"
	steal     figure = "steal_percent" // of all cores
)

// figures is in the order of the columns. The first that a run has is its main one.
var figures = []struct {
	figure
	title, unit string
}{
	{tps, "throughput", "tps"},
	{rate, "rate", "MB/s"},
	{statements, "statements", ""},
	{added, "added statements", ""},
	{serverWrites, "writes to servers", ""},
	{probes, "background statements", ""},
	{systemCalls, "system calls", ""},
	{perClient, "memory per client", "KiB"},
	{loginTime, "time for all", "ms"},
	{totalTime, "total time", "ms"},
	{connections, "server connections", ""},
	{firstP50, "first statement's delay, p50", "ms"},
	{firstP99, "first statement's delay, p99", "ms"},
	{firstWorst, "first statement's delay, worst", "ms"},
	{coldStart, "database's first statement", "ms"},
	{lookUpCPU, "look-ups' share of a core", "%"},
	{refused, "refused", ""},
	{pause, "worst pause of running clients", "ms"},
	{p50, "p50", "ms"},
	{p99, "p99", "ms"},
	{cpu, "proxy CPU", "µs"},
	{loadCPU, "driver CPU", "µs"},
	{idleCPU, "share of a core", "%"},
	{resident, "memory", "MiB"},
	{growth, "peak memory growth", "MB"},
	{shapeCache, "shape cache", "MiB"},
	{tupleTime, "latency per tuple", "µs"},
	{tupleCPU, "proxy CPU per tuple", "µs"},
	{onReplicas, "reads on replicas", "%"},
	{heldFor, "delay under load", "ms"},
	{addedTrip, "delay at rest", "ms"},
	{steal, "steal", "%"},
}

func (f figure) names() (title, unit string) {
	for _, row := range figures {
		if row.figure == f {
			return row.title, row.unit
		}
	}
	return string(f), ""
}

func (f figure) format(value float64) string {
	_, unit := f.names()
	if unit != "" && unit != "%" {
		unit = " " + unit
	}
	return formatNumber(value) + unit
}

// formatNumber gives whole numbers from 100, and three digits below.
func formatNumber(value float64) string {
	if math.Abs(value) < 100 {
		rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64) // it is a number
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	text := fmt.Sprintf("%.0f", value)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// A sample is what one run measured. It lacks what could not be measured.
type sample map[figure]float64

func (s sample) figures() []figure {
	var found []figure
	for _, row := range figures {
		if _, ok := s[row.figure]; ok {
			found = append(found, row.figure)
		}
	}
	return found
}

// An outcome is a contender's runs of one workload. A failure ends them.
type outcome struct {
	Contender string   `json:"contender"`
	Clients   int      `json:"clients"`
	Samples   []sample `json:"samples"`
	Failure   string   `json:"failure,omitempty"`
	// Disturbed lists the rounds, from 1, in which steal was above maxSteal.
	Disturbed []int `json:"disturbed_rounds,omitempty"`
}

func (o *outcome) add(s sample) {
	o.Samples = append(o.Samples, s)
	if s.disturbed() {
		o.Disturbed = append(o.Disturbed, len(o.Samples))
	}
}

func (o *outcome) fail(err error) { o.Failure, _, _ = strings.Cut(err.Error(), "\n") }

// A spread sums up a figure over the rounds.
type spread struct{ low, median, high float64 }

// spread is false if the figure was not measured, or a run failed.
func (o outcome) spread(f figure) (spread, bool) {
	var values []float64
	for _, s := range o.Samples {
		if value, ok := s[f]; ok {
			values = append(values, value)
		}
	}
	n := len(values)
	if n == 0 || o.Failure != "" {
		return spread{}, false
	}
	slices.Sort(values)
	return spread{values[0], (values[(n-1)/2] + values[n/2]) / 2, values[n-1]}, true
}

// A setup says how a workload was measured.
type setup struct {
	Date     string   `json:"date"`
	Hardware string   `json:"hardware"`
	Versions []string `json:"versions"`
	Settings string   `json:"settings"`
	Command  string   `json:"command"`
}

// A result is one contest. It has a setup of its own, since results are merged.
type result struct {
	Name     string    `json:"name"`
	About    string    `json:"about"`
	Setup    setup     `json:"setup"`
	Steal    float64   `json:"steal_percent"` // over all runs and the time between them
	Outcomes []outcome `json:"outcomes"`
}

// outcome is empty if the contender did not take part.
func (r result) outcome(contender string) outcome {
	for _, o := range r.Outcomes {
		if o.Contender == contender {
			return o
		}
	}
	return outcome{}
}

type results struct {
	Workloads []result `json:"workloads"`
}

// put replaces any result of the same name, and keeps the workloads' order.
func (all *results) put(r result) {
	all.Workloads = append(slices.DeleteFunc(all.Workloads, func(old result) bool { return old.Name == r.Name }), r)
	place := func(r result) int {
		return slices.IndexFunc(workloads, func(w workload) bool { return w.name == r.Name })
	}
	slices.SortStableFunc(all.Workloads, func(a, b result) int { return cmp.Compare(place(a), place(b)) })
}

func (all *results) mergeFile(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var more results
	if err := json.Unmarshal(text, &more); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if len(more.Workloads) == 0 {
		return fmt.Errorf("%s holds no results of this program", file)
	}
	for _, r := range more.Workloads {
		all.put(r)
	}
	return nil
}

// checkOutputs finds a wrong path before the measuring rather than after it.
func (o *options) checkOutputs() error {
	for _, file := range []string{o.json, o.markdown, o.svg} {
		if file == "" {
			continue
		}
		if info, err := os.Stat(filepath.Dir(file)); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write %s: its directory does not exist", file)
		}
	}
	return nil
}

// save writes the files that were asked for.
func (o *options) save(all *results) error {
	text, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	return errors.Join(replaceFile(o.json, string(text)+"\n"), replaceFile(o.markdown, markdown(all)), replaceFile(o.svg, chart(all)))
}

// replaceFile never leaves half a file, since the old one may be the only copy
// of merged results.
func replaceFile(file, text string) error {
	if file == "" {
		return nil
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() { // such as /dev/stdout
		return os.WriteFile(file, []byte(text), 0o644)
	}
	temporary := fmt.Sprintf("%s.%d.tmp", file, os.Getpid())
	if err := os.WriteFile(temporary, []byte(text), 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, file)
}
