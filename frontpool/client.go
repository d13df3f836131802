package frontpool

import (
	"errors"
	"os"
	"time"

	"pgtandem/pipeline"
)

// A client is all that the front keeps of a connection after its login.
type client struct {
	pipeline.Session
	front   *Front
	key     [longKeySize]byte
	keySize uint8
	heard   bool // since the read deadline was set; the reader's own

	// Guarded by the roster's mutex.
	active    bool // its handler takes Cancel and Dismiss
	dismissed bool // by a drain
	halting   halting
	since     time.Duration // when it was greeted
}

// parkingTime is how long a client must be silent to lose its goroutine, at most twice over.
const parkingTime = time.Second

// serve reads the client until it leaves or is parked, and starts with bytes that were read before.
func (c *client) serve(early []byte) {
	if !c.readUntilParked(early) {
		defer c.front.running.Done()
		c.leave()
	}
}

// readUntilParked reports false if the connection has ended. Every way to end means the same.
func (c *client) readUntilParked(early []byte) (parked bool) {
	defer c.front.confine(c)
	if len(early) > 0 {
		c.receive(early)
	}
	for {
		c.heard = false
		// Should this undo the deadline of a Hangup, Conn.Serve still sees its flag.
		err := c.Conn.SetReadDeadline(time.Now().Add(parkingTime))
		if err == nil {
			err = c.Conn.Serve(c.receive)
		}
		if errors.Is(err, pipeline.ErrInterrupted) && !c.move() {
			continue
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return false
		}
		if c.heard {
			continue
		}
		if h, ok := c.Handler.(pipeline.Shrinker); ok {
			h.Shrink()
		}
		if c.front.parking.Park(c.Conn, func() { c.serve(nil) }) {
			return true
		}
	}
}

func (c *client) receive(p []byte) (settled bool) {
	c.heard = true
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
