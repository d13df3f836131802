package relay

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/notify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// A Client is the back stage's side of one client connection. It decides where
// and when each request runs, and leaves the protocol to its exchange. It
// implements pipeline.Handler. It is most of an idle client's memory, so what is needed
// only on a server belongs in serverState.
type Client struct {
	env       *Env
	group     *Group
	front     *pipeline.Session
	conn      conn
	id        uint64
	connected time.Duration
	waitID    atomic.Uint64 // changes, under mu, whenever a wait ends; see ticket

	mu   sync.Mutex
	room *sync.Cond // signalled when the inbox can take more; nil until a reader has waited for that

	ex      exchange
	server  *server   // the connection that it owns; ex.server is that one's state
	req     placement // of the present request
	turn    turnRecord
	streak  streak
	ddl     *ddl // nil unless the turn has any
	shown   activity
	wait    wait
	leaving leaving
	timer   clientTimer
	memory  *clientMemory // nil while it holds too little to count

	share    uint16 // its place among the replicas' weights; see home
	pinPlace pinPlace
	atWorker bool // it is in the intake, or a worker has it
	gone     bool // nobody reads our answers any more
	closed   bool // it only remains to give up the server
	// owesReady means that its last ReadyForQuery is held back behind notifications.
	owesReady bool

	held      heldServer
	feed      *notify.Feed  // that has its channels, if there are any
	lastWrite topology.Mark // covers its own writes, and those it was notified of
	pinnedAt  time.Duration
	dismissal *wire.Error // closes it as soon as it is between turns
	freed     []*server   // given up, and to be lent on once mu is released
}

// Admit makes a client of a session whose login began under config, and returns
// the ParameterStatus values to greet it with. p and own are as for session.New.
func (g *Group) Admit(s *pipeline.Session, p *session.Profile, own pipeline.Settings, config *conf.Config) pipeline.Settings {
	c := g.newClient(s, s.Conn, session.New(p, own))
	c.mu.Lock()
	defer c.mu.Unlock()
	// A reload may have passed over the client before it was in the group.
	if g.Retired() || c.env.Config() != config && !c.mayStay() {
		c.dismissal = ErrReconfigured
	}
	c.logConnection()
	c.setTimer()
	return c.ex.session.Parameters()
}

func (g *Group) newClient(s *pipeline.Session, conn conn, state session.State) *Client {
	state.Statements.OpenAccount(g.Cluster.env.Statements)
	c := g.makeClient(s, conn, state)
	g.addClient(c)
	return c
}

// makeClient returns a client that nobody else knows of yet.
func (g *Group) makeClient(s *pipeline.Session, conn conn, state session.State) *Client {
	c := &Client{
		env: g.Cluster.env, group: g, front: s, conn: conn, id: pipeline.NextID(), connected: pipeline.Now(),
		ex: exchange{session: state, tally: g.tally}, share: nextShare(g.admitted.Add(1)),
	}
	s.Handler = c
	conn.OnDrain(c.resume)
	return c
}

// Receive implements pipeline.Handler.
func (c *Client) Receive(p []byte) pipeline.Flow {
	c.mu.Lock()
	defer c.unlockAndLend()
	if c.closed {
		return pipeline.Flow{}
	}
	c.timer.heard = pipeline.Now()
	c.group.tally.received.Add(uint64(len(p)))
	c.ex.in.add(p)
	c.advance()
	unread := len(c.ex.in.unread())
	return pipeline.Flow{
		NeedsWorker: c.claimWorker(),
		Full:        c.ex.in.full(),
		// Should the client have closed right behind a whole request, the answer or
		// the timer finds out.
		Settled: c.req.arrived != 0 && (c.req.whole && unread == c.req.size || c.ex.req.sent && unread == 0),
	}
}

// AwaitRoom implements pipeline.Handler.
func (c *Client) AwaitRoom() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.hasRoom() {
		if c.room == nil {
			c.room = sync.NewCond(&c.mu)
		}
		c.room.Wait()
	}
}

// hasRoom is true for a client that has halted, whose reader has to move it.
func (c *Client) hasRoom() bool { return !c.ex.in.full() || c.wait == forHandOver }

