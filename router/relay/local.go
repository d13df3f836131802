package relay

import (
	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// answerLocally answers a request that needs no server, and reports whether it
// has. Those are a BEGIN that can wait, the end of a transaction that no
// server has, a DEALLOCATE, and a SET that changes nothing. primary is nil if there is none.
func (c *Client) answerLocally(primary *pool, reason classify.Reason) bool {
	single, s := c.req.plan.Single, &c.ex.session
	if single.Query == nil || !single.NoParameters || c.group.rules().PoolMode != conf.PoolTransaction {
		return false
	}
	tag, status := "ROLLBACK", byte(wire.Idle)
	switch st := &single.Query.Statements[0]; {
	case st.Kind == classify.Set:
		if s.Status == wire.Failed || s.Channels != nil || !s.Repeats(st, c.singleText()) {
			return false
		}
		tag, status = "SET", s.Status
	case st.Kind == classify.Deallocate, st.Kind == classify.DeallocateAll:
		if s.Status == wire.Failed || s.Channels != nil || st.Kind == classify.Deallocate && s.Statements.Named(st.Name) == nil {
			return false
		}
		// A server's names are put right whenever a statement mentions them.
		if tag, status = "DEALLOCATE", s.Status; st.Kind == classify.Deallocate {
			s.Statements.Define(st.Name, nil)
		} else {
			s.Statements.DeallocateAll()
			tag += " ALL"
		}
	case s.Status == wire.Idle:
		if st.Kind != classify.Begin || !c.deferBegin(st, primary, reason) {
			return false
		}
		tag, status = beginTag(single.Query), wire.InTransaction
	case st.Kind != classify.Commit && st.Kind != classify.Rollback,
		st.Reason != classify.Read || st.Effects.Flags != 0 || s.Turn.ChangedParameters() || s.Turn.ChangedSettings():
		return false
	case st.Kind == classify.Commit && s.Status == wire.InTransaction:
		tag = "COMMIT"
	}
	c.group.tally.queries.Add(1)
	c.ex.answer(single, c.req.size, tag)
	c.ready(status)
	return true
}

// deferBegin keeps a BEGIN for the server that gets the first statement, and
// reports whether it has. That lets the statement choose the replica. On the
// primary it saves a round trip but makes now() later, so it is done only when
// the BEGIN would have had to wait.
func (c *Client) deferBegin(begin *classify.Statement, primary *pool, reason classify.Reason) bool {
	begun := session.Transaction{Deferred: true, EachRead: c.req.plan.EachRead}
	begun.Mode.Follow(begin, c.ex.session.Defaults())
	// At a higher isolation level a Parse takes the snapshot, so it could not go
	// past a full pool.
	if reason != classify.Read && (begun.Isolation != classify.ReadCommitted || primary != nil && primary.Load() < primary.size()) {
		return false
	}
	text := string(c.singleText())
	if begun.EachRead && begin.Access == classify.ReadWrite {
		text, _ = session.WithoutReadWrite(text)
	}
	begun.Record(text, nil, wire.NoValues)
	if begun.Anchored {
		return false
	}
	c.ex.session.Transaction = begun
	return true
}

// singleText returns the SQL of a request that is a plan.Single.
func (c *Client) singleText() []byte {
	if bound := c.req.plan.Single.Bound; bound != nil {
		return []byte(bound.Text)
	}
	return c.ex.nextMessage().SQL()
}
