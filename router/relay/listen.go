package relay

import (
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/notify"
	"pgtandem/router/topology"
)

// maxNotificationBacklog is how far a listener may fall behind.
const maxNotificationBacklog = 8 << 20

// A listener is a client's LISTEN state. The feed subscribes to a channel before
// the client's LISTEN is sent, so nothing after its commit can be missed. The
// LISTEN also runs on the client's server, for its errors and its command tag,
// and is undone there at the end of the turn.
type listener struct {
	feed     *notify.Feed
	channels map[string]bool       // subscribed to; true once the LISTEN has committed
	pending  []*classify.Statement // the transaction's LISTENs, UNLISTENs and savepoints since the first
	onServer []string              // channels that the turn may have left on the server
	queue    []notification        // held until the client is idle
	queued   int                   // bytes
}

type notification struct {
	channel string
	message []byte
}

// subscribe has the feed listen to the channels in q, and reports whether the
// client now waits for that.
func (c *Client) subscribe(q *classify.Query) (waiting bool) {
	if c.req.subscribed {
		return false
	}
	var channels []string
	for i := range q.Statements {
		if st := &q.Statements[i]; st.Kind == classify.Listen {
			channels = append(channels, st.Name)
		}
	}
	if channels == nil {
		return false
	}
	if c.listener == nil {
		c.listener = &listener{channels: map[string]bool{}}
	}
	l := c.listener
	if len(l.channels) == 0 {
		l.feed = nil // it may have closed
	}
	for _, channel := range channels {
		if _, ok := l.channels[channel]; !ok {
			l.channels[channel] = false
		}
	}
	l.onServer = append(l.onServer, channels...)
	c.req.subscribed = true
	l.feed = c.group.feeds.Subscribe(l.feed, c.encoding, c, channels, c.await(forFeed).resume)
	return true
}

// listenerFollows takes a statement that has completed.
func (c *Client) listenerFollows(st *classify.Statement, committed bool) {
	l := c.listener
	if l == nil {
		return
	}
	savepoint := -1
	for i, earlier := range l.pending {
		if earlier.Kind == classify.Savepoint && earlier.Name == st.Name {
			savepoint = i
		}
	}
	switch st.Kind {
	case classify.Listen, classify.Unlisten, classify.UnlistenAll, classify.DiscardAll, classify.Savepoint:
		l.pending = append(l.pending, st)
	case classify.RollbackTo:
		l.pending = l.pending[:savepoint+1]
	case classify.Release:
		later := slices.DeleteFunc(l.pending[max(savepoint, 0):], func(st *classify.Statement) bool { return st.Kind == classify.Savepoint })
		l.pending = l.pending[:max(savepoint, 0)+len(later)]
	case classify.Commit, classify.Rollback:
		if committed {
			l.commit()
		}
		l.pending = nil
	default:
	}
}

func (c *Client) listenerRollsBack() {
	if c.listener != nil {
		c.listener.pending = nil
	}
}

func (l *listener) commit() {
	for _, st := range l.pending {
		for channel := range l.channels {
			if st.Kind == classify.UnlistenAll || st.Kind == classify.DiscardAll || st.Kind != classify.Savepoint && st.Name == channel {
				l.channels[channel] = st.Kind == classify.Listen
			}
		}
	}
	l.pending = nil
}

// settleListens ends the turn's implicit transaction, and leaves the channels
// that the client does not listen to.
func (c *Client) settleListens() {
	l := c.listener
	if l == nil {
		return
	}
	if !c.req.failed {
		l.commit()
	}
	l.pending = nil
	for channel, committed := range l.channels {
		if !committed {
			delete(l.channels, channel)
			l.feed.Unsubscribe(c, channel)
		}
	}
}

func (c *Client) listensOnServer() bool { return c.listener != nil && len(c.listener.onServer) > 0 }

// unlistenSQL undoes the turn's LISTENs on the server.
func (c *Client) unlistenSQL() (sql []string) {
	if c.listener == nil {
		return nil
	}
	for _, channel := range c.listener.onServer {
		sql = append(sql, "UNLISTEN "+wire.Identifier(channel))
	}
	c.listener.onServer = nil
	return sql
}

// syncFeed lets all notifications committed so far arrive before a listener's
// ReadyForQuery, as they do from a server. It reports whether the client now
// waits for that.
func (c *Client) syncFeed() bool {
	if l := c.listener; l == nil || len(l.channels) == 0 || c.req.closing.synced {
		return false
	}
	c.req.closing.synced = true
	c.listener.feed.Sync(c.await(forFeed).resume)
	return true
}

// Notify implements notify.Listener.
func (c *Client) Notify(n pgproto3.NotificationResponse, write topology.Mark) {
	c.mu.Lock()
	defer c.unlock()
	defer c.contain()
	l := c.listener
	if l == nil || c.closed {
		return
	}
	if _, ok := l.channels[n.Channel]; !ok {
		return
	}
	if c.server != nil && c.turn.wrote && c.server.link.ProcessID == n.PID {
		n.PID = c.session.ProcessID
	}
	c.lastWrite = max(c.lastWrite, write)
	message := wire.Append(nil, &n)
	l.queue, l.queued = append(l.queue, notification{n.Channel, message}), l.queued+len(message)
	switch {
	case l.queued+c.session.Conn.Backlog() > maxNotificationBacklog:
		c.close(errListenerBehind)
	case c.stage == between && c.status == wire.Idle:
		c.deliverNotifications()
		c.flush()
	}
}

// dropEarlyNotifications forgets what came on channels whose LISTEN has yet to commit.
func (c *Client) dropEarlyNotifications() {
	if l := c.listener; l != nil {
		l.queue = slices.DeleteFunc(l.queue, func(n notification) bool { return !l.channels[n.channel] })
	}
}

func (c *Client) deliverNotifications() {
	l := c.listener
	if l == nil {
		return
	}
	for _, n := range l.queue {
		if l.channels[n.channel] {
			c.out.add(n.message)
		}
	}
	if l.queue, l.queued = nil, 0; len(l.channels) == 0 {
		c.listener = nil
	}
}

// nativeNotification takes one from the client's own server. Unless code listens
// there, it is a copy of what the feed brings.
func (c *Client) nativeNotification(msg []byte) {
	var n pgproto3.NotificationResponse
	if (c.pins|pinsFor(c.turn.flags))&(pinListen|pinOpaque|pinSession) == 0 || n.Decode(msg[wire.HeaderSize:]) != nil {
		return
	}
	if l := c.listener; l != nil {
		if _, ok := l.channels[n.Channel]; ok {
			return
		}
	}
	c.lastWrite = c.group.Cluster.CountWrite(true)
	c.out.add(msg)
}

// stopListening is for a client that is closing.
func (c *Client) stopListening() {
	if l := c.listener; l != nil {
		for channel := range l.channels {
			l.feed.Unsubscribe(c, channel)
		}
		l.channels, l.queue = nil, nil
	}
}
