package main

import (
	"fmt"
	"slices"
	"strings"
)

// highlights are the rows of the users' table. Each is a throughput that
// PgBouncer is measured on too.
var highlights = []struct{ workload, title string }{
	{"one-client", "Point reads, 1 client"},
	{"sweep-25", "Point reads, 25 clients"},
	{"select-simple", "Point reads, 1,000 clients"},
	{"select-prepared", "Point reads, prepared, 1,000 clients"},
	{"select-tls", "Point reads over TLS, 1,000 clients"},
	{"tenants", "Point reads, 1,000 tenants (PgBouncer without their settings)"},
	{"delay-select-1000", "Point reads, servers 1 ms away, 1,000 clients"},
	{"orm-25", "An ORM's mix, 25 clients"},
	{"orm-1000", "An ORM's mix, 1,000 clients"},
	{"tpcb-simple-64", "TPC-B, 64 clients"},
	{"tpcb-prepared-64", "TPC-B, prepared, 64 clients"},
	{"delay-tpcb", "TPC-B, servers 1 ms away, 64 clients"},
	{"connect-trust", "A connection per transaction, 60 clients"},
}

// markdown returns the users' table, and the setups of its rows.
func markdown(all *results) string {
	var text strings.Builder
	text.WriteString("| Workload | pgtandem | PgBouncer | Ratio |\n|---|--:|--:|--:|\n")
	var shown results
	for _, h := range highlights {
		i := slices.IndexFunc(all.Workloads, func(r result) bool { return r.Name == h.workload })
		if i < 0 {
			continue
		}
		r := all.Workloads[i]
		shown.Workloads = append(shown.Workloads, r)
		ours, theirs := r.outcome(subject), r.outcome(pgbouncer)
		a, aText := ours.throughputCell()
		b, bText := theirs.throughputCell()
		ratio := ""
		if a > 0 && b > 0 {
			ratio = fmt.Sprintf("%.2f", a/b)
		}
		fmt.Fprintf(&text, "| %s%s | %s | %s | %s |\n", h.title, disturbedMark(ours, theirs), aText, bText, ratio)
	}
	text.WriteString("\nFigures are transactions per second, as medians of the rounds, and ± is half of their range.\n")
	if strings.Contains(text.String(), disturbedText) {
		text.WriteString(disturbedLegend)
	}
	return text.String() + shown.setups(escapeMarkdown)
}

// throughputCell returns 0 with a word for why there is no figure.
func (o outcome) throughputCell() (median float64, text string) {
	if o.Failure != "" {
		return 0, "failed"
	}
	s, ok := o.spread(tps)
	if !ok {
		return 0, "not run"
	}
	return s.median, tps.formatSpread(s)
}

var escapeMarkdown = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "<", `\<`, "[", `\[`, "\n", " ").Replace
