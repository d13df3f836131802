package router

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

var errPrimaryMoved = wire.Errorf("57P01", "terminating replication connection because another node is the primary now")

// A tunnel is a replication client, joined for life to a connection of its own
// to the primary. It takes no place in a pool, since a server limits such
// connections by max_wal_senders. It implements pipeline.Handler.
type tunnel struct {
	session  *pipeline.Session
	admitted *conf.Config // the latest that is known to allow it; only watchTunnels changes it
	cluster  *cluster
	node     *node
	link     *link.Link
	reason   atomic.Pointer[wire.Error] // why we are ending it

	mu   sync.Mutex // held to write to the client
	gone bool
}

// openReplication logs in as the client itself, never as a fixed server-side
// user, so that the server judges the client's own right to replicate.
func (r *Router) openReplication(ctx context.Context, s *pipeline.Session) ([]pipeline.Setting, error) {
	r.mu.Lock()
	t, db := &tunnel{session: s, admitted: r.config()}, s.Block(r.config())
	if db != nil {
		t.cluster = r.clusterLocked(db.Cluster)
	}
	r.mu.Unlock()
	if db == nil {
		return nil, wire.Errorf("3D000", "database %q does not exist", s.Database).
			WithHint("It is not in pgtandem's configuration. With several clusters, pg_basebackup needs a database block named replication.")
	}
	if err := t.connect(ctx, cmp.Or(db.ServerName, s.Database)); err != nil {
		return nil, refuseLogin(t.cluster, err)
	}
	s.Handler = t
	r.mu.Lock()
	r.tunnels[t] = struct{}{}
	r.mu.Unlock()
	r.tasks.Go(func(context.Context) {
		defer context.AfterFunc(r.tasks.Context(), func() { t.Terminate(errShutdown) })()
		t.run()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.tunnels, t)
	})
	return t.link.Params, nil
}

// connect waits for a primary as a write would.
func (t *tunnel) connect(ctx context.Context, database string) (err error) {
	cl, s := t.cluster, t.session
	ctx, cancel := cl.router.withQueueTimeout(ctx)
	defer cancel()
	if !pipeline.Poll(ctx, func() bool { t.node = cl.primary(); return t.node != nil }) {
		return fmt.Errorf("%w: %s", errNoNode, cl.problems())
	}
	startup := append([]pipeline.Setting{{Name: "replication", Value: string(s.Replication)}}, s.Settings...)
	if t.link, err = cl.dial(ctx, t.node.config(), identity{user: s.User, credential: s.Credential}, database, startup...); err != nil {
		return err
	}
	if standby, _ := pipeline.Settings(t.link.Params).Lookup("in_hot_standby"); standby == "on" {
		t.link.Close()
		return fmt.Errorf("node %q is no longer the primary", t.node.config().Name)
	}
	return nil
}

// run relays what the server sends, until either side ends.
func (t *tunnel) run() {
	client, server := t.session.Conn, t.link.Conn
	var framer wire.Framer
	var out []byte
	_ = server.Serve(func(p []byte) bool { // every way to end means the same
		for len(p) > 0 {
			kind, piece, rest, err := framer.Next(p, true)
			if err != nil {
				t.Terminate(errServerProtocol)
				break
			}
			if t.session.Replication == pipeline.Logical && (kind == wire.CommandComplete || kind == wire.ReadyForQuery) {
				t.cluster.topology.Wrote(true) // such a connection can run any SQL
			}
			out, p = append(out, piece...), rest
		}
		t.write(out)
		if out = reuse(out); client.Backlog() > maxBacklog {
			client.Drain()
		}
		return false
	})
	if reason := t.reason.Load(); reason != nil && !framer.Midway() {
		t.write(reason.AppendFatal(nil))
	}
	client.Hangup()
	_ = server.Close() // nobody is left to tell
}

func (t *tunnel) write(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.gone {
		_, _ = t.session.Conn.Write(p) // the reader finds out about a broken connection
	}
}

// Receive implements pipeline.Handler.
func (t *tunnel) Receive(p []byte) pipeline.Flow {
	_, _ = t.link.Conn.Write(p) // the reader finds out about a broken connection
	return pipeline.Flow{Full: t.link.Conn.Backlog() > maxBacklog}
}

// AwaitRoom implements pipeline.Handler.
func (t *tunnel) AwaitRoom() { t.link.Conn.Drain() }

// Route implements pipeline.Handler. A tunnel has no turns.
func (*tunnel) Route() {}

// Cancel implements pipeline.Handler.
func (t *tunnel) Cancel(ctx context.Context) {
	_ = t.link.Cancel(ctx) // the protocol has no answer to a cancel
}

// Dismiss implements pipeline.Handler. A backup gets all of a drain's time to end.
func (*tunnel) Dismiss(*wire.Error) {}

// Terminate implements pipeline.Handler.
func (t *tunnel) Terminate(reason *wire.Error) {
	t.reason.CompareAndSwap(nil, reason)
	t.link.Conn.Hangup()
	if t.session.Conn.Backlog() > 0 {
		t.session.Conn.Hangup() // run may be waiting for a client that does not read
	}
}

// Gone implements pipeline.Handler.
func (t *tunnel) Gone() {
	t.mu.Lock()
	t.gone = true
	t.mu.Unlock()
	t.link.Conn.Hangup()
}

func (r *Router) allTunnels() []*tunnel {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.tunnels))
}

// watchTunnels ends those that a reload has ruled out, and those to a primary
// that has a successor. Being down is not enough: a server that shuts down still
// sends its last WAL.
func (r *Router) watchTunnels() {
	for _, t := range r.allTunnels() {
		if n := t.cluster.primary(); n != nil && n != t.node {
			t.Terminate(errPrimaryMoved)
		}
		if config := r.config(); config != t.admitted {
			t.admitted = config
			if db := t.session.Block(config); db == nil || db.Cluster != t.cluster.name || !mayStay(t.session, config) {
				t.Terminate(errReconfigured)
			}
		}
	}
}
