package admin

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	chartWidth, chartHeight = 600, 100 // the viewBox in page.html
	shortestSpan            = 20       // points; the span grows with the history
	colours                 = 4        // the classes c0 to c3 in status.css
)

// A chart is drawn by page.html.
type chart struct {
	Title, Top, Span string
	Lines            []line
}

type line struct {
	Name, Latest string
	Colour       int
	Stroke, Area string // SVG paths
}

// A curve picks one line's values from the points.
type curve struct {
	name   string
	colour int
	value  func(point) float64
}

// plot scales curves to a round figure, which is at least floor.
func plot(title string, points []point, floor float64, format func(float64) string, curves ...curve) chart {
	top := floor
	for _, c := range curves {
		for _, p := range points {
			if v := c.value(p); v > top {
				top = v
			}
		}
	}
	top = roundUp(top)
	span := max(len(points), shortestSpan)
	result := chart{Title: title, Top: format(top), Span: age(time.Duration(span) * sampleInterval)}
	for _, c := range curves {
		var stroke, area, run strings.Builder
		var first, last int
		endRun := func() {
			if run.Len() > 0 {
				fmt.Fprintf(&stroke, "M%sh0", run.String()) // h0 makes a lone point visible
				fmt.Fprintf(&area, "M%sL%d,%d H%dZ", run.String(), last, chartHeight, first)
				run.Reset()
			}
		}
		latest := math.NaN()
		for i, p := range points {
			if latest = c.value(p); math.IsNaN(latest) {
				endRun()
				continue
			}
			last = chartWidth * (span - len(points) + i) / (span - 1)
			if run.Len() == 0 {
				first = last
			}
			fmt.Fprintf(&run, "%d,%.1f ", last, chartHeight*(1-latest/top))
		}
		endRun()
		result.Lines = append(result.Lines, line{c.name, format(latest), c.colour % colours, stroke.String(), area.String()})
	}
	return result
}

// roundUp returns the next of 1, 2 or 5 times a power of ten.
func roundUp(v float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, step := range []float64{1, 2, 5} {
		if v <= step*power {
			return step * power
		}
	}
	return 10 * power
}

const unknown = "–"

// number rounds v, which is not negative, and groups its digits.
func number(v float64) string {
	if math.IsNaN(v) {
		return unknown
	}
	digits := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// seconds gives a time to three digits at most.
func seconds(v float64) string {
	switch {
	case math.IsNaN(v):
		return unknown
	case v >= 99.5:
		return age(time.Duration(v * float64(time.Second)))
	case v >= 0.9995:
		return fmt.Sprintf("%.3g s", v)
	case v >= 0.001:
		return fmt.Sprintf("%.3g ms", v*1000)
	}
	return fmt.Sprintf("%g ms", math.Round(v*1e5)/100)
}

// age gives a long time roughly.
func age(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	case d >= 2*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	}
	return fmt.Sprintf("%.0f s", d.Seconds())
}
