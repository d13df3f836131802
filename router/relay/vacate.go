package relay

import "time"

// refusalTime is ample for a server to refuse a user the right to drop, rename or
// copy a database. Only after that check does it wait, for five seconds, for the
// database's connections to go.
const refusalTime = 250 * time.Millisecond

// checkVacate makes way for such a statement, once it is seen to wait.
func (c *Client) checkVacate(now time.Duration) {
	switch due := c.timer.heard + refusalTime; {
	case c.req.vacates == "":
	case now < due:
		c.watchBy(due)
	case c.ex.mayRunRequest():
		c.group.Cluster.vacate(c.req.vacates)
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
