package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

const legend = `Figures are medians of the rounds; min and max are the spread of tps. CPU (per transaction) and memory (PSS)
cover all of a contender's proxy processes. The ratios are pgtandem's figure over that row's. The stack is
PgBouncer on Pgpool-II. Direct and pgpool have no pool: they take a server connection for each client.
`

// report prints a workload's table.
func report(out io.Writer, w workload, outcomes []outcome) error {
	fmt.Fprintf(out, "\n%s: pgbench %s -c %d", w.name, strings.Join(w.args, " "), w.clients)
	if w.transfers {
		fmt.Fprint(out, ", balances checked")
	}
	fmt.Fprintln(out)

	var ours sample
	for _, o := range outcomes {
		if o.contender.name == subject && o.failure == nil {
			ours = o.median()
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\ttps\tmin\tmax\tp50 ms\tp99 ms\tCPU µs\tMiB\ton replicas\ttps ratio\tCPU ratio\t")
	var failures []string
	for _, o := range outcomes {
		if o.failure != nil {
			reason, _, _ := strings.Cut(o.failure.Error(), "\n")
			failures = append(failures, fmt.Sprintf("  %s failed in round %d: %s\n", o.contender.name, len(o.samples)+1, reason))
			fmt.Fprintf(table, "%s\tfailed\t%s\n", o.contender.name, strings.Repeat("-\t", 9))
			continue
		}
		m, tps := o.median(), sorted(o.samples, func(s sample) float64 { return s.tps })
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t%.2f\t%.2f\t%s\t%s\t%.0f%%\t%s\t%s\t\n",
			o.contender.name, m.tps, tps[0], tps[len(tps)-1], m.p50.Seconds()*1000, m.p99.Seconds()*1000,
			quotient("%.1f", float64(m.cpu), float64(time.Microsecond)), quotient("%.1f", float64(m.memory), 1<<20),
			m.replicas*100, quotient("%.2f", ours.tps, m.tps), quotient("%.2f", float64(ours.cpu), float64(m.cpu)))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(out, strings.Join(failures, ""))
	return err
}

// quotient formats a/b, or a dash if either was not measured.
func quotient(format string, a, b float64) string {
	if a == 0 || b == 0 {
		return "-"
	}
	return fmt.Sprintf(format, a/b)
}

func (o outcome) median() sample {
	return sample{
		tps:      median(o.samples, func(s sample) float64 { return s.tps }),
		p50:      median(o.samples, func(s sample) time.Duration { return s.p50 }),
		p99:      median(o.samples, func(s sample) time.Duration { return s.p99 }),
		cpu:      median(o.samples, func(s sample) time.Duration { return s.cpu }),
		memory:   median(o.samples, func(s sample) int64 { return s.memory }),
		replicas: median(o.samples, func(s sample) float64 { return s.replicas }),
	}
}

type number interface{ ~int64 | ~float64 }

func median[T number](samples []sample, figure func(sample) T) T {
	values := sorted(samples, figure)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func sorted[T number](samples []sample, figure func(sample) T) []T {
	values := make([]T, len(samples))
	for i, s := range samples {
		values[i] = figure(s)
	}
	slices.Sort(values)
	return values
}
