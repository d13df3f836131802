package admin

import (
	"errors"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/relay"
)

func TestThePagesColour(t *testing.T) {
	quiet, queueing := &snapshot{}, &snapshot{pools: []relay.PoolReport{{LongestWait: 2 * time.Second}}}
	timedOut := func(ago int) []point { return append([]point{{timeouts: 3}}, make([]point, ago)...) }
	for want, h := range map[string]Health{
		"ok ready":        judge(nil, quiet, make([]point, 5)),
		"warn queueing":   judge(nil, queueing, nil),
		"down timing out": judge(nil, queueing, timedOut(redPoints-1)),
		"warn ready":      judge(nil, quiet, timedOut(redPoints)),
		"down not ready":  judge(errors.New("no node"), quiet, timedOut(0)),
	} {
		testkit.WantEqual(t, "the verdict", h.Colour+" "+h.State, want)
	}
}
