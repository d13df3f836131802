package relay

import "sync"

// An owner says who may use a server connection and its state. Its mutex is
// taken last of all.
type owner struct {
	mu     sync.Mutex
	kind   ownerKind
	client *Client // if kind is ownedByClient
}

type ownerKind uint8

const (
	unowned       ownerKind = iota // it is idle in its pool, or on its way from there
	ownedByClient                  // this changes only under that client's lock
	ownedByBatch                   // this changes only under the batch's lock
	closing                        // this never changes again
)

func (o *owner) get() (ownerKind, *Client) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.kind, o.client
}

func (o *owner) is(kind ownerKind) bool {
	now, _ := o.get()
	return now == kind
}

// take gives the server an owner. It reports false, and does nothing, unless the server was unowned.
func (o *owner) take(kind ownerKind, c *Client) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.kind != unowned {
		return false
	}
	o.kind, o.client = kind, c
	return true
}

func (o *owner) takeFor(c *Client) bool { return o.take(ownedByClient, c) }

// release makes the server unowned, unless it is closing.
func (o *owner) release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.kind != closing {
		o.kind, o.client = unowned, nil
	}
}

func (o *owner) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kind, o.client = closing, nil
}

// lockClient returns the client that owns the server, locked, or nil.
func (o *owner) lockClient() *Client {
	for {
		_, c := o.get()
		if c == nil {
			return nil
		}
		c.mu.Lock()
		if _, still := o.get(); still == c {
			return c
		}
		c.mu.Unlock()
	}
}
