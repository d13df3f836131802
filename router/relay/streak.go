package relay

import (
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// These bound how long a streak keeps a server from those who queue.
const (
	maxStreak     = 8
	maxStreakGap  = 10 * time.Millisecond
	maxStreakTime = 50 * time.Millisecond
)

// A streak is unproved turns that follow each other at once, and share one check and one
// reset. Those cost a server twice as much as a small write. The client keeps its server
// between them, and to its session.Turn they are all one. Only a pool with a queue has
// streaks, since elsewhere the server has time to spare.
//
// The server waits for the next turn only with the time that the streak has saved so far.
type streak struct {
	cost     time.Duration // the longest that a recent turn with a check had its server
	answered time.Duration // when the client's last unproved turn was answered
	began    time.Duration // when the streak's first turn got the server
	reason   classify.Reason
	turns    uint8 // how many have been answered and not checked
	prompt   bool  // the present turn has come soon enough to be worth waiting for
}

func (s *streak) turnArrived(now time.Duration) {
	s.prompt = s.turns > 0 || now-s.answered < min(s.cost, maxStreakGap)
}

// mayGrow reports whether the present turn can be left unchecked.
func (s *streak) mayGrow(now time.Duration) bool {
	return s.prompt && s.turns < maxStreak-1 && (s.turns == 0 || now-s.began < maxStreakTime)
}

func (s *streak) grow(began, now time.Duration, reason classify.Reason) {
	if s.turns == 0 {
		s.began, s.reason = began, reason
	}
	s.turns, s.answered = s.turns+1, now
}

// due returns until when the server waits for the next turn.
func (s *streak) due() time.Duration {
	return min(s.began+time.Duration(s.turns)*s.cost, s.answered+maxStreakGap)
}

// end ends the streak once its check has been answered. began is when the turn that ended with
// the check got its server, or 0 if the check was sent without a turn.
func (s *streak) end(began, now time.Duration) {
	s.turns = 0
	if began != 0 {
		s.cost, s.answered = max(min(now-began, maxStreakTime), s.cost-s.cost/8), now
	}
}

// mayPutOffCheck reports whether the turn can join a streak, for all that is known so far.
func (c *Client) mayPutOffCheck() bool {
	ex, s := &c.ex, &c.ex.session
	if !c.streak.prompt || !ex.unproved() || ex.req.check != nil || !ex.server.primary || ex.server.doubted {
		return false
	}
	plainSession := s.Pins == 0 && s.Channels == nil && !s.NeedsReadBack() && !s.Turn.ChangedParameters() && !s.Turn.ChangedLiterals()
	return plainSession && c.server.pool.Load() > c.server.pool.size() && c.streak.mayGrow(pipeline.Now())
}

// putOffCheck tells the client that it is idle, and keeps its server and its turn.
func (c *Client) putOffCheck() {
	c.streak.grow(c.turnBegan(), pipeline.Now(), c.turn.reason)
	c.ex.recordSequences()
	turn := c.ex.session.Turn
	c.ready(wire.Idle)
	c.ex.session.Turn = turn
}

// awaitsNextTurn reports whether the client is idle in a streak.
func (c *Client) awaitsNextTurn() bool {
	return c.streak.turns > 0 && c.ex.stage == between && c.ex.session.Status == wire.Idle && c.wait == notWaiting && !c.closed
}

// checkStreak ends a streak whose next turn has not come in time.
func (c *Client) checkStreak(now time.Duration) {
	if c.awaitsNextTurn() && now >= c.streak.due() {
		c.streak.prompt, c.ex.stage, c.ex.req.unasked = false, finishing, true
	}
}
