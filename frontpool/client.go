package frontpool

import (
	"time"

	"pgtandem/pipeline"
)

// A client is all that the front keeps of a connection after its login.
type client struct {
	pipeline.Session
	front   *Front
	key     [longKeySize]byte
	keySize uint8

	// Guarded by the roster's mutex.
	active    bool          // its handler takes Cancel and Dismiss
	dismissed bool          // by a drain
	since     time.Duration // when it was greeted
}

// serve starts with the bytes that came behind the last login message. It runs
// on a goroutine of its own, since the login's has grown a deep stack.
func (c *client) serve(early []byte) {
	defer c.front.running.Done()
	defer c.leave()
	defer c.front.confine(c)
	if len(early) > 0 {
		c.receive(early)
	}
	_ = c.Conn.Serve(c.receive) // every way to end means the same
}

func (c *client) receive(p []byte) (settled bool) {
	flow := c.Handler.Receive(p)
	if flow.NeedsWorker {
		c.front.intake <- &c.Session
	}
	if flow.Full {
		c.Handler.AwaitRoom()
	}
	return flow.Settled
}

// leave ends a client that the gate has admitted.
func (c *client) leave() {
	defer c.close()
	defer c.front.confine(c)
	c.front.roster.deactivate(c)
	c.Handler.Gone()
}

// close frees the client's place first, so that whoever sees the connection
// end can take it.
func (c *client) close() {
	c.front.roster.remove(c)
	_ = c.Conn.Close() // nobody is left to tell
}
