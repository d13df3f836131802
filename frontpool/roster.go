package frontpool

import (
	"container/list"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"sync"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

const (
	shortKeySize = 4 // all that protocol 3.0 has room for
	longKeySize  = 32
)

var (
	errTooManyClients = wire.Errorf("53300", "sorry, too many clients already").WithHint("The limit is pgtandem's front.max_clients.")
	errTooManyLogins  = wire.Errorf("53300", "too many connections are waiting to log in")
	errClosing        = wire.Errorf("57P03", "the database system is shutting down")
)

// A roster knows every connection: first as a login, then as a client.
type roster struct {
	mu      sync.Mutex
	logins  list.List                // of *login, oldest first
	clients map[uint32]*client       // by process id
	moving  map[uint32]chan struct{} // clients on their way here or away; closed when that is settled
	ids     processIDs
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
	for c.ProcessID == 0 || r.clients[c.ProcessID] != nil {
		c.ProcessID = r.ids.draw()
	}
	r.addLocked(c)
	return nil
}

func (r *roster) addLocked(c *client) {
	if r.clients == nil {
		r.clients = map[uint32]*client{}
	}
	r.clients[c.ProcessID] = c
}

// adopt is admit for a client that is moving here, and has its key. endMove must follow a success.
func (r *roster) adopt(l *login) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reason := l.interrupted.Load(); reason != nil {
		return reason
	}
	if r.clients[l.ProcessID] != nil {
		return errors.New("another client has its process id")
	}
	r.logins.Remove(l.place)
	r.addLocked(l.client)
	r.beginMoveLocked(l.client)
	return nil
}

func (r *roster) beginMove(c *client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.beginMoveLocked(c)
}

func (r *roster) beginMoveLocked(c *client) {
	if r.moving == nil {
		r.moving = map[uint32]chan struct{}{}
	}
	r.moving[c.ProcessID] = make(chan struct{})
}

// endMove says whether the client is now here, and whether it may be asked to move again.
func (r *roster) endMove(c *client, here bool, next halting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.active, c.halting = here, next
	close(r.moving[c.ProcessID])
	delete(r.moving, c.ProcessID)
}

// awaitMove waits until it is settled which process has a client, and reports whether it had to.
func (r *roster) awaitMove(ctx context.Context, processID uint32) (waited bool) {
	r.mu.Lock()
	settled := r.moving[processID]
	r.mu.Unlock()
	if settled == nil {
		return false
	}
	select {
	case <-settled:
	case <-ctx.Done():
	}
	return true
}

func (r *roster) countMoving() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.moving)
}

// pick returns the active clients that wanted accepts. It calls that with the roster locked.
func (r *roster) pick(wanted func(*client) bool) (clients []*client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		if c.active && wanted(c) {
			clients = append(clients, c)
		}
	}
	return clients
}

// setHalting changes a client's place in a hand-over, if that is still from.
func (r *roster) setHalting(c *client, from, to halting) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	changes := c.halting == from
	if changes {
		c.halting = to
	}
	return changes
}

// forgetRefusals lets the clients that a successor would not take be offered to the next.
func (r *roster) forgetRefusals() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		if c.halting >= lockedOut {
			c.halting = notHalting
		}
	}
}

// markDismissed is pick for clients that are to be dismissed. It returns each only once.
func (r *roster) markDismissed(wanted func(*client) bool) (clients []*client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		if c.active && !c.dismissed && wanted(c) {
			c.dismissed, clients = true, append(clients, c)
		}
	}
	return clients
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
	if r.clients[c.ProcessID] == c { // one that could not move here may have another's id
		delete(r.clients, c.ProcessID)
	}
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

// interruptSilent ends the logins whose clients have sent nothing.
func (r *roster) interruptSilent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := r.logins.Front(); e != nil; e = e.Next() {
		if l, ok := e.Value.(*login); ok && !l.sibling && !l.spoke.Load() {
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
