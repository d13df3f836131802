package relay

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/login"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// goodbyeTime is how long a server may take to close after Terminate. Until it
// does, it counts against the limits.
const goodbyeTime = 2 * time.Second

// A serverLink is a connection that has logged in to a server.
type serverLink struct {
	conn       conn
	processID  uint32
	parameters pipeline.Settings // as of the login
	origin     login.Origin
	// sendCancel returns nil only if the cancel request is known to have arrived.
	sendCancel func(context.Context) error
}

// A server is a pooled connection. One goroutine reads it for its whole life.
type server struct {
	serverLink
	pool    *pool
	role    topology.Role // that its node had when it was opened
	id      uint64
	opened  time.Duration
	expires time.Duration // 0 means never
	usedAt  atomic.Int64
	// dropped means that it was closed while it may have been running something.
	dropped atomic.Bool
	held    atomic.Bool // for a client that is between turns
	// blockedAt is when its reader began to wait for a client to read, or else 0.
	blockedAt atomic.Int64
	ended     chan struct{} // closed when its reader has

	owner   owner
	state   serverState // the owner's
	cancels int         // cancel requests on their way to it; under the lock of the client that sent them
	batch   batch
}

func newServer(p *pool, l serverLink, role topology.Role) *server {
	s := &server{
		serverLink: l, pool: p, role: role, id: pipeline.NextID(), opened: pipeline.Now(), ended: make(chan struct{}),
		state: serverState{
			primary: role == topology.Primary, unrestricted: role == topology.Primary || p.group.readOnly(),
			settings: session.NoSettings, parameters: parameters{Settings: l.parameters}, loginTrigger: l.origin.LoginTrigger,
		},
	}
	s.usedAt.Store(int64(s.opened))
	if life := p.group.rules().ServerLifetime; life > 0 {
		s.expires = s.opened + life - rand.N(life/10+1) // so that a pool does not expire all at once
	}
	l.conn.OnDrain(func() {
		if c := s.owner.lockClient(); c != nil {
			c.advanceAndUnlock()
		}
	})
	return s
}

// run reads the connection until it ends or ctx does, and closes it.
func (s *server) run(ctx context.Context) {
	n := s.pool.node
	n.mu.Lock()
	n.servers[s] = struct{}{}
	n.mu.Unlock()
	defer close(s.ended)
	defer context.AfterFunc(ctx, s.conn.Hangup)()

	s.lend()
	err := s.conn.Serve(s.receive)
	for !s.owner.take(closing, nil) && s.Live() { // it may change hands while we go after its owner
		s.abandonBatch()
		if c := s.owner.lockClient(); c != nil {
			s.owner.close()
			s.dropped.Store(ctx.Err() != nil)
			c.serverLost(s, err)
			c.advanceAndUnlock()
		}
	}
	if s.dropped.Load() {
		s.conn.Abort()
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), goodbyeTime) // also at shutdown
		s.cancel(ctx)
		stop()
	}
	_ = s.conn.Close() // nobody is left to tell

	n.mu.Lock()
	delete(n.servers, s)
	n.mu.Unlock()
}

// receive hands what the server has sent to its owner. Its result is as for
// pipeline.Conn.Serve.
func (s *server) receive(p []byte) (settled bool) {
	if s.owner.is(ownedByBatch) {
		s.receiveBatch(p)
		return true // should a close come with these bytes, the batch's timer or our next write finds out
	}
	c := s.owner.lockClient()
	if c == nil {
		// An idle server speaks only to say goodbye. Had it just been lent, its
		// new owner learns of the loss when the reader ends.
		if s.Live() {
			s.conn.Hangup()
		}
		return false
	}
	unasked := c.ex.stage == between // such as notifications for code that listens
	c.receiveReplies(s, p)
	settled = c.ex.ledger.Owed() == 0
	streaming := c.server == s && (unasked || c.ex.stage == forwarding && !settled)
	c.advanceAndUnlock()
	if streaming && c.conn.Backlog() > pipeline.MaxBacklog {
		s.awaitReader(c.conn)
	}
	return settled
}

// lend gives an unowned server to whoever is next in its pool's queue. No client
// or batch may be locked.
func (s *server) lend() {
	s.lendToNext()
	s.pool.wakeIdle()
}

func (s *server) lendToNext() {
	if st := s.state.prepared.unnamed; st != nil && len(st.Text) > window {
		s.state.prepared.unnamed = nil // its text counts only while its client has it
	}
	for name, st := range s.state.prepared.aliases {
		if st != nil && len(st.Text) > uncountedBytes {
			s.state.prepared.aliases[name] = nil // likewise
		}
	}
	now := pipeline.Now()
	if s.expired(now) || !s.keepsRole() || s.pool.owesRoom(now) {
		s.Retire()
		return
	}
	if s.pool.group.Paused.Load() {
		s.Retire()
		s.pool.evict()
		return
	}
	for {
		t, ok := s.pool.Return(s, now)
		if !ok || s.startBatch(t) {
			return
		}
		if t.lock() {
			t.client.stopWaiting()
			t.client.accept(s)
			t.client.advanceAndUnlock()
			return
		}
	}
}

// expired lets a server serve one turn, however short its lifetime.
func (s *server) expired(now time.Duration) bool {
	return s.worn(s.expires != 0 && now >= s.expires && s.state.lastClient != 0) || s.outdated()
}

// outdated reports whether an operator has asked for new connections since s was opened.
func (s *server) outdated() bool { return int64(s.opened) < s.pool.renewedAt.Load() }

// keepsRole reports whether the node still has the role that s was opened for.
func (s *server) keepsRole() bool { return s.pool.node.Role() == s.role }

// Live implements backend.Server.
func (s *server) Live() bool { return !s.owner.is(closing) }

// Retire implements backend.Server. The server must owe nothing.
func (s *server) Retire() {
	s.owner.close()
	_, _ = s.conn.Write(wire.AppendHeader(nil, wire.Terminate, wire.HeaderSize)) // the reader finds out about a broken connection
	_ = s.conn.SetReadDeadline(time.Now().Add(goodbyeTime))                      // fails only on a closed connection
}

// drop closes a server in any state. Closing makes it roll back, and the cancel
// request that its reader then sends makes it notice.
func (s *server) drop() {
	s.dropped.Store(true)
	s.owner.close()
	s.conn.Hangup()
}

// cancel asks the server to stop its statement, and reports whether the request
// is known to have arrived.
func (s *server) cancel(ctx context.Context) bool {
	ctx, stop := s.pool.group.Cluster.WithConnectTimeout(ctx)
	defer stop()
	return s.sendCancel(ctx) == nil
}

// flush sends what the owner has queued.
func (s *server) flush() {
	if len(s.state.out) > 0 {
		_, _ = s.conn.Write(s.state.out) // the reader finds out about a broken connection
		s.state.out = pipeline.Reuse(s.state.out)
	}
}
