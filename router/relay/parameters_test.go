package relay

import (
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

func parameter(name, value string) pgproto3.Message {
	return &pgproto3.ParameterStatus{Name: name, Value: value}
}

// answerWithPassingChange is how a server before PostgreSQL 14 answers a call of a function with a SET clause.
func answerWithPassingChange(n int) []pgproto3.Message {
	return append([]pgproto3.Message{parameter("TimeZone", "CET"), parameter("TimeZone", "UTC")}, answerOf(n)...)
}

func TestAParameterThatIsChangedBackNeedsNoReadBack(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		c := r.connect()
		c.query(pointRead(0))
		s := r.server(1, "a")
		s.expect("Query " + pointRead(0))
		s.reply(answerWithPassingChange(0)...)
		s.expect()
		c.expectAnswer(0)
	})
}

func TestAParameterThatIsChangedBackBreaksNoBatch(t *testing.T) {
	scripted(t, poolOfOne, func(r *rig) {
		s, clients := r.batchOfThree()
		for i, c := range clients {
			s.reply(answerWithPassingChange(i)...)
			c.expectAnswer(i)
		}
		testkit.MustEqual(r.t, "the server is closed", s.conn.HungUp(), false)
	})
}
