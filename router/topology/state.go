package topology

import (
	"errors"
	"fmt"
	"time"

	"pgtandem/conf"
)

// A reading is a node's answer to a probe or to a poll.
type reading struct {
	began, ended time.Time
	stamp        stamp // taken before the question was sent
	first        bool  // of its connection: the node may have restarted
	standIn      bool  // it was asked under a client's login

	system    string
	startedAt string // when the server started, which tells it from any other
	geometry  geometry
	standby   bool
	// timeline is exact on a primary. On a replica it is a lower bound.
	timeline uint32

	flush, insert lsn // of a primary

	replay, receive lsn // of a replica
	paused          bool

	// Only a probe fills these in.
	probe   bool
	starved bool // replay is waiting for WAL
	peers   bool
}

// A fault is the kind of reason why a node gave no reading.
type fault uint8

const (
	faultSilent   fault = iota // it may be running out of our reach
	faultStopped               // it is not running
	faultCrowded               // it, or this process, has no room for a connection
	faultRejected              // it turned the monitor away
)

// answers reports whether the node is running all the same, and so keeps its role.
func (f fault) answers() bool { return f == faultCrowded || f == faultRejected }

// node is what is known of one server.
type node struct {
	probed  bool
	up      bool
	fault   fault
	problem string // why the last attempt gave no reading; empty if it gave one

	last     reading   // last.replay is the evidence, and zero when there is none
	vettedAt time.Time // readings begun earlier may be from before a restart
	drained  bool      // has replayed every whole record that it received
	diverged bool      // was seen ahead of the primary
	earned   Mark      // the highest mark that the evidence covers

	verdict NodeState
	fresh   Mark // the node serves the needs below this

	pace pace
}

// state makes every decision about a cluster. It does no I/O, reads no wall
// clock and is not safe for concurrent use.
type state struct {
	config *conf.Cluster
	clock  *clock
	nodes  []node

	started time.Time // when the first outcome came in
	settled bool

	system   string // the cluster's system identifier
	majority bool   // most nodes have had it, so it is final
	timeline uint32 // the highest seen
	furthest lsn    // the highest position seen on that timeline
	promoted int    // the node that was seen as the primary on it, or -1

	primary int
	lostAt  time.Time // when there ceased to be one
	hidden  bool      // replicas have got new WAL since, from a primary that we cannot see
	trail   trail

	peers   bool
	peersAt time.Time

	waits waits
}

func newState(config *conf.Cluster, clock *clock) *state {
	s := &state{config: config, clock: clock, nodes: make([]node, len(config.Nodes)), primary: -1, promoted: -1}
	for i := range s.nodes {
		s.nodes[i].problem = problemUnprobed
		s.nodes[i].verdict.Problem = s.nodes[i].problem
	}
	clock.wrote(false) // stands for all that was written before this process
	return s
}

// reconfigure is described at Cluster.Reconfigure. A new node does not unsettle
// the verdicts on the others.
func (s *state) reconfigure(config *conf.Cluster, now time.Time) {
	old := s.config
	s.config = config
	for len(s.nodes) < len(config.Nodes) {
		s.nodes = append(s.nodes, node{probed: s.settled, problem: problemUnprobed, verdict: NodeState{Problem: problemUnprobed}})
	}
	kept := false
	for i, was := range old.Nodes {
		if config.Nodes[i] != nil {
			kept = true
		} else if was != nil {
			s.fail(i, faultSilent, problemRemoved, now)
		}
	}
	if !kept { // the name may stand for another cluster now, as after pg_upgrade
		s.system, s.majority, s.started = "", false, now
		for i := len(old.Nodes); i < len(s.nodes); i++ {
			s.nodes[i].probed = false
		}
	}
}

// observe takes in a reading of node i.
func (s *state) observe(i int, r reading) {
	n := &s.nodes[i]
	if r.standby {
		s.hidden = s.hidden || s.primary < 0 && s.inLine(n) && n.last.began.Sub(s.lostAt) > lossGrace && r.receive > s.furthest
		n.takeStandby(&r)
	}
	n.last, n.probed, n.up, n.problem = r, true, true, ""
	s.followConsensus()

	wasPrimary := i == s.primary // elect itself follows a new one
	s.elect(r.ended)
	if wasPrimary && i == s.primary {
		s.follow(r.first)
	}
	s.judge(r.ended)
}

