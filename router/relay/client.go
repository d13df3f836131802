package relay

import (
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/login"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// A Client is the back stage's side of a session. It implements
// pipeline.Handler.
//
// It has one request on a server at a time: what follows a Sync or a Query waits
// in the inbox until that is answered. So each request starts from a known
// transaction status and known prepared statements, and is routed on its own.
type Client struct {
	env       *Env
	group     *Group
	session   *pipeline.Session
	profile   *session.Profile
	id        uint64
	connected time.Duration
	epoch     atomic.Uint64 // changes, under mu, whenever a wait ends

	mu   sync.Mutex
	room sync.Cond // signalled when the inbox can take more

	stage  stage
	wait   wait
	paused bool // until the server owes nothing
	closed bool // it only remains to give up the server
	gone   bool // nobody reads our answers

	in        inbox
	out       buffer
	wanted    int           // size of the message that the inbox must hold whole
	passing   int           // bytes to come of a message that is taken piecemeal
	relayed   bool          // those bytes go to the server, not nowhere
	idleSince time.Duration // kept only under a timeout
	heard     time.Duration

	server *server
	held   *server // kept for currval and lastval
	ledger wire.Ledger[note]
	status byte // as the client was last told
	req    request
	turn   turn
	txn    transaction

	startup    *session.Settings
	settings   *session.Settings
	told       []pipeline.Setting // ParameterStatus values, where not the profile's
	dialect    classify.Dialect
	encoding   string
	statements map[string]*statement // "" is not in it
	unnamed    *statement
	pins       pins
	sequences  uint64 // names its currval and lastval; see server.sequences
	heldSince  time.Duration
	pinnedAt   time.Duration
	listener   *listener
	lastWrite  topology.Mark
	dismissal  *wire.Error

	timer *time.Timer
	alarm time.Duration // when timer fires; 0 if it is not set

	// Left for unlock, because they involve other clients.
	freed     []*server
	wantsTurn bool
	inIntake  bool
}

// A stage is how far a request has come.
type stage uint8

const (
	between    stage = iota // no request has a server
	preparing               // the server is being made to look like the client's
	forwarding              // the request's messages go to the server
	finishing               // the server has answered; ReadyForQuery is held back
	moving                  // the transaction is being rolled back, to begin again elsewhere
	discarding              // the request was refused, and is dropped up to its end
	cleaning                // the client has left, and its server is being reset
)

// A wait is what a client waits for, other than its own server's answer.
type wait uint8

const (
	notWaiting wait = iota
	forWorker
	forCatalog
	forReplay // for a replica to catch up
	forPrimary
	forResume
	forPool
	forFeed
	forProbe
	forBatch // for its answer from one
)

// A ticket stands for one wait of one client, and lapses when that ends. So a
// client that gives up need not find itself in any queue.
type ticket struct {
	client *Client
	epoch  uint64
	since  time.Duration
	seat
}

// Live implements backend.Waiter.
func (t ticket) Live() bool { return t.client.epoch.Load() == t.epoch }

// Since implements backend.Waiter.
func (t ticket) Since() time.Duration { return t.since }

// lock locks the client if the ticket is still good.
func (t ticket) lock() bool {
	t.client.mu.Lock()
	if t.Live() {
		return true
	}
	t.client.mu.Unlock()
	return false
}

// resume ends the wait.
func (t ticket) resume() {
	if t.lock() {
		t.client.stopWaiting()
		t.client.unlock()
	}
}

// Wake implements topology.Waiter.
func (c *Client) Wake(epoch uint64) { ticket{client: c, epoch: epoch}.resume() }

// ticket returns the ticket of the present wait, or of the next.
func (c *Client) ticket() ticket {
	return ticket{client: c, epoch: c.epoch.Load(), since: c.req.arrived}
}

func (c *Client) await(w wait) ticket {
	c.wait = w
	return c.ticket()
}

func (c *Client) stopWaiting() {
	c.wait = notWaiting
	c.epoch.Add(1)
}

// Receive implements pipeline.Handler.
func (c *Client) Receive(p []byte) pipeline.Flow {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return pipeline.Flow{}
	}
	c.heard = pipeline.Now()
	c.group.tally.received.Add(uint64(len(p)))
	c.in.add(p)
	c.advance()
	flow := pipeline.Flow{Begins: c.claimTurn(), Size: c.req.size, Full: c.full()}
	// Should the client have closed right behind a whole request, the answer
	// or the timer finds out.
	flow.Settled = c.req.arrived != 0 && (c.req.whole && len(c.in.unread()) == c.req.size || c.req.sent && len(c.in.unread()) == 0)
	c.release()
	return flow
}

func (c *Client) full() bool { return !c.closed && len(c.in.unread()) >= max(window, c.wanted) }

// AwaitRoom implements pipeline.Handler.
func (c *Client) AwaitRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.full() {
		c.room.Wait()
	}
}

