package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pgtandem/bench/checked"
)

// A tolerance is the most that clients may see of a fault.
type tolerance struct {
	codes               []string
	errors, disconnects int
}

func (t tolerance) check(s checked.Stats) error {
	unexpected := slices.ContainsFunc(slices.Collect(maps.Keys(byCode(s))), func(code string) bool { return !slices.Contains(t.codes, code) })
	if unexpected || s.Errors() > t.errors || s.Disconnects > t.disconnects || s.ConnectErrors > 0 {
		return fmt.Errorf("got %v; at most %d errors %v and %d disconnects are allowed", s, t.errors, t.codes, t.disconnects)
	}
	return nil
}

func byCode(all ...checked.Stats) map[string]int {
	counts := map[string]int{}
	for _, s := range all {
		for _, part := range []map[string]int{s.ReadErrors, s.WriteErrors} {
			for code, n := range part {
				counts[code] += n
			}
		}
	}
	return counts
}

func describeErrors(all ...checked.Stats) string {
	counts := byCode(all...)
	var words []string
	for _, code := range slices.Sorted(maps.Keys(counts)) {
		words = append(words, fmt.Sprintf("%d × %s", counts[code], code))
	}
	return cmp.Or(strings.Join(words, ", "), "none")
}

// A result is what one fault did, up to the recovery from it.
type result struct {
	fault      string
	began      time.Time
	allowed    tolerance
	stats      checked.Stats
	promoted   bool
	firstWrite time.Duration // since the promotion
	holdings   holdings      // after the recovery
}

func (r result) String() string {
	promotion := ""
	if r.promoted {
		promotion = fmt.Sprintf(", first write %d ms after promotion", r.firstWrite.Milliseconds())
	}
	return fmt.Sprintf("%s %-19s errors: %s; %d disconnects; longest read %d ms, write %d ms%s; RSS %d MB, %d goroutines, %d descriptors",
		r.began.Format(time.TimeOnly), r.fault, describeErrors(r.stats), r.stats.Disconnects,
		r.stats.LongestRead.Milliseconds(), r.stats.LongestWrite.Milliseconds(), promotion,
		r.holdings.rss>>20, r.holdings.goroutines, r.holdings.descriptors)
}

// spread returns the median and the highest of a figure. There must be a result.
func spread(results []result, figure func(result) int) (median, worst int) {
	var values []int
	for _, r := range results {
		values = append(values, figure(r))
	}
	slices.Sort(values)
	return values[len(values)/2], values[len(values)-1]
}

// table sums up each kind of fault, in Markdown.
func table(results []result) string {
	var b strings.Builder
	b.WriteString("Pairs are the median and the worst of one fault.\n\n" +
		"| Fault | Times | Errors | All errors | Disconnects | Longest read, ms | Longest write, ms | Promotion to first write, ms |\n" +
		"|---|--:|--:|---|--:|--:|--:|--:|\n")
	for _, f := range faults {
		own := slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.fault != f.name })
		if len(own) == 0 {
			continue
		}
		pair := func(figure func(result) int) string {
			median, worst := spread(own, figure)
			return fmt.Sprintf("%d / %d", median, worst)
		}
		var stats []checked.Stats
		for _, r := range own {
			stats = append(stats, r.stats)
		}
		promotion := ""
		if own[0].promoted {
			promotion = pair(func(r result) int { return int(r.firstWrite.Milliseconds()) })
		}
		fmt.Fprintf(&b, "| %s | %d | %s | %s | %s | %s | %s | %s |\n", f.name, len(own),
			pair(func(r result) int { return r.stats.Errors() }), describeErrors(stats...),
			pair(func(r result) int { return r.stats.Disconnects }),
			pair(func(r result) int { return int(r.stats.LongestRead.Milliseconds()) }),
			pair(func(r result) int { return int(r.stats.LongestWrite.Milliseconds()) }), promotion)
	}
	return b.String()
}

// judgeMemory calls memory flat if the median RSS after the last quarter of the
// faults is at most a tenth above that of the second quarter. The first is for
// warming up, and each must be long enough for every kind of fault.
func judgeMemory(results []result) (verdict string, err error) {
	quarter := len(results) / 4
	if quarter < len(faults) {
		return fmt.Sprintf("Memory is not judged: that takes %d faults, and there were %d.", 4*len(faults), len(results)), nil
	}
	rss := func(r result) int { return r.holdings.rss }
	early, _ := spread(results[quarter:2*quarter], rss)
	late, _ := spread(results[len(results)-quarter:], rss)
	_, peak := spread(results, rss)
	if late > early+early/10 {
		err = errors.New("memory is not flat")
	}
	return fmt.Sprintf("Median RSS: %d MB in the second quarter, %d MB in the last; flat is at most 10%% more. Highest: %d MB.",
		early>>20, late>>20, peak>>20), err
}
