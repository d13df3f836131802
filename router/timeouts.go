package router

import (
	"time"

	"pgtandem/pipeline/wire"
)

var (
	errStatementTimeout = wire.Errorf("57014", "canceling statement due to statement timeout").WithHint("The limit is pgtandem's statement_timeout.")
	errIdleTransaction  = wire.Errorf("25P03", "terminating connection due to idle-in-transaction timeout").WithHint("The limit is pgtandem's idle_transaction_timeout.")
	errIdleClient       = wire.Errorf("57P05", "terminating connection due to idle-session timeout").WithHint("The limit is pgtandem's client_idle_timeout.")
)

// deadline returns when the client will have run or been idle for too long, and
// the error for that, or nil if there is no limit on what it is doing.
func (c *client) deadline() (time.Duration, *wire.Error) {
	rules := c.group.config()
	if rules.StatementTimeout == 0 && rules.IdleTransactionTimeout == 0 && rules.ClientIdleTimeout == 0 || c.closed || c.wait != notWaiting {
		c.idleSince = 0
		return 0, nil
	}
	running := c.stage == forwarding && c.ledger.Owed() > 0
	if idle := c.stage == between || c.stage == discarding || c.stage == forwarding && !running; !idle {
		c.idleSince = 0
	} else if c.idleSince <= c.heard {
		c.idleSince = clock()
	}
	if !running {
		c.req.runningSince = 0
	} else if c.req.runningSince == 0 {
		c.req.runningSince = clock()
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
func (c *client) checkDeadline(now time.Duration) {
	switch at, e := c.deadline(); {
	case e == nil || now < at:
	case e != errStatementTimeout:
		c.warn(e)
		c.close(e)
	default:
		c.req.timedOut = true
		if s := c.interrupt(e); s != nil {
			c.router.tasks.start(func() { c.cancelOn(c.router.ctx, s) })
		}
	}
}
