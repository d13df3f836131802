package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/link"
)

// A Limit is a node's max_connections, as the connections outside the pools see
// it. Its methods are those of backend.Node.
type Limit interface {
	Claim(lasting bool) *backend.Claim
	Release(*backend.Claim)
	Crowded() bool
}

// fullMemory outlasts the pause between two attempts to connect.
const fullMemory = time.Second

// ErrServerFull stands for a server's 53300 where that was said to someone else,
// whose role or database it may name.
var ErrServerFull = wire.Errorf(wire.TooManyConnections, "the database server has too many connections").WithHint(SeeLog)

// TooManyConnections returns the 53300 that err wraps, or nil.
func TooManyConnections(err error) *wire.Error {
	if e, ok := errors.AsType[*wire.Error](err); ok && e.Code == wire.TooManyConnections {
		return e
	}
	return nil
}

// Full reports whether a node is down only because it has no room for the monitor.
func (cl *Cluster) Full() bool {
	return slices.ContainsFunc(cl.Nodes(), func(n *Node) bool { return n.State().Full })
}

// dialCounted waits for a place within the node's limit, which the connection has
// until it is closed.
func (n *Node) dialCounted(ctx context.Context, lasting bool, as Identity, database string, startup []pipeline.Setting) (*link.Link, error) {
	claim := n.limit.Claim(lasting)
	if claim == nil {
		return nil, n.errNoPlace("listeners have half of them")
	}
	if !n.awaitGrant(ctx, claim) {
		n.limit.Release(claim)
		return nil, n.errNoPlace("none became free in time")
	}
	l, err := n.DialUncounted(ctx, as, database, startup...)
	if err != nil {
		n.limit.Release(claim)
		return nil, n.explainFailure(ctx, err)
	}
	l.Conn.OnClose(func() { n.limit.Release(claim) })
	return l, nil
}

func (n *Node) awaitGrant(ctx context.Context, claim *backend.Claim) bool {
	select {
	case <-claim.Granted:
		return true // even if ctx has ended, since the limit is then not to blame
	default:
	}
	ctx, cancel := n.cluster.WithConnectTimeout(ctx)
	defer cancel()
	select {
	case <-claim.Granted:
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *Node) errNoPlace(why string) error {
	config := n.Config()
	return wire.Errorf(wire.TooManyConnections, "pgtandem may have %d connections to server %q, and %s", config.MaxConnections, config.Name, why).
		WithHint("The limit is the node's max_connections.")
}

// explainFailure keeps a caller who has been trying a full server from taking it
// for down, when its time runs out in the middle of the last attempt.
func (n *Node) explainFailure(ctx context.Context, err error) error {
	deadline, limited := ctx.Deadline()
	switch fullAt := time.Duration(n.fullAt.Load()); {
	case TooManyConnections(err) != nil:
		n.fullAt.Store(int64(pipeline.Now()))
	case limited && time.Until(deadline) <= 0 && fullAt != 0 && pipeline.Now()-fullAt < fullMemory:
		return fmt.Errorf("%w: %w", ErrServerFull, err)
	}
	return err
}
