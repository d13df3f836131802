package main

import "testing"

func TestCoresFollowTheLoad(t *testing.T) {
	fit := coreFit{cores: 1, most: 6}
	for _, step := range []struct {
		load            float64
		intervals, want int
	}{
		{0.6, 50, 1}, {0.9, 1, 2}, {1.9, 1, 4}, {3.9, 1, 6}, {6, 5, 6}, {1.6, 50, 6},
		{1.4, calmIntervals - 1, 6}, {1.4, 1, 3}, {0, 2 * calmIntervals, 1},
	} {
		for range step.intervals {
			fit.observe(step.load)
		}
		if fit.cores != step.want {
			t.Fatalf("%d cores after %+v", fit.cores, step)
		}
	}
}
