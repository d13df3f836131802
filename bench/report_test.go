package main

import (
	"encoding/xml"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func runs(contender string, clients int, throughputs ...float64) outcome {
	o := outcome{Contender: contender, Clients: clients}
	for _, value := range throughputs {
		o.Samples = append(o.Samples, sample{tps: value})
	}
	return o
}

func TestMergedResultsAreJudgedAndDrawn(t *testing.T) {
	t.Chdir(t.TempDir())
	noisy := outcome{Contender: pgbouncer}
	noisy.add(sample{tps: 100, steal: maxSteal})
	noisy.add(sample{tps: 100, steal: maxSteal + 1})
	for file, all := range map[string]results{
		"old.json": {[]result{
			{Name: "sweep-10000", Outcomes: []outcome{runs(subject, 10000, 1)}},
			{Name: "select-simple", Outcomes: []outcome{
				runs(subject, 1000, 2700, 3300, 3000), runs(pgbouncer, 1000, 2000), runs(directBest, 8, 4000), {Contender: stack, Failure: "a|b"},
			}},
			{Name: "orm-25", Steal: 1.5, Outcomes: []outcome{runs(subject, 25, 200), noisy}},
			{Name: "logins", Outcomes: []outcome{{Contender: subject, Samples: []sample{{refused: 0}, {refused: 2}, {refused: 0}}}}},
			{Name: "one-client", Outcomes: []outcome{{Contender: subject, Failure: "hung"}}},
		}},
		"new.json": {[]result{
			{Name: "sweep-10000", Setup: setup{Date: "later"}, Outcomes: []outcome{runs(subject, 10000, 900)}},
			{Name: "sweep-25", Setup: setup{Date: "later"}, Outcomes: []outcome{runs(subject, 25, 1000), runs(directBest, 8, 700)}},
		}},
	} {
		testkit.Must(t, (&options{json: file}).save(&all))
	}
	o := &options{reportOnly: true, merge: []string{"old.json", "new.json"}, markdown: "table.md", svg: "chart.svg"}
	var stdout strings.Builder
	testkit.Must(t, run(t.Context(), o, &stdout, io.Discard))
	wantTexts(t, strings.Join(strings.Fields(stdout.String()), " "),
		"pgtandem 1,000 3,000 2,700 3,300 1.00 pgbouncer 1,000 2,000 2,000 2,000 1.50",
		"select-simple throughput 3,000 tps ±10% PgBouncer: 2,000 tps 1.50 at least 2.2 missed select-simple",
		"direct at its best (8 clients): 4,000 tps 0.75 at least 1.1 missed",
		"the stack: failed at least 3 not measured",
		"900 tps its peak (sweep-25): 1,000 tps 0.90 at least 0.85 met",
		"logins refused 2 at most 0 missed",
		"one-client throughput failed at least 1.1 missed",
		"steal 1.5% (disturbed)", "pgbouncer was disturbed in round 2", "PgBouncer: 100 tps 2.00 at least 1 met (disturbed)",
		"stack failed in round 1: a|b", "Measured on later (sweep-25, sweep-10000):")
	wantTexts(t, testkit.ReadFile(t, o.markdown), `|---|--:|--:|--:|
| Point reads, 1 client | failed | not run |  |
| Point reads, 25 clients | 1,000 tps | not run |  |
| Point reads, 1,000 clients | 3,000 tps ±10% | 2,000 tps | 1.50 |
| An ORM's mix, 25 clients (disturbed) | 200 tps | 100 tps | 2.00 |

`, disturbedLegend, "Measured on later (sweep-25):")

	var svg struct {
		Points []struct {
			X float64 `xml:"cx,attr"`
			Y float64 `xml:"cy,attr"`
		} `xml:"circle"`
	}
	err := xml.Unmarshal([]byte(testkit.ReadFile(t, o.svg)), &svg)
	if p := svg.Points; err != nil || len(p) != 2 || p[0].X >= p[1].X || p[0].Y >= p[1].Y {
		t.Errorf("got the points %v, %v; want two that fall to the right", p, err)
	}

	o.merge = []string{o.markdown}
	testkit.WantError(t, run(t.Context(), o, io.Discard, io.Discard), "table.md: invalid character")
	o.merge, o.svg = []string{"old.json"}, filepath.Join("nowhere", "chart.svg")
	testkit.WantError(t, run(t.Context(), o, io.Discard, io.Discard), "does not exist")
}

func TestEveryTargetHasItsContenders(t *testing.T) {
	for _, target := range targets() {
		if !slices.ContainsFunc(workloads, func(w workload) bool {
			entrants := (&options{doorman: "named", pgdog: "named"}).entrants(w)
			runs := func(name string) bool {
				return name == "" || slices.ContainsFunc(entrants, func(c contender) bool { return c.name == name })
			}
			return w.name == target.workload && runs(subject) && runs(target.peer) && runs(target.contender)
		}) {
			t.Errorf("the default run does not measure %+v", target)
		}
	}
}

func TestEveryHighlightHasPgBouncer(t *testing.T) {
	for _, h := range highlights {
		if !slices.ContainsFunc(workloads, func(w workload) bool { return w.name == h.workload && slices.Contains(w.contenders, pgbouncer) }) {
			t.Errorf("the default run does not measure %+v", h)
		}
	}
}

func wantTexts(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}
