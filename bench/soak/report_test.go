package main

import (
	"strings"
	"testing"
	"time"

	"pgtandem/bench/checked"
)

func TestTolerance(t *testing.T) {
	allowed := tolerance{codes: []string{"40001"}, errors: 2}
	if err := allowed.check(checked.Stats{WriteErrors: map[string]int{"40001": 2}}); err != nil {
		t.Error(err)
	}
	for _, s := range []checked.Stats{
		{ReadErrors: map[string]int{"57P03": 1}},
		{ReadErrors: map[string]int{"40001": 1}, WriteErrors: map[string]int{"40001": 2}},
		{Disconnects: 1},
		{ConnectErrors: 1},
	} {
		if allowed.check(s) == nil {
			t.Errorf("allowed %v", s)
		}
	}
}

func TestMemoryMayWarmUpButNotGrow(t *testing.T) {
	var warming, growing []result
	for i := range 100 {
		warming = append(warming, result{holdings: holdings{rss: 50 + min(i, 25)}})
		growing = append(growing, result{holdings: holdings{rss: 50 + i/5}})
	}
	if _, err := judgeMemory(warming); err != nil {
		t.Error(err)
	}
	if verdict, err := judgeMemory(growing); err == nil {
		t.Errorf("growth passed: %s", verdict)
	}
}

func TestTable(t *testing.T) {
	var results []result
	for _, n := range []int{9, 1, 2} {
		took := time.Duration(n) * time.Millisecond
		results = append(results, result{fault: "primary killed", promoted: true, firstWrite: 100 * took,
			stats: checked.Stats{WriteErrors: map[string]int{"08007": n}, LongestRead: took, LongestWrite: 10 * took}})
	}
	const want = "| primary killed | 3 | 2 / 9 | 12 × 08007 | 0 / 0 | 2 / 9 | 20 / 90 | 200 / 900 |\n"
	if got := table(results); !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s\nwant the row\n%s", got, want)
	}
}
