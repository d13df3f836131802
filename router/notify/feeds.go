// Package notify listens for a database's clients, so that a client that has run
// LISTEN needs no server connection of its own.
//
// A Listener may call this package with its own lock held. In turn, it is called
// with no lock held.
package notify

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/topology"
)

// A Listener is a client that listens. Its methods must not block.
type Listener interface {
	// Notify takes a notification, and the mark that covers the transaction that sent it.
	Notify(n *fanout.Notification, write topology.Mark)
	// Terminate ends a listener that may have missed a notification.
	Terminate(reason *wire.Error)
}

// Options are what Feeds are made from.
type Options struct {
	Database *cluster.Database
	Tasks    *pipeline.Tasks
	Logger   *slog.Logger
	Memory   *memory.Account // counts the notifications that listeners have yet to get
	// Paused reports whether all the database's clients are paused and have
	// finished. Nobody notifies then, so a feed can follow a switchover.
	Paused func() bool
}

// Feeds is one database's feeds, of which there is one for each client encoding
// that has listeners.
type Feeds struct {
	o Options

	mu         sync.Mutex // taken before a feed's
	byEncoding map[string]*Feed
}

// New returns Feeds that have no connection yet.
func New(o Options) *Feeds { return &Feeds{o: o, byEncoding: map[string]*Feed{}} }

// Subscribe adds l to channels of the feed that it has, or of the encoding's feed
// if f is nil, and returns that feed. live is called when the server listens to
// them all. If the feed has broken, l is about to be terminated instead.
func (fs *Feeds) Subscribe(f *Feed, encoding string, l Listener, channels []string, live func()) *Feed {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f == nil {
		f = fs.byEncoding[encoding]
	}
	if f == nil {
		f = &Feed{Encoding: encoding, feeds: fs, listeners: map[string]map[Listener]struct{}{}, latest: map[string]*fanout.Notification{}}
		var ctx context.Context
		ctx, f.stop = context.WithCancel(fs.o.Tasks.Context())
		fs.byEncoding[encoding] = f
		fs.o.Tasks.Go(func(context.Context) { f.run(ctx) })
	}
	f.add(l, channels, live)
	return f
}

// HangUp breaks the feeds' connections.
func (fs *Feeds) HangUp() {
	for _, f := range fs.all() {
		f.hangUp()
	}
}

// AwaitLive waits until each feed listens to all that it should. One that does
// not when ctx ends is broken off, since it would miss notifications.
func (fs *Feeds) AwaitLive(ctx context.Context) {
	for _, f := range fs.all() {
		if !pipeline.Poll(ctx, f.live) {
			f.stop()
		}
	}
}

func (fs *Feeds) all() []*Feed {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.byEncoding))
}
