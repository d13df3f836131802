package notify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
)

var (
	errBroken  = wire.Errorf("08006", "terminating connection because notifications may have been missed").WithHint("Connect and LISTEN again.")
	errUnasked = errors.New("the server answered a query that was not sent")
)

// A Feed is the one connection that listens for all of a database's clients that
// use one encoding. When it breaks they are terminated, because they may have
// missed something.
type Feed struct {
	Encoding string

	feeds *Feeds
	stop  context.CancelFunc

	mu        sync.Mutex
	conn      *pipeline.Conn // nil while it is being opened
	unsent    []byte
	answers   []func() // for each query that is owed an answer, what to call then, or nil
	listeners map[string]map[Listener]struct{}
	latest    map[string]*fanout.Notification // of the channels that have listeners
	closed    bool
}

func (f *Feed) add(l Listener, channels []string, live func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, channel := range channels {
		if f.listeners[channel] == nil {
			f.listeners[channel] = map[Listener]struct{}{}
			f.queryLocked("LISTEN "+wire.Identifier(channel), nil)
		}
		f.listeners[channel][l] = struct{}{}
	}
	f.queryLocked("", live)
}

// Unsubscribe takes l off a channel. The feed closes when it has no listener left.
func (f *Feed) Unsubscribe(l Listener, channel string) {
	f.feeds.mu.Lock()
	defer f.feeds.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.listeners[channel], l)
	if len(f.listeners[channel]) > 0 {
		return
	}
	delete(f.listeners, channel)
	delete(f.latest, channel)
	if len(f.listeners) > 0 {
		f.queryLocked("UNLISTEN "+wire.Identifier(channel), nil)
		return
	}
	f.closeLocked()
	f.stop()
}

// closeLocked keeps new listeners away. It needs the mutex of Feeds too.
func (f *Feed) closeLocked() {
	if !f.closed {
		f.closed = true
		delete(f.feeds.byEncoding, f.Encoding)
	}
}

// Sync calls done when all notifications committed so far have been delivered.
func (f *Feed) Sync(done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queryLocked("", done)
}

// Send notifies a channel.
func (f *Feed) Send(channel string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queryLocked("NOTIFY "+wire.Identifier(channel), nil)
}

func (f *Feed) queryLocked(sql string, answered func()) {
	f.answers = append(f.answers, answered)
	f.unsent = wire.Append(f.unsent, &pgproto3.Query{String: sql})
	f.flushLocked()
}

func (f *Feed) flushLocked() {
	if f.conn != nil {
		_, _ = f.conn.Write(f.unsent) // the reader finds out about a broken connection
		f.unsent = nil
	}
}

// live reports whether the feed is listening to all that it should.
func (f *Feed) live() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closed || f.conn != nil && !f.conn.HungUp() && len(f.answers) == 0
}

func (f *Feed) hangUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		f.conn.Hangup()
	}
}

func (f *Feed) run(ctx context.Context) {
	defer f.stop()
	o := &f.feeds.o
	err := f.serve(ctx)
	for ctx.Err() == nil && o.Paused() {
		f.startOver()
		pipeline.Sleep(ctx, pipeline.PollInterval)
		err = f.serve(ctx)
	}
	listeners := f.close()
	if len(listeners) > 0 && o.Tasks.Context().Err() == nil {
		o.Logger.Warn("the notification feed broke", "database", o.Database.Name, "listeners", len(listeners), "error", err)
	}
	for l := range listeners {
		l.Terminate(errBroken)
	}
}

// close returns the listeners that are left.
func (f *Feed) close() map[Listener]struct{} {
	f.feeds.mu.Lock()
	defer f.feeds.mu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closeLocked()
	f.conn = nil
	all := map[Listener]struct{}{}
	for _, listeners := range f.listeners {
		maps.Copy(all, listeners)
	}
	return all
}

// startOver prepares the feed for a new connection.
func (f *Feed) startOver() {
	f.mu.Lock()
	defer f.mu.Unlock()
	owed := f.answers
	f.conn, f.unsent, f.answers = nil, nil, nil
	for channel := range f.listeners {
		f.queryLocked("LISTEN "+wire.Identifier(channel), nil)
	}
	for _, answered := range owed {
		if answered != nil {
			f.queryLocked("", answered)
		}
	}
}

// serve opens a connection to the primary, and handles its messages until it ends.
func (f *Feed) serve(ctx context.Context) error {
	db := f.feeds.o.Database
	n := db.Cluster.Primary()
	l, err := db.Dial(ctx, n,
		pipeline.Setting{Name: "application_name", Value: "pgtandem listener"},
		pipeline.Setting{Name: "client_encoding", Value: f.Encoding})
	if err != nil {
		return err
	}
	defer l.Close()
	setUp, cancel := db.Cluster.WithConnectTimeout(ctx)
	defer cancel()
	if _, err := l.Query(setUp, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"+wire.NoIdleTimeoutSQL); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, l.Conn.Hangup)()
	f.mu.Lock()
	f.conn = l.Conn
	f.flushLocked()
	f.mu.Unlock()
	if db.Cluster.Primary() != n {
		return cluster.ErrNoNode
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

func (f *Feed) receive(msg []byte) error {
	switch body := msg[wire.HeaderSize:]; msg[0] {
	case wire.ErrorResponse:
		// A name that the server refuses here, it also refuses to the client.
		const dataException, syntaxError = "22", "42"
		e, fatal := wire.ParseError(body)
		badName := strings.HasPrefix(e.Code, dataException) || strings.HasPrefix(e.Code, syntaxError)
		if fatal || !badName {
			return e
		}
	case wire.ReadyForQuery:
		f.mu.Lock()
		if len(f.answers) == 0 {
			f.mu.Unlock()
			return errUnasked
		}
		answered := f.answers[0]
		f.answers = f.answers[1:]
		f.mu.Unlock()
		if answered != nil {
			answered()
		}
	case wire.NotificationResponse:
		var n pgproto3.NotificationResponse
		if err := n.Decode(body); err != nil {
			return err
		}
		// After a notification, a listener's reads must see the transaction that
		// sent it. That may not have passed through pgtandem, and may have committed asynchronously.
		write := f.feeds.o.Database.Cluster.CountWrite(true)
		f.mu.Lock()
		listeners := slices.Collect(maps.Keys(f.listeners[n.Channel]))
		shared := fanout.New(&n, f.latest[n.Channel], f.feeds.o.Memory)
		if len(listeners) > 0 {
			f.latest[n.Channel] = shared
		}
		f.mu.Unlock()
		for _, l := range listeners {
			l.Notify(shared, write)
		}
		shared.Release()
	}
	return nil
}
