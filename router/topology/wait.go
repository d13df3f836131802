package topology

import "time"

const (
	minPatience = 5 * time.Millisecond
	maxPatience = 100 * time.Millisecond
	// waitLifetime is how long a wait is kept, and keeps the polls going. It
	// exceeds any patience, so that the delay is learnt also from waits that
	// were given up.
	waitLifetime = 250 * time.Millisecond
	// delayMemory is how long a measured delay counts.
	delayMemory = time.Second
)

// A Waiter is told when a replica has become fresh. Wake must not block.
type Waiter interface{ Wake(token uint64) }

type wait struct {
	need   Mark
	node   int // or -1
	since  time.Time
	waiter Waiter
	token  uint64
}

// waits are the reads that wait for a replica.
type waits struct {
	pending []wait
	askedAt time.Time // when a read last found no replica fresh
	// delay follows the longer of the recent successful waits.
	delay   time.Duration
	delayAt time.Time
}

func (ws *waits) recentDelay(now time.Time) time.Duration {
	if now.Sub(ws.delayAt) > delayMemory {
		return 0
	}
	return ws.delay
}

func (ws *waits) learn(took time.Duration, now time.Time) {
	delay := ws.recentDelay(now)
	if took > delay {
		delay += (took - delay) / 2
	} else {
		delay -= (delay - took) / 16
	}
	ws.delay, ws.delayAt = delay, now
}

// suits reports whether a wait for node may be served by node i.
func (s *state) suits(node, i int) bool {
	return node == i || node < 0 && s.config.Nodes[i] != nil && s.config.Nodes[i].Weight > 0
}

// freshest returns the mark below which a wait for node is over.
func (s *state) freshest(node int) Mark {
	var fresh Mark
	for i := range s.nodes {
		if s.suits(node, i) {
			fresh = max(fresh, s.nodes[i].fresh)
		}
	}
	return fresh
}

// await notes the demand for w.need. It registers w and returns its patience,
// or returns zero if no replica is likely to get there in time. With ready, w
// is not registered because it can be woken at once.
func (s *state) await(w wait) (patience time.Duration, ready bool) {
	now := w.since
	patience = min(minPatience+3*s.waits.recentDelay(now), maxPatience)
	if w.need < s.freshest(w.node) {
		return patience, true
	}
	replicas, hopeful := false, false
	for i := range s.nodes {
		if n := &s.nodes[i]; n.verdict.Role == Replica && s.suits(w.node, i) {
			n.pace.want(w.need, now.Add(waitLifetime))
			replicas = true
			hopeful = hopeful || n.verdict.Readable && !s.stalled(n, now)
		}
	}
	if replicas && s.primary >= 0 {
		s.waits.askedAt = now
		p := &s.nodes[s.primary]
		p.pace.want(w.need, now.Add(waitLifetime))
		if w.need > s.trail.stamp.mark && (p.problem != "" || p.pace.overdue(now)) {
			hopeful = false
		}
	}
	if !hopeful {
		return 0, false
	}
	s.waits.pending = append(s.waits.pending, w)
	return patience, false
}

// stalled reports whether replica n has been keeping reads waiting for longer
// than they would. It holds no memory of its own, so the first good poll ends it.
func (s *state) stalled(n *node, now time.Time) bool {
	if n.pace.overdue(now) {
		return true
	}
	behind := s.trail.marks.behind(n.last.replay, n.last.began)
	return behind > maxPatience || behind > 0 && n.last.paused
}

// release appends to ready the waits that are over, and forgets the old ones.
func (s *state) release(ready []wait, now time.Time) []wait {
	var longest time.Duration
	anywhere := s.freshest(-1)
	kept := s.waits.pending[:0]
	for _, w := range s.waits.pending {
		fresh := anywhere
		if w.node >= 0 {
			fresh = s.nodes[w.node].fresh
		}
		switch took := now.Sub(w.since); {
		case w.need < fresh:
			ready = append(ready, w)
			if took <= maxPatience {
				longest = max(longest, took)
			}
		case took < waitLifetime:
			kept = append(kept, w)
		}
	}
	clear(s.waits.pending[len(kept):])
	s.waits.pending = kept
	if longest > 0 {
		s.waits.learn(longest, now)
	}
	return ready
}
