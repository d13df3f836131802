package relay

import (
	"slices"
	"unique"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/autoprepare"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
)

// This file decides which requests run as prepared statements of ours.

// autoPrepare looks at a request's first message, which has been allowed. It reports whether
// the client now waits for the catalog, which only a threshold of 0 makes it do.
func (c *Client) autoPrepare(m plan.Message) (waiting bool) {
	q, rules := shapeOf(m), c.group.rules()
	if q == nil {
		return false
	}
	outcome := autoprepare.NotHot
	switch {
	case rules.AutoPrepare == conf.PrepareOff:
		outcome = autoprepare.Off
	case q.Usage.Calls.Load() < uint64(rules.AutoPrepareThreshold):
	case m.Kind == wire.Bind:
		outcome = autoprepare.ByClient
	default:
		if outcome, waiting = c.chooseForm(m, rules); waiting {
			return true
		}
	}
	if q.Usage.Outcome.Load() != uint32(outcome) {
		q.Usage.Outcome.Store(uint32(outcome))
	}
	if outcome == autoprepare.Prepared {
		q.Usage.Prepared.Add(1)
	}
	if counter := c.env.Stats.autoPrepare[outcome]; counter != nil {
		counter.Inc()
	}
	return false
}

// shapeOf returns that of the SQL that m has or binds, or nil.
func shapeOf(m plan.Message) *classify.Query {
	if m.Kind == wire.Describe || m.Judgement == nil || m.Judgement.Query == nil || len(m.Judgement.Query.Statements) == 0 {
		return nil
	}
	return m.Judgement.Query
}

// chooseForm has the exchange rewrite the request, if it can.
func (c *Client) chooseForm(m plan.Message, rules *conf.Database) (_ autoprepare.Outcome, waiting bool) {
	ex, s, j := &c.ex, &c.ex.session, m.Judgement
	r := autoprepare.Run{
		Shape: j.Query, SQL: m.SQL(), Scope: plan.ScopeOf(s, c.group.Account.User),
		Dialect: s.Dialect, UTF8: s.UTF8(), Catalog: c.group.catalog, Rules: rules,
	}
	switch {
	case len(j.Query.Statements) == 1 && j.Query.Statements[0].Kind != classify.Other:
		return autoprepare.Syntax, false
	case c.req.plan.Single.Query == nil || c.req.attempts.single || len(ex.in.unread()) > c.req.size:
		return autoprepare.Request, false
	case s.Pins != 0 || s.Status == wire.Failed || s.Turn.ChangedLiterals() || r.Scope == catalog.AnySchema || rules.ResetBetweenClients:
		return autoprepare.Session, false
	}
	if !j.Covers(j.Query, r.Scope) { // as a Parse late in a transaction
		j.Update(j.Query, r.Scope, &s.Statements, c.group.catalog)
	}
	if v := j.Verdict(0, nil); v.AsSent || v.Asks != 0 || v.ChangesSession() || ex.unproved() || len(j.Query.Statements[0].SetConfigs) > 0 || j.Query.Statements[0].DDL {
		return autoprepare.Code, false
	}
	if m.Kind == wire.Parse {
		_, _, r.Types, _ = m.Parse()
		for bind := range wire.Messages(ex.in.unread()[m.Size:]) {
			_, _, r.Values, _ = bind.Bind()
			break
		}
	}
	form, outcome, request := c.env.Forms.Find(&r, pipeline.Now())
	if request != nil {
		return outcome, c.lookUpLayouts(catalog.Question{Scope: r.Scope, Layouts: request}, rules)
	}
	if form == nil {
		return outcome, false
	}
	// In a transaction an error cannot be taken back. Once it has locked the table, no DDL
	// can come between our look at the catalog and the statement.
	if ex.req.inBlock && !ex.server.locked.note(form.Table, ex.server.primary && !s.Turn.Undone && !s.Turn.Committed) && form.Fragile {
		return autoprepare.Transaction, false
	}
	if !ex.rewriteAs(form, m.Kind) {
		return autoprepare.Full, false
	}
	return autoprepare.Prepared, false
}

// lookUpLayouts reports whether the client now waits for the answer.
func (c *Client) lookUpLayouts(q catalog.Question, rules *conf.Database) (waiting bool) {
	if rules.AutoPrepareThreshold > 0 || c.wait == forBatch {
		c.group.catalog.Learn([]catalog.Question{q}, func() {})
		return false
	}
	return c.awaitCatalog([]catalog.Question{q})
}

// lockedTables are some of those that a transaction has used on the primary.
type lockedTables struct{ tables [4]unique.Handle[string] }

// note takes a table that a statement is about to use, and reports whether it was locked
// before. kept says that the transaction has kept all its locks, and will keep this one.
func (l *lockedTables) note(table unique.Handle[string], kept bool) (locked bool) {
	if !kept || table == (unique.Handle[string]{}) {
		return false
	}
	if slices.Contains(l.tables[:], table) {
		return true
	}
	copy(l.tables[1:], l.tables[:])
	l.tables[0] = table
	return false
}
