package session

import (
	"maps"
	"slices"

	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// Channels is a client's LISTEN state. A nil *Channels has none.
//
// The client is subscribed to a channel before its LISTEN is sent, so that nothing
// after the commit can be missed. The LISTEN also runs on the client's server,
// for its errors and its command tag, and is undone there at the end of the turn.
type Channels struct {
	// A channel that the client is subscribed to is in one of these two.
	listening set // its LISTEN has committed
	unwanted  set

	pending    []listenChange // the transaction's LISTENs and UNLISTENs
	savepoints []savepoint
	onServer   set // what the turn may have left on the server

	queue fanout.Queue // held until the client is idle
	early set          // the channels in it that were unwanted at some time
}

// A listenChange is a copy, since a statement keeps all the facts of its query alive.
type listenChange struct {
	kind    classify.Kind
	channel string
}

// A savepoint has how many statements were pending when it was made.
type savepoint struct {
	name    string
	pending int
}

// A set of channels is emptied by setting it to nil, since a map that has been
// large stays slow to clear and to range over.
type set map[string]bool

func (s *set) add(channel string) {
	if *s == nil {
		*s = set{}
	}
	(*s)[channel] = true
}

// Subscribe adds the channels of LISTENs that are about to be sent.
func (s *State) Subscribe(channels []string) {
	if s.Channels == nil {
		s.Channels = new(Channels)
	}
	c := s.Channels
	for _, channel := range channels {
		if !c.listening[channel] {
			c.unwanted.add(channel)
		}
		c.onServer.add(channel)
	}
}

// Len returns how many channels the client is subscribed to.
func (c *Channels) Len() int {
	if c == nil {
		return 0
	}
	return len(c.listening) + len(c.unwanted)
}

// Has reports whether the client is subscribed to the channel.
func (c *Channels) Has(channel string) bool {
	return c != nil && (c.listening[channel] || c.unwanted[channel])
}

// Listening returns the channels whose LISTEN has committed.
func (c *Channels) Listening() []string {
	if c == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(c.listening))
}

// OnServer reports whether the client's server may be listening.
func (c *Channels) OnServer() bool { return c != nil && len(c.onServer) > 0 }

// Follow takes a statement that has completed. committed says that its tag was COMMIT.
func (c *Channels) Follow(st *classify.Statement, committed bool) {
	if c == nil {
		return
	}
	switch st.Kind {
	case classify.Listen, classify.Unlisten, classify.UnlistenAll, classify.DiscardAll:
		c.pending = append(c.pending, listenChange{st.Kind, st.Name})
	case classify.Savepoint:
		c.savepoints = append(c.savepoints, savepoint{st.Name, len(c.pending)})
	case classify.RollbackTo:
		i, kept := c.savepoint(st.Name), 0
		if i >= 0 {
			kept = c.savepoints[i].pending
		}
		c.savepoints, c.pending = c.savepoints[:i+1], c.pending[:kept]
	case classify.Release:
		c.savepoints = c.savepoints[:max(c.savepoint(st.Name), 0)]
	case classify.Commit, classify.Rollback:
		c.EndTransaction(committed)
	default:
	}
}

// savepoint returns the index of the latest one of that name. It is -1 for one
// from before the first LISTEN, which was not recorded.
func (c *Channels) savepoint(name string) int {
	for i, s := range slices.Backward(c.savepoints) {
		if s.name == name {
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
	c.pending, c.savepoints = nil, nil
	if !committed {
		return
	}
	for _, change := range pending {
		switch {
		case change.kind == classify.UnlistenAll, change.kind == classify.DiscardAll:
			for channel := range c.listening {
				c.unlisten(channel)
			}
			c.listening = nil
		case !c.Has(change.channel):
		case change.kind == classify.Listen:
			delete(c.unwanted, change.channel)
			c.listening.add(change.channel)
		default:
			c.unlisten(change.channel)
		}
	}
}

func (c *Channels) unlisten(channel string) {
	delete(c.listening, channel)
	c.unwanted.add(channel)
	if c.queue.Has(channel) {
		c.early.add(channel)
	}
}

// DropUnwanted is for the end of a turn. It forgets and returns the channels
// that the client is subscribed to and does not listen to.
func (c *Channels) DropUnwanted() (dropped []string) {
	if c == nil {
		return nil
	}
	c.DropEarly()
	dropped, c.unwanted = slices.Collect(maps.Keys(c.unwanted)), nil
	return dropped
}

// DropAll forgets and returns all the channels.
func (c *Channels) DropAll() (dropped []string) {
	if c == nil {
		return nil
	}
	for channel := range c.listening {
		c.unlisten(channel)
	}
	return c.DropUnwanted()
}

// takeUnlistens returns the statements that undo the turn's LISTENs on the server.
func (c *Channels) takeUnlistens() (sql []string) {
	if c == nil {
		return nil
	}
	for _, channel := range slices.Sorted(maps.Keys(c.onServer)) {
		sql = append(sql, "UNLISTEN "+wire.Identifier(channel))
	}
	c.onServer = nil
	return sql
}

// Queue holds a notification on one of the channels, to be shown as sent by the
// process sender. It returns how many bytes are now held.
func (c *Channels) Queue(n *fanout.Notification, sender uint32) (held int) {
	c.queue.Add(n, sender)
	if !c.listening[n.Channel] {
		c.early.add(n.Channel)
	}
	return c.queue.Size()
}

// Queued returns how many bytes of notifications are held.
func (c *Channels) Queued() int {
	if c == nil {
		return 0
	}
	return c.queue.Size()
}

// DropQueued forgets all that is held.
func (c *Channels) DropQueued() {
	for channel := range c.listening {
		c.queue.Drop(channel)
	}
}

// DropEarly forgets what came on channels whose LISTEN has yet to commit.
func (c *Channels) DropEarly() {
	if c == nil {
		return
	}
	for channel := range c.early {
		if !c.listening[channel] {
			c.queue.Drop(channel)
		}
	}
	c.early = nil
}

// appendQueued appends the oldest notifications, and leaves the rest for later
// calls so that no client has a copy of many.
func (c *Channels) appendQueued(dst []byte) []byte {
	const limit = 64 << 10
	c.DropEarly()
	return c.queue.Take(dst, limit)
}
