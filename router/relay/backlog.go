package relay

import (
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// This file deals with a client that does not read its answer, and so blocks its server.

// awaitReader holds the server back until its client has taken the backlog.
func (s *server) awaitReader(client conn) {
	s.blockedAt.Store(int64(pipeline.Now()))
	client.Drain()
	s.blockedAt.Store(0)
}

// checkReader ends a client that has blocked its server for too long, or whose
// server has gone meanwhile.
func (c *Client) checkReader(now time.Duration) {
	s := c.server
	if s == nil {
		return
	}
	since := time.Duration(s.blockedAt.Load())
	if since == 0 || now-since < WatchInterval/2 {
		return
	}
	e := c.readerError(now - since)
	if e == nil {
		// A backend's close waits behind the rows that we do not take. A message
		// that asks for nothing makes its kernel reset the connection instead.
		if c.ex.in.passing == 0 && s.conn.Backlog() == 0 {
			s.state.out = wire.AppendHeader(s.state.out, wire.Flush, wire.HeaderSize)
		}
		return
	}
	c.cutOff(e)
}

// cutOff ends a client that is over a limit, and stops whatever its server is doing.
func (c *Client) cutOff(e *wire.Error) {
	c.warn(e)
	s := c.server
	if s != nil && c.ex.req.mayCommit {
		c.ex.req.uncounted.commit = true // the server may be further than we have read
		c.countWrites()
	}
	c.kill(e)
	if s != nil && s.blockedAt.Load() != 0 {
		_ = c.conn.SetWriteDeadline(time.Unix(1, 0)) // frees the server's reader now; fails only on a closed connection
	}
}

// readerError says why a client that has not read for that long must go, or returns nil.
func (c *Client) readerError(blocked time.Duration) *wire.Error {
	rules, s := c.group.rules(), c.server
	over := func(limit time.Duration) bool { return limit > 0 && blocked >= limit }
	switch {
	case s.conn.HungUp() || s.conn.PeerClosed():
		return errNotReading("its server connection was lost")
	case c.ex.req.interrupted == errStatementTimeout: // a server that cannot write cannot act on a cancel
		return errNotReading("statement_timeout has passed")
	case over(rules.IdleTransactionTimeout):
		return errNotReading("idle_transaction_timeout has passed")
	case over(rules.ClientIdleTimeout) && !c.ex.req.inBlock:
		return errNotReading("client_idle_timeout has passed")
	case over(c.env.Config().Front.StallTimeout) && c.othersWait():
		return errNotReading("stall_timeout has passed while others wait for a server")
	}
	return nil
}

// othersWait reports whether a request is queued that could use the client's
// server, or its place on the node.
func (c *Client) othersWait() bool {
	own := c.server.pool
	queued := false
	for _, p := range c.group.Cluster.poolsOn(own.node.Node) {
		stats := p.Stats()
		if stats.Waiting > 0 && p == own {
			return true
		}
		queued = queued || stats.Waiting > 0 && stats.Open < p.size()
	}
	return queued
}
