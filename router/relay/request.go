package relay

import (
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// window is how much of a client's input is looked at before it is routed. A
// longer request goes to the primary, and a longer Bind or CopyData is passed on
// piecemeal.
const window = 256 << 10

// A request is the state of the messages up to a Sync, Query or FunctionCall.
type request struct {
	arrived  time.Duration // 0 while there is none
	size     int           // bytes that were there when it was routed
	whole    bool          // and they include its end
	routed   bool          // a worker has had it
	extended bool          // messages have been forwarded ahead of its end
	sent     bool          // its end has gone to the server

	plan       plan
	planned    bool
	reason     classify.Reason // why it runs where it does
	wasPaused  bool            // its time in the queue starts over
	queued     *pool
	outside    bool          // it runs outside its transaction, which is still to begin
	patience   time.Duration // when to stop waiting for a replica
	lookedUp   bool          // the catalog has been asked about the message at hand
	subscribed bool          // the feed has been asked for the message at hand

	queries   []*classify.Query // of the Query and Parse messages ahead
	changes   []change          // to the client's prepared statements
	settled   int               // how many of those the server has confirmed
	unsettled []*statement      // parsed under settings that are not known yet
	marks     []int             // the journal's length before each statement
	completed int               // statements
	serial    uint64
	shape     *classify.Query // the first that it runs, which gets all its time
	started   time.Duration   // when it got its server
	answered  int             // bytes so far

	// repeatable means that it is a read, that all of it is still in the inbox
	// and that none of its answer has been sent.
	repeatable   bool
	noticeDue    time.Duration // when to stop holding back for that
	attempts     attempts
	saved        transaction   // as it was before the request
	refused      bool          // by a replica; the rest of the answer is dropped
	runningSince time.Duration // of its present statement; kept only under a timeout
	timedOut     bool
	cancelled    bool
	failed       bool        // the client has been sent an error
	failure      *wire.Error // of something that we did for it
	mayCommit    bool        // it has a COMMIT, or a statement outside a transaction block
	inBlock      bool

	script     script
	parameters string   // of the Describe being answered
	rows       [][]byte // first column of the answer to our own query
	closing    closing
}

// attempts is what went wrong with a request on other servers.
type attempts struct {
	failed  uint8
	avoid   *node
	alone   bool            // it is not to be batched
	primary classify.Reason // why only the primary is left, unless Read
}

// reset forgets the request, and keeps small storage.
func (r *request) reset() {
	queries, changes := r.queries, r.changes
	*r = request{}
	if cap(queries) <= 4 {
		clear(queries[:cap(queries)])
		r.queries = queries[:0]
	}
	if cap(changes) <= 4 {
		clear(changes[:cap(changes)])
		r.changes = changes[:0]
	}
}

// A message is the client's next message, or as much of it as is needed.
type message struct {
	kind byte
	size int
	data []byte // with the header; shorter than size if the rest is to be passed on
}

func (m message) body() []byte { return m.data[wire.HeaderSize:] }

func (m message) partial() bool { return len(m.data) < m.size }

func (m message) endsRequest() bool {
	return m.kind == wire.Sync || m.kind == wire.Query || m.kind == wire.FunctionCall
}

func (m message) isCopy() bool {
	return m.kind == wire.CopyData || m.kind == wire.CopyDone || m.kind == wire.CopyFail
}

func (m message) hasSQL() bool { return m.kind == wire.Query || m.kind == wire.Parse }

// cut returns the first message of p, which must have been framed.
func cut(p []byte) (m message, rest []byte) {
	size := wire.Size(p)
	return message{p[0], size, p[:size]}, p[size:]
}

// peek returns the next message once enough of it is there.
func (c *Client) peek() (m message, ok bool) {
	p := c.in.unread()
	c.wanted = 0
	if len(p) < wire.HeaderSize {
		return m, false
	}
	m.kind, m.size = p[0], wire.Size(p)
	if err := wire.CheckHeader(m.kind, m.size); err != nil {
		c.close(err)
		return m, false
	}
	m.data = p[:min(m.size, len(p))]
	switch {
	case !m.partial() || c.tooLarge(m):
		return m, true
	case m.hasSQL():
		c.wanted = m.size
		return m, false
	}
	return m, len(p) >= window
}

// next is peek, and closes a client that has said or sent its last.
func (c *Client) next() (m message, ok bool) {
	if m, ok = c.peek(); ok && m.kind == wire.Terminate || !ok && c.gone {
		c.close(nil)
		return m, false
	}
	return m, ok
}

func (c *Client) tooLarge(m message) bool {
	return m.hasSQL() && m.size > c.env.Config().Router.MaxStatementSize
}

// consume takes m out of the inbox. What has not arrived of it follows the rest
// to the server if relayed is set, and is dropped otherwise.
func (c *Client) consume(m message, relayed bool) {
	c.in.skip(len(m.data))
	c.passing, c.relayed = m.size-len(m.data), relayed
	c.req.lookedUp, c.req.subscribed, c.req.extended = false, false, c.stage == forwarding
	if q := c.req.queries; m.hasSQL() && len(q) == 1 {
		c.req.queries = q[:0]
	} else if m.hasSQL() && len(q) > 1 {
		c.req.queries = q[1:]
	}
}

func (c *Client) pass() bool {
	p := c.in.unread()
	p = p[:min(len(p), c.passing)]
	if c.relayed && c.server != nil {
		c.server.out = append(c.server.out, p...)
	}
	c.in.skip(len(p))
	c.passing -= len(p)
	return len(p) > 0
}

// begin starts the next request, if there is one.
func (c *Client) begin() bool {
	if c.dismissal != nil && c.status == wire.Idle && c.req.arrived == 0 {
		c.close(c.dismissal)
		return true
	}
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	if m.isCopy() || m.kind == wire.Flush { // left over from a failed COPY, or idle
		c.consume(m, false)
		c.in.forget()
		return true
	}
	if c.session.Conn.Backlog() > pipeline.MaxBacklog {
		return false
	}
	if c.req.arrived == 0 {
		c.req.arrived = pipeline.Now()
	}
	switch {
	case c.server != nil && c.status == wire.Idle && !c.server.current():
		c.close(errStateLost(errRolledBack)) // pinned to a node that has left the configuration
	case c.server != nil && c.server.role == primary:
		c.startOnOwnServer()
	case m.kind == wire.Sync:
		c.consume(m, false)
		c.ready(c.status)
	case c.tooLarge(m) && c.server == nil:
		c.reject(c.errTooLarge(m))
	case c.req.planned:
		return c.place()
	default:
		return c.route()
	}
	return true
}

// route plans the request on a worker, once enough of it has arrived.
func (c *Client) route() bool {
	if !c.req.routed {
		if !c.measure() {
			return false
		}
		if c.server == nil {
			c.await(forWorker)
			c.wantsTurn = true
			return false
		}
	}
	c.req.planned = c.makePlan()
	return c.req.planned
}

// unsyncedPatience is how long messages wait for their Sync or Flush, before
// they go to the primary without.
const unsyncedPatience = time.Second

// measure finds the end of the request, and reports whether to route it now.
func (c *Client) measure() bool {
	p := c.in.unread()
	c.req.size, c.req.whole = 0, false
	for rest := p; len(rest) >= wire.HeaderSize && c.req.size < window; {
		if size := wire.Size(rest); wire.CheckHeader(rest[0], size) != nil {
			return true
		} else if size > len(rest) {
			break
		}
		var m message
		m, rest = cut(rest)
		c.req.size += m.size
		if c.req.whole = m.endsRequest(); c.req.whole || m.kind == wire.Terminate {
			return true
		}
		if m.kind == wire.Flush && len(rest) == 0 {
			return true
		}
	}
	return len(p) >= window || c.gone || c.req.size == len(p) && pipeline.Now()-c.heard >= unsyncedPatience
}

// reject answers a request that no server has seen with an error.
func (c *Client) reject(e *wire.Error) {
	c.req.repeatable = false
	c.tell(e)
	c.flush()
	if c.status == wire.InTransaction {
		c.status, c.txn = wire.Failed, transaction{}
	}
	c.stage = discarding
	if m, ok := c.peek(); ok && m.endsRequest() {
		c.consume(m, false)
		c.ready(c.status)
	}
}

// discard drops messages up to the Sync, as a server does after an error.
func (c *Client) discard() bool {
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	if c.consume(m, false); m.kind == wire.Sync {
		c.ready(c.status)
	}
	return true
}
