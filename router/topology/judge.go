package topology

import (
	"math"
	"time"
)

// Problems hold no figures, so that a View changes only when a verdict does.
const (
	problemUnprobed   = "has not answered yet"
	problemRemoved    = "was removed from the configuration"
	problemUnjudged   = "is waiting for the other nodes to answer"
	problemUnclear    = "the nodes have different system identifiers, and none prevails"
	problemForeign    = "has the system identifier of another cluster"
	problemSuperseded = "is a primary on an old timeline: another node has been promoted"
	problemTie        = "two primaries are on the same timeline"
	problemOldLine    = "does not follow the latest timeline"
	problemDiverged   = "has replayed WAL that the primary does not have"
	problemUnknownLag = "its lag is unknown"
	problemLag        = "is further behind than max_lag"
	problemNotLatest  = "there is no primary, and this replica may lack some writes"
)

const (
	// startGrace is how long the first verdicts wait for a silent node, so
	// that a stale primary cannot win by answering first.
	startGrace = time.Second
	// lossGrace is how long replicas wait to be compared with a silent one
	// after the primary is lost.
	lossGrace = 250 * time.Millisecond

	freshForAll Mark = math.MaxUint64
)

// elect gives every node its role, and picks the primary.
func (s *state) elect(now time.Time) {
	if s.started.IsZero() {
		s.started = now
	}
	s.settled = true
	for i := range s.nodes {
		s.settled = s.settled && s.nodes[i].probed
	}
	ready := s.settled || now.Sub(s.started) >= startGrace
	if ready && !s.majority {
		s.identify()
	}
	for i := range s.nodes {
		if n := &s.nodes[i]; n.up && n.last.system == s.system && n.last.timeline > s.timeline {
			s.timeline, s.furthest, s.promoted = n.last.timeline, 0, -1
		}
	}

	primary, primaries := -1, 0
	for i := range s.nodes {
		n := &s.nodes[i]
		switch {
		case !n.up:
			n.verdict = NodeState{Role: Down, Problem: n.problem, Full: n.fault == faultCrowded}
		case !ready:
			n.verdict = NodeState{Role: Down, Problem: problemUnjudged}
		case s.system == "":
			n.verdict = NodeState{Role: Refused, Problem: problemUnclear}
		case n.last.system != s.system:
			n.verdict = NodeState{Role: Refused, Problem: problemForeign}
		case n.last.standby:
			n.verdict.Role, n.verdict.Full = Replica, false
		case n.last.timeline < s.timeline:
			n.verdict = NodeState{Role: Refused, Problem: problemSuperseded}
		default:
			n.verdict = NodeState{Role: Primary, Problem: n.problem}
			primary, s.promoted = i, i
			primaries++
		}
	}
	if primaries > 1 {
		primary = -1
	}
	if primary == s.primary {
		return
	}
	s.primary, s.hidden = primary, false
	for i := range s.nodes {
		s.nodes[i].pace.urgent = true
	}
	if primary < 0 {
		s.lostAt = now
		return
	}
	s.clock.wrote(false) // stands for all that the new primary holds
	s.follow(true)
}

// identify picks the cluster's system identifier: that of the most nodes, with
// a primary breaking ties. A choice made while most nodes were away yields
// only to a majority.
func (s *state) identify() {
	type tally struct{ nodes, score int }
	tallies := make(map[string]tally)
	for i := range s.nodes {
		if n := &s.nodes[i]; n.up {
			t := tallies[n.last.system]
			t.nodes++
			t.score += 2
			if !n.last.standby {
				t.score |= 1
			}
			tallies[n.last.system] = t
		}
	}
	var system string
	var best tally
	for candidate, t := range tallies {
		if t.score > best.score {
			system, best = candidate, t
		} else if t.score == best.score {
			system = ""
		}
	}
	configured := 0
	for _, n := range s.config.Nodes {
		if n != nil {
			configured++
		}
	}
	s.majority = 2*best.nodes > configured
	if system != s.system && (s.system == "" || s.majority) {
		s.system, s.timeline, s.furthest, s.trail = system, 0, 0, trail{}
	}
}

