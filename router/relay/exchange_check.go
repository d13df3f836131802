package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// This file has what an exchange does about a turn that is not proved.

// A check is a query that has been sent to find out what an unproved turn did.
type check struct {
	session.Check
	names []string // of the settings to look at
}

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

// endsTurn reports whether the request that has just been sent leaves the server idle,
// however it goes. The check can then follow in the same write.
func (ex *exchange) endsTurn() bool {
	req, q := &ex.req, ex.req.script.query
	commits := q != nil && len(q.Statements) == 1 && q.Statements[0].Kind == classify.Commit
	return ex.in.passing == 0 && !req.inBlock && (commits || !req.followed)
}

// askCheck sends the check. It also has to show whether code has run DEALLOCATE ALL. The usual checks
// were prepared before the turn, so they fail if it has. A full check counts the prepared statements.
func (ex *exchange) askCheck() {
	n, c := note{origin: ownQuery}, ex.req.check
	c.Check = ex.session.Check(c.names, ex.server.needsFullCheck || !ex.server.prepared.kept.has(session.CheckSQL))
	if ex.session.Defaults().Isolation == classify.Serializable {
		ex.injectStatements(ownQuery, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED") // a serializable check could wait or fail
	}
	sql, parameters := c.SQL()
	if c.Full {
		ex.parseOwn(session.ShortCheckSQL, n)
		ex.parseOwn(session.CheckSQL, n)
	}
	ex.runOwn(sql, n, parameters...)
	inject(ex, &pgproto3.Sync{}, n)
	ex.awaitResult()
}

// takeCheck takes in the answer to askCheck.
func (ex *exchange) takeCheck() {
	s, c, e := ex.server, ex.req.check.Check, ex.server.result.err
	ex.req.retry.giveUp()
	switch {
	case e == nil && !ex.session.Suffices(c, s.result.rows):
		s.needsFullCheck = true
		ex.askCheck()
		return
	case e == nil:
		s.needsFullCheck = s.needsFullCheck && !session.LacksTempSchema(s.result.rows)
		parsed := ex.session.Checked(c, s.result.rows, s.prepared.hasAlias)
		if c.Full && parsed < s.prepared.known() { // code has run DEALLOCATE
			s.prepared.deallocateAll()
			s.doubted = true
		}
	case e.Code == undefinedStatement: // code has run DEALLOCATE ALL
		s.prepared.deallocateAll()
		s.doubted = true
		ex.askCheck()
		return
	case e.Code == errCancelled.Code && ex.req.interrupted != nil: // a cancel that was meant for the request has hit the check
		ex.req.interrupted = nil
		ex.askCheck()
		return
	default:
		ex.session.CheckFailed()
		s.leftovers |= session.LeftAnything
	}
	ex.req.finish, s.unchecked = checked, false
}

const undefinedStatement = "26000"
