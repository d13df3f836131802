package relay

import (
	"pgtandem/pipeline"
	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/topology"
)

// This file joins a client's session.Channels to the feed that listens for it.

// maxNotificationBacklog is how far a listener may fall behind.
const maxNotificationBacklog = 8 << 20

// awaitSubscription has the feed listen to the channels in q, and reports whether
// the client now waits for that. The call after a wait is about the same q.
func (c *Client) awaitSubscription(q *classify.Query) (waiting bool) {
	var channels []string
	for i := range q.Statements {
		if st := &q.Statements[i]; st.Kind == classify.Listen {
			channels = append(channels, st.Name)
		}
	}
	c.req.subscribed = len(channels) > 0 && !c.req.subscribed
	if !c.req.subscribed {
		return false
	}
	s := &c.ex.session
	if s.Channels.Len() == 0 {
		c.feed = nil // it may have closed
	}
	s.Subscribe(channels)
	c.feed = c.group.feeds.Subscribe(c.feed, s.Encoding, c, channels, c.await(forFeed).resume)
	return true
}

// settleChannels ends the turn's implicit transaction, and leaves the channels
// that the client does not listen to.
func (c *Client) settleChannels(committed bool) {
	channels := c.ex.session.Channels
	channels.EndTransaction(committed)
	c.unsubscribe(channels.DropUnwanted())
}

func (c *Client) unsubscribe(channels []string) {
	for _, channel := range channels {
		c.feed.Unsubscribe(c, channel)
	}
}

// listensInOtherEncoding reports whether the turn has changed client_encoding
// under a feed, whose notifications the client could then not read.
func (c *Client) listensInOtherEncoding() bool {
	if c.ex.session.Channels.Len() == 0 {
		return false
	}
	encoding, _ := c.ex.server.parameters.Lookup("client_encoding")
	return encoding != c.feed.Encoding
}

// Notify implements notify.Listener.
func (c *Client) Notify(n *fanout.Notification, write topology.Mark) {
	c.mu.Lock()
	defer c.advanceAndUnlock()
	defer c.contain()
	s := &c.ex.session
	if !s.Channels.Has(n.Channel) {
		return
	}
	sender := n.PID
	if c.server != nil && s.Turn.Wrote && c.server.processID == n.PID {
		sender = c.front.ProcessID // it has notified itself
	}
	c.lastWrite = max(c.lastWrite, write)
	switch held := s.Channels.Queue(n, sender); {
	case held+c.conn.Backlog() > maxNotificationBacklog:
		c.close(errListenerBehind)
	case held > pipeline.MaxBacklog && c.env.Memory.Notifications.Free() < 0:
		c.env.Stats.memoryRefusals.Inc()
		c.close(errListenerMemory)
	case c.ex.stage == between && c.wait != notWaiting && c.wait != forBatch && c.wait != forHandOver: // it takes no steps
		c.sendNotifications()
	}
}

// holdBackReady takes back the ReadyForQuery that has just been queued, since a
// server sends all notifications before it. The client needs no server for the rest.
func (c *Client) holdBackReady() {
	c.ex.out.cut(wire.HeaderSize + 1)
	c.owesReady = true
}

// sendNotifications gives a client that is between turns its notifications, as
// fast as it reads them. It reports false while its next request has to wait.
func (c *Client) sendNotifications() bool {
	ex, s := &c.ex, &c.ex.session
	for s.Status == wire.Idle && s.Channels.Queued() > 0 {
		if c.conn.Backlog() > 0 {
			return !c.owesReady
		}
		out := ex.out.open()
		*out = s.AppendNotifications(*out)
		c.flush()
	}
	if c.owesReady {
		c.owesReady = false
		ex.out.addReady(wire.Idle)
		c.flush()
	}
	return true
}
