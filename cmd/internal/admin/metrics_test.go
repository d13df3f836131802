package admin_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/internal/admin"
	"pgtandem/cmd/tests/testkit"
)

const (
	alertsFile    = "../../../deploy/prometheus-alerts.yml"
	dashboardFile = "../../../deploy/grafana-dashboard.json"
)

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestExportedFamiliesAreDescribedAndDocumented(t *testing.T) {
	t.Parallel()
	body, _ := busy(t).await("/metrics")
	var exported []string
	var name, help, kind string
	for line := range strings.Lines(body) {
		switch words := strings.SplitN(strings.TrimSpace(line), " ", 4); words[1] {
		case "HELP":
			name, help = words[2], words[3]
		case "TYPE":
			kind = words[3]
		default:
			suffix := map[string]string{"histogram": "_(bucket|sum|count)"}[kind]
			if !regexp.MustCompile("^" + name + suffix + "[{ ]").MatchString(line) {
				t.Errorf("not in families.go: %s", line)
				continue
			}
			labels := slices.DeleteFunc(captures(`[{,](\w+)="`, line), func(l string) bool { return l == "le" })
			exported = append(exported, fmt.Sprintf("| `%s` | %s | %s | %s |", strings.TrimPrefix(name, "pgtandem_"), kind, strings.Join(labels, ", "), help))
		}
	}
	rows := admin.FamilyRows()
	for _, row := range exported {
		if !slices.Contains(rows, row) {
			t.Errorf("families.go has other labels than %s", row)
		}
	}
	for _, row := range rows {
		if !slices.Contains(exported, row) && (runtime.GOOS == "linux" || !strings.Contains(row, "`process_")) {
			t.Errorf("not exported: %s", row)
		}
	}
	if table := strings.Join(rows, "\n"); !strings.HasSuffix(testkit.ReadFile(t, "../../../docs/monitoring.md"), "---|\n"+table+"\n") {
		t.Errorf("docs/monitoring.md should end with:\n%s", table)
	}
}

func TestDatabasesAreLabelledByBlock(t *testing.T) {
	t.Parallel()
	s := open(t, cluster.Nodes...)
	holder, waiter := s.connect("app", markup), s.connect("app", markup)
	s.connect("app", "postgres")
	s.run(holder, "BEGIN READ WRITE; SELECT txid_current()")
	result := waiter.Exec(t.Context(), "SELECT txid_current()")
	body, _ := s.await("/metrics",
		`pgtandem_database_clients{database="*"} 3`, `pgtandem_database_clients{database="app"} 0`,
		`pgtandem_database_waiting_clients{database="*"} 1`,
		`pgtandem_database_pool_saturation_ratio{database="*"} 1`+"\n", `pgtandem_database_pool_saturation_ratio{database="app"} 0`+"\n",
		`pgtandem_cluster_primary_present{cluster="main"} 1`)
	if strings.Contains(body, "<img") || strings.Contains(body, `"postgres"`) {
		t.Errorf("a client's name is a label:\n%s", body)
	}
	s.run(holder, "COMMIT")
	testkit.Must(t, result.Close())

	console := s.connect("app", "pgtandem")
	s.run(console, "PAUSE postgres")
	s.run(console, "DISABLE app")
	s.await("/metrics", `pgtandem_database_paused{database="*"} 1`, `pgtandem_database_paused{database="app"} 0`,
		`pgtandem_database_disabled{database="*"} 0`, `pgtandem_database_disabled{database="app"} 1`)
	s.await("/", "Database postgres is paused.", "Database app refuses new clients.")
}

func TestAClusterWithoutAPrimaryIsReadyAndSaysSo(t *testing.T) {
	t.Parallel()
	s := open(t, cluster.Nodes[1])
	s.await("/readyz", "ready\n"+`cluster "main" has no primary`)
	s.await("/metrics", `pgtandem_cluster_primary_present{cluster="main"} 0`)
	s.await("/", "Cluster main has no primary.")
}

// A query is an expression, and the text that names labels of its result.
type query struct{ Expr, LegendFormat string }

func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels     []struct{ Targets []query }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	testkit.Must(t, json.Unmarshal([]byte(testkit.ReadFile(t, dashboardFile)), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, q := range panel.Targets {
			if strings.Count(q.Expr, "pgtandem_") != strings.Count(q.Expr, `{instance=~"$instance"`) {
				t.Errorf("no instance filter: %s", q.Expr)
			}
			queries = append(queries, q)
		}
	}
	for _, variable := range dashboard.Templating.List {
		for _, metric := range captures(`label_values\((\w+), instance\)`, variable.Query) {
			queries = append(queries, query{Expr: metric})
		}
	}
	return queries
}

func TestDashboardAndAlertsUseWhatExists(t *testing.T) {
	t.Parallel()
	body, _ := open(t, cluster.Nodes...).await("/metrics", "pgtandem_node_up")
	queries := dashboardQueries(t)
	rules := strings.Split(testkit.ReadFile(t, alertsFile), "- alert:")[1:]
	if len(queries) == 0 || len(rules) == 0 {
		t.Fatalf("%d queries and %d rules", len(queries), len(rules))
	}
	for _, rule := range rules {
		queries = append(queries, query{captures(`expr: (.*)`, rule)[0], rule})
	}
	for _, q := range queries {
		series := `{instance="",job="pgtandem"}` // Prometheus adds these
		for _, name := range captures(`\b(pgtandem_\w+)`, q.Expr) {
			found := captures(`(?m)^(`+name+`[{ ].*)`, body)
			if found == nil && (runtime.GOOS == "linux" || !strings.Contains(name, "_process_")) {
				t.Errorf("no metric %s: %s", name, q.Expr)
			}
			series += strings.Join(found, "\n")
		}
		labels := slices.Concat(captures(`(\w+)(?:=~?|!=|!~)"`, q.Expr), captures(`(?:\{\{|\$labels\.)(\w+)`, q.LegendFormat))
		for _, list := range captures(`(?:by|on|ignoring|without) \(([^)]*)\)`, q.Expr) {
			labels = append(labels, strings.Split(list, ", ")...)
		}
		for _, label := range labels {
			if !regexp.MustCompile(`[{,]` + label + `="`).MatchString(series) {
				t.Errorf("no label %s: %s", label, q.Expr)
			}
		}
		for _, matcher := range captures(`(\w+=~?"[\w|]+)"`, q.Expr) {
			label, values, _ := strings.Cut(matcher, `"`)
			for value := range strings.SplitSeq(values, "|") {
				if !strings.Contains(series, strings.TrimSuffix(label, "~")+`"`+value+`"`) {
					t.Errorf("no series with %s%s: %s", label, value, q.Expr)
				}
			}
		}
	}
}
