package relay

import "time"

// A wait is what a client waits for, other than its own server's answer. A client
// that waits takes no steps.
type wait uint8

const (
	notWaiting wait = iota
	forWorker       // to begin a turn
	forParser       // a worker, to parse its SQL
	forMemory       // to read or parse its SQL
	forCatalog      // a look-up of names
	forReplay       // a replica, to catch up
	forPrimary      // or a node for a read-only endpoint
	forResume       // the end of an operator's PAUSE
	forPool
	forBatch    // its answer from one
	forPin      // a place among the pinned clients
	forClients  // a description of the others
	forSignals  // to reach them
	forNodes    // a description of the nodes
	forVacancy  // of a database
	forHandOver // its move between processes to be settled
	forFeed     // the connection that listens for it
	forProbe    // the monitor's word on a server that was lost
)

// A ticket stands for one wait of one client, and lapses when that wait ends. So
// a client that is cancelled, times out or leaves need not be found in any queue.
type ticket struct {
	client *Client
	waitID uint64
	since  time.Duration
	batch  batchKey
}

// Live implements backend.Waiter.
func (t ticket) Live() bool { return t.client.waitID.Load() == t.waitID }

// Since implements backend.Waiter.
func (t ticket) Since() time.Duration { return t.since }

// lock locks the client, unless the ticket has lapsed.
func (t ticket) lock() bool {
	t.client.mu.Lock()
	if t.Live() {
		return true
	}
	t.client.mu.Unlock()
	return false
}

// resume ends the wait, and lets the client go on.
func (t ticket) resume() {
	if t.lock() {
		t.client.stopWaiting()
		t.client.advanceAndUnlock()
	}
}

// Wake implements topology.Waiter.
func (c *Client) Wake(waitID uint64) { ticket{client: c, waitID: waitID}.resume() }

// ticket returns the ticket of the present wait, or of the next.
func (c *Client) ticket() ticket {
	return ticket{client: c, waitID: c.waitID.Load(), since: c.req.arrived}
}

func (c *Client) await(w wait) ticket {
	c.wait = w
	return c.ticket()
}

func (c *Client) stopWaiting() {
	c.wait = notWaiting
	c.waitID.Add(1)
}

// queued reports whether the request is waiting to get a server, and so is
// subject to the queue timeout.
func (c *Client) queued() bool {
	switch c.wait {
	case forWorker, forCatalog, forReplay, forPrimary, forPool:
		return c.ex.stage == between
	case forPin:
		return true
	default:
		return false
	}
}