func (c *Client) signalRoom() {
	if c.room != nil && c.hasRoom() {
		c.room.Signal()
	}
}

// resume lets the client go on after something that held it up has passed.
func (c *Client) resume() {
	c.mu.Lock()
	c.advanceAndUnlock()
}

// advanceAndUnlock is how every event ends: it takes the client as far as it can
// go, unlocks it, and sends it to a worker if it needs one.
func (c *Client) advanceAndUnlock() {
	c.advance()
	c.unlockAndDispatch()
}

func (c *Client) unlockAndDispatch() {
	needsWorker := c.claimWorker()
	c.unlockAndLend()
	if !needsWorker {
		return
	}
	select {
	case c.env.Intake <- c.front:
	default: // clients that have left can fill it, and the caller may be a worker, which must not block
		c.env.Tasks.Go(func(ctx context.Context) {
			select {
			case c.env.Intake <- c.front:
			case <-ctx.Done():
			}
		})
	}
}

// claimWorker reports whether the caller must put the client into the intake.
func (c *Client) claimWorker() bool {
	needed := (c.wait == forWorker || c.wait == forParser) && !c.atWorker
	c.atWorker = c.atWorker || needed
	return needed
}

// unlockAndLend unlocks the client, and then lends on the servers that it gave up. That
// locks other clients.
func (c *Client) unlockAndLend() {
	var few [2]*server
	freed := append(few[:0], c.freed...)
	clear(c.freed)
	c.freed = c.freed[:0]
	c.mu.Unlock()
	for _, s := range freed {
		s.lend()
	}
}

// advance does all that can be done without waiting, and writes what that yields.
func (c *Client) advance() {
	defer c.contain()
	c.ex.setLimits(&c.env.Config().Router)
	c.ex.in.narrow = c.memory != nil && (c.memory.waitsToRead() || c.env.Memory.Messages.Exceeded())
	for c.wait == notWaiting && c.step() {
	}
	if c.server != nil {
		c.server.flush()
	}
	c.flush()
	c.ex.releaseInput()
	c.countMemory()
	c.signalRoom()
	c.setTimer()
}

// step does one thing, and reports whether there may be more to do.
func (c *Client) step() bool {
	ex := &c.ex
	switch s := c.server; {
	case s != nil && s.cancels > 0:
		return false // what is sent now could be hit by the cancel
	case c.closed:
		return c.clean()
	case s != nil && s.conn.Backlog() > 0:
		return false
	case s != nil && len(s.state.out) >= maxPiece:
		s.flush()
		return true
	case ex.in.passing > 0:
		return ex.forwardRest()
	case ex.awaitingReplies && ex.ledger.CopyIn():
		return c.forwardCopy()
	case ex.stillAwaitsReplies():
		return len(ex.in.unread()) > 0 && c.overlap()
	case (ex.session.Channels != nil || c.owesReady) && ex.stage == between && !c.sendNotifications():
		return false
	case ex.in.mayNeedMemory() && c.admitNext():
		return true
	}
	switch ex.stage {
	case preparing:
		c.prepare()
	case forwarding:
		return c.forward()
	case finishing:
		c.finish()
	case moving:
		c.moved()
	case discarding:
		return c.discard()
	default:
		return c.nextRequest()
	}
	return true
}

// contain, deferred by a function that has the client locked, confines a panic to
// this client and its server.
func (c *Client) contain() {
	if cause := recover(); cause != nil {
		c.env.Log.Error("panic while serving a client", "client", c.front.Addr, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
		c.env.Stats.panics.Inc()
		c.kill(errInternal)
	}
}

// flush sends the client what has been queued for it, unless that is held back.
func (c *Client) flush() {
	if c.wait == forBatch {
		return // it may have to leave the batch until its answer is whole
	}
	out := c.ex.takeOutput()
	if len(out) == 0 {
		return
	}
	if !c.gone {
		c.group.tally.sent.Add(uint64(len(out)))
		_, _ = c.conn.Write(out) // the reader finds out about a broken connection
	}
	c.ex.out.drop(len(out))
}