// takeStandby corrects r, and what is known of the replica, by comparing r with the previous reading.
func (n *node) takeStandby(r *reading) {
	if r.first || !n.last.standby {
		n.earned, n.diverged = 0, false
	} else {
		// A replica that has lost its upstream no longer shows its timeline.
		r.timeline = max(r.timeline, n.last.timeline)
	}
	if r.began.Before(n.vettedAt) {
		r.replay = min(r.replay, n.last.replay)
	}
	if r.replay < n.last.replay {
		n.earned = 0
	}
	// What was received can end inside a record. One sight of replay waiting
	// does not prove that: it may be about to wake up.
	unmoved := !r.first && r.replay == n.last.replay && r.receive == n.last.receive
	n.drained = r.replay >= r.receive || unmoved && (n.drained || r.starved && n.last.starved)
}

// fail takes in that node i gave no reading.
func (s *state) fail(i int, f fault, problem string, now time.Time) {
	n := &s.nodes[i]
	n.probed, n.fault, n.problem = true, f, problem
	n.up = n.up && f.answers()
	n.last.replay, n.earned = 0, 0
	if f == faultStopped && i == s.trail.node {
		s.trail.asyncEnd = 0 // what it had not flushed is gone
	}
	s.elect(now)
	s.judge(now)
}

// peerMemory is how long another appliance counts as present after it was last seen. It is
// longer than a restart takes.
const peerMemory = time.Minute

// follow adds the primary's latest reading to the trail.
func (s *state) follow(anew bool) {
	r := &s.nodes[s.primary].last
	if t := &s.trail; t.node != s.primary || t.timeline != r.timeline || r.flush < t.flush {
		*t = trail{node: s.primary, timeline: r.timeline}
		s.furthest, anew = 0, true
		for i := range s.nodes {
			s.nodes[i].earned = 0
		}
	}
	s.trail.record(r, anew)
	s.furthest = max(s.furthest, r.flush)

	for i := range s.nodes {
		n := &s.nodes[i]
		if n.last.standby && n.last.timeline == r.timeline && n.last.ended.Before(r.began) &&
			n.last.replay > max(r.insert, r.flush) {
			n.diverged = true
		}
		if r.probe {
			n.pace.want(r.stamp.mark, r.ended.Add(probeDemand))
		}
	}

	switch {
	case r.peers || anew && s.peers:
		s.peers, s.peersAt = true, r.ended
	case r.probe && r.ended.Sub(s.peersAt) > peerMemory:
		s.peers = false
	}
}

// evidence returns how far node i must have replayed, if a connection that is
// open by now is to be used on the strength of what is known.
func (s *state) evidence(i int, now time.Time) lsn {
	s.nodes[i].vettedAt = now
	return s.nodes[i].last.replay
}

// vet judges what a new connection to node i says of the node. On a mismatch
// it drops the node's evidence.
func (s *state) vet(i int, role Role, evidence lsn, r reading) error {
	n := &s.nodes[i]
	var err error
	switch {
	case n.verdict.Role != role:
		return fmt.Errorf("its role is %s, not %s", n.verdict.Role, role)
	case r.system != s.system:
		err = errors.New(problemForeign)
	case r.standby && role != Replica:
		err = errors.New("is no longer the primary")
	case !r.standby && role != Primary:
		err = errors.New("is no longer a replica")
	case !r.standby && r.timeline != s.timeline:
		err = fmt.Errorf("is on timeline %d, not %d", r.timeline, s.timeline)
	case r.standby && r.replay < evidence:
		err = errors.New("has replayed less than it had before")
	default:
		return nil
	}
	n.last.replay, n.earned, n.vettedAt = 0, 0, r.ended
	if n.problem != "" { // it kept its role on trust, and no probe would correct that
		n.up = false
		s.elect(r.ended)
	}
	s.judge(r.ended)
	return err
}
