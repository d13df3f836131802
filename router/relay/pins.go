package relay

import (
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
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
	switch {
	case now.Limited() && !was.Limited():
		c.turn.pinNumber = c.group.pinned.Add(1)
	case was.Limited() && !now.Limited():
		c.group.pinned.Add(-1)
	}
}

// refusePin refuses a statement that might pin one client too many.
func (c *Client) refusePin(effects classify.Effect) *wire.Error {
	if c.ex.session.Pins != 0 || session.PinsFor(effects) == 0 || int(c.group.pinned.Load()) < c.group.rules().MaxPinned {
		return nil
	}
	return c.errPinLimit()
}

// overPinLimit catches a client that passed refusePin together with others.
func (c *Client) overPinLimit() bool { return int(c.turn.pinNumber) > c.group.rules().MaxPinned }
