package relay

import (
	"cmp"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

const (
	// WatchInterval is how often a client is looked at that has a server, or is in
	// the middle of sending.
	WatchInterval = time.Second
	// noticePatience is how long a notice is held back with the rest of an answer.
	noticePatience = 20 * time.Millisecond
)

// A clientTimer is a client's one timer, and the times that its deadlines count
// from. A time is 0 when it does not apply.
type clientTimer struct {
	timer *time.Timer
	due   time.Duration // when timer fires

	heard     time.Duration // when the client last sent something
	idleSince time.Duration // kept only under a timeout

	// These are about the present request.
	runningSince time.Duration // kept only under a timeout
	running      int           // how many statements and overlapping requests had ended by then
	noticeDue    time.Duration // when to stop holding back the answer
}

func (t *clientTimer) endRequest() { t.runningSince, t.noticeDue = 0, 0 }

func (t *clientTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// setTimer makes sure that watch runs in time. The timer is never put off, so
// most requests find it set already, by an earlier one.
func (c *Client) setTimer() {
	if at, e := c.timeout(); e != nil {
		c.watchBy(at)
	}
	if c.ex.req.heldNotice && c.timer.noticeDue == 0 && c.wait != forBatch {
		c.timer.noticeDue = pipeline.Now() + noticePatience
	}
	switch queueTimeout := c.env.Config().Front.QueueTimeout; {
	case c.wait == forMemory:
		if due := c.memory.due; due != 0 {
			c.watchBy(due)
		}
		c.watchBy(pipeline.Now() + WatchInterval)
	case c.wait == forReplay:
		c.watchBy(c.req.replayDue)
	case c.timer.noticeDue != 0:
		c.watchBy(c.timer.noticeDue)
	case c.awaitsNextTurn():
		c.watchBy(c.streak.due())
	case c.held.server != nil:
		c.watchBy(pipeline.Now() + holdPatience/2)
	case c.queued():
		if queueTimeout > 0 {
			c.watchBy(c.req.arrived + queueTimeout)
		}
		if c.wait == forPrimary {
			c.watchBy(pipeline.Now() + WatchInterval)
		}
	case c.server != nil && c.ex.stage != between: // Cluster.WatchClients looks at it
	case c.wait == forBatch, c.wait == forResume:
	case c.ex.in.passing > 0 || len(c.ex.in.unread()) > 0:
		c.watchBy(pipeline.Now() + WatchInterval)
	}
}

func (c *Client) watchBy(at time.Duration) {
	t := &c.timer
	if t.due != 0 && t.due <= at {
		return
	}
	t.due = at
	if t.timer == nil {
		t.timer = time.AfterFunc(at-pipeline.Now(), c.timerFired)
	} else {
		t.timer.Reset(at - pipeline.Now())
	}
}

// Shrink implements pipeline.Shrinker. It drops a timer that only an earlier request needed.
func (c *Client) Shrink() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.req.arrived == 0 && c.server == nil && !c.closed {
		c.timer.stop()
		c.timer.timer, c.timer.due = nil, 0
		c.setTimer()
	}
}

func (c *Client) timerFired() {
	c.mu.Lock()
	c.timer.due = 0
	c.watch()
	c.advanceAndUnlock()
}

// timeout returns the client's next deadline, and the error for that. The error is nil if there is no limit on what it is doing.
func (c *Client) timeout() (time.Duration, *wire.Error) {
	at, e := c.stepTimeout()
	limit := c.group.rules().TransactionTimeout
	if limit == 0 || c.closed || c.wait != notWaiting || c.commits() {
		return at, e
	}
	var began time.Duration
	if c.ex.session.Status != wire.Idle || c.ex.stage == forwarding {
		began = cmp.Or(c.turnBegan(), c.shown.blockFrom)
		if s := c.ex.server; s != nil {
			began = max(began, s.transactionEnded) // one turn can have several
		}
	}
	if began != 0 && (e == nil || began+limit <= at) {
		return began + limit, errTransactionTimeout
	}
	return at, e
}

// commits reports whether the client's transaction has got as far as its COMMIT, so that ending the client would not undo it.
func (c *Client) commits() bool {
	q := c.ex.req.shape
	return c.ex.stage == finishing || q != nil && len(q.Statements) == 1 && q.Statements[0].Kind == classify.Commit
}

// stepTimeout is timeout for the present statement, or the present pause between two.
func (c *Client) stepTimeout() (time.Duration, *wire.Error) {
	rules, ex, t := c.group.rules(), &c.ex, &c.timer
	var serversLimit time.Duration // which no server can enforce
	if c.server == nil && ex.session.Status != wire.Idle {
		serversLimit = time.Duration(ex.session.Defaults().IdleMillis) * time.Millisecond
	}
	if serversLimit == 0 && max(rules.StatementTimeout, rules.IdleTransactionTimeout, rules.ClientIdleTimeout) == 0 || c.closed || c.wait != notWaiting {
		t.idleSince = 0
		return 0, nil
	}
	running := ex.stage == forwarding && ex.ledger.Owed() > 0
	if idle := ex.stage == between || ex.stage == discarding || ex.stage == forwarding && !running; !idle {
		t.idleSince = 0
	} else if t.idleSince < t.heard || t.idleSince == 0 {
		t.idleSince = pipeline.Now()
	}
	if !running {
		t.runningSince = 0
	} else if ended := ex.req.completed + ex.req.overlap.answers(); t.runningSince == 0 || t.running != ended {
		t.runningSince, t.running = pipeline.Now(), ended
	}
	switch inTransaction := ex.session.Status != wire.Idle || ex.stage == forwarding; {
	case running && rules.StatementTimeout > 0:
		return t.runningSince + rules.StatementTimeout, errStatementTimeout
	case t.idleSince == 0:
	case serversLimit > 0 && (rules.IdleTransactionTimeout == 0 || serversLimit < rules.IdleTransactionTimeout):
		return t.idleSince + serversLimit, errIdleSession
	case inTransaction && rules.IdleTransactionTimeout > 0:
		return t.idleSince + rules.IdleTransactionTimeout, errIdleTransaction
	case !inTransaction && rules.ClientIdleTimeout > 0:
		return t.idleSince + rules.ClientIdleTimeout, errIdleClient
	}
	return 0, nil
}

// watch enforces the client's deadlines.
func (c *Client) watch() {
	defer c.contain()
	now, limits := pipeline.Now(), &c.env.Config().Front
	c.checkHeld(now)
	c.checkStreak(now)
	c.checkVacate(now)
	c.checkLockWait()
	c.checkReader(now)
	c.checkTimeout(now)
	c.checkNotice(now)
	silence := now - c.timer.heard
	switch {
	case c.closed:
		c.cancelAbandonedWork()
	case c.wait == forMemory && c.memory.due != 0 && now >= c.memory.due:
		c.refuseForMemory(errMemoryTimeout)
	case c.queued() && limits.QueueTimeout > 0 && now-c.req.arrived >= limits.QueueTimeout:
		c.timeOutInQueue()
	case c.wait == forReplay && now >= c.req.replayDue, c.wait == forPrimary:
		c.stopWaiting()
	case limits.StallTimeout > 0 && silence >= limits.StallTimeout && c.stalled():
		c.close(errStalled)
	case c.gone:
	case c.conn.HungUp(), // its reader may be in AwaitRoom
		c.req.arrived != 0 && silence >= WatchInterval && !c.ex.in.full() && c.conn.PeerClosed():
		c.disconnected()
	}
}

func (c *Client) checkTimeout(now time.Duration) {
	switch at, e := c.timeout(); {
	case e == nil || now < at:
	case e == errStatementTimeout:
		// A server ignores a cancel that comes before it has read the statement, so
		// another follows if that goes on.
		c.timer.runningSince += now - at + WatchInterval
		if c.server.cancels == 0 {
			c.sendCancelLater(c.interrupt(e))
		}
	case e == errTransactionTimeout: // a statement that commits by itself must not go on
		c.cutOff(e)
	default:
		c.warn(e)
		c.close(e)
	}
}

// checkNotice gives up the retry of a request whose notice has waited long enough.
func (c *Client) checkNotice(now time.Duration) {
	if req := &c.ex.req; c.timer.noticeDue != 0 && now >= c.timer.noticeDue {
		c.timer.noticeDue, req.heldNotice = 0, false
		if req.retry != retryDue {
			req.retry.giveUp()
		}
	}
}

func (c *Client) timeOutInQueue() {
	if c.wait == forPin {
		c.refuse(c.errPinLimit())
		return
	}
	e, counter := c.errQueueTimeout(), c.env.Stats.timeoutsDown
	if e.Code == wire.TooManyConnections {
		counter = c.env.Stats.timeoutsBusy
	}
	counter.Inc()
	c.warn(e)
	c.refuse(e)
}

// stalled reports whether the client has stopped in the middle of a message
// while we were ready for more.
func (c *Client) stalled() bool {
	if c.ex.in.full() || c.wait != notWaiting || c.server != nil && c.server.conn.Backlog() > 0 {
		return false
	}
	midway, _ := c.ex.in.tail()
	return midway
}