// judge decides which replicas are readable, and what each is fresh for.
func (s *state) judge(now time.Time) {
	tie, compared := false, true
	for i := range s.nodes {
		n := &s.nodes[i]
		tie = tie || s.primary < 0 && n.verdict.Role == Primary
		if s.inLine(n) {
			s.furthest = max(s.furthest, n.last.replay, n.last.receive)
			compared = compared && n.last.began.After(s.lostAt)
		}
	}
	compared = compared || now.Sub(s.lostAt) >= lossGrace

	for i := range s.nodes {
		n := &s.nodes[i]
		n.fresh = 0
		if n.verdict.Role == Primary && tie {
			n.verdict.Problem = problemTie
		}
		if n.verdict.Role == Primary {
			n.noteStandIn()
		}
		if n.verdict.Role != Replica {
			continue
		}
		if s.inLine(n) && s.trail.timeline == s.timeline {
			if k := s.trail.marks.reached(n.last.replay); k > 0 {
				n.earned = max(n.earned, s.trail.marks[k-1].mark)
			}
		}
		problem, fresh := "", n.earned+1
		switch {
		case n.problem != "":
			problem = n.problem
		case n.last.timeline != s.timeline:
			problem = problemOldLine
		case n.diverged:
			problem = problemDiverged
		case n.last.replay == 0:
			problem = problemUnknownLag
		case tie:
			problem = problemTie
		case s.primary >= 0:
			problem = s.lagProblem(i, now)
		case !compared && n.verdict.Readable:
			// It serves what it has earned until the replicas are compared.
		case compared && s.mostAdvanced(n) && s.hidden:
			fresh = Mark(s.clock.lastWrite.Load()) + 1 // others may be writing
		case compared && s.mostAdvanced(n):
			fresh = freshForAll
		default:
			problem = problemNotLatest
		}
		n.verdict.Readable, n.verdict.Problem = problem == "", problem
		n.verdict.Behind = problem == problemLag || problem == problemUnknownLag || problem == problemNotLatest
		if n.verdict.Readable {
			n.fresh = fresh
		}
		n.noteStandIn()
	}
}

func (n *node) noteStandIn() {
	if n.last.standIn && n.verdict.Problem == "" {
		n.verdict.Problem = problemStandIn
	}
}

// inLine reports whether n is a replica whose position is known, and compares
// with those of the latest timeline.
func (s *state) inLine(n *node) bool {
	return n.verdict.Role == Replica && n.last.timeline == s.timeline && !n.diverged && n.last.replay != 0
}

// mostAdvanced reports whether n, asked after the primary was lost, has
// replayed everything that is known to exist.
func (s *state) mostAdvanced(n *node) bool {
	needed := s.furthest
	if s.trail.timeline == s.timeline {
		needed = max(needed, s.trail.asyncEnd)
	}
	return s.settled && n.last.began.After(s.lostAt) && n.drained && max(n.last.replay, n.last.receive) >= needed
}

func (s *state) lagProblem(i int, now time.Time) string {
	switch lag, known := s.lag(i, now); {
	case !known:
		return problemUnknownLag
	case s.config.MaxLag > 0 && lag > s.config.MaxLag:
		return problemLag
	}
	return ""
}

// lag returns for how long node i, when last asked, had lacked WAL that the
// primary was known to have. That is unknown for a replica behind the oldest
// sample, and while the primary cannot be sampled.
func (s *state) lag(i int, now time.Time) (time.Duration, bool) {
	if i == s.primary {
		return 0, true
	}
	n, t := &s.nodes[i], &s.trail
	if s.primary < 0 || !s.inLine(n) || t.flushes.reached(n.last.replay) == 0 {
		return 0, false
	}
	if s.config.MaxLag > 0 && now.Sub(t.at) > s.config.MaxLag+s.config.Monitor.Interval+s.config.Monitor.Timeout {
		return 0, false
	}
	return t.flushes.behind(n.last.replay, n.last.ended), true
}
