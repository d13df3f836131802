package relay

import (
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/catalog"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// This file keeps verdicts and DDL from overlapping unnoticed. DDL is announced
// before it can commit, and a turn asks at its end whether its verdicts still hold.

// A ddl is what a client's turn changes in the catalog.
type ddl struct {
	reach     catalog.Reach
	announced catalog.Reach // while a request that may commit it is running
}

// announceChanges must precede the writing of what has just been forwarded.
func (c *Client) announceChanges() {
	if c.ddl == nil {
		return
	}
	if more := c.ddl.reach.Without(c.ddl.announced); more != (catalog.Reach{}) && c.ex.req.mayCommit {
		c.group.catalog.BeginChange(more)
		c.ddl.announced.Add(more)
	}
}

// endChanges is for a request that has ended, and perhaps its transaction too.
func (c *Client) endChanges(transactionEnded bool) {
	if c.ddl != nil && c.ddl.announced != (catalog.Reach{}) {
		c.group.catalog.EndChange(c.ddl.announced)
		c.ddl.announced = catalog.Reach{}
	}
	if transactionEnded {
		c.ddl = nil
	}
}

// checkProof makes a turn that has ended unproved, if DDL or a new default
// search_path may have changed what it ran.
func (c *Client) checkProof() {
	if ex := &c.ex; !ex.unproved() && (!c.group.catalog.Holds(ex.proof) || c.server.reloaded()) {
		ex.expectAnything()
		ex.server.leftovers |= session.LeftPlans
		if ex.server.primary {
			ex.req.retry.giveUp() // it may have written
		}
		ex.req.uncounted.commit = true
		c.countWrites()
	}
}

// checkTurn asks the server what the turn has left, unless that is known.
func (c *Client) checkTurn() {
	c.checkProof()
	if c.mayPutOffCheck() {
		c.putOffCheck()
		return
	}
	req := &c.ex.req
	if req.check == nil {
		c.check()
	}
	if req.finish = checked; req.check != nil {
		req.finish = checking
	}
}

// check sends the question, if the turn needs one.
func (c *Client) check() {
	if ex := &c.ex; ex.session.NeedsCheck() {
		c.env.Stats.unprovedTurns.Inc()
		ex.req.check = &check{names: c.group.catalog.Settings(ex.session.Turn.Mentioned(), session.Superuser(ex.server.parameters.Settings))}
		ex.askCheck()
	}
}

// lacksDDL reports whether s is on a replica that may still have older code than the
// catalog has read.
func (s *server) lacksDDL() bool {
	mark, n := topology.Mark(s.pool.group.Cluster.lastDDL.Load()), s.pool.node
	return !s.state.primary && (mark != 0 && !n.Fresh(mark) || s.state.unrestricted && !n.State().Readable)
}

// leftoversFor returns what must be removed from s before it serves that client,
// or severalClients. The caller must own s, or be lending it.
func (s *server) leftoversFor(client uint64) session.Leftovers {
	g, state := s.pool.group, &s.state
	if state.lastClient == 0 {
		state.corrections = g.catalog.Corrections()
	}
	var left session.Leftovers
	if state.settings.HasRole() && state.rolePeriod != g.Cluster.rolePeriod() {
		left = session.LeftSettings
	}
	switch {
	case state.lastClient == 0, state.lastClient == client && client != severalClients:
		return left
	case g.rules().ResetBetweenClients, state.corrections != g.catalog.Corrections():
		return session.LeftAnything
	}
	return left | state.leftovers
}

// rolePeriod changes whenever a name may have passed to another role: at once after DDL through
// us, and otherwise as time goes by. A server keeps the role that it found under the name, so it
// has to look again.
func (cl *Cluster) rolePeriod() uint64 {
	const longest = 3 * time.Second
	return 1 + cl.lastDDL.Load() + uint64(max(0, pipeline.Now()/longest))
}
