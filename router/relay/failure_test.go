package relay

import (
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/topology"
)

var readOnlyOnReplicas = setup{replica: true, rules: `replica_transactions = "read_only"`}

func TestABeginWhoseServerIsLostRunsAgain(t *testing.T) {
	scripted(t, readOnlyOnReplicas, func(r *rig) {
		c := r.connect()
		c.query("BEGIN")
		old := r.server(1, "a")
		old.reply(complete("BEGIN"))
		old.lose()
		r.setRoles(topology.Down, topology.Primary)
		c.expect()
		r.probe()
		r.server(2, "b").answer(c, "BEGIN", "BEGIN", 'T')
	})
}

// Drivers send no ROLLBACK after a BEGIN that has failed.
func TestALossLeavesABlockOpenOnlyIfTheClientCountsOnIt(t *testing.T) {
	begin := &pgproto3.Query{String: "BEGIN"}
	for name, c := range map[string]struct {
		messages []pgproto3.Message
		losses   int
		want     []string
	}{
		"alone":       {[]pgproto3.Message{begin}, 2, []string{"ERROR 40001", "Ready I"}},
		"pipelined":   {append([]pgproto3.Message{begin}, extended("DELETE FROM t")...), 2, []string{"ERROR 40001", "Ready E"}},
		"in a string": {[]pgproto3.Message{&pgproto3.Query{String: "BEGIN; DELETE FROM t"}}, 1, []string{"BEGIN", "ERROR 40001", "Ready E"}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, readOnlyOnReplicas, func(r *rig) {
				client := r.connect()
				client.send(c.messages...)
				for n := range c.losses {
					r.server(n+1, "a").lose()
					r.probe()
				}
				client.expect(c.want...)
			})
		})
	}
}

func TestAServerIsLostWhileAQueryWaitsToBeParsed(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		release := r.holdParser()
		c.query("DELETE FROM t")
		s.lose()
		r.probe()
		c.expect("ERROR 40001", "Ready E")
		release()
		c.query("ROLLBACK")
		c.expect("ROLLBACK", "Ready I")
	})
}

func TestAReadWhoseReplicaIsLostRunsOnceMore(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		c := r.connect()
		c.query("SELECT a FROM t")
		replica := r.server(1, "b")
		replica.write(encode(row("cut short"))[:9])
		replica.lose()

		primary := r.server(2, "a")
		primary.expect("Query SELECT a FROM t")
		primary.lose()
		r.probe()
		c.expect("ERROR 40001", "Ready I")
	})
}

func TestAWriteWhoseServerIsLostIsNeverRepeated(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		c.query("DELETE FROM t")
		r.server(1, "a").lose()
		r.probe()
		c.expect("ERROR 08007", "Ready I")
		r.server(1, "a")
		testkit.MustEqual(r.t, "writes counted", r.monitor.writes.Load(), 1)
	})
}

func TestATransactionLearnsOfALossAtItsNextRequest(t *testing.T) {
	for sql, want := range map[string][]string{
		"SELECT 1": {"ERROR 40001", "Ready E"},
		"COMMIT":   {"ERROR 40001", "Ready I"},
		"ROLLBACK": {"ROLLBACK", "Ready I"},
	} {
		t.Run(sql, func(t *testing.T) {
			scripted(t, poolOfOne, func(r *rig) {
				c, s := r.begin(1)
				s.lose()
				r.probe()
				c.expect()
				c.query(sql)
				c.expect(want...)
			})
		})
	}
}

func TestATerminatedBackendEndsItsClientAndAShutdownDoesNot(t *testing.T) {
	for role, want := range map[topology.Role][]string{
		topology.Primary: {"FATAL 57P01"},
		topology.Down:    {"ERROR 40001", "Ready E"},
	} {
		t.Run(role.String(), func(t *testing.T) {
			scripted(t, poolOfOne, func(r *rig) {
				c, s := r.begin(1)
				c.query("DELETE FROM t")
				s.reply(fatal("57P01"))
				c.expect()
				r.setRoles(role, topology.Down)
				r.probe()
				c.expect(want...)
			})
		})
	}
}

func TestAServerLostDuringTheReadBackEndsTheClient(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		c.query("SET work_mem = '7MB'")
		s := r.server(1, "a")
		s.reply(complete("SET"), ready('I'))
		s.lose()
		r.probe()
		c.expect("SET", "FATAL 08007")
	})
}

func TestAServerThatSpeaksOutOfTurnIsClosed(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, s := r.begin(1)
		s.reply(complete("SELECT 1"))
		c.expect("FATAL 08P01")
		testkit.MustEqual(r.t, "the server is closed", s.conn.HungUp(), true)
	})
}
