package relay

import (
	"bytes"
	"slices"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// A plan is what a request asks of the server that runs it.
type plan struct {
	reason     classify.Reason // why it needs the primary, unless Read
	need       topology.Mark   // the writes that it must see
	pure       bool            // running it twice does no harm
	brief      bool            // it only prepares or describes
	readsData  bool
	needsFresh bool // unless a hint excuses all that does
	ends       bool // it has a COMMIT or ROLLBACK
	commits    bool
	endsFirst  bool // before anything else, and with no AND CHAIN
	straddles  bool // and something behind that
	rebinds    bool // it replaces the unnamed portal before any use
	currval    bool
	effects    bool // it does more to the session than a plain read
	read       seat // if it is a lone read
	sequences  bool // it may touch currval, or keep the server for requests that do
}

// A planner walks through the statements of a request.
type planner struct {
	plan
	scope
	mode     mode
	defaults session.Defaults
	policy   conf.ReplicaTransactions
	unknown  []*classify.Statement
	// outpaced means that later statements would probably have to wait for a
	// replica, whose replay an open cursor can hold up.
	outpaced  bool
	usedOld   bool
	ran       bool
	anchoring bool // it leaves something that would tie the transaction to its server
}

// A scope resolves names in a client's statements.
type scope struct {
	catalog    *catalog.Catalog
	statements map[string]*statement
}

func (c *Client) scope() scope { return scope{c.group.catalog, c.statements} }

// executed returns the statement that the i-th of q executes, if that is an
// EXECUTE of something known.
func (s scope) executed(q *classify.Query, i int) *classify.Statement {
	st := &q.Statements[i]
	if st.Kind != classify.Execute {
		return nil
	}
	for j := i - 1; j >= 0; j-- {
		if earlier := &q.Statements[j]; earlier.Kind == classify.Prepare && earlier.Name == st.Name {
			return earlier.Prepared
		}
	}
	if prepared := s.statements[st.Name]; prepared != nil {
		return prepared.facts
	}
	return nil
}

// judge returns the verdict on the i-th statement of q, and adds to unknown
// what the catalog has to look up first.
func (s scope) judge(q *classify.Query, i int, unknown *[]*classify.Statement) catalog.Verdict {
	v := s.judgeFacts(&q.Statements[i], unknown)
	inner := s.executed(q, i)
	if inner == nil {
		return v
	}
	both := s.judgeFacts(inner, unknown)
	effects := classify.Effects{}
	effects.Add(both.Effects)
	effects.Add(v.Effects)
	if inner.Kind != classify.Other || len(inner.SetConfigs) > 0 { // we follow these only when they are run directly
		effects.Flags |= classify.Opaque
		both.Reason, both.Nominal = classify.SessionState, false
	}
	if both.Effects = effects; v.Reason != classify.Read {
		both.Reason, both.Nominal = v.Reason.Join(both.Reason), false
	}
	return both
}

func (s scope) judgeFacts(st *classify.Statement, unknown *[]*classify.Statement) catalog.Verdict {
	v, known := s.catalog.Judge(st)
	if !known && !slices.Contains(*unknown, st) {
		*unknown = append(*unknown, st)
	}
	return v
}

// lookUp has the catalog learn statements, once for each message, and reports
// whether the client now waits for that.
func (c *Client) lookUp(unknown []*classify.Statement) bool {
	if len(unknown) == 0 || c.req.lookedUp {
		return false
	}
	c.req.lookedUp = true
	c.group.catalog.Learn(unknown, c.await(forCatalog).resume)
	return true
}

// query returns the facts of the n-th Query or Parse from here, which holds sql.
func (c *Client) query(n int, sql []byte) *classify.Query {
	if n == len(c.req.queries) {
		c.req.queries = append(c.req.queries, c.env.Classifier.Classify(sql, c.dialect))
	}
	return c.req.queries[n]
}

// makePlan reads the request, and reports false if it must wait for the catalog.
func (c *Client) makePlan() bool {
	p := planner{
		plan: plan{brief: true}, scope: c.scope(), mode: c.txn.mode,
		defaults: c.profile.Defaults.With(c.settings), policy: c.group.rules().ReplicaTransactions,
	}
	p.checkMode()
	type parsed struct {
		name  []byte
		query *classify.Query
	}
	var few [4]parsed
	ahead := few[:0]
	find := func(name []byte) *classify.Query {
		for _, p := range slices.Backward(ahead) {
			if bytes.Equal(p.name, name) {
				return p.query
			}
		}
		if st := c.statement(name); st != nil {
			return st.query
		}
		return nil
	}
	for rest := c.in.unread()[:c.req.size]; len(rest) > 0; {
		var m message
		m, rest = cut(rest)
		first, tail, ok := wire.CutString(m.body())
		second, values, _ := wire.CutString(tail)
		switch {
		case m.kind == wire.FunctionCall || c.tooLarge(m):
			p.brief, p.sequences = false, true
			p.needs(classify.Utility)
			rest = nil
		case !ok:
		case m.kind == wire.Query:
			if m.size < c.req.size {
				p.needs(classify.Incomplete) // an error before it would make the request go on to a Sync
			}
			p.rebinds = !p.usedOld
			p.run(c.query(len(ahead), first), nil)
		case m.kind == wire.Parse:
			ahead = append(ahead, parsed{first, c.query(len(ahead), second)})
			p.parse(ahead[len(ahead)-1].query)
		case m.kind == wire.Bind:
			p.rebinds = p.rebinds || len(first) == 0 && !p.usedOld
			p.anchoring = p.anchoring || len(first) > 0
			p.run(find(second), values)
		case m.kind == wire.Describe && bytes.HasPrefix(first, []byte{'S'}):
			p.parse(find(first[1:]))
		case m.kind == wire.Describe || m.kind == wire.Execute:
			p.usedOld = p.usedOld || !p.rebinds
		}
	}
	if !c.req.whole {
		p.brief, p.sequences = false, true
		p.needs(classify.Incomplete)
	}
	if c.lookUp(p.unknown) {
		return false
	}
	p.outpaced = p.anchoring && c.outpaced()
	p.conclude(c.settings.Route(c.group.rules()), c.status)
	p.need = c.requiredWrites(&p.plan)
	c.req.plan = p.plan
	c.req.plan.read = c.loneRead()
	return true
}

func (p *planner) needs(reason classify.Reason) {
	if p.reason == classify.Read {
		p.reason = reason
	}
}

// parse accounts for statements that are analysed and not run.
func (p *planner) parse(q *classify.Query) {
	if q == nil {
		return
	}
	p.consider(q)
	for i := range q.Statements {
		p.needs(p.judge(q, i, &p.unknown).Reason)
	}
}

func (p *planner) consider(q *classify.Query) {
	if q.Hint == classify.HintPrimary {
		p.needs(classify.Hinted)
	}
	for i := range q.Statements {
		reads := readsData(q.Statements[i].Kind)
		p.readsData, p.needsFresh = p.readsData || reads, p.needsFresh || reads && q.Hint != classify.HintReplica
	}
}

// run accounts for statements that are run, with a Bind's values if they have any.
func (p *planner) run(q *classify.Query, values []byte) {
	p.brief = false
	if q == nil {
		return
	}
	p.consider(q)
	for i := range q.Statements {
		st := &q.Statements[i]
		v := p.judge(q, i, &p.unknown)
		effects := withSetConfigs(v.Effects, st, values)
		p.needs(v.Reason)
		if len(effects.Settings) > 0 || effects.Flags&(classify.Opaque|classify.Chains) != 0 || changesNames(st.Kind) ||
			st.Kind == classify.ResetAll || slices.Contains(effects.Locals, session.RouteSetting) || p.mode.open && computesLocals(st, effects) {
			p.needs(classify.SessionState)
		}
		p.effects = p.effects || effects.Flags != 0 || len(effects.Locals) > 0
		p.straddles = p.straddles || p.ends
		p.ends = p.ends || st.Kind == classify.Commit || st.Kind == classify.Rollback
		p.commits = p.commits || st.Kind == classify.Commit
		if !p.ran {
			p.ran, p.endsFirst = true, p.ends && !p.usedOld && v.Reason == classify.Read && effects.Flags&classify.Chains == 0
		}
		p.anchoring = p.anchoring || effects.Flags&classify.OpensCursor != 0
		p.currval = p.currval || effects.Flags&classify.ReadsSequence != 0
		p.sequences = p.sequences || effects.Flags&(sequenceEffects|classify.ChangesCatalog) != 0 || pinsFor(effects.Flags) != 0
		if st.Access == classify.ReadWrite || st.Isolation == classify.Serializable {
			p.needs(classify.Transaction)
		}
		p.mode.follow(st, p.defaults)
		p.checkMode()
	}
}

func (p *planner) checkMode() {
	if p.mode.open && !p.mode.suitsReplica(p.policy) {
		p.needs(classify.Transaction)
	}
}

// conclude adds what does not depend on any one statement.
func (p *planner) conclude(route conf.Route, status byte) {
	if p.straddles || p.mode.open && p.anchoring && (!p.mode.readOnly || p.mode.isolation == classify.ReadCommitted && p.outpaced) {
		p.needs(classify.Transaction)
	}
	p.pure = p.reason == classify.Read || p.reason == classify.Hinted && p.brief
	p.sequences = p.sequences || p.mode.open || status != wire.Idle
	if p.defaults.Isolation == classify.Serializable {
		p.needs(classify.Transaction) // a replica would refuse even what we send to prepare it
	}
	if route == conf.RoutePrimary {
		p.needs(classify.Configured)
	}
}

func readsData(k classify.Kind) bool {
	return k == classify.Other || k == classify.Execute || k == classify.Declare
}
