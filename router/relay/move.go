package relay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file moves a client to another process. In both processes the Client waits forHandOver meanwhile.
// Client.gone is set for as long as the other process may write to the socket, so that this one does not.

// leaving says whether a client has been asked to halt.
type leaving uint8

const (
	staying            leaving = iota
	leavesOnceUnpinned         // it moves when it has no pins
	leavesOrEnds               // it is closed if it is idle and has pins
	elsewhere                  // another process has it
)

// A Moved is a client's state on its way. Its fields are a part of pipeline.MoveFormat.
type Moved struct {
	// These are where its statements ran, and as whom.
	Cluster, Database, User string
	Role                    uint32
	ReadOnly                bool

	Session   session.Export
	Marker    string // the channel of its marker; empty unless it listens
	Connected time.Time
	BlockFrom time.Duration // how long after Connected its latest turn began
	Statement []byte        // the text of its last statement
}

// DecodeMoved reads what a Departure's State has returned.
func DecodeMoved(state []byte) (*Moved, error) {
	m := new(Moved)
	return m, gob.NewDecoder(bytes.NewReader(state)).Decode(m)
}

// belongsTo reports whether g runs statements in the same place, and as the same role, as the client's old group did.
func (m *Moved) belongsTo(g *Group) bool {
	return m.Cluster == g.Cluster.Name && m.Database == g.Account.Database.Name &&
		m.User == g.Account.User && m.Role == g.Account.Role() && m.ReadOnly == g.readOnly()
}

// Halt implements pipeline.Mover.
func (c *Client) Halt(endIfPinned bool) {
	c.mu.Lock()
	c.leaving = max(c.leaving, leavesOnceUnpinned)
	if endIfPinned {
		c.leaving = max(c.leaving, leavesOrEnds)
	}
	if (c.wait == forResume || c.wait == forPrimary || c.wait == forPin) && c.canHalt() {
		c.stopWaiting() // such a wait can be long
	}
	c.advanceAndUnlock()
}

// canHalt reports whether the client has nothing on a server, and so could move. It may have a request
// that has yet to get a server, or a transaction that needs none so far.
func (c *Client) canHalt() bool {
	return c.ex.stage == between && c.server == nil && c.ex.in.passing == 0 && len(c.ex.portals) == 0 && c.ex.session.Exportable()
}

// leave takes the step of a client that has been asked to halt, and reports whether there was one.
func (c *Client) leave() (stepped bool) {
	s := &c.ex.session
	if s.Pins != 0 && c.leaving == leavesOrEnds && s.Status == wire.Idle && c.req.arrived == 0 {
		c.close(errTerminated)
		return true
	}
	if !c.canHalt() || c.gone {
		return false
	}
	c.flush()
	if c.conn.Backlog() > 0 {
		return false
	}
	c.leavePinPlace()
	c.releaseHeld()
	c.req = placement{} // a request that has arrived is still unread
	c.await(forHandOver)
	c.front.Conn.Interrupt()
	return true
}

// A departure implements pipeline.Departure.
type departure struct {
	*Client
	marker *marker
	unsent []byte // the notifications before the marker
}

// Depart implements pipeline.Mover.
func (c *Client) Depart() pipeline.Departure { return &departure{Client: c} }

func (d *departure) State() ([]byte, error) {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return nil, pipeline.ErrClientGone
	}
	s, account := &d.ex.session, d.group.Account
	m := Moved{
		Cluster: d.group.Cluster.Name, Database: account.Database.Name, User: account.User, Role: account.Role(), ReadOnly: account.ReadOnly,
		Session: s.Export(account.Given()), Connected: pipeline.TimeOf(d.connected), BlockFrom: d.shown.blockFrom - d.connected, Statement: d.shown.text,
	}
	if s.Channels.Len() > 0 {
		m.Marker = newMarkerChannel()
		d.marker = d.listenForMarker(m.Marker, func() {
			for s.Channels.Queued() > 0 {
				d.unsent = s.AppendNotifications(d.unsent)
			}
		})
	}
	d.mu.Unlock()
	var state bytes.Buffer
	err := gob.NewEncoder(&state).Encode(m)
	return state.Bytes(), err
}

