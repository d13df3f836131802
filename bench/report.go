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
The stack is PgBouncer on Pgpool-II. Two PgBouncers share one port and split the pool.
`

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
		if rows[0] = append(rows[0], strings.TrimSpace(title+" "+unit)); i == 0 {
			rows[0] = append(rows[0], "min", "max", "ratio")
		}
	}
	var failures string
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
		if o.Failure != "" {
			failures += fmt.Sprintf("  %s failed in round %d: %s\n", o.Contender, len(o.Samples)+1, o.Failure)
		}
	}
	_, err := fmt.Fprintf(out, "\n%s: %s\n%s%s", r.Name, r.About, align(rows, tabwriter.AlignRight), failures)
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
	_, err := fmt.Fprintf(out, "\n%s\n%s%s", align(rows, 0), legend, all.setups(func(text string) string { return text }))
	return err
}

// markdown returns the manual's table, what each workload is, and the setups.
func markdown(all *results) string {
	var text strings.Builder
	row := func(cells ...string) {
		for _, cell := range cells {
			text.WriteString("| " + escapeMarkdown(cell) + " ")
		}
		text.WriteString("|\n")
	}
	row(verdictHeadings.cells()...)
	text.WriteString("|---|---|--:|---|--:|---|---|\n")
	for _, v := range all.verdicts() {
		row(v.cells()...)
	}
	text.WriteString("\n" + legend + "\n| Workload | What runs |\n|---|---|\n")
	for _, r := range all.Workloads {
		about := r.About
		for _, o := range r.Outcomes {
			if o.Failure != "" {
				about += fmt.Sprintf("; %s failed: %s", titleOf(o.Contender), o.Failure)
			}
		}
		row(r.Name, about)
	}
	return text.String() + all.setups(escapeMarkdown)
}

var escapeMarkdown = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "<", `\<`, "[", `\[`, "\n", " ").Replace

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
