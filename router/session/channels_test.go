package session

import (
	"strconv"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/classify"
)

// At this size linear work takes a fraction of a second, and quadratic work minutes.
func TestManyChannelsAndSavepointsTakeLinearTime(t *testing.T) {
	const n = 100_000
	var s State
	deadline := time.Now().Add(20 * time.Second)
	follow := func(kind classify.Kind, i int) {
		name := strconv.Itoa(i)
		if kind == classify.Listen {
			s.Subscribe([]string{name})
		}
		s.Channels.Follow(&classify.Statement{Kind: kind, Name: name}, true)
		if time.Now().After(deadline) {
			t.Fatalf("out of time at statement %d", i)
		}
	}
	for i := range n {
		follow(classify.Listen, i)
		follow(classify.Commit, i)
		s.Channels.DropUnwanted()
	}
	for i := range n {
		follow(classify.Savepoint, i)
		follow(classify.Unlisten, i)
	}
	for i := range n - 1 {
		follow(classify.Release, n-1-i)
	}
	follow(classify.Commit, 0)
	testkit.WantEqual(t, "channels dropped", len(s.Channels.DropUnwanted()), n)
}
