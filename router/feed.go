package router

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// A feed is the one connection that listens for all of a database's clients
// that use one encoding. When it breaks, so do they: they may have missed
// something.
type feed struct {
	db       *database
	encoding string
	stop     context.CancelFunc

	mu        sync.Mutex
	conn      *pipeline.Conn // nil while it is being opened
	unsent    []byte
	waiters   []ticket // one for each query that is owed an answer; some are empty
	listeners map[string]map[*client]struct{}
	closed    bool
}

// subscribe adds c to the channels of its feed f, or of the database's if f is
// nil, and resumes t when they are live. If f has broken, c is about to be told.
func (r *Router) subscribe(f *feed, c *client, channels []string, t ticket) *feed {
	db := c.group.db
	db.mu.Lock()
	defer db.mu.Unlock()
	if f == nil {
		f = db.feeds[c.encoding]
	}
	if f == nil {
		ctx, stop := context.WithCancel(r.tasks.Context())
		f = &feed{db: db, encoding: c.encoding, stop: stop, listeners: map[string]map[*client]struct{}{}}
		db.feeds[c.encoding] = f
		r.tasks.Go(func(context.Context) { f.run(ctx, r) })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, channel := range channels {
		if f.listeners[channel] == nil {
			f.listeners[channel] = map[*client]struct{}{}
			f.askLocked("LISTEN "+wire.Identifier(channel), ticket{})
		}
		f.listeners[channel][c] = struct{}{}
	}
	f.askLocked("", t)
	return f
}

// unsubscribe closes the feed behind its last listener.
func (f *feed) unsubscribe(c *client, channel string) {
	f.db.mu.Lock()
	defer f.db.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.listeners[channel], c); len(f.listeners[channel]) > 0 {
		return
	}
	if delete(f.listeners, channel); len(f.listeners) > 0 {
		f.askLocked("UNLISTEN "+wire.Identifier(channel), ticket{})
		return
	}
	f.detachLocked()
	f.stop()
}

// detachLocked needs the database's lock too.
func (f *feed) detachLocked() {
	if !f.closed {
		f.closed = true
		delete(f.db.feeds, f.encoding)
	}
}

// sync resumes t when all that has been committed so far is delivered.
func (f *feed) sync(t ticket) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.askLocked("", t)
}

func (f *feed) askLocked(sql string, t ticket) {
	f.waiters = append(f.waiters, t)
	f.unsent = wire.Append(f.unsent, &pgproto3.Query{String: sql})
	f.flushLocked()
}

func (f *feed) flushLocked() {
	if f.conn != nil {
		_, _ = f.conn.Write(f.unsent) // the reader finds out about a broken connection
		f.unsent = nil
	}
}

func (f *feed) run(ctx context.Context, r *Router) {
	defer f.stop()
	err := f.serve(ctx)
	// Nobody is notifying during a pause, so the feed can follow a switchover.
	for ctx.Err() == nil && r.isPaused(f.db) {
		f.startOver()
		time.Sleep(pipeline.PollInterval)
		err = f.serve(ctx)
	}
	f.db.mu.Lock()
	f.mu.Lock()
	f.detachLocked()
	f.conn = nil
	clients := map[*client]struct{}{}
	for _, listeners := range f.listeners {
		maps.Copy(clients, listeners)
	}
	f.mu.Unlock()
	f.db.mu.Unlock()
	if len(clients) > 0 && r.tasks.Context().Err() == nil {
		r.log.Warn("the notification feed broke", "database", f.db.name, "listeners", len(clients), "error", err)
	}
	for c := range clients {
		c.Terminate(errFeedBroke)
	}
}

// startOver prepares the feed for a new connection.
func (f *feed) startOver() {
	f.mu.Lock()
	defer f.mu.Unlock()
	waiters := f.waiters
	f.conn, f.unsent, f.waiters = nil, nil, nil
	for channel := range f.listeners {
		f.askLocked("LISTEN "+wire.Identifier(channel), ticket{})
	}
	for _, t := range waiters {
		if t.client != nil {
			f.askLocked("", t)
		}
	}
}

// live reports whether the feed is listening to all that it should.
func (f *feed) live() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closed || f.conn != nil && !f.conn.HungUp() && len(f.waiters) == 0
}

// hangUp breaks the feed's connection.
func (f *feed) hangUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		f.conn.Hangup()
	}
}

func (db *database) eachFeed(do func(*feed)) {
	db.mu.Lock()
	feeds := slices.Collect(maps.Values(db.feeds))
	db.mu.Unlock()
	for _, f := range feeds {
		do(f)
	}
}

func (f *feed) serve(ctx context.Context) error {
	cl := f.db.cluster
	n := cl.primary()
	l, err := f.db.dial(ctx, n,
		pipeline.Setting{Name: "application_name", Value: "pgtandem listener"},
		pipeline.Setting{Name: "client_encoding", Value: f.encoding},
		pipeline.Setting{Name: "idle_session_timeout", Value: "0"})
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, l.Conn.Hangup)()
	f.mu.Lock()
	f.conn = l.Conn
	f.flushLocked()
	f.mu.Unlock()
	if cl.primary() != n {
		return errNoNode
	}

	var framer wire.Framer
	var failure error
	err = l.Conn.Serve(func(p []byte) bool {
		for len(p) > 0 && failure == nil {
			var msg []byte
			if _, msg, p, failure = framer.Next(p, false); msg != nil {
				failure = f.receive(msg)
			}
		}
		if failure != nil {
			l.Conn.Hangup()
		}
		return false
	})
	return errors.Join(failure, err)
}

func (f *feed) receive(msg []byte) error {
	switch body := msg[wire.HeaderSize:]; msg[0] {
	case wire.ErrorResponse:
		// A name that the server refuses here, it also refuses to the client.
		if e, fatal := wire.ParseError(body); fatal || !strings.HasPrefix(e.Code, "22") && !strings.HasPrefix(e.Code, "42") {
			return e
		}
	case wire.ReadyForQuery:
		f.mu.Lock()
		if len(f.waiters) == 0 {
			f.mu.Unlock()
			return errUnasked
		}
		t := f.waiters[0]
		f.waiters = f.waiters[1:]
		f.mu.Unlock()
		if t.client != nil {
			t.resume()
		}
	case wire.NotificationResponse:
		var n pgproto3.NotificationResponse
		if err := n.Decode(body); err != nil {
			return err
		}
		// Its listeners are entitled to see the write behind it, which may have
		// been made past us, and asynchronously.
		write := f.db.cluster.topology.Wrote(true)
		f.mu.Lock()
		clients := slices.Collect(maps.Keys(f.listeners[n.Channel]))
		f.mu.Unlock()
		for _, c := range clients {
			c.mu.Lock()
			c.notify(n, write)
			c.unlock()
		}
	}
	return nil
}

// leavePrimary ends our own connections to a primary that has lost its role.
func (r *Router) leavePrimary(cl *cluster) {
	for _, g := range r.allGroups() {
		if g.cluster != cl {
			continue
		}
		g.db.catalog.Disconnect(func() {})
		g.db.eachFeed((*feed).hangUp)
	}
}
