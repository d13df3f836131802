package main

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's size, and the edges of its plot.
const (
	chartWidth, chartHeight = 760, 440
	plotLeft, plotRight     = 70.0, 730.0
	plotTop, plotBottom     = 64.0, 340.0
)

// colours stay distinct to colour-blind readers.
var colours = map[string]string{
	subject: "#0072b2", pgbouncer: "#d55e00", twoBouncers: "#e69f00", stack: "#cc79a7", pgpool: "#882255",
	unbatched: "#56b4e9", global: "#009e73", direct: "#000000", directBest: "#666666",
	doorman: "#999933", pgdog: "#332288",
}

type point struct {
	clients int
	spread
}

// sweepOf returns a contender's points, by rising number of clients.
func (all *results) sweepOf(contender string) []point {
	var points []point
	for _, r := range all.Workloads {
		o := r.outcome(contender)
		if s, ok := o.spread(tps); ok && strings.HasPrefix(r.Name, sweepPrefix) && o.Clients > 0 {
			points = append(points, point{o.Clients, s})
		}
	}
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.clients, b.clients) })
	return points
}

// A plot draws on a logarithmic scale of clients and a linear one of throughput.
type plot struct {
	strings.Builder
	counts    []int // of clients, rising
	step, top float64
}

func (p *plot) x(clients int) float64 {
	const inset = 24
	first, last := float64(p.counts[0]), float64(p.counts[len(p.counts)-1])
	if first == last {
		return (plotLeft + plotRight) / 2
	}
	return plotLeft + inset + (plotRight-plotLeft-2*inset)*math.Log(float64(clients)/first)/math.Log(last/first)
}

func (p *plot) y(value float64) float64 { return plotBottom - (plotBottom-plotTop)*value/p.top }

func (p *plot) label(x, y float64, attributes, text string) {
	fmt.Fprintf(p, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (p *plot) line(x1, y1, x2, y2 float64, attributes string) {
	fmt.Fprintf(p, `<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`+"\n", x1, y1, x2, y2, attributes)
}

// chart draws the sweep's throughput against clients.
func chart(all *results) string {
	var p plot
	fmt.Fprintf(&p, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img"`+
		` font-family="sans-serif" font-size="13" fill="#222222">`+"\n<title>Throughput against clients</title>\n"+
		`<rect width="%[1]d" height="%[2]d" fill="#ffffff"/>`+"\n", chartWidth, chartHeight)
	p.label(plotLeft, 26, `font-size="16" font-weight="bold"`, "Point reads per second")
	peak := 1.0
	for _, c := range contenders {
		for _, point := range all.sweepOf(c.name) {
			peak = max(peak, point.high)
			if c.name != directBest {
				p.counts = append(p.counts, point.clients)
			}
		}
	}
	if p.counts == nil {
		p.label(plotLeft, 46, "", "No sweep-* workload has been measured.")
		return p.String() + "</svg>\n"
	}
	p.label(plotLeft, 46, `fill="#666666"`, "Median of the rounds; bars span the lowest and the highest")
	slices.Sort(p.counts)
	p.counts = slices.Compact(p.counts)
	p.drawAxes(peak)

	x, y := plotLeft, plotBottom+68
	for _, c := range slices.Backward(contenders) {
		points := all.sweepOf(c.name)
		if points == nil {
			continue
		}
		title, stroke := c.title, fmt.Sprintf(`stroke="%s" stroke-width="2"`, colours[c.name])
		if c.name == directBest {
			best := slices.MaxFunc(points, func(a, b point) int { return cmp.Compare(a.median, b.median) })
			title, stroke = fmt.Sprintf("%s (%d clients)", title, best.clients), stroke+` stroke-dasharray="6 4"`
			p.line(plotLeft, p.y(best.median), plotRight, p.y(best.median), stroke)
		} else {
			p.drawSeries(points, colours[c.name], stroke)
		}
		width := 50 + 7*float64(len(title))
		if x+width > chartWidth {
			x, y = plotLeft, y+18
		}
		p.line(x, y-4, x+24, y-4, stroke)
		p.label(x+30, y, "", title)
		x += width
	}
	return p.String() + "</svg>\n"
}

func (p *plot) drawAxes(peak float64) {
	magnitude := math.Pow(10, math.Floor(math.Log10(peak)))
	for _, factor := range []float64{0.2, 0.5, 1, 2} {
		p.step = factor * magnitude
		if peak/p.step <= 7 {
			break
		}
	}
	steps := int(math.Ceil(peak / p.step))
	p.top = float64(steps) * p.step
	for i := range steps + 1 {
		value := float64(i) * p.step
		p.line(plotLeft, p.y(value), plotRight, p.y(value), `stroke="#dddddd"`)
		p.label(plotLeft-8, p.y(value)+4, `text-anchor="end"`, formatNumber(value))
	}
	for _, clients := range p.counts {
		p.line(p.x(clients), plotBottom, p.x(clients), plotBottom+5, `stroke="#666666"`)
		p.label(p.x(clients), plotBottom+20, `text-anchor="middle"`, formatNumber(float64(clients)))
	}
	p.label((plotLeft+plotRight)/2, plotBottom+42, `text-anchor="middle" fill="#666666"`, "Clients (logarithmic scale)")
}

func (p *plot) drawSeries(points []point, colour, stroke string) {
	for i, point := range points {
		x, y := p.x(point.clients), p.y(point.median)
		if i > 0 {
			p.line(p.x(points[i-1].clients), p.y(points[i-1].median), x, y, stroke)
		}
		p.line(x, p.y(point.low), x, p.y(point.high), stroke)
		fmt.Fprintf(p, `<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`+"\n", x, y, colour)
	}
}
