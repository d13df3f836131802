package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file has what an exchange does about a turn that is not proved.

func (ex *exchange) unproved() bool { return ex.session.Turn.Effects&classify.Unproved != 0 }

// expectAnything makes the turn unproved.
func (ex *exchange) expectAnything() {
	t, s := &ex.session.Turn, ex.server
	t.Effects |= classify.Unproved
	s.unchecked = true
	s.leftovers |= session.LeftSettings
	if s.primary {
		t.Wrote, t.AsyncCommit = true, true
	}
}

// check asks the server what the turn has left. names are the settings to look at.
func (ex *exchange) check(names []string) {
	ex.req.finish, ex.req.check = checking, ex.session.Check(names)
	ex.req.retry.giveUp()
	ex.askCheck()
}

func (ex *exchange) askCheck() {
	n, set := note{origin: ownQuery}, &ex.server.prepared
	if ex.session.Defaults().Isolation == classify.Serializable {
		ex.injectStatements(ownQuery, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED") // or it could wait, or fail
	}
	if !set.hasCheck {
		inject(ex, &pgproto3.Close{ObjectType: 'S', Name: checkName}, n)
		inject(ex, &pgproto3.Parse{Name: checkName, Query: session.CheckSQL}, n)
	}
	inject(ex, &pgproto3.Bind{PreparedStatement: checkName, Parameters: ex.req.check.Parameters()}, n)
	inject(ex, &pgproto3.Execute{}, n)
	inject(ex, &pgproto3.Sync{}, n)
	ex.result, ex.awaitingReplies = result{}, true
}

// takeCheck takes in the answer to check.
func (ex *exchange) takeCheck() {
	s := ex.server
	switch e := ex.result.err; {
	case e == nil:
		parsed := ex.session.Checked(ex.req.check, ex.result.rows, s.prepared.hasAlias)
		if !s.prepared.hasCheck && parsed <= s.prepared.described() { // code has run DEALLOCATE
			s.prepared.deallocateAll()
			s.doubted = true
		}
		s.prepared.hasCheck = true
	case e.Code == undefinedStatement && s.prepared.hasCheck: // likewise
		s.prepared.deallocateAll()
		s.doubted = true
		ex.askCheck()
		return
	default:
		ex.session.CheckFailed()
		s.leftovers |= session.LeftAnything
	}
	ex.req.finish, s.unchecked = checked, false
}

const undefinedStatement = "26000"
