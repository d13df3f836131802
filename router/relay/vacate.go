package relay

import (
	"context"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
)

// This file has the statements that need a database to have no connections: DROP DATABASE, a rename, a
// move and a copy. A server does not see the clients that have no connection there, and does see ours.

const (
	// refusalTime is ample for a server to refuse a user the right to such a statement. Only
	// after that check does it wait for the database's connections to go.
	refusalTime = 250 * time.Millisecond
	// vacancyPatience is how long a server waits for that.
	vacancyPatience = 5 * time.Second
	vacancyPoll     = 20 * time.Millisecond
)

// A vacating is such a statement on its way.
type vacating struct {
	database string
	force    bool
	sent     time.Duration // 0 while it waits for clients to leave
}

// allowVacating is allow for such a statement.
func (c *Client) allowVacating(m plan.Message, st *classify.Statement) bool {
	now, others := pipeline.Now(), c.othersIn(st.Name)
	c.req.vacating = &vacating{database: st.Name, force: st.Force}
	switch inside := st.Name == c.group.Account.Database.Name; {
	case len(others) == 0, c.ex.req.inBlock, inside && st.Kind == classify.DropDatabase: // the server refuses the last two
	case st.Force:
		return c.allowForce(m, others)
	case now-c.req.started < vacancyPatience:
		c.await(forVacancy)
		c.watchBy(now + vacancyPoll)
		return false
	default:
		c.req.vacating = nil
		c.ex.fail(m, errDatabaseInUse(st, len(others)))
		return false
	}
	c.req.vacating.sent = now
	c.watchBy(now + refusalTime)
	return true
}

// allowForce asks for the right to terminate the clients, as a server would.
func (c *Client) allowForce(m plan.Message, others []*Client) bool {
	in, waiting := c.awaitClients()
	if waiting {
		return false
	}
	for _, other := range others {
		if allowed, known := in.allowed[identity.Signal{ID: other.front.ProcessID, Terminate: true}]; known && !allowed {
			c.req.vacating = nil
			c.ex.fail(m, errMayNotTerminate)
			return false
		}
	}
	c.req.vacating.sent = pipeline.Now()
	c.watchBy(c.req.vacating.sent + refusalTime)
	return true
}

// othersIn returns the other clients of a database.
func (c *Client) othersIn(database string) (others []*Client) {
	for _, g := range c.group.Cluster.Groups() {
		if g.Account.Database.Name == database {
			others = append(others, g.Clients()...)
		}
	}
	return slices.DeleteFunc(others, func(other *Client) bool { return other == c })
}

// checkVacate makes way for such a statement, once it is seen to wait.
func (c *Client) checkVacate(now time.Duration) {
	switch v := c.req.vacating; {
	case c.wait == forVacancy:
		c.stopWaiting()
	case v == nil || v.sent == 0:
	case now < v.sent+refusalTime:
		c.watchBy(v.sent + refusalTime)
	case c.ex.mayRunRequest():
		c.group.Cluster.vacate(v.database)
	}
}

// endVacating ends the clients of a database that was dropped by force.
func (c *Client) endVacating() {
	if v := c.req.vacating; v != nil && v.force && !c.ex.req.failed {
		others := c.othersIn(v.database)
		c.env.Tasks.Go(func(context.Context) {
			for _, other := range others {
				other.Kill(errTerminated)
			}
		})
	}
}

// vacate closes our idle connections to a database.
func (cl *Cluster) vacate(database string) {
	for _, g := range cl.Groups() {
		if g.Account.Database.Name == database {
			g.Account.ExpireProfiles()
			g.catalog.Disconnect()
			g.catalog.Invalidate()
			g.CloseIdle()
		}
	}
}
