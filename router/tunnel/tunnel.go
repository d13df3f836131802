// Package tunnel passes replication connections through to the primary.
package tunnel

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

var errPrimaryMoved = wire.Errorf("57P01", "terminating replication connection because another node is the primary now")

// A Tunnel is a replication client, joined for life to a connection of its own
// to the primary. It takes no place in a pool, since a server limits such
// connections by max_wal_senders. It implements pipeline.Handler.
type Tunnel struct {
	Session *pipeline.Session
	Cluster *cluster.Cluster

	node   *cluster.Node
	link   *link.Link
	reason atomic.Pointer[wire.Error] // why we are ending it

	mu   sync.Mutex // held to write to the client
	gone bool
}

// Open waits for a primary and logs in to it. It does so as the client itself,
// never as a fixed server-side user, so that the server judges the client's own
// right to replicate. Run must follow.
func Open(ctx context.Context, cl *cluster.Cluster, database string, s *pipeline.Session) (*Tunnel, error) {
	n, err := cl.AwaitNode(ctx, cl.Primary)
	if err != nil {
		return nil, err
	}
	startup := append(pipeline.Settings{{Name: "replication", Value: string(s.Replication)}}, s.Settings...)
	l, err := n.DialUncounted(ctx, cluster.Identity{User: s.User, Credential: s.Credential}, database, startup...)
	if err != nil {
		return nil, err
	}
	if !reachedPrimary(ctx, n, l) {
		l.Close()
		return nil, fmt.Errorf("node %q is no longer the primary", n.Config().Name)
	}
	return &Tunnel{Session: s, Cluster: cl, node: n, link: l}, nil
}

// reachedPrimary reports whether the new connection l to n leads to a primary. A server
// before PostgreSQL 14 does not say, and a replication connection may not take SQL, so
// the monitor is asked to look again.
func reachedPrimary(ctx context.Context, n *cluster.Node, l *link.Link) bool {
	if standby, reported := l.Params.Lookup("in_hot_standby"); reported {
		return standby != "on"
	}
	found := make(chan topology.Role, 1)
	n.Recheck(func(s topology.NodeState) { found <- s.Role })
	select {
	case role := <-found:
		return role == topology.Primary
	case <-ctx.Done():
		return false
	}
}

// Parameters returns the ParameterStatus values to greet the client with.
func (t *Tunnel) Parameters() pipeline.Settings { return t.link.Params }

// CheckPrimary ends the tunnel if its node has a successor. Being down is not
// enough, because a server that shuts down still sends its last WAL.
func (t *Tunnel) CheckPrimary() {
	if n := t.Cluster.Primary(); n != nil && n != t.node {
		t.Terminate(errPrimaryMoved)
	}
}

// Run relays what the server sends, until either side ends.
func (t *Tunnel) Run() {
	client, server := t.Session.Conn, t.link.Conn
	var framer wire.Framer
	var out []byte
	_ = server.Serve(func(p []byte) bool { // every way to end means the same
		for len(p) > 0 {
			kind, piece, rest, err := framer.Next(p, true)
			if err != nil {
				t.Terminate(wire.ErrServerProtocol)
				break
			}
			if t.Session.Replication == pipeline.Logical && (kind == wire.CommandComplete || kind == wire.ReadyForQuery) {
				t.Cluster.CountWrite(true) // such a connection can run any SQL
			}
			out, p = append(out, piece...), rest
		}
		t.write(out)
		out = pipeline.Reuse(out)
		if client.Backlog() > pipeline.MaxBacklog {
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

func (t *Tunnel) write(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.gone {
		_, _ = t.Session.Conn.Write(p) // the reader finds out about a broken connection
	}
}

// Receive implements pipeline.Handler.
func (t *Tunnel) Receive(p []byte) pipeline.Flow {
	_, _ = t.link.Conn.Write(p) // the reader finds out about a broken connection
	return pipeline.Flow{Full: t.link.Conn.Backlog() > pipeline.MaxBacklog}
}

// AwaitRoom implements pipeline.Handler.
func (t *Tunnel) AwaitRoom() { t.link.Conn.Drain() }

// Route implements pipeline.Handler. A tunnel has no turns.
func (*Tunnel) Route() {}

// Cancel implements pipeline.Handler.
func (t *Tunnel) Cancel(ctx context.Context) {
	_ = t.link.Cancel(ctx) // the protocol has no answer to a cancel
}

// Dismiss implements pipeline.Handler. It does nothing, so that a backup can use all the time that a drain allows.
func (*Tunnel) Dismiss(*wire.Error) {}

// Terminate implements pipeline.Handler.
func (t *Tunnel) Terminate(reason *wire.Error) {
	t.reason.CompareAndSwap(nil, reason)
	t.link.Conn.Hangup()
	if t.Session.Conn.Backlog() > 0 {
		t.Session.Conn.Hangup() // Run may be waiting for a client that does not read
	}
}

// Gone implements pipeline.Handler.
func (t *Tunnel) Gone() {
	t.mu.Lock()
	t.gone = true
	t.mu.Unlock()
	t.link.Conn.Hangup()
}