func (d *departure) Cut(ctx context.Context) (pipeline.Remainder, error) {
	if m := d.marker; m != nil {
		m.feed.Send(m.channel) // the feed sends this after its LISTEN for the channel
		if err := m.await(ctx, m.passed); err != nil {
			return pipeline.Remainder{}, err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return pipeline.Remainder{}, pipeline.ErrClientGone
	}
	d.gone = true
	return pipeline.Remainder{Unread: bytes.Clone(d.ex.in.unread()), Unsent: d.unsent}, nil
}

func (d *departure) Stay() {
	d.mu.Lock()
	d.marker.drop()
	d.leaving = staying
	d.resumeAfterMove(d.unsent)
	d.advanceAndUnlock()
}

func (d *departure) Moved() (ended bool) {
	d.mu.Lock()
	ended, d.leaving = d.closed, elsewhere
	d.marker.drop()
	d.close(nil)
	d.advanceAndUnlock()
	return ended
}

// resumeAfterMove ends the wait forHandOver, in whichever process has the client now.
func (c *Client) resumeAfterMove(unsent []byte) {
	if !c.closed {
		c.gone = false
		c.ex.out.add(unsent)
		c.stopWaiting()
	}
}

// An arrival implements pipeline.Arrival.
type arrival struct {
	*Client
	marker *marker
}

// Adopt is Admit for a client that is moving here. p is the profile of a login without settings. After an
// error, the client has been closed.
func (g *Group) Adopt(ctx context.Context, s *pipeline.Session, m *Moved, p *session.Profile) (pipeline.Arrival, error) {
	if !m.belongsTo(g) {
		return nil, pipeline.ErrNotServed
	}
	state := m.Session.Import(p)
	state.Statements.OpenAccount(g.Cluster.env.Statements)
	m.Session.ImportStatements(&state, func(sql []byte, d classify.Dialect) *classify.Query {
		return g.Cluster.env.Classifier.ClassifyWhile(sql, d, func() bool { return true })
	})
	c := g.makeClient(s, s.Conn, state)
	c.wait, c.leaving, c.gone, c.shown.text = forHandOver, elsewhere, true, m.Statement
	c.connected = cmp.Or(pipeline.Now()-time.Since(m.Connected), 1)
	c.shown.blockFrom = c.connected + m.BlockFrom
	g.Cluster.env.Clients.add(s)
	g.addClient(c)

	a := &arrival{Client: c}
	if m.Marker == "" {
		return a, nil
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, pipeline.ErrClientGone
	}
	c.feed = g.feeds.Subscribe(nil, state.Encoding, c, m.Session.Channels, nil)
	a.marker = c.listenForMarker(m.Marker, state.Channels.DropQueued)
	c.mu.Unlock()
	context.AfterFunc(ctx, a.dropMarker) // ctx ends when the move does
	if err := a.marker.await(ctx, a.marker.live); err != nil {
		c.Gone()
		return nil, fmt.Errorf("cannot listen: %w", err)
	}
	return a, nil
}

func (a *arrival) dropMarker() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.marker.drop()
}

func (a *arrival) Await(ctx context.Context) error {
	if m := a.marker; m != nil {
		if err := m.await(ctx, m.passed); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return pipeline.ErrClientGone
	}
	return nil
}

func (a *arrival) Start(rest pipeline.Remainder) {
	a.mu.Lock()
	a.lastWrite = a.group.Cluster.CountWrite(true) // it may just have written, or been notified
	if a.ex.session.Status != wire.Idle {
		a.turn.seen = a.group.Cluster.AllWrites() // its next read must not see less than its last
	}
	a.leaving = staying
	if len(rest.Unread) > 0 && !a.closed {
		a.timer.heard = pipeline.Now()
		a.ex.in.add(rest.Unread)
	}
	a.resumeAfterMove(rest.Unsent)
	a.advanceAndUnlock()
}

// lockHere waits until any move is settled, and then locks the client if this process has it.
func (c *Client) lockHere(ctx context.Context) bool {
	c.mu.Lock()
	for c.wait == forHandOver && ctx.Err() == nil {
		c.mu.Unlock()
		pipeline.Sleep(ctx, time.Millisecond)
		c.mu.Lock()
	}
	if c.leaving == elsewhere {
		c.mu.Unlock()
		return false
	}
	return true
}
