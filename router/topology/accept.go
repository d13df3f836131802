package topology

import (
	"errors"
	"time"
)

// This file has the ways in which a cluster's system identifier and highest
// timeline are forgotten, which otherwise last as long as the process.

var (
	errNoCandidate    = errors.New("no node answers as a primary")
	errManyCandidates = errors.New("several nodes answer as a primary")
	errStillBehind    = errors.New("a replica is on a later timeline than the primary")
)

// Accept takes the only node that answers as a primary for the primary, whatever
// has been seen before. It changes nothing if it fails, or if there is a primary.
func (c *Cluster) Accept() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	defer c.publishLocked(now)
	return c.state.accept(now)
}

// AcceptUpgrade is Accept for the end of planned work. It acts only if all nodes
// agree on a new system identifier, for which one node is then enough.
func (c *Cluster) AcceptUpgrade() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.state.acceptUpgrade(now)
	c.publishLocked(now)
}

func (s *state) accept(now time.Time) error {
	if s.primary >= 0 {
		return nil
	}
	candidate, err := s.candidate()
	if err != nil {
		return err
	}
	s.startOver(candidate)
	s.elect(now)
	s.judge(now)
	return nil
}

func (s *state) acceptUpgrade(now time.Time) {
	if primary, _ := s.consensus(); primary != nil && primary.system != s.system {
		_ = s.accept(now) // a consensus has a candidate
	}
}

// followConsensus starts over when all nodes agree against what is remembered, in
// a way that one misdirected address cannot bring about: several have a new system
// identifier, or the one that was promoted is a replica on an earlier timeline again.
func (s *state) followConsensus() {
	primary, nodes := s.consensus()
	if primary == nil {
		return
	}
	replaced := primary.system != s.system && nodes > 1
	demoted := s.promoted >= 0 && s.nodes[s.promoted].up && s.nodes[s.promoted].last.standby
	if replaced || demoted && primary.timeline < s.timeline {
		s.startOver(primary)
	}
}

// consensus returns the reading of a refused primary with whose system identifier
// and timeline all configured nodes agree, and their number. Otherwise it returns nil.
func (s *state) consensus() (primary *reading, nodes int) {
	if s.primary >= 0 { // the old one is withdrawn first, so that observers see a change
		return nil, 0
	}
	primary, err := s.candidate()
	if err != nil {
		return nil, 0
	}
	for i := range s.nodes {
		switch n := &s.nodes[i]; {
		case s.config.Nodes[i] == nil:
		case n.problem != "" || n.last.system != primary.system || n.last.timeline != primary.timeline:
			return nil, 0
		default:
			nodes++
		}
	}
	return primary, nodes
}

// candidate returns the reading of the node that a new process would take for the primary.
func (s *state) candidate() (primary *reading, err error) {
	for i := range s.nodes {
		if n := &s.nodes[i]; n.up && !n.last.standby {
			if primary != nil {
				return nil, errManyCandidates
			}
			primary = &n.last
		}
	}
	if primary == nil {
		return nil, errNoCandidate
	}
	for i := range s.nodes {
		if n := &s.nodes[i]; n.up && n.last.system == primary.system && n.last.timeline > primary.timeline {
			return nil, errStillBehind
		}
	}
	return primary, nil
}

// startOver makes the cluster that of primary, and forgets all positions.
func (s *state) startOver(primary *reading) {
	s.system, s.majority = primary.system, true
	s.timeline, s.furthest, s.trail, s.promoted = 0, 0, trail{}, -1
}
