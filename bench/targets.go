package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A target is one line of the summary: a figure of pgtandem's, or its ratio to
// another, and the bound that it should keep.
type target struct {
	workload  string
	figure    figure
	contender string // pgtandem unless set
	// The figure is divided by a peer's on the same workload, or by the highest
	// that the contender has on the workloads that match a pattern.
	peer, pattern string
	bound         bound
	worst         bool // judge the highest round in place of the median
}

// A bound without words only reports its figure.
type bound struct {
	words string
	limit float64
	holds func(value, limit float64) bool
}

func atLeast(limit float64) bound {
	return bound{"at least", limit, func(v, l float64) bool { return v >= l }}
}
func atMost(limit float64) bound {
	return bound{"at most", limit, func(v, l float64) bool { return v <= l }}
}
func under(limit float64) bound {
	return bound{"under", limit, func(v, l float64) bool { return v < l }}
}

func targets() []target {
	faster := func(workload, peer string, times float64) target {
		return target{workload: workload, figure: tps, peer: peer, bound: atLeast(times)}
	}
	beside := func(workload, peer string) target { return target{workload: workload, figure: tps, peer: peer} }
	all := []target{
		faster("select-simple", pgbouncer, 2.2),
		faster("select-simple", stack, 3),
		faster("select-simple", directBest, 1.1),
		{workload: "select-simple", figure: cpu, peer: pgbouncer, bound: atMost(0.6)},
		{workload: "select-simple", figure: p99, peer: pgbouncer, bound: atMost(1)},
		beside("select-simple", twoBouncers),
		beside("select-simple", unbatched),
		faster("select-extended", pgbouncer, 2.2),
		faster("select-extended", directBest, 1.1),
		faster("select-prepared", pgbouncer, 2),
		beside("select-prepared", directBest),
		faster("select-tls", pgbouncer, 1.7),
		faster("sweep-25", pgbouncer, 1.5),
		{workload: "sweep-10000", figure: tps, pattern: "sweep-*", bound: atLeast(0.85)},
		{workload: "sweep-max", figure: tps, pattern: "sweep-*"},
	}
	for _, w := range []string{"tpcb-simple-64", "tpcb-simple-512"} {
		all = append(all, faster(w, pgbouncer, 1.1), faster(w, stack, 2))
	}
	for _, w := range []string{"tpcb-prepared-64", "tpcb-prepared-512"} {
		all = append(all, faster(w, pgbouncer, 1), faster(w, stack, 2))
	}
	all = append(all,
		faster("mixed", pgbouncer, 1.2),
		target{workload: "mixed", figure: onReplicas, bound: atLeast(70)},
		target{workload: "mixed", figure: tps, contender: global, peer: pgbouncer},
		target{workload: "mixed", figure: onReplicas, contender: global},
		faster("connect-trust", pgbouncer, 1), faster("connect-trust", direct, 5),
		faster("connect-scram", pgbouncer, 1), faster("connect-scram", direct, 5),
		faster("connect-scram-cached", pgbouncer, 1), faster("connect-scram-cached", direct, 5),
		faster("one-client", pgbouncer, 1.1),
		faster("orm-25", pgbouncer, 1), faster("orm-1000", pgbouncer, 1.3),
		faster("tenants", pgbouncer, 1),
		faster("delay-select-25", pgbouncer, 1), faster("delay-select-1000", pgbouncer, 2), faster("delay-tpcb", pgbouncer, 1),
		target{workload: "delay-pipeline", figure: p50, peer: direct, bound: atMost(2)},
		target{workload: "delay-pipeline-writes", figure: p50, peer: direct, bound: atMost(2)},
		target{workload: "count-tpcb-simple-64", figure: added, bound: atMost(0)},
		target{workload: "count-tpcb-prepared-64", figure: added, bound: atMost(0)},
	)
	for _, w := range []string{"copy-in", "copy-out", "big-row"} {
		all = append(all,
			target{workload: w, figure: rate, peer: direct, bound: atLeast(0.85)},
			target{workload: w, figure: growth, bound: under(32), worst: true})
	}
	const shapeCacheSize = 32 // the default, in MiB
	all = append(all,
		target{workload: "idle", figure: perClient, bound: atMost(4)},
		target{workload: "idle", figure: idleCPU, bound: under(1)},
		target{workload: "logins", figure: refused, bound: atMost(0), worst: true},
		target{workload: "logins", figure: pause, bound: under(1000), worst: true},
		target{workload: "logins", figure: loginTime},
		target{workload: "shapes", figure: shapeCache, bound: atMost(shapeCacheSize), worst: true},
		target{workload: "shapes", figure: growth, worst: true},
		// Quadratic time would give a ratio of 10.
		target{workload: "in-list-5000", figure: tupleCPU, pattern: "in-list-500", bound: atMost(2)},
		target{workload: "in-list-5000", figure: shapeCache, bound: atMost(shapeCacheSize), worst: true},
		target{workload: "in-list-5000", figure: growth, worst: true},
		faster("audit", pgbouncer, 0.5),
		target{workload: "audit", figure: cpu, peer: pgbouncer},
		target{workload: "add-partitions", figure: totalTime, peer: direct, bound: atMost(1.3)},
	)
	for _, w := range []string{"schemas-200", "schemas-2000"} {
		all = append(all,
			target{workload: w, figure: lookUpCPU, bound: under(2)},
			target{workload: w, figure: firstP99, bound: under(20)},
			target{workload: w, figure: firstWorst},
			target{workload: w, figure: coldStart})
	}
	for _, w := range []string{"partitions-100", "partitions-1000"} {
		all = append(all,
			target{workload: w, figure: lookUpCPU, bound: under(2)},
			target{workload: w, figure: firstWorst, bound: under(20)})
	}
	const beyondLimit = 5 // the connections that the manual exempts from a node's limit
	for _, w := range workloads {
		if w.nodeLimit > 0 {
			all = append(all,
				target{workload: w.name, figure: connections, bound: atMost(float64(w.nodeLimit + beyondLimit))},
				target{workload: w.name, figure: totalTime})
		}
	}
	for _, w := range workloads {
		if slices.Contains(w.contenders, pgbouncer) && !w.counted {
			all = append(all, beside(w.name, doorman), beside(w.name, pgdog))
		}
	}
	return all
}

