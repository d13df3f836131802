package relay

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

const audited = "INSERT INTO audited VALUES (1)"

var firstCheck = []string{"Close", "Parse ...", "Close", "Parse ...", "Close", "Parse ...", "Bind", "Execute", "Sync"}

// inStreak returns a client that has been answered without a check, while another waits.
func (r *rig) inStreak() (c, other *scriptedClient, s *scriptedServer) {
	r.catalog.unproved.Store(true)
	c, other = r.connect(), r.connect()
	now := c.client.connected
	c.client.streak.end(now-time.Millisecond, now) // as if it had just had such a turn
	c.query("BEGIN; " + audited)
	s = r.server(1, "a")
	other.query("DELETE FROM t")
	s.answer(c, "BEGIN; "+audited, "INSERT 0 1", 'T')
	s.run(c, "COMMIT", "COMMIT", 'I')
	return c, other, s
}

// answerFirstCheck says that the client has left nothing.
func (s *scriptedServer) answerFirstCheck() {
	closed, parsed := &pgproto3.CloseComplete{}, &pgproto3.ParseComplete{}
	s.reply(closed, parsed, closed, parsed, closed, parsed, &pgproto3.BindComplete{}, row("d0\nnone"), row("n3"), complete("SELECT 2"), ready('I'))
}

func TestAStreakEndsWithOneCheck(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, _, s := r.inStreak()
		for range maxStreak - 2 {
			s.run(c, audited, "INSERT 0 1", 'I')
		}
		c.query(audited)
		s.expect(append([]string{"Query " + audited}, firstCheck...)...)
		s.reply(complete("INSERT 0 1"), ready('I'))
		c.expect()
		s.answerFirstCheck()
		c.expect("INSERT 0 1", "Ready I")
		testkit.WantEqual(t, "the client has kept its server", c.client.server != nil, false)
	})
}

func TestAClientThatPausesInAStreakIsCheckedAndHearsNothing(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, _, s := r.inStreak()
		r.pass(time.Millisecond)
		s.expect(firstCheck...)
		c.query(audited)
		s.expect()
		s.answerFirstCheck()
		c.expect()
		testkit.WantEqual(t, "the client queues", c.client.wait, forPool)
	})
}

func TestAStreakIsBoundedInTime(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, _, s := r.inStreak()
		c.query(audited)
		s.expect("Query " + audited)
		r.pass(maxStreakTime)
		s.reply(complete("INSERT 0 1"), ready('I'))
		s.expect(firstCheck...)
	})
}

func TestAClientThatLeavesInAStreakHasItsServerReset(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, _, s := r.inStreak()
		c.client.Gone()
		r.settle()
		s.expect("Query DISCARD ALL")
	})
}

func TestAClientWhoseServerIsLostInAStreakIsClosed(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c, _, s := r.inStreak()
		s.lose()
		r.probe()
		testkit.WantEqual(t, "the client is closed", c.conn.HungUp(), true)
	})
}
