package session

import (
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// Channels is a client's LISTEN state. A nil *Channels has none.
//
// The client is subscribed to a channel before its LISTEN is sent, so that nothing
// after the commit can be missed. The LISTEN also runs on the client's server,
// for its errors and its command tag, and is undone there at the end of the turn.
type Channels struct {
	subscribed map[string]bool       // true once the LISTEN has committed
	pending    []*classify.Statement // the transaction's LISTENs, UNLISTENs and savepoints
	onServer   []string              // what the turn may have left on the server
	queue      []notification        // held until the client is idle
	queued     int                   // bytes
}

type notification struct {
	channel string
	message []byte
}

// Subscribe adds the channels of LISTENs that are about to be sent.
func (s *State) Subscribe(channels []string) {
	if s.Channels == nil {
		s.Channels = &Channels{subscribed: map[string]bool{}}
	}
	c := s.Channels
	for _, channel := range channels {
		if !c.Has(channel) {
			c.subscribed[channel] = false
		}
	}
	c.onServer = append(c.onServer, channels...)
}

// Len returns how many channels the client is subscribed to.
func (c *Channels) Len() int {
	if c == nil {
		return 0
	}
	return len(c.subscribed)
}

// Has reports whether the client is subscribed to the channel.
func (c *Channels) Has(channel string) (ok bool) {
	if c != nil {
		_, ok = c.subscribed[channel]
	}
	return ok
}

// OnServer reports whether the client's server may be listening.
func (c *Channels) OnServer() bool { return c != nil && len(c.onServer) > 0 }

// Follow takes a statement that has completed. committed says that its tag was COMMIT.
func (c *Channels) Follow(st *classify.Statement, committed bool) {
	if c == nil {
		return
	}
	switch st.Kind {
	case classify.Listen, classify.Unlisten, classify.UnlistenAll, classify.DiscardAll, classify.Savepoint:
		c.pending = append(c.pending, st)
	case classify.RollbackTo:
		c.pending = c.pending[:c.savepoint(st.Name)+1]
	case classify.Release:
		from := max(c.savepoint(st.Name), 0)
		later := slices.DeleteFunc(c.pending[from:], func(st *classify.Statement) bool { return st.Kind == classify.Savepoint })
		c.pending = c.pending[:from+len(later)]
	case classify.Commit, classify.Rollback:
		c.EndTransaction(committed)
	default:
	}
}

// savepoint returns the index of the latest one of that name. It is -1 for one
// from before the first LISTEN, which was not recorded.
func (c *Channels) savepoint(name string) int {
	for i, st := range slices.Backward(c.pending) {
		if st.Kind == classify.Savepoint && st.Name == name {
			return i
		}
	}
	return -1
}

// EndTransaction applies or drops the transaction's LISTENs and UNLISTENs.
func (c *Channels) EndTransaction(committed bool) {
	if c == nil {
		return
	}
	pending := c.pending
	c.pending = nil
	if !committed {
		return
	}
	for _, st := range pending {
		switch st.Kind {
		case classify.UnlistenAll, classify.DiscardAll:
			for channel := range c.subscribed {
				c.subscribed[channel] = false
			}
		case classify.Listen, classify.Unlisten:
			if c.Has(st.Name) {
				c.subscribed[st.Name] = st.Kind == classify.Listen
			}
		default:
		}
	}
}

// DropUnwanted is for the end of a turn. It forgets and returns the channels
// that the client is subscribed to and does not listen to.
func (c *Channels) DropUnwanted() (dropped []string) {
	if c == nil {
		return nil
	}
	for channel, listening := range c.subscribed {
		if !listening {
			delete(c.subscribed, channel)
			dropped = append(dropped, channel)
		}
	}
	return dropped
}

// DropAll forgets and returns all the channels.
func (c *Channels) DropAll() (dropped []string) {
	if c == nil {
		return nil
	}
	dropped = slices.Collect(maps.Keys(c.subscribed))
	clear(c.subscribed)
	c.queue, c.queued = nil, 0
	return dropped
}

// takeUnlistens returns the statements that undo the turn's LISTENs on the server.
func (c *Channels) takeUnlistens() (sql []string) {
	if c == nil {
		return nil
	}
	for _, channel := range c.onServer {
		sql = append(sql, "UNLISTEN "+wire.Identifier(channel))
	}
	c.onServer = nil
	return sql
}

// Queue holds a notification on one of the channels, and returns how many bytes
// are now held.
func (c *Channels) Queue(n *pgproto3.NotificationResponse) (held int) {
	message := wire.Append(nil, n)
	c.queue = append(c.queue, notification{n.Channel, message})
	c.queued += len(message)
	return c.queued
}

// DropEarly forgets what came on channels whose LISTEN has yet to commit.
func (c *Channels) DropEarly() {
	if c != nil {
		c.queue = slices.DeleteFunc(c.queue, func(n notification) bool { return !c.subscribed[n.channel] })
	}
}

func (c *Channels) appendQueued(dst []byte) []byte {
	for _, n := range c.queue {
		if c.subscribed[n.channel] {
			dst = append(dst, n.message...)
		}
	}
	c.queue, c.queued = nil, 0
	return dst
}
