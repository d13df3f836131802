package relay

import (
	"context"
	"crypto/rand"
	"fmt"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fanout"
	"pgtandem/pipeline/wire"
	"pgtandem/router/notify"
	"pgtandem/router/topology"
)

// A marker is a notification at which a listener changes from one process's feed to another's. Every
// feed gets all notifications in one order. So the old process delivers those before the marker, and
// the new one those behind it.
//
// It is sent on a channel of its own. A client that does not listen has a nil *marker.
type marker struct {
	channel string
	client  *Client
	feed    *notify.Feed
	reached func() // called with the client locked when the marker arrives; nil after that, and after drop

	live   chan struct{}    // closed when the feed listens on the channel
	passed chan struct{}    // closed when reached has been called
	broken chan *wire.Error // gets the reason if the feed ends first
}

func newMarkerChannel() string { return ownPrefix + rand.Text() }

// listenForMarker subscribes to a marker's channel. The client must be locked and have a feed.
func (c *Client) listenForMarker(channel string, reached func()) *marker {
	m := &marker{channel: channel, client: c, reached: reached, live: make(chan struct{}), passed: make(chan struct{}), broken: make(chan *wire.Error, 1)}
	m.feed = c.group.feeds.Subscribe(c.feed, "", m, []string{channel}, func() { close(m.live) })
	return m
}

// Notify implements notify.Listener.
func (m *marker) Notify(*fanout.Notification, topology.Mark) {
	m.client.mu.Lock()
	defer m.client.mu.Unlock()
	if m.reached != nil && !m.client.closed {
		m.reached()
		close(m.passed)
	}
	m.reached = nil
}

// Terminate implements notify.Listener.
func (m *marker) Terminate(reason *wire.Error) { m.broken <- reason }

// await waits for event, which is m.live or m.passed.
func (m *marker) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-m.broken:
		return pipeline.ErrClientGone
	case <-ctx.Done():
		return fmt.Errorf("waiting for a notification from the primary: %w", ctx.Err())
	}
}

// drop stops listening for the marker. The client must be locked.
func (m *marker) drop() {
	if m != nil {
		m.reached = nil
		m.feed.Unsubscribe(m, m.channel)
	}
}
