package topology

import "time"

const (
	urgentGap     = 20 * time.Millisecond  // between probes that were asked for
	electionGap   = 100 * time.Millisecond // between probes while there is no primary
	unreadableGap = 250 * time.Millisecond // between probes of an unreadable replica
	// probeDemand is how long replicas are polled to catch up with a regular
	// probe of the primary.
	probeDemand = 10 * time.Millisecond
	// A timer can take a millisecond however short it is, so shorter gaps than
	// minPollGap are not kept at all.
	minPollGap  = 250 * time.Microsecond
	maxBusyGap  = 4 * time.Millisecond  // between polls that waits depend on
	idleWaitGap = 10 * time.Millisecond // between samples that nobody waits for
	maxPollGap  = 50 * time.Millisecond
)

// A task is a question to a node.
type task uint8

const (
	taskProbe task = iota // everything about the node
	taskPoll              // only its position
)

// pace is what decides when one node is asked next.
type pace struct {
	probedAt time.Time
	askedAt  time.Time // the start of the latest task
	busy     bool      // that task is not over
	urgent   bool      // a probe was asked for

	wanted      Mark
	wantedUntil time.Time
}

func (p *pace) want(mark Mark, until time.Time) {
	p.wanted = max(p.wanted, mark)
	if until.After(p.wantedUntil) {
		p.wantedUntil = until
	}
}

func (p *pace) begin(t task, now time.Time) {
	p.askedAt, p.busy = now, true
	if t == taskProbe {
		p.probedAt, p.urgent = now, false
	}
}

// overdue reports whether the node is taking longer to answer than reads wait.
func (p *pace) overdue(now time.Time) bool {
	return p.busy && now.Sub(p.askedAt) > maxPatience
}

// next returns node i's next task and when it is due.
func (s *state) next(i int, now time.Time) (task, time.Time) {
	p := &s.nodes[i].pace
	probeAt := p.probedAt.Add(s.probeGap(i))
	if gap, wanted := s.pollGap(i, now); wanted && probeAt.After(now) {
		if gap < minPollGap {
			gap = 0
		}
		if pollAt := p.askedAt.Add(gap); pollAt.Before(probeAt) {
			return taskPoll, pollAt
		}
	}
	return taskProbe, probeAt
}

func (s *state) probeGap(i int) time.Duration {
	n, gap := &s.nodes[i], s.config.Monitor.Interval
	if gap <= 0 {
		gap = time.Second
	}
	switch {
	case n.pace.urgent:
		return min(gap, urgentGap)
	case n.problem != "" && n.fault == faultRejected:
		return gap // each attempt is a line in the server's log
	case s.primary < 0:
		return min(gap, electionGap)
	case n.verdict.Role == Replica && !n.verdict.Readable:
		return min(gap, unreadableGap)
	}
	return gap
}

// pollGap returns whether node i's position is wanted, and how long after its
// previous task. The gap grows with the delay that reads see anyway, so that
// on a saturated machine one poll serves many of them.
func (s *state) pollGap(i int, now time.Time) (time.Duration, bool) {
	n := &s.nodes[i]
	if s.primary < 0 || n.problem != "" || now.After(n.pace.wantedUntil) {
		return 0, false
	}
	gap := min(s.waits.recentDelay(now)/16, maxBusyGap)
	if i == s.primary {
		if len(s.waits.pending) == 0 {
			gap = idleWaitGap
		}
		return gap, n.pace.wanted > s.trail.stamp.mark || s.needsNudge(i, now)
	}
	if !s.inLine(n) || n.earned >= min(n.pace.wanted, s.trail.stamp.mark) {
		return 0, false
	}
	// The longer a replica has been behind, the less likely the next poll is
	// to find it caught up.
	if behind := s.trail.marks.behind(n.last.replay, n.last.began); behind > 0 {
		gap = min(max(gap, minPollGap, behind/8), maxPollGap)
	}
	return gap, true
}

// needsNudge reports whether node i is a primary that should be made to flush.
func (s *state) needsNudge(i int, now time.Time) bool {
	return i == s.primary && s.trail.needsNudge(now, now.Sub(s.waits.askedAt) < waitLifetime)
}
