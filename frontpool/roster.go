package frontpool

import (
	"container/list"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"math"
	"sync"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

const (
	shortKeySize = 4 // all that protocol 3.0 has room for
	longKeySize  = 32

	// maxRealProcessID is the highest that Linux gives out. A client's id is above it, so that SQL can name both kinds.
	maxRealProcessID = 1 << 22
)

var (
	errTooManyClients = wire.Errorf("53300", "sorry, too many clients already").WithHint("The limit is pgtandem's front.max_clients.")
	errTooManyLogins  = wire.Errorf("53300", "too many connections are waiting to log in")
	errClosing        = wire.Errorf("57P03", "the database system is shutting down")
)

// A roster knows every connection: first as a login, then as a client.
type roster struct {
	mu      sync.Mutex
	logins  list.List          // of *login, oldest first
	clients map[uint32]*client // by process id
	closing bool
}

// arrive adds a login. Past the limit the oldest gives way, so that silent
// connections cannot lock out new clients and cancels.
func (r *roster) arrive(l *login, limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.place = r.logins.PushBack(l)
	if r.logins.Len() > limit {
		r.interruptOldestLocked(errTooManyLogins)
	}
}

func (r *roster) interruptOldestLocked(reason *wire.Error) {
	if l, ok := r.logins.Remove(r.logins.Front()).(*login); ok {
		l.interrupt(reason)
	}
}

// depart removes a login that has not become a client.
func (r *roster) depart(l *login) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logins.Remove(l.place)
}

// admit turns a login into a client, and gives it its cancel key.
func (r *roster) admit(l *login, limit int) error {
	c := l.client
	rand.Read(c.key[:c.keySize])
	r.mu.Lock()
	defer r.mu.Unlock()
	if reason := l.interrupted.Load(); reason != nil {
		return reason
	}
	if len(r.clients) >= limit {
		return errTooManyClients
	}
	r.logins.Remove(l.place)
	for c.ProcessID <= maxRealProcessID || r.clients[c.ProcessID] != nil {
		var id [4]byte
		rand.Read(id[:])
		c.ProcessID = binary.BigEndian.Uint32(id[:]) & math.MaxInt32
	}
	if r.clients == nil {
		r.clients = map[uint32]*client{}
	}
	r.clients[c.ProcessID] = c
	return nil
}

// activate opens a greeted client to cancels and dismissal, and reports whether
// it has missed the shutdown's.
func (r *roster) activate(c *client) (closing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.active, c.since = true, pipeline.Now()
	return r.closing
}

func (r *roster) deactivate(c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.active = false
}

func (r *roster) remove(c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, c.ProcessID)
}

// find returns the active client that a cancel key belongs to, or nil.
func (r *roster) find(processID uint32, key []byte) *client {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.clients[processID]
	if c == nil || !c.active || subtle.ConstantTimeCompare(c.key[:c.keySize], key) == 0 {
		return nil
	}
	return c
}

func (r *roster) count() (clients, logins int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.clients), r.logins.Len()
}

// due returns, once each, the clients that were greeted at least age ago.
func (r *roster) due(age time.Duration) (clients []*client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := pipeline.Now() - age
	for _, c := range r.clients {
		if c.active && !c.dismissed && c.since <= latest {
			c.dismissed = true
			clients = append(clients, c)
		}
	}
	return clients
}

// interruptSilent ends the logins whose clients have sent nothing.
func (r *roster) interruptSilent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := r.logins.Front(); e != nil; e = e.Next() {
		if l, ok := e.Value.(*login); ok && !l.spoke.Load() {
			l.interrupt(errClosing)
		}
	}
}

// close interrupts all logins, and returns the clients to dismiss. No login may
// arrive afterwards.
func (r *roster) close() (active []*client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closing = true
	for r.logins.Len() > 0 {
		r.interruptOldestLocked(errClosing)
	}
	for _, c := range r.clients {
		if c.active {
			active = append(active, c)
		}
	}
	return active
}

func (r *roster) hangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		c.Conn.Hangup()
	}
}
