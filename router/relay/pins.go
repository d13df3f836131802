package relay

import (
	"context"
	"slices"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// A client takes a place among the pinned before it sends a statement that may pin it, since that
// may wait for a lock. It gives the place up at the end of a turn after which it has no pin.

// A pinPlace says whether a client has one.
type pinPlace uint8

const (
	noPlace pinPlace = iota
	placed
	// overLimit means that code has pinned it unforeseen, when no place was left.
	overLimit
)

// setPins is the only place where a client's pins change. It keeps the counts.
func (c *Client) setPins(now session.Pins) {
	was := c.ex.session.Pins
	if now == was {
		return
	}
	c.ex.session.Pins = now
	c.env.Stats.pinsChanged(was, now)
	if was == 0 {
		c.pinnedAt = pipeline.Now()
	}
	if c.server != nil && (now &^ was).Limited() {
		c.server.state.pinCause = c.causeOfPins(now &^ was)
	}
	if now.Limited() && !c.takePinPlace() {
		c.pinPlace = overLimit
	}
}

// causeOfPins names the code that is known to make such pins, or else code that could not be read.
// It returns "" if the statement itself makes them.
func (c *Client) causeOfPins(pins session.Pins) (path string) {
	st := c.server.state.suspect
	if st == nil {
		return ""
	}
	for _, cause := range c.group.catalog.Causes(plan.ScopeOf(&c.ex.session, c.group.Account.User), st) {
		if session.PinsFor(cause.Flags)&pins != 0 {
			return cause.Path
		} else if cause.Flags&classify.Unproved != 0 && path == "" && session.PinsFor(st.Effects.Flags)&pins == 0 {
			path = cause.Path
		}
	}
	return path
}

// pinLimitLocked returns how many of the group's clients may be pinned, given the others of its cluster.
func (g *Group) pinLimitLocked() int {
	rules, limit := g.rules(), g.rules().MaxPinned
	if primary := g.Cluster.Primary(); rules.PinnedBeyondPool && primary != nil {
		left := max(1, primary.Config().MaxConnections*9/10) - g.Cluster.pinned + int(g.pinned.Load())
		if limit == 0 || left < limit {
			return left
		}
	} else if limit == 0 {
		return int(g.pinned.Load()) + 1 // the request has yet to wait for a primary
	}
	return limit
}

func (g *Group) pinsFullLocked() bool {
	return int(g.pinned.Load()) >= g.pinLimitLocked() || g.pinsFillCapLocked()
}

// pinsFillCapLocked reports whether pinned clients have all that they may of the database's or the user's max_connections.
func (g *Group) pinsFillCapLocked() bool {
	perDatabase := g.rules().MaxConnections
	_, perUser := g.Cluster.env.Config().UserLimits(g.Account.User)
	if perDatabase == 0 && perUser == 0 {
		return false
	}
	var inDatabase, ofUser int
	for _, other := range g.Cluster.groups {
		if other.Database == g.Database {
			inDatabase += int(other.pinned.Load())
		}
		if other.Account.User == g.Account.User {
			ofUser += int(other.pinned.Load())
		}
	}
	return perDatabase > 0 && inDatabase >= conf.PinnedShare(perDatabase) || perUser > 0 && ofUser >= conf.PinnedShare(perUser)
}

// takePinPlace reports whether the client has a place, now if not before.
func (c *Client) takePinPlace() bool {
	g := c.group
	if c.pinPlace != noPlace || c.ex.session.Pins&session.PinSession != 0 {
		return c.pinPlace != overLimit
	}
	g.Cluster.mu.Lock()
	full := g.pinsFullLocked()
	if !full {
		c.pinPlace = placed
		g.Cluster.pinned++
		g.pinned.Add(1)
	}
	g.Cluster.mu.Unlock()
	if !full && g.rules().PinnedBeyondPool && g.pinned.Load() > g.extra.Load() {
		g.fitPinned()
	}
	return !full
}

// fitPinned gives the pool on the primary one more connection for each place that is taken. It is
// done at once to grow, and only now and then to shrink.
func (g *Group) fitPinned() {
	var extra int32
	if g.rules().PinnedBeyondPool {
		extra = g.pinned.Load()
	}
	if g.extra.Swap(extra) != extra {
		g.ApplyLimits()
	}
}

// awaitPinPlace reports whether the client now waits for a place, or has been refused one. If its transaction
// has a server it keeps that, so it may not wait with the last.
func (c *Client) awaitPinPlace() (waiting bool) {
	for !c.takePinPlace() {
		if s := c.server; s != nil && s.pool.Load() >= s.pool.size() {
			c.refuse(c.errPinLimit())
			return true
		}
		if c.park(forPin, c.group.pinsFullLocked); c.wait == forPin {
			return true
		}
	}
	return false
}

// leavePinPlace is for a client that is between turns, or has left.
func (c *Client) leavePinPlace() {
	if c.pinPlace == noPlace || c.ex.session.Pins.Limited() {
		return
	}
	cl, had := c.group.Cluster, c.pinPlace == placed
	if c.pinPlace = noPlace; !had {
		return
	}
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.pinned--
	if c.group.pinned.Add(-1); len(cl.parked) > 0 {
		c.env.Tasks.Go(func(context.Context) { cl.Unpark() })
	}
}

// checkLockWait moves a client that waits for a transaction's advisory lock out of the pool's size, if
// there is room. The lock's holder may need another connection.
func (c *Client) checkLockWait() {
	waits := func(st classify.Statement) bool {
		return slices.ContainsFunc(st.Names.Functions, func(n classify.Name) bool { return strings.HasPrefix(n.Name, "pg_advisory_xact_lock") })
	}
	if q := c.ex.req.shape; q != nil && c.server != nil && c.group.rules().PinnedBeyondPool && slices.ContainsFunc(q.Statements, waits) {
		c.takePinPlace()
	}
}
