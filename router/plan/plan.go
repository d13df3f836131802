// Package plan decides what a request asks of the server that runs it, from the
// request's messages and the client's session.
//
// The package only computes. It does not parse SQL or choose a node, and it
// changes nothing but the judgements of the messages that it is given.
package plan

import (
	"slices"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A Client is what a plan depends on, besides the request and the catalog.
type Client struct {
	Session     *session.State
	User        string
	Rules       *conf.Database
	Application *conf.Application // nil unless a block matches its application_name
	// Outpaced says that other clients keep making writes that this one must see.
	// Its later statements would then wait for a replica, whose replay an open
	// cursor can hold up.
	Outpaced bool
	// NoReplicas says that none takes reads at present, so that putting a BEGIN off would gain nothing.
	NoReplicas bool
}

// A Plan is what a request asks of the server that runs it.
type Plan struct {
	Reason classify.Reason // why it needs the primary, or Read

	Repeatable     bool // running it twice does no harm
	PreparesOnly   bool // it parses or describes, and runs nothing
	ReadsData      bool
	NeedsFresh     bool // it reads data, and no hint excuses all of that
	ReplacesPortal bool // it makes a new unnamed portal before any use of the old one

	Ends      bool // it has a COMMIT or a ROLLBACK
	Commits   bool
	EndsFirst bool // that comes before anything else, and has no AND CHAIN
	Continues bool // something follows it

	ReadsSequence bool // it calls currval or lastval
	// MayUseSequences means that it may do so in a way that we cannot see, or keep
	// its server for later requests that do.
	MayUseSequences bool

	// RunsUserCode means that it reaches code that could be replaced with code that writes.
	RunsUserCode bool
	AsSent       bool // as for a catalog.Verdict
	// Overlaps means that it can be part of an overlap: it is a Single that changes nothing
	// in its session but currval and lastval.
	Overlaps bool
	// EachRead means that a replica which runs it is to be given up afterwards, though its transaction
	// stays open. With Outside, it does not even need that transaction to be begun there.
	EachRead, Outside bool
	// ChangesSettings means that it may do so beyond its transaction.
	ChangesSettings bool
	SetsTempBuffers bool
	MayPin          bool
	QueriesFirst    bool // its first statement is sure to take a snapshot
	Proof           catalog.Proof

	Single Single
}

// A planner walks through the statements of a request.
type planner struct {
	Plan
	catalog  Catalog
	scope    catalog.Scope // after the statements so far
	prepared *session.Statements
	session  *session.State
	policy   conf.ReplicaTransactions
	defaults session.Defaults
	mode     session.Mode // of the transaction, after the statements so far
	unknown  []catalog.Question
	// These are the judgements of the request's Parse messages so far.
	parsedUnnamed *Judgement
	parsedNamed   map[string]*Judgement

	eachRead eachRead
	size     int // of the messages so far, and of the statements that they bind

	settings int // how many settings its statements change

	ran              bool // it has run a statement
	dropsReadWrite   bool // it is a BEGIN READ WRITE that will be kept as a plain one
	saves            bool // its transaction may have a savepoint
	didMoreThanBegin bool
	usedOldPortal    bool
	anchors          bool // it leaves something that ties the transaction to its server
	hasEffects       bool // on the session, other than on its sequences
}

// maxSetOnReplica is the size of the largest request that may change settings on a replica.
// It is far below the longest value that can follow a client to another server.
const maxSetOnReplica = 8 << 10

// Make plans a request. Its messages must be whole, and each Query and Parse must
// have been parsed unless it is too large. If there are unknown statements, the plan
// is a cautious one, and a look-up of their names in the catalog can give a better.
func Make(messages []Message, c Client, cat Catalog) (p Plan, unknown []catalog.Question) {
	s := c.Session
	pl := planner{
		Plan: Plan{PreparesOnly: true}, catalog: cat, scope: ScopeOf(s, c.User), prepared: &s.Statements,
		session: s, policy: s.Settings.ReplicaTransactions(c.Rules), defaults: s.Defaults(), mode: s.Transaction.Mode,
		saves: s.Transaction.Saves,
	}
	if pl.policy == conf.TransactionsEachRead && (pl.defaults.Timed || c.NoReplicas && s.Status == wire.Idle) {
		pl.policy = conf.TransactionsNone
	}
	single := SingleOf(messages, &s.Statements)
	pl.dropsReadWrite = pl.policy == conf.TransactionsEachRead && c.Rules.PoolMode == conf.PoolTransaction && beginsReadWrite(single, messages, s)
	pl.checkMode()
	pl.walk(messages)
	if len(messages) == 0 || !messages[len(messages)-1].EndsRequest() {
		pl.expectAnything(classify.Incomplete)
	}

	anchored := pl.mode.Open && pl.anchors
	mayHaveToMove := !pl.mode.ReadOnly || pl.mode.Isolation == classify.ReadCommitted && c.Outpaced
	if pl.Continues || anchored && mayHaveToMove {
		pl.needPrimary(classify.Transaction)
	}
	if pl.ChangesSettings && (pl.size > maxSetOnReplica || !s.Settings.HasRoom(pl.settings)) {
		pl.needPrimary(classify.SessionState) // it may have to stay where it is set
	}
	pl.checkEachRead(messages)
	pl.Repeatable = pl.Reason == classify.Read || pl.Reason == classify.Hinted && pl.PreparesOnly
	if s.Status == wire.Idle && pl.ran && !pl.didMoreThanBegin {
		pl.Repeatable = true // wherever its transaction has to run
	}
	if pl.defaults.Isolation == classify.Serializable {
		pl.needPrimary(classify.Transaction) // a replica would refuse even what we send to prepare it
	}
	// A read-only endpoint's replica takes the primary's place.
	if route := s.Settings.Route(c.Rules, c.Application); route == conf.RoutePrimary || route == conf.RouteReplica {
		pl.needPrimary(classify.Configured)
	}

	pl.Single = single
	pl.Overlaps = pl.Single.Query != nil && pl.Single.Query.Statements[0].Kind == classify.Other && !pl.hasEffects
	inBlock := pl.mode.Open || s.Status != wire.Idle
	pl.EachRead, pl.Outside = pl.EachRead && pl.Reason == classify.Read, pl.Outside && pl.Reason == classify.Read
	pl.Single.PlainRead = pl.Overlaps && pl.Repeatable && !pl.MayUseSequences && (!inBlock || pl.Outside)
	pl.MayUseSequences = pl.MayUseSequences || inBlock
	return pl.Plan, pl.unknown
}

func (p *planner) walk(messages []Message) {
	for i, m := range messages {
		p.size += m.Size
		switch {
		case m.Kind == wire.FunctionCall, m.TooLarge:
			p.expectAnything(classify.Utility)
			return
		case m.Kind == wire.Query:
			if i > 0 {
				p.needPrimary(classify.Incomplete) // an error before it would make the request go on to a Sync
			}
			p.ReplacesPortal = !p.usedOldPortal
			p.judge(m.Judgement, m.Judgement.Query)
			p.run(m.Judgement, nil)
		case m.Kind == wire.Parse:
			p.judge(m.Judgement, m.Judgement.Query)
			p.analyze(m.Judgement)
			p.rememberParse(m)
		case m.Kind == wire.Bind:
			portal, name, values, ok := m.Bind()
			if !ok {
				continue
			}
			p.PreparesOnly = false
			p.ReplacesPortal = p.ReplacesPortal || len(portal) == 0 && !p.usedOldPortal
			p.anchors = p.anchors || len(portal) > 0
			p.eachRead.bind()
			if p.judgeByName(m.Judgement, name) {
				p.run(m.Judgement, values)
			}
		case m.Kind == wire.Describe, m.Kind == wire.Execute:
			if name, ok := m.Statement(); !ok || m.Kind == wire.Execute {
				p.usedOldPortal = p.usedOldPortal || !p.ReplacesPortal
				p.eachRead.use(m)
			} else if p.judgeByName(m.Judgement, name) {
				p.analyze(m.Judgement)
			}
		}
	}
}

func (p *planner) judge(j *Judgement, q *classify.Query) {
	j.Update(q, p.scope, p.prepared, p.catalog)
	p.unknown = append(p.unknown, j.Unknown...)
}

func (p *planner) rememberParse(m Message) {
	name, _, _, _ := m.Parse()
	if len(name) == 0 {
		p.parsedUnnamed = m.Judgement
		return
	}
	if p.parsedNamed == nil {
		p.parsedNamed = map[string]*Judgement{}
	}
	p.parsedNamed[string(wire.ClipName(name))] = m.Judgement
}

// judgeByName makes j the judgement of the prepared statement that the name means
// at this point of the request, and reports whether there is one.
func (p *planner) judgeByName(j *Judgement, name []byte) bool {
	parse := p.parsedUnnamed
	if len(name) > 0 {
		parse = p.parsedNamed[string(wire.ClipName(name))]
	}
	if parse != nil {
		*j = *parse
		if j.scope != p.scope {
			p.judge(j, j.Query)
		}
		return true
	}
	st := p.prepared.Lookup(name)
	if st != nil {
		p.size += len(st.Text)
		p.eachRead.bound(st)
		p.judge(j, st.Query)
	}
	return st != nil
}

// needPrimary keeps the first reason that was found.
func (p *planner) needPrimary(reason classify.Reason) {
	if p.Reason == classify.Read {
		p.Reason = reason
	}
}

// expectAnything accounts for a part of the request that cannot be looked into.
func (p *planner) expectAnything(reason classify.Reason) {
	p.PreparesOnly, p.MayUseSequences, p.didMoreThanBegin = false, true, true
	p.needPrimary(reason)
}

// analyze accounts for statements that the server analyzes and does not run.
func (p *planner) analyze(j *Judgement) {
	p.followHint(j.Query)
	for i := range j.Query.Statements {
		v := j.Verdict(i, nil)
		p.needPrimary(v.Reason)
		p.eachRead.needsBlock = p.eachRead.needsBlock || v.Effects.Flags&classify.Unproved != 0
	}
}

func (p *planner) followHint(q *classify.Query) {
	if q.Hint == classify.HintPrimary {
		p.needPrimary(classify.Hinted)
	}
	for i := range q.Statements {
		if q.Statements[i].Kind.ReadsData() {
			p.ReadsData, p.NeedsFresh = true, p.NeedsFresh || q.Hint != classify.HintReplica
			return
		}
	}
}

// run accounts for statements that are run, with a Bind's values if they have any.
func (p *planner) run(j *Judgement, values wire.Values) {
	p.PreparesOnly = false
	p.followHint(j.Query)
	for i := range j.Query.Statements {
		st, v := &j.Query.Statements[i], j.Verdict(i, values)
		p.needPrimary(v.Reason)
		if p.changesSession(st, &v.Effects) {
			p.needPrimary(classify.SessionState)
		}
		if v.Effects.Flags&classify.Unproved != 0 && p.mode.Open && p.mode.Isolation == classify.ReadCommitted {
			// It could set something that a move would lose. On a replica the transaction would then
			// have to stay, and could wait for a replay that its own locks hold up.
			p.needPrimary(classify.UnknownName)
		}
		if session.ChangesSearchPath(st, &v.Effects) {
			p.scope = catalog.AnySchema
		}
		p.eachRead.run(st, &v)
		p.noteEffects(st, &v)
		p.followTransaction(st, &v)
	}
}

// noteEffects adds to the plan what one statement may do.
func (p *planner) noteEffects(st *classify.Statement, v *catalog.Verdict) {
	flags := v.Effects.Flags
	mayPin := session.PinsFor(flags) != 0
	p.ChangesSettings = p.ChangesSettings || len(v.Effects.Settings) > 0 || st.Kind == classify.ResetAll
	p.settings += len(v.Effects.Settings)
	p.SetsTempBuffers = p.SetsTempBuffers || v.Effects.Changes(session.TempBuffers)
	p.MayPin = p.MayPin || mayPin
	p.Proof.Add(v.Proof)
	p.RunsUserCode = p.RunsUserCode || v.UserCode || flags&classify.Unproved != 0 && st.Kind.ReadsData()
	p.hasEffects = p.hasEffects || v.ChangesSession() || st.DDL
	p.AsSent = p.AsSent || v.AsSent || v.Asks != 0
	p.anchors = p.anchors || flags&classify.OpensCursor != 0
	p.ReadsSequence = p.ReadsSequence || flags&classify.ReadsSequence != 0
	p.MayUseSequences = p.MayUseSequences || flags&(classify.SequenceEffects|classify.ChangesCatalog|classify.Unproved) != 0 || mayPin
}

// followTransaction accounts for what one statement does to its transaction.
func (p *planner) followTransaction(st *classify.Statement, v *catalog.Verdict) {
	p.didMoreThanBegin = p.didMoreThanBegin || st.Kind != classify.Begin && st.Kind != classify.SetTransaction
	p.Continues = p.Continues || p.Ends
	p.Ends = p.Ends || st.Kind == classify.Commit || st.Kind == classify.Rollback
	p.Commits = p.Commits || st.Kind == classify.Commit
	p.saves = p.saves || st.Kind == classify.Savepoint
	if p.ran && p.confusesJournal(st) {
		p.needPrimary(classify.Transaction)
	}
	if !p.ran {
		p.ran = true
		p.EndsFirst = p.Ends && !p.usedOldPortal && v.Reason == classify.Read && v.Effects.Flags&classify.Chains == 0
		p.QueriesFirst = st.Kind == classify.Other && (v.Reason == classify.Read || v.Reason == classify.Write)
	}
	if st.Access == classify.ReadWrite && !p.dropsReadWrite || st.Isolation == classify.Serializable {
		p.needPrimary(classify.Transaction)
	}
	p.mode.Follow(st, p.defaults)
	p.eachRead.inBlock = p.eachRead.inBlock || p.mode.Open
	p.checkMode()
}

// confusesJournal reports whether the journal cannot follow st when that is not the first statement
// of its request. A BEGIN takes the statements before it into its block. And if a statement before
// a COMMIT or a ROLLBACK fails, the block stays open with its savepoints.
func (p *planner) confusesJournal(st *classify.Statement) bool {
	return st.Kind == classify.Begin && !p.mode.Open || p.saves && (st.Kind == classify.Commit || st.Kind == classify.Rollback)
}

// changesSession reports whether a statement changes state that is only kept
// track of on the primary.
func (p *planner) changesSession(st *classify.Statement, e *classify.Effects) bool {
	switch lasting := len(e.Settings) > 0 || st.Kind == classify.ResetAll; {
	case e.Flags&(classify.Opaque|classify.Chains) != 0, st.Kind.ChangesStatements(), slices.Contains(e.Locals, session.RouteSetting):
		return true
	case !p.mode.Open:
		return lasting && session.ComputesSettings(st, e) // the value may be too long to be read back
	case p.policy != conf.TransactionsEachRead:
		return lasting || session.ComputesSettings(st, e)
	}
	// The journal has no place for what we send behind a reset.
	return session.ComputesSettings(st, e) || st.Kind == classify.ResetAll || len(p.session.RestoreSQL(st)) > 0 ||
		slices.ContainsFunc(e.Settings, session.Steers) || slices.ContainsFunc(e.Locals, session.Steers)
}

// checkMode sends a transaction block to the primary, unless the policy allows a
// replica to run its kind.
func (p *planner) checkMode() {
	var allowed bool
	switch {
	case p.policy == conf.TransactionsEachRead:
		allowed = p.mode.Isolation == classify.ReadCommitted
	case p.mode.ReadOnly:
		allowed = p.policy != conf.TransactionsNone && p.mode.Isolation != classify.Serializable
	default:
		allowed = p.policy == conf.TransactionsUntilWrite && p.mode.Isolation == classify.ReadCommitted
	}
	if p.mode.Open && !allowed {
		p.needPrimary(classify.Transaction)
	}
}
