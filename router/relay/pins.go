package relay

import (
	"math/bits"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// pins is the kinds of state that keep a client on its server between turns.
type pins uint8

const (
	pinTemp pins = 1 << iota
	pinCursor
	pinLock
	pinListen
	pinOpaque  // lasts until DISCARD ALL
	pinSession // pool_mode = "session"
)

var pinKinds = [...]struct {
	pin    pins
	effect classify.Effect
	label  string
	probe  string // whether it holds; written so that no search_path can change its meaning
}{
	{pinTemp, classify.CreatesTemp, "temporary_object", `SELECT EXISTS (SELECT FROM pg_catalog.pg_depend WHERE ` +
		`refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema())`},
	{pinCursor, classify.HoldsCursor, "held_cursor", `SELECT EXISTS (SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable)`},
	{pinLock, classify.TakesLock, "advisory_lock", `SELECT EXISTS (SELECT FROM pg_catalog.pg_lock_status() WHERE ` +
		`locktype OPERATOR(pg_catalog.=) 'advisory' AND pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid())`},
	{pinListen, classify.ListensInCode, "listen_in_code", `SELECT EXISTS (SELECT FROM pg_catalog.pg_listening_channels())`},
	{pinOpaque, classify.Opaque, "unknown_state", ""},
	{pinSession, 0, "session_pooling", ""},
}

func (p pins) count() int { return bits.OnesCount8(uint8(p)) }

// limited reports whether the pins count against max_pinned.
func (p pins) limited() bool { return p != 0 && p&pinSession == 0 }

// pinsFor returns the pins that effects may cause.
func pinsFor(effects classify.Effect) (p pins) {
	for i := 0; effects != 0 && i < len(pinKinds); i++ {
		if effects&pinKinds[i].effect != 0 {
			p |= pinKinds[i].pin
		}
	}
	return p
}

func (c *Client) setPins(now pins) {
	for i, kind := range pinKinds {
		if was, is := c.pins&kind.pin != 0, now&kind.pin != 0; is && !was {
			c.env.Stats.pinned[i].Inc()
			c.env.Stats.pins[i].Inc()
		} else if was && !is {
			c.env.Stats.pinned[i].Dec()
		}
	}
	if was, is := c.pins.limited(), now.limited(); is && !was {
		c.turn.pinNumber = int(c.group.pinned.Add(1))
	} else if was && !is {
		c.group.pinned.Add(-1)
	}
	if c.pins == 0 && now != 0 {
		c.pinnedAt = pipeline.Now()
	}
	c.pins = now
}

// refusePin refuses a statement that might pin one client too many.
func (c *Client) refusePin(effects classify.Effect) *wire.Error {
	if c.pins != 0 || pinsFor(effects) == 0 || int(c.group.pinned.Load()) < c.group.rules().MaxPinned {
		return nil
	}
	return c.errPinLimit()
}

// overPinLimit catches a client that passed refusePin together with others.
func (c *Client) overPinLimit() bool { return c.turn.pinNumber > c.group.rules().MaxPinned }

const sequenceEffects = classify.AdvancesSequence | classify.ReadsSequence

// currval and lastval cannot be copied to another server, so a client that drew
// from a sequence keeps its server for holdTime, or for holdPatience once others
// have waited that long.
const (
	holdTime     = 750 * time.Millisecond
	holdPatience = 100 * time.Millisecond
)

// claimSequences makes sure that the turn cannot see another client's currval
// and lastval, nor older ones of its own.
func (c *Client) claimSequences() {
	if s := c.server; s.sequences != 0 && s.sequences != c.sequences && (c.req.plan.sequences || c.pins != 0) {
		c.injectQuery("DISCARD SEQUENCES", vital)
		s.sequences = 0
	}
}

// markSequences records that the client's server has its latest sequence values.
func (c *Client) markSequences() {
	if s := c.server; c.turn.flags&(classify.AdvancesSequence|classify.Opaque) != 0 && (s.sequences == 0 || s.sequences != c.sequences) {
		c.sequences = uniqueNumber.Add(1)
		s.sequences = c.sequences
	} else if c.turn.wrote && s.sequences == 0 && c.pins != 0 {
		s.sequences = uniqueNumber.Add(1)
		c.sequences = s.sequences
	} else if c.turn.wrote && s.sequences == 0 {
		s.sequences = uniqueNumber.Add(1) // in case of code that we cannot see into
	}
}

// hold keeps the server aside for the client. Until a pool is seen to use
// currval or lastval, that is done only where it costs nobody anything.
func (c *Client) hold() bool {
	g, s := c.group, c.server
	spare := int(g.holding.Load()) < g.rules().PoolSize/2 && s.pool.Load() <= g.rules().PoolSize
	if !spare && !g.usesCurrval.Load() || !c.ledger.Reusable() || s.role != primary || s.doubted {
		return false
	}
	c.releaseHeld()
	g.holding.Add(1)
	c.server, c.held, c.heldSince = nil, s, pipeline.Now()
	return true
}

// takeHeld returns the held server for a request to p. Only a request for a
// sequence value may pass those who wait.
func (c *Client) takeHeld(p *pool) *server {
	s := c.held
	if s == nil || s.pool != p {
		return nil
	}
	if !s.current() || !c.req.plan.currval && p.Load() > c.group.rules().PoolSize {
		c.releaseHeld()
		return nil
	}
	c.held = nil
	c.group.holding.Add(-1)
	return s
}

// checkHeld ends a hold whose time is up.
func (c *Client) checkHeld(now time.Duration) {
	if c.held == nil {
		return
	}
	if stats := c.held.pool.Stats(); now-c.heldSince >= holdTime || stats.Waiting > 0 && now-stats.Oldest >= holdPatience {
		c.releaseHeld()
	}
}

func (c *Client) releaseHeld() {
	if s := c.held; s != nil {
		c.held = nil
		c.group.holding.Add(-1)
		if s.Live() {
			c.giveBack(s)
		}
	}
}

// effects returns what may have caused the pins.
func (p pins) effects() (effects classify.Effect) {
	for _, kind := range pinKinds {
		if p&kind.pin != 0 {
			effects |= kind.effect
		}
	}
	return effects
}
