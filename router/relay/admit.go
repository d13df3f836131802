package relay

import (
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
)

// admit judges the statements that m runs. If they cannot be sent yet, or at
// all, it has dealt with that and returns false.
func (c *Client) admit(m message, q *classify.Query, values []byte, verdicts []catalog.Verdict) ([]catalog.Verdict, bool) {
	var unknown []*classify.Statement
	for i := range q.Statements {
		v := c.scope().judge(q, i, &unknown)
		v.Effects = withSetConfigs(v.Effects, &q.Statements[i], values)
		verdicts = append(verdicts, v)
	}
	if c.lookUp(unknown) {
		return nil, false
	}
	for i := range verdicts {
		if err := c.refuse(&q.Statements[i], &verdicts[i]); err != nil {
			c.fail(m, err)
			return nil, false
		}
	}
	// In a pipeline, BEGIN and the like are not what takes the time.
	if old := c.req.shape; old == nil || len(old.Statements) == 1 && !readsData(old.Statements[0].Kind) {
		c.req.shape = q
	}
	return verdicts, !c.subscribe(q)
}

// refuse says why a statement must not run on the client's server, if so.
func (c *Client) refuse(st *classify.Statement, v *catalog.Verdict) *wire.Error {
	if namesStatement(st.Kind) && isOwnName(st.Name) {
		return errReservedName
	}
	if st.Kind == classify.Prepare && len(c.statements) >= c.env.Config().Router.MaxClientStatements {
		return c.errTooManyStatements()
	}
	if c.server.role == primary {
		return c.refusePin(v.Effects.Flags)
	}
	switch {
	case c.status == wire.Failed && !c.req.plan.ends:
		return nil // the server refuses it all the same
	case pinsFor(v.Effects.Flags) != 0:
	case v.Reason == classify.Read, v.Nominal, st.Kind == classify.Prepare,
		st.Kind == classify.Show && st.Name == "transaction_read_only" && c.txn.readOnly,
		v.Reason == classify.UnknownName, v.Reason == classify.Unparsed, // most likely a mistake that the server names
		v.Reason == classify.Write && c.txn.readOnly && st.Kind != classify.Commit:
		return nil
	}
	return errCannotMove(v.Reason)
}

// runs records that a statement is being sent, and reports whether it belongs
// in the transaction's journal.
func (c *Client) runs(st *classify.Statement, v catalog.Verdict) (journalled bool) {
	c.turn.expect(st, v)
	c.req.mayCommit = c.req.mayCommit || st.Kind == classify.Commit || !c.req.inBlock && st.Kind != classify.Begin
	switch st.Kind {
	case classify.Begin:
		c.req.inBlock = true
	case classify.Commit, classify.Rollback:
		c.req.inBlock = c.req.inBlock && st.Effects.Flags&classify.Chains != 0
	case classify.DropDatabase:
		c.group.Cluster.vacate(st.Name)
	default:
	}
	if v.Effects.Flags&classify.ReadsSequence != 0 {
		c.group.usesCurrval.Store(true)
	}
	if c.server.role == primary {
		c.txn.anchored = true
		return false
	}
	journalled = c.txn.follow(st, v.Effects, c.profile.Defaults.With(c.settings))
	c.req.marks = append(c.req.marks, len(c.txn.journal))
	return journalled
}
