package admin

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/router"
)

func TestAPointCoversOnlyItsInterval(t *testing.T) {
	set := metrics.NewSet()
	s := &Server{o: Options{Metrics: set}}
	reads := set.NewCounter(`pgtandem_routes_total{target="replica",reason="read"}`)
	waits := set.NewPrometheusHistogramExt("pgtandem_queue_wait_seconds", []float64{0.5, 1, 2, 10})
	take := func(second int64, turns uint64) sample {
		node := router.NodeReport{Name: "b", Role: "replica", Turns: turns, Lag: time.Second, LagKnown: true}
		return sample{at: time.Unix(second, 0), metrics: s.read(), nodes: []router.NodeReport{node}}
	}
	reads.Add(1000)
	waits.Update(0.1)
	first := take(0, 7)
	reads.Add(10)
	for _, wait := range []float64{0.7, 1.5, 1.5, 99} {
		waits.Update(wait)
	}
	second := take(2, 13)

	p, b := between(first, second), nodeName{node: "b"}
	got := [...]float64{p.toReplicas, p.toPrimary, p.waitMedian, p.wait99, p.turns[b], p.lag[b]}
	if want := [...]float64{5, 0, 1.5, 10, 3, 1}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if idle := between(second, take(3, 13)); !math.IsNaN(idle.wait99) {
		t.Errorf("a wait of %v without requests", idle.wait99)
	}
}

func TestHistoryKeepsTheLatest(t *testing.T) {
	var h history
	for i := range historyLength + 5 {
		h.add(point{clients: float64(i)})
	}
	if all := h.all(); len(all) != historyLength || all[0].clients != 5 {
		t.Errorf("%d points from %v", len(all), all[0].clients)
	}
}

func TestAChartLeavesGaps(t *testing.T) {
	points := []point{{clients: 0}, {clients: 500}, {clients: math.NaN()}, {clients: 1500}}
	c := plot("", points, 10, number, curve{value: func(p point) float64 { return p.clients }})
	got := [...]string{c.Top, c.Lines[0].Latest, c.Lines[0].Stroke}
	if want := [...]string{"2,000", "1,500", "M505,100.0 536,75.0 h0M600,25.0 h0"}; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{number(1234567.4), "1,234,567"}, {seconds(0), "0 ms"}, {seconds(0.000052), "0.05 ms"}, {seconds(0.9999), "1 s"},
		{seconds(0.01234), "12.3 ms"}, {seconds(7200), "2 h"}, {seconds(math.NaN()), unknown},
		{clip("a\xffb"), "a\ufffdb"}, {clip(strings.Repeat("é", 5000)), strings.Repeat("é", textSize) + "…"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
