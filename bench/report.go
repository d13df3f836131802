package main

import (
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"
)

const legend = `Figures are medians of the rounds, and ± is half of their range. Refusals, pauses, memory growth and the shape
cache are judged by the worst round. CPU is per transaction and covers all of a contender's proxy processes.
The stack is PgBouncer on Pgpool-II. Two PgBouncers share one port and split the pool. Counts are per transaction.
`

const disturbedText = " (disturbed)"

var disturbedLegend = fmt.Sprintf("Disturbed means that in some round the host kept over %d%% of the CPU time from this machine (steal).\n", maxSteal)

// disturbedMark is empty unless a run of one of the outcomes was disturbed.
func disturbedMark(outcomes ...outcome) string {
	if slices.ContainsFunc(outcomes, func(o outcome) bool { return len(o.Disturbed) > 0 }) {
		return disturbedText
	}
	return ""
}

// report prints a workload's table. Its first figure comes with the lowest and
// the highest round, and with pgtandem's ratio to the row.
func report(out io.Writer, r result) error {
	seen := sample{}
	for _, o := range r.Outcomes {
		for _, s := range o.Samples {
			maps.Copy(seen, s)
		}
	}
	columns := seen.figures()
	rows := [][]string{{"", "clients"}}
	for i, f := range columns {
		title, unit := f.names()
		rows[0] = append(rows[0], strings.TrimSpace(title+" "+unit))
		if i == 0 {
			rows[0] = append(rows[0], "min", "max", "ratio")
		}
	}
	var notes string
	for _, o := range r.Outcomes {
		row := []string{o.Contender, formatNumber(float64(o.Clients))}
		for i, f := range columns {
			cells := []string{"-", "-", "-", "-"}
			if s, ok := o.spread(f); ok {
				cells = []string{formatNumber(s.median), formatNumber(s.low), formatNumber(s.high), "-"}
				if ours, ok := r.outcome(subject).spread(f); ok && s.median != 0 {
					cells[3] = fmt.Sprintf("%.2f", ours.median/s.median)
				}
			}
			if i > 0 {
				cells = cells[:1]
			}
			row = append(row, cells...)
		}
		rows = append(rows, row)
		for _, round := range o.Disturbed {
			notes += fmt.Sprintf("  %s was disturbed in round %d\n", o.Contender, round)
		}
		if o.Failure != "" {
			notes += fmt.Sprintf("  %s failed in round %d: %s\n", o.Contender, len(o.Samples)+1, o.Failure)
		}
	}
	_, err := fmt.Fprintf(out, "\n%s: %s; steal %.1f%%%s\n%s%s", r.Name, r.About, r.Steal, disturbedMark(r.Outcomes...), align(rows, tabwriter.AlignRight), notes)
	return err
}

func align(rows [][]string, flags uint) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', flags)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t")+"\t")
	}
	_ = table.Flush() // a Builder never fails
	return text.String()
}

// summarize prints the targets and the setups.
func summarize(out io.Writer, all *results) error {
	rows := [][]string{verdictHeadings.cells()}
	for _, v := range all.verdicts() {
		rows = append(rows, v.cells())
	}
	_, err := fmt.Fprintf(out, "\n%s\n%s%s", align(rows, 0), legend+disturbedLegend, all.setups(func(text string) string { return text }))
	return err
}

// setups describes each distinct setup, in a form that reads as text and as Markdown.
func (all *results) setups(escape func(string) string) string {
	var text strings.Builder
	for left := slices.Clone(all.Workloads); len(left) > 0; {
		s := left[0].Setup
		var names []string
		left = slices.DeleteFunc(left, func(r result) bool {
			same := reflect.DeepEqual(r.Setup, s)
			if same {
				names = append(names, r.Name)
			}
			return same
		})
		which := ""
		if len(names) < len(all.Workloads) {
			which = " (" + strings.Join(names, ", ") + ")"
		}
		fmt.Fprintf(&text, "\n%s\n\n- Hardware: %s\n- Versions: %s\n- Settings: %s\n- Command: `%s`\n",
			escape("Measured on "+s.Date+which+":"), escape(s.Hardware), escape(strings.Join(s.Versions, "; ")), escape(s.Settings), s.Command)
	}
	return text.String()
}
