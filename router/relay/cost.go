package relay

import (
	"time"

	"pgtandem/router/classify"
)

// A shape's penalty is how many times it must run well by itself before it is batched again.
const (
	demotion  = 100 // the penalty for breaking a batch, or for a large answer
	suspicion = 8   // the penalty for a slow run, which may just mean a busy server
)

// isQuick reports whether a shape has proved fit for batches.
func isQuick(u *classify.Usage) bool {
	cost := time.Duration(u.Cost.Load())
	return cost != 0 && cost <= batchBudget/2 && u.Penalty.Load() <= 0
}

// costOf returns how long a shape is expected to take.
func costOf(q *classify.Query) time.Duration { return time.Duration(q.Usage.Cost.Load()) }

func demote(u *classify.Usage) { u.Penalty.Store(demotion) }

func suspect(u *classify.Usage) { u.Penalty.Store(max(u.Penalty.Load(), suspicion)) }

// learnFromSingleRun records how a read that ran by itself went.
func learnFromSingleRun(u *classify.Usage, took time.Duration, size int) {
	switch {
	case size > maxQuickAnswer:
		demote(u)
	case took > stallTime:
		suspect(u)
	case u.Penalty.Load() > 0:
		u.Penalty.Add(-1)
	}
	// Among many connections a run mostly waits for a core. Batches find out if
	// the shape has become slower.
	if cost := u.Cost.Load(); cost == 0 || int64(took) < cost {
		learnCost(u, took)
	}
}

// learnCost follows the shorter runs, since the longer ones mostly show how busy
// the machines are. Racing updates lose nothing that matters.
func learnCost(u *classify.Usage, took time.Duration) {
	cost := time.Duration(u.Cost.Load())
	switch {
	case cost == 0:
		cost = took
	case took < cost:
		cost -= (cost - took) / 2
	default:
		cost += min(took-cost, cost) / 16
	}
	u.Cost.Store(int64(max(cost, 1)))
}
