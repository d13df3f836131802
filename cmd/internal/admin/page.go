package admin

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"math"
	"net/http"
	"slices"
	"time"

	"pgtandem/router"
	"pgtandem/router/relay"
)

const (
	// policy lets the page load its own two assets and fetch itself. data: is for the icon.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
	topPools = 20
	textSize = 300 // characters of a shape
)

//go:embed assets
var assets embed.FS

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"number":   number,
	"count":    func(n int) string { return number(float64(n)) },
	"seconds":  seconds,
	"duration": func(d time.Duration) string { return seconds(d.Seconds()) },
	"percent":  func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	"text":     clip,
}).Parse(pageSource))

// clip makes a client's text valid UTF-8 of a bounded length. The template escapes it.
func clip(text string) string {
	runes := []rune(text[:min(len(text), 4*(textSize+1))])
	if len(runes) > textSize {
		return string(runes[:textSize]) + "…"
	}
	return string(runes)
}

// A page is what page.html shows.
type page struct {
	Name, Version, Time string
	Health
	Holders     []relay.Doing
	MoreHolders int

	Clients, Logins, Intake     float64
	MaxClients, Pinned, Waiting int
	Workers                     int
	Rate, Wait99                float64
	TableReads, ReplicaShare    float64
	LongestWait                 time.Duration

	Charts    []chart
	Nodes     []nodeRow
	Pools     []relay.PoolReport
	MorePools int
	Pins      []pinRow
	Shapes    []shapeRow
}

type nodeRow struct {
	router.NodeReport
	Label, Since string
	Rate, Share  float64 // of turns
}

type pinRow struct {
	Reason     string
	Now, Total float64
}

type shapeRow struct {
	Shape, Reason       string
	Calls, ReplicaShare float64
	Time, Mean          float64
}

func (s *Server) servePage(w http.ResponseWriter, _ *http.Request) {
	var html bytes.Buffer
	if err := pageTemplate.Execute(&html, newPage(s.o.Version, s.o.Ready(), s.snapshot(), s.read(), s.history.all())); err != nil {
		s.o.Logger.Error("cannot render the status page", "error", err)
		http.Error(w, "cannot render the status page", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	fmt.Fprint(w, html.String())
}

func newPage(version string, notReady error, snap *snapshot, now reading, points []point) *page {
	latest := point{wait99: math.NaN()}
	if len(points) > 0 {
		latest = points[len(points)-1]
	}
	rate := latest.toPrimary + latest.toReplicas
	p := &page{
		Version: version, Time: time.Now().UTC().Format("15:04:05 MST"), Name: applianceName(snap.config), Health: judge(notReady, snap, points),
		Clients: now.sum("clients_connected", ""), Logins: now.sum("logins_pending", ""), Intake: now.sum("intake_turns", ""),
		MaxClients: snap.config.Front.MaxClients, Workers: snap.config.Router.Workers,
		Rate: rate, TableReads: latest.tableReads, ReplicaShare: share(latest.onReplicas, latest.tableReads), Wait99: latest.wait99,
		Nodes: nodeRows(snap, latest),
	}
	p.Charts = charts(points, p.Nodes)
	p.Waiting, p.LongestWait = snap.waiting()
	p.addPools(snap)
	p.Holders, p.MoreHolders = holders(snap.holders())
	for _, s := range now {
		if s.name == "pins_total" && s.value > 0 {
			p.Pins = append(p.Pins, pinRow{s.label("reason"), now.sum("pinned_clients", s.labels), s.value})
		}
	}
	for _, s := range snap.shapes() {
		calls, total := float64(s.Calls), s.Time.Seconds()
		p.Shapes = append(p.Shapes, shapeRow{s.Shape, s.Reason, calls, min(1, share(float64(s.OnReplicas), calls)), total, share(total, calls)})
	}
	return p
}

func share(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

func nodeRows(snap *snapshot, latest point) (rows []nodeRow) {
	var all float64
	for _, rate := range latest.turns {
		all += rate
	}
	for _, n := range snap.nodes {
		rate := latest.turns[nodeName{n.Cluster, n.Name}]
		row := nodeRow{n, n.Name, age(time.Since(n.Changed)), rate, share(rate, all)}
		if len(snap.config.Clusters) > 1 {
			row.Label = n.Cluster + "/" + n.Name
		}
		rows = append(rows, row)
	}
	return rows
}

// addPools counts all pools, and lists the busiest.
func (p *page) addPools(snap *snapshot) {
	for _, pool := range snap.pools {
		p.Pinned += pool.Pinned
		p.Pools = append(p.Pools, pool)
	}
	if len(p.Pools) > topPools {
		slices.SortStableFunc(p.Pools, func(a, b relay.PoolReport) int { return cmp.Or(b.Waiting-a.Waiting, b.Clients-a.Clients) })
		p.Pools, p.MorePools = p.Pools[:topPools], len(p.Pools)-topPools
	}
}

func charts(points []point, nodes []nodeRow) []chart {
	var lags []curve
	for _, n := range nodes {
		if n.Role == "replica" {
			lags = append(lags, curve{n.Label, len(lags) + 1, func(p point) float64 {
				if lag, known := p.lag[nodeName{n.Cluster, n.Name}]; known {
					return lag
				}
				return math.NaN()
			}})
		}
	}
	return []chart{
		plot("Routed per second", points, 10, number,
			curve{"primary", 0, func(p point) float64 { return p.toPrimary }},
			curve{"replicas", 1, func(p point) float64 { return p.toReplicas }},
			curve{"timed out", 3, func(p point) float64 { return p.timeouts }}),
		plot("Queue wait", points, 0.001, seconds,
			curve{"median", 2, func(p point) float64 { return p.waitMedian }},
			curve{"p99 of served", 0, func(p point) float64 { return p.wait99 }},
			curve{"longest now", 3, func(p point) float64 { return p.longestWait }}),
		plot("Clients", points, 10, number,
			curve{"connected", 2, func(p point) float64 { return p.clients }},
			curve{"waiting", 3, func(p point) float64 { return p.queued }}),
		plot("Replica lag", points, 0.1, seconds, lags...),
	}
}
