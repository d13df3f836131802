package relay

import (
	"context"
	"regexp"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/plan"
)

var showPoolNodes = regexp.MustCompile(`(?i)^\s*show\s+pool_nodes[\s;]*$`)

// asksForNodes reports whether a request is Pgpool-II's SHOW POOL_NODES, from a user of the console.
// A database's own auth_query cannot vouch for one.
func (c *Client) asksForNodes(m plan.Message) bool {
	const longest = 64
	return m.Kind == wire.Query && m.Size <= longest && c.env.PoolNodes != nil && c.ex.session.Status != wire.Failed &&
		c.env.Config().Admin.Admits(c.front.User) && !c.front.Credential.LookedUp && showPoolNodes.Match(m.SQL())
}

// showNodes answers such a request, which needs no server.
func (c *Client) showNodes(m plan.Message) {
	t := c.await(forNodes)
	c.env.Tasks.Go(func(context.Context) {
		rows := c.env.PoolNodes(c.group.Cluster.Name) // which takes the router's lock
		if t.lock() {
			c.stopWaiting()
			c.ex.out.add(wire.Append(rows, &pgproto3.CommandComplete{CommandTag: []byte("SHOW")}))
			c.ex.in.skip(m.Size)
			c.ready(c.ex.session.Status)
			c.advanceAndUnlock()
		}
	})
}
