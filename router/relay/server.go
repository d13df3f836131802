package relay

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/link"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

const (
	// goodbyeTime is how long a server may take to close after Terminate. Until
	// it does, it counts against the limits.
	goodbyeTime = 2 * time.Second
)

// nobody owns a server that is closing.
var nobody = new(Client)

// A server is a pooled connection. Its goroutine reads it for its whole life.
type server struct {
	link    *link.Link
	pool    *pool
	role    topology.Role
	id      uint64
	opened  time.Duration
	expires time.Duration // 0 means never
	usedAt  atomic.Int64
	// owner is nil while the server is idle or on its way to a client. It
	// changes from a client only under that client's lock.
	owner      atomic.Pointer[Client]
	needCancel atomic.Bool // it was dropped while it may have been running something

	framer wire.Framer // the reader's, though an owner may ask Midway
	fatal  []byte      // the ErrorResponse that it ended with

	// The rest is the owner's.
	out        []byte
	cancels    int  // cancel requests on their way to it
	doubted    bool // it is to be closed when its owner is done
	lastClient uint64
	settings   *session.Settings
	params     []pipeline.Setting // ParameterStatus values
	sequences  uint64             // whose currval and lastval it has; 0 means nobody's
	prepared   preparedSet

	batch batch
}

func newServer(p *pool, l *link.Link, as topology.Role) *server {
	s := &server{link: l, pool: p, role: as, settings: session.NoSettings, params: l.Params, id: uniqueNumber.Add(1), opened: pipeline.Now()}
	s.usedAt.Store(int64(s.opened))
	if life := p.group.rules().ServerLifetime; life > 0 {
		s.expires = pipeline.Now() + life - rand.N(life/10+1) // so that a pool does not expire all at once
	}
	l.Conn.OnDrain(func() {
		if c := s.lockOwner(); c != nil {
			c.unlock()
		}
	})
	return s
}

func (s *server) run() {
	n, r := s.pool.node, s.pool.env
	n.mu.Lock()
	n.servers[s] = struct{}{}
	n.mu.Unlock()
	defer context.AfterFunc(r.Tasks.Context(), s.link.Conn.Hangup)()

	s.lend()
	err := s.link.Conn.Serve(s.receive)
	for !s.owner.CompareAndSwap(nil, nobody) && s.Live() {
		s.abandonBatch()
		if c := s.lockOwner(); c != nil {
			s.owner.Store(nobody)
			s.needCancel.Store(r.Tasks.Context().Err() != nil)
			c.serverLost(s, err)
			c.unlock()
		}
	}
	if s.needCancel.Load() {
		s.link.Conn.Abort()
		ctx, stop := context.WithTimeout(context.WithoutCancel(r.Tasks.Context()), goodbyeTime) // also at shutdown
		s.cancel(ctx)
		stop()
	}
	_ = s.link.Conn.Close()

	n.mu.Lock()
	delete(n.servers, s)
	n.mu.Unlock()
}

// lockOwner returns the server's client, locked, or nil.
func (s *server) lockOwner() *Client {
	for {
		c := s.owner.Load()
		if c == nil || c == nobody || c == batched {
			return nil
		}
		c.mu.Lock()
		if s.owner.Load() == c {
			return c
		}
		c.mu.Unlock()
	}
}

// receive hands what the server sent to its owner.
func (s *server) receive(p []byte) (settled bool) {
	if s.owner.Load() == batched {
		return s.receiveBatch(p)
	}
	c := s.lockOwner()
	if c == nil {
		// An idle server speaks only to say goodbye. Had it just been lent, its
		// new owner learns of the loss when the reader ends.
		if s.Live() {
			s.link.Conn.Hangup()
		}
		return false
	}
	settled = c.fromServer(s, p)
	conn, streaming := c.session.Conn, c.server == s && c.stage == forwarding && c.ledger.Owed() > 0
	c.unlock()
	if streaming && conn.Backlog() > pipeline.MaxBacklog {
		conn.Drain()
	}
	return settled
}

// lend gives a server without an owner to the next in line. No client's lock
// may be held.
func (s *server) lend() {
	s.pass()
	s.pool.wake()
}

func (s *server) pass() {
	now := pipeline.Now()
	if s.expired(now) || !s.current() {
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
		if !ok || s.runBatch(t) {
			return
		}
		if t.lock() {
			t.client.stopWaiting()
			t.client.attach(s)
			t.client.unlock()
			return
		}
	}
}

// expired lets a server serve one turn, however short its lifetime.
func (s *server) expired(now time.Duration) bool {
	return s.expires != 0 && now >= s.expires && s.lastClient != 0 || s.outdated()
}

// outdated reports whether an operator has asked for new connections since s was opened.
func (s *server) outdated() bool { return int64(s.opened) < s.pool.renewedAt.Load() }

// current reports whether the node still has the role that s was opened for.
func (s *server) current() bool {
	return s.pool.node.Role() == s.role
}

// fit says how little s has to be prepared for c.
func (s *server) fit(c *Client) int {
	switch same := s.settings.Equal(c.settings); {
	case s.lastClient == c.id && same, c.sequences != 0 && s.sequences == c.sequences:
		return backend.Perfect
	case same && s.sequences == 0:
		return 3
	case same:
		return 2
	case s.settings == session.NoSettings:
		return 1
	}
	return 0
}

// Live implements backend.Server.
func (s *server) Live() bool { return s.owner.Load() != nobody }

// Retire implements backend.Server. The server must owe nothing.
func (s *server) Retire() {
	s.owner.Store(nobody)
	_, _ = s.link.Conn.Write(wire.AppendHeader(nil, wire.Terminate, wire.HeaderSize))
	_ = s.link.Conn.SetReadDeadline(time.Now().Add(goodbyeTime))
}

// drop closes a server in any state. Closing makes it roll back, and the cancel
// request makes it notice.
func (s *server) drop() {
	s.owner.Store(nobody)
	s.needCancel.Store(true)
	s.link.Conn.Hangup()
}

// cancel asks the server to stop its statement, and reports whether the request
// is known to have arrived.
func (s *server) cancel(ctx context.Context) bool {
	ctx, stop := s.pool.group.Cluster.WithConnectTimeout(ctx)
	defer stop()
	return s.link.Cancel(ctx) == nil
}

// flush sends what the owner has queued.
func (s *server) flush() {
	if len(s.out) > 0 {
		_, _ = s.link.Conn.Write(s.out) // the reader finds out about a broken connection
		s.out = pipeline.Reuse(s.out)
	}
}