// A verdict is a target's line, in the order of verdictHeadings.
type verdict struct{ workload, figure, ours, theirs, ratio, target, result string }

var verdictHeadings = verdict{"Workload", "Figure", "pgtandem", "Compared with", "Ratio", "Target", "Result"}

func (v verdict) cells() []string {
	return []string{v.workload, v.figure, v.ours, v.theirs, v.ratio, v.target, v.result}
}

// verdicts leaves out the targets for which pgtandem's figure was not taken.
func (all *results) verdicts() []verdict {
	var verdicts []verdict
	for _, t := range targets() {
		i := slices.IndexFunc(all.Workloads, func(r result) bool { return r.Name == t.workload })
		if i < 0 {
			continue
		}
		if v, ok := t.judge(all, all.Workloads[i]); ok {
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

func (t target) judge(all *results, r result) (verdict, bool) {
	isRatio := t.peer != "" || t.pattern != ""
	v := verdict{workload: r.Name}
	v.figure, _ = t.figure.names()
	if t.contender != "" {
		v.figure += ", " + strings.TrimPrefix(titleOf(t.contender), subject+" ")
	}
	if t.bound.holds != nil {
		v.target = t.bound.words + " " + t.figure.format(t.bound.limit)
		if isRatio {
			v.target = t.bound.words + " " + formatNumber(t.bound.limit)
		}
	}
	ours := r.outcome(cmp.Or(t.contender, subject))
	if ours.Failure != "" {
		v.ours, v.result = "failed", "missed"
		return v, true
	}
	s, ok := ours.spread(t.figure)
	if !ok {
		return v, false
	}
	value, mark := s.median, disturbedMark(ours)
	v.ours = t.figure.formatSpread(s)
	if t.worst {
		value, v.ours = s.high, t.figure.format(s.high)
	}
	if isRatio {
		name, theirs := t.reference(all, r)
		other, ok := theirs.spread(t.figure)
		if !ok || other.median == 0 {
			v.theirs, v.result = name+": not run", "not measured"
			if theirs.Failure != "" {
				v.theirs = name + ": failed"
			}
			return v, t.bound.holds != nil || theirs.Failure != ""
		}
		value, mark = value/other.median, disturbedMark(ours, theirs)
		v.theirs, v.ratio = name+": "+t.figure.formatSpread(other), fmt.Sprintf("%.2f", value)
	}
	if t.bound.holds != nil {
		v.result = "missed"
		if t.bound.holds(value, t.bound.limit) {
			v.result = "met"
		}
	}
	if t.figure != added { // which does not depend on the machine's speed
		v.result = strings.TrimSpace(v.result + mark)
	}
	return v, true
}

// reference returns the runs that a target's figure is divided by.
func (t target) reference(all *results, r result) (name string, o outcome) {
	if t.peer != "" {
		o = r.outcome(t.peer)
		if t.peer == directBest && o.Clients > 0 {
			return fmt.Sprintf("%s (%d clients)", titleOf(t.peer), o.Clients), o
		}
		return titleOf(t.peer), o
	}
	name = t.pattern
	var peak float64
	others := false
	for _, candidate := range all.Workloads {
		s, measured := candidate.outcome(subject).spread(t.figure)
		if matches, _ := path.Match(t.pattern, candidate.Name); !matches || !measured {
			continue
		}
		others = others || candidate.Name != r.Name
		if s.median > peak {
			name, o, peak = candidate.Name, candidate.outcome(subject), s.median
		}
	}
	if !others { // alone, it would be its own peak
		return t.pattern, outcome{}
	}
	if name != t.pattern {
		name = "its peak (" + name + ")"
	}
	return name, o
}

// formatSpread gives the median, and half of the range as a share of it.
func (f figure) formatSpread(s spread) string {
	if s.high == s.low || s.median <= 0 {
		return f.format(s.median)
	}
	return fmt.Sprintf("%s ±%.0f%%", f.format(s.median), 50*(s.high-s.low)/s.median)
}