// Route implements pipeline.Handler.
func (c *Client) Route() {
	c.mu.Lock()
	c.inIntake = false
	if c.wait == forWorker {
		c.stopWaiting()
		c.req.routed = true
	}
	c.unlock()
}

// poke lets the client go on after something that held it up has passed.
func (c *Client) poke() {
	c.mu.Lock()
	c.unlock()
}

// unlock takes the client as far as it can go, and unlocks it.
func (c *Client) unlock() {
	c.advance()
	begins, size := c.claimTurn(), c.req.size
	c.release()
	if !begins {
		return
	}
	select {
	case c.env.Intake <- pipeline.Turn{Session: c.session, Size: size}:
	default: // clients that have left can overfill it, and a worker must not block
		c.Route()
	}
}

func (c *Client) claimTurn() bool {
	begins := c.wantsTurn && !c.inIntake
	c.wantsTurn, c.inIntake = false, c.inIntake || begins
	return begins
}

// release unlocks the client and passes on the servers that it gave up.
func (c *Client) release() {
	var few [2]*server
	freed := append(few[:0], c.freed...)
	clear(c.freed)
	c.freed = c.freed[:0]
	c.mu.Unlock()
	for _, s := range freed {
		s.lend()
	}
}

// advance does all that can be done without waiting.
func (c *Client) advance() {
	defer c.contain()
	for c.wait == notWaiting && c.step() {
	}
	if c.server != nil {
		c.server.flush()
	}
	c.flush()
	if c.stage != preparing && !c.req.repeatable {
		c.in.forget()
	}
	if !c.full() {
		c.room.Signal()
	}
	c.setAlarm()
}

// contain, deferred, confines a panic to this client and its server.
func (c *Client) contain() {
	if cause := recover(); cause != nil {
		c.env.Log.Error("panic while serving a client", "client", c.session.Addr, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
		c.env.Stats.panics.Inc()
		c.dropServer()
		c.close(errInternal)
	}
}

// step does one thing, and reports whether there may be more to do.
func (c *Client) step() bool {
	if s := c.server; s != nil && (s.cancels > 0 || s.link.Conn.Backlog() > 0 && !c.closed) {
		return false // what is sent during a cancel could be hit by it
	}
	switch {
	case c.closed:
		return c.clean()
	case c.passing > 0:
		return c.pass()
	case c.paused && c.ledger.CopyIn():
		return c.copyIn()
	case c.paused && c.ledger.Owed() > 0:
		return false
	}
	if c.paused && c.server != nil {
		c.server.prepared.unconfirmed, c.server.prepared.cleared = nil, false
	}
	c.paused = false
	switch c.stage {
	case preparing:
		return c.prepare()
	case forwarding:
		return c.forward()
	case finishing:
		return c.finish()
	case moving:
		return c.moved()
	case discarding:
		return c.discard()
	default:
		return c.begin()
	}
}

// maxHeldBack is how much of an answer is held back, so that its request can
// run again if the server fails.
const maxHeldBack = 32 << 10

// flush sends the client what has been queued for it.
func (c *Client) flush() {
	if len(c.out.b) == 0 || c.req.repeatable && len(c.out.b) < maxHeldBack {
		return
	}
	c.req.repeatable = false
	if !c.gone {
		c.group.tally.sent.Add(uint64(len(c.out.b)))
		_, _ = c.session.Conn.Write(c.out.b) // the reader finds out about a broken connection
	}
	c.out.release()
}

func (c *Client) tell(e *wire.Error) {
	c.out.grab()
	c.out.b = e.Append(c.out.b)
}

// ready ends the request with a ReadyForQuery.
func (c *Client) ready(status byte) {
	c.countRequest(status)
	c.reportParameters()
	if status == wire.Idle {
		c.deliverNotifications()
		c.turn, c.txn = turn{}, transaction{}
	}
	c.out.grab()
	c.out.b = append(wire.AppendHeader(c.out.b, wire.ReadyForQuery, wire.HeaderSize+1), status)
	c.status, c.stage = status, between
	c.req.reset()
	c.flush() // or the next request could hold it back
	c.in.forget()
}

// Admit makes a client of a session whose login began under config, and returns
// the ParameterStatus values to greet it with.
func (g *Group) Admit(s *pipeline.Session, p *session.Profile, own pipeline.Settings, config *conf.Config) pipeline.Settings {
	c := &Client{env: g.Cluster.env, group: g, session: s, profile: p, id: uniqueNumber.Add(1), status: wire.Idle, startup: p.Settings, told: own, connected: pipeline.Now()}
	c.room.L = &c.mu
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setAlarm()
	for _, setting := range own {
		c.startup = c.startup.With(setting.Name, setting.Value)
	}
	c.settings = c.startup
	s.Conn.OnDrain(c.poke)
	s.Handler = c
	g.addClient(c)
	if now := c.env.Config(); g.Retired() || now != config && !login.MayStay(s, now) {
		c.dismissal = ErrReconfigured
	}
	return c.greeting()
}
