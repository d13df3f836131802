package relay

import (
	"context"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// WatchInterval is how often a client is looked at that has a server, or is in
// the middle of sending.
const WatchInterval = time.Second

var (
	errStatementTimeout = wire.Errorf("57014", "canceling statement due to statement timeout").WithHint("The limit is pgtandem's statement_timeout.")
	errIdleTransaction  = wire.Errorf("25P03", "terminating connection due to idle-in-transaction timeout").WithHint("The limit is pgtandem's idle_transaction_timeout.")
	errIdleClient       = wire.Errorf("57P05", "terminating connection due to idle-session timeout").WithHint("The limit is pgtandem's client_idle_timeout.")
)

// deadline returns when the client will have run or been idle for too long, and
// the error for that, or nil if there is no limit on what it is doing.
func (c *Client) deadline() (time.Duration, *wire.Error) {
	rules := c.group.rules()
	if rules.StatementTimeout == 0 && rules.IdleTransactionTimeout == 0 && rules.ClientIdleTimeout == 0 || c.closed || c.wait != notWaiting {
		c.idleSince = 0
		return 0, nil
	}
	running := c.stage == forwarding && c.ledger.Owed() > 0
	if idle := c.stage == between || c.stage == discarding || c.stage == forwarding && !running; !idle {
		c.idleSince = 0
	} else if c.idleSince <= c.heard {
		c.idleSince = pipeline.Now()
	}
	if !running {
		c.req.runningSince = 0
	} else if c.req.runningSince == 0 {
		c.req.runningSince = pipeline.Now()
	}
	switch inTransaction := c.status != wire.Idle || c.stage == forwarding; {
	case running && rules.StatementTimeout > 0 && !c.req.timedOut:
		return c.req.runningSince + rules.StatementTimeout, errStatementTimeout
	case c.idleSince == 0:
	case inTransaction && rules.IdleTransactionTimeout > 0:
		return c.idleSince + rules.IdleTransactionTimeout, errIdleTransaction
	case !inTransaction && rules.ClientIdleTimeout > 0:
		return c.idleSince + rules.ClientIdleTimeout, errIdleClient
	}
	return 0, nil
}

// checkDeadline acts on a deadline that has passed.
func (c *Client) checkDeadline(now time.Duration) {
	switch at, e := c.deadline(); {
	case e == nil || now < at:
	case e != errStatementTimeout:
		c.warn(e)
		c.close(e)
	default:
		c.req.timedOut = true
		if s := c.interrupt(e); s != nil {
			c.env.Tasks.Go(func(context.Context) { c.cancelOn(c.env.Tasks.Context(), s) })
		}
	}
}

// setAlarm makes sure that watch runs in time. The timer is never stopped or put
// off, so most requests find it set already, by an earlier one.
func (c *Client) setAlarm() {
	if at, e := c.deadline(); e != nil {
		c.ringBy(at)
	}
	var at time.Duration
	limits := &c.env.Config().Front
	switch {
	case c.wait == forReplay:
		at = c.req.patience
	case c.req.noticeDue != 0:
		at = c.req.noticeDue
	case c.held != nil:
		at = pipeline.Now() + holdPatience/2
	case c.queued() && c.wait != forPrimary:
		if at = c.req.arrived + limits.QueueTimeout; limits.QueueTimeout == 0 {
			return
		}
	case c.wait == forPrimary && limits.QueueTimeout > 0:
		at = min(c.req.arrived+limits.QueueTimeout, pipeline.Now()+WatchInterval)
	case c.server != nil && c.stage != between, // the router's sweep watches it
		c.wait == forBatch, c.wait == forResume, c.passing == 0 && len(c.in.unread()) == 0:
		return
	default:
		at = pipeline.Now() + WatchInterval
	}
	c.ringBy(at)
}

func (c *Client) ringBy(at time.Duration) {
	if c.alarm != 0 && c.alarm <= at {
		return
	}
	if c.alarm = at; c.timer == nil {
		c.timer = time.AfterFunc(at-pipeline.Now(), c.ring)
	} else {
		c.timer.Reset(at - pipeline.Now())
	}
}

// queued reports whether the request is waiting to get a server.
func (c *Client) queued() bool {
	return c.stage == between && c.wait != notWaiting && c.wait != forProbe && c.wait != forBatch && c.wait != forResume
}

func (c *Client) ring() {
	c.mu.Lock()
	c.alarm = 0
	c.watch()
	c.unlock()
}

// watch enforces the client's deadlines.
func (c *Client) watch() {
	defer c.contain()
	now, limits := pipeline.Now(), &c.env.Config().Front
	c.checkHeld(now)
	c.checkDeadline(now)
	if c.req.noticeDue != 0 && now >= c.req.noticeDue {
		c.req.noticeDue, c.req.repeatable = 0, c.req.repeatable && c.req.refused
	}
	switch {
	case c.closed:
		c.stopAbandonedWork()
	case c.queued() && limits.QueueTimeout > 0 && now-c.req.arrived >= limits.QueueTimeout:
		c.timeOut()
	case c.wait == forReplay && now >= c.req.patience, c.wait == forPrimary:
		c.stopWaiting()
	case c.stalled() && limits.StallTimeout > 0 && now-c.heard >= limits.StallTimeout:
		c.close(errStalled)
	case !c.gone && c.session.Conn.HungUp(), // its reader may be in AwaitRoom
		c.req.arrived != 0 && now-c.heard >= WatchInterval && !c.gone && !c.full() && c.session.Conn.PeerClosed():
		c.vanished()
	}
}

func (c *Client) timeOut() {
	e, counter := c.errQueueTimeout(), c.env.Stats.timeoutsDown
	if e.Code == wire.TooManyConnections {
		counter = c.env.Stats.timeoutsBusy
	}
	counter.Inc()
	c.warn(e)
	c.abort(e)
}

// stalled reports whether the client has stopped in the middle of a message
// while we were ready for more.
func (c *Client) stalled() bool {
	if c.full() || c.wait != notWaiting || c.server != nil && c.server.link.Conn.Backlog() > 0 {
		return false
	}
	rest, _ := c.unframed()
	return c.passing > 0 || len(rest) > 0
}

// unframed returns what follows the last whole message in the inbox, and the
// kind of that message.
func (c *Client) unframed() (rest []byte, last byte) {
	rest = c.in.unread()
	rest = rest[min(c.passing, len(rest)):]
	for len(rest) >= wire.HeaderSize && wire.Size(rest) >= wire.HeaderSize && wire.Size(rest) <= len(rest) {
		last, rest = rest[0], rest[wire.Size(rest):]
	}
	return rest, last
}
