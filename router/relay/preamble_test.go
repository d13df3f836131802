package relay

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

// tenantBehindOther returns a client whose Query has been sent behind a preamble.
func (r *rig) tenantBehindOther(sql string) (*scriptedClient, *scriptedServer) {
	other, c := r.connect(), r.connect()
	c.client.ex.session.Settings = c.client.ex.session.Settings.With("app.tenant", "7")
	other.query("SELECT 1")
	s := r.server(1, "a")
	s.answer(other, "SELECT 1", "SELECT 1", 'I')
	c.query(sql)
	return c, s
}

func TestARequestWhosePreambleFailsRunsOnAServerThatHasConfirmed(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.tenantBehindOther("DELETE FROM t")
		s.reply(failure("57014"))
		testkit.WantEqual(t, "its server is closed", s.conn.HungUp(), true)
		s = r.server(2, "a")
		s.expect(`Query SET "app.tenant" TO E'7'`)
		s.reply(complete("SET"), ready('I'))
		s.answer(c, "DELETE FROM t", "DELETE 1", 'I')
	})
}

func TestACancelThatHitsAPreambleFailsOnlyTheRequest(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.tenantBehindOther("DELETE FROM t")
		c.cancel()
		s.receiveCancel(nil)
		s.reply(failure("57014"))
		c.expect("ERROR 57014", "Ready I")
		testkit.WantEqual(t, "the client is closed", c.conn.HungUp(), false)
	})
}

func TestTheCheckGoesWithItsRequestAndIsAskedAgainAfterACancel(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		c.query("VACUUM")
		s := r.server(1, "a")
		testkit.WantEqual(t, "writes", s.expect(append([]string{"Query VACUUM"}, firstCheck...)...), 1)
		c.cancel()
		s.receiveCancel(nil)
		s.reply(complete("VACUUM"), ready('I'), failure("57014"), ready('I'))
		s.expect(firstCheck...)
	})
}

func TestATransactionThatWaitsForReplayIsPlannedAgainAfterDDL(t *testing.T) {
	scripted(t, readOnlyOnReplicas, func(r *rig) {
		c := r.connect()
		c.query("BEGIN READ ONLY; SELECT 1")
		s := r.server(1, "b")
		s.expect("Query BEGIN READ ONLY; SELECT 1")
		s.reply(complete("BEGIN"), complete("SELECT 1"), ready('T'))
		c.expect("BEGIN", "SELECT 1", "Ready T")

		mark := r.monitor.Wrote(false)
		c.query("SELECT * FROM t")
		r.catalog.unproved.Store(true)
		r.catalog.Invalidate()
		r.monitor.replayed.Store(uint64(mark))
		r.pass(scriptedPatience)
		s.expect("Query SELECT * FROM t")
		testkit.WantEqual(t, "a lapsed verdict has tied it to the replica", c.client.ex.session.Transaction.Anchored, false)
		s.reply(complete("SELECT 1"), ready('T'))

		r.catalog.unproved.Store(false)
		r.monitor.Wrote(false)
		c.query("SELECT * FROM t")
		r.catalog.unproved.Store(true)
		r.catalog.broken.Store(true)
		r.catalog.Invalidate()
		r.monitor.replayed.Store(uint64(r.monitor.LastWrite()))
		r.pass(scriptedPatience)
		s.expect("Query ROLLBACK")
	})
}

func TestAReplicaThatLacksDDLRunsNothingProved(t *testing.T) {
	scripted(t, setup{replica: true, rules: `consistency = "eventual"`}, func(r *rig) {
		r.group.Cluster.lastDDL.Store(uint64(r.monitor.Wrote(false)))
		r.connect().query("SELECT f()")
		r.server(1, "b").expect(append([]string{"Query SELECT f()"}, firstCheck...)...)
		r.monitor.replayed.Store(1)
		r.connect().query("SELECT f()")
		r.server(2, "b").expect("Query SELECT f()")
	})
}

func TestAReadBehindAPreambleIsCancelledWhenItsClientLeaves(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.tenantBehindOther("SELECT pg_sleep(600)")
		c.client.Gone()
		r.settle()
		testkit.WantEqual(t, "cancels", s.cancels.Load(), 1)
	})
}
