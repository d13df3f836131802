package router

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/relay"
)

func TestAClientBlocksThoseBehindItsVictims(t *testing.T) {
	var all []relay.Doing
	for i, blockers := range [][]uint64{nil, {1}, {2}, {2, 3, 0}, {6}, {5}} { // the last two are deadlocked
		d := relay.Doing{Holding: 1}
		d.ID = uint64(i + 1)
		for _, id := range blockers {
			d.BlockedBy = append(d.BlockedBy, relay.Blocker{Client: id})
		}
		all = append(all, d)
	}
	countBlocked(all)
	for i, want := range []int{3, 2, 1, 0, 1, 1} {
		testkit.WantEqual(t, "the clients that it blocks", all[i].Blocks, want)
	}
}
