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

// Some statements need a database to have no connections: those that drop, rename, move or copy it.
// A server cannot judge that by itself. It does not see our idle clients, which should stop the
// statement, and it does see our idle connections, which should not.

const (
	// refusalTime is ample for a server to refuse a user the right to such a statement. Only
	// after that check does it wait for the database's connections to go.
	refusalTime = 250 * time.Millisecond
	// vacancyPatience is how long PostgreSQL waits for a database's connections to end. We wait as long for clients.
	vacancyPatience = 5 * time.Second
	vacancyPoll     = 50 * time.Millisecond
)

// A vacating is the progress of a statement that needs a database to have no connections.
type vacating struct {
	database string
	sent     time.Duration // 0 while it waits for clients to leave
}

// allowVacating reports whether such a statement can be sent now. If not, the client waits or the
// statement has been refused. It is called again after each wait.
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
		in, gathering := c.awaitClients(st.Name)
		if gathering {
			return false
		}
		wait, refusal := c.dealWithOccupants(st, in, now-c.req.started < vacancyPatience)
		if refusal != nil {
			c.req.vacating = nil
			c.ex.fail(m, refusal)
			return false
		}
		if wait {
			c.await(forVacancy)
			c.watchBy(now + vacancyPoll)
			return false
		}
	}
	c.req.vacating.sent = now
	c.watchBy(now + refusalTime)
	return true
}

// dealWithOccupants does about the database's other clients what a server would do. It ends them if st
// says FORCE. It then has st wait for them while there is time left, or refuses it. If it does
// neither, st can be sent.
func (c *Client) dealWithOccupants(st *classify.Statement, in *inquiry, timeLeft bool) (wait bool, refusal *wire.Error) {
	if in.foreign { // the server gives the error
		return false, nil
	}
	var others []signalFor
	for _, other := range in.answer.Clients {
		if other.Database == st.Name && other.ID != c.front.ProcessID {
			signal := identity.Signal{ID: other.ID, Terminate: true}
			others = append(others, signalFor{signal, in.allowed[signal]})
		}
	}
	switch {
	case st.Force && slices.ContainsFunc(others, func(s signalFor) bool { return s.Role == 0 }):
		return false, errMayNotTerminate
	case st.Force:
		// The server would refuse to end those of our connections that are not the user's.
		c.env.Tasks.Go(func(ctx context.Context) { c.group.Cluster.signal(ctx, others) })
		c.group.Cluster.vacate(st.Name)
		return (len(others) > 0 || in.occupied) && timeLeft, nil
	case len(others) == 0:
		return false, nil
	case timeLeft:
		return true, nil
	}
	return false, errDatabaseInUse(st, len(others))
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

// checkVacate is called by the client's timer. If the statement waits for clients, it has them counted again.
// If the server has had it for refusalTime, the user has the right to it, so our connections to the database are closed.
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
