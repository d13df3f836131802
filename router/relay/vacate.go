package relay

import (
	"context"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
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
	vacancyPoll     = 50 * time.Millisecond
)

// A vacating is such a statement on its way.
type vacating struct {
	database string
	sent     time.Duration // 0 while it waits for clients to leave
}

// allowVacating is allow for such a statement. It is called again after each wait.
func (c *Client) allowVacating(m plan.Message, st *classify.Statement) bool {
	if c.ex.req.inBlock || st.Kind == classify.DropDatabase && st.Name == c.group.Account.Database.Name || !c.runsAlone(m) {
		return true // the server refuses it, or is not yet asked to run it
	}
	if st.Force && c.group.Cluster.Version() == 12 {
		return true // which has no FORCE, so no client may be ended
	}
	now := pipeline.Now()
	c.req.vacating = &vacating{database: st.Name}
	if st.Force || c.env.Fleet.HasOthers() || c.sharesDatabase(st.Name) {
		in, waiting := c.awaitClients(st.Name)
		if waiting {
			return false
		}
		var others []signalFor
		for _, other := range in.answer.Clients {
			if signal := (identity.Signal{ID: other.ID, Terminate: true}); other.Database == st.Name && other.ID != c.front.ProcessID {
				others = append(others, signalFor{signal, in.allowed[signal]})
			}
		}
		var refusal *wire.Error
		switch patient := now-c.req.started < vacancyPatience; {
		case in.foreign:
		case st.Force && slices.ContainsFunc(others, func(s signalFor) bool { return s.Role == 0 }):
			refusal = errMayNotTerminate
		case st.Force:
			// The server would refuse to end those of our connections that are not the user's.
			c.env.Tasks.Go(func(ctx context.Context) { c.group.Cluster.signal(ctx, others) })
			c.group.Cluster.vacate(st.Name)
			waiting = (len(others) > 0 || in.occupied) && patient
		case len(others) == 0:
		case patient:
			waiting = true
		default:
			refusal = errDatabaseInUse(st, len(others))
		}
		if refusal != nil {
			c.req.vacating = nil
			c.ex.fail(m, refusal)
			return false
		} else if waiting {
			c.await(forVacancy)
			c.watchBy(now + vacancyPoll)
			return false
		}
	}
	c.req.vacating.sent = now
	c.watchBy(now + refusalTime)
	return true
}

// runsAlone reports whether m is a Query of one statement, or a Bind whose Execute follows.
func (c *Client) runsAlone(m plan.Message) bool {
	if m.Kind == wire.Query {
		return len(m.Judgement.Query.Statements) == 1
	}
	for next := range wire.Messages(c.ex.in.unread()[len(m.Data):]) {
		if next.Kind != wire.Describe {
			return next.Kind == wire.Execute
		}
	}
	return false
}

// sharesDatabase reports whether this process has another client in a database.
func (c *Client) sharesDatabase(database string) bool {
	return slices.ContainsFunc(c.group.Cluster.Groups(), func(g *Group) bool {
		return g.Account.Database.Name == database && slices.ContainsFunc(g.Clients(), func(other *Client) bool { return other != c })
	})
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
