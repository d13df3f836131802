package plan

import (
	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// eachRead finds out whether a request of a READ COMMITTED transaction can be followed by a
// request on another server. Its statements must not depend on the transaction, and must
// leave nothing in it but what the journal brings back.
type eachRead struct {
	inBlock    bool // one of its statements has left a block open
	needsBlock bool // it must run on the server where its transaction will end
	// needsJournal means that it must run inside its transaction, wherever that is begun.
	needsJournal bool
	portalOpen   bool // the unnamed portal has been bound, and may have rows left
	returnsRows  bool // the last statement may return rows
}

func (r *eachRead) bind() {
	r.needsBlock = r.needsBlock || r.portalOpen
	r.portalOpen = true
}

// bound takes a statement that was prepared by an earlier request.
func (r *eachRead) bound(st *session.Statement) {
	r.needsBlock = r.needsBlock || st.BySQL || st.ReadsClock()
}

// use takes an Execute, or the Describe of a portal.
func (r *eachRead) use(m Message) {
	if m.Kind == wire.Execute {
		_, allRows := m.Execute()
		r.needsBlock = r.needsBlock || !r.portalOpen || !allRows && r.returnsRows
		r.portalOpen = false
	}
}

func (r *eachRead) run(st *classify.Statement, v *catalog.Verdict) {
	r.needsBlock = r.needsBlock || v.SeesTransaction
	r.needsJournal = r.needsJournal || st.Kind != classify.Other
	r.returnsRows = st.Kind.ReturnsRows()
}

// readsClock reports whether the messages may have a value such as 'now'.
func readsClock(messages []Message) bool {
	for _, m := range messages {
		if m.HasSQL() && classify.ReadsClock(m.SQL()) {
			return true
		}
		if m.Kind != wire.Bind {
			continue
		}
		if _, _, values, _ := m.Bind(); classify.ValuesReadClock(values) {
			return true
		}
	}
	return false
}

// checkEachRead applies the policy each_read, under which a transaction leaves its replica after
// each request. If this request would prevent that, the transaction begins on the primary.
func (p *planner) checkEachRead(messages []Message) {
	r, s := &p.eachRead, p.session
	t := &s.Transaction
	if p.policy != conf.TransactionsEachRead || !t.Open && !r.inBlock || p.Reason != classify.Read {
		return
	}
	journaled := r.needsJournal || p.hasEffects
	tooLong := t.Long() || journaled && p.size > maxSetOnReplica
	cannotLeave := p.mode.Open && (r.portalOpen || p.anchors || tooLong)
	if cannotLeave || r.needsBlock || readsClock(messages) {
		p.needPrimary(classify.Transaction)
		return
	}
	p.EachRead = true
	notBegun := s.Status == wire.InTransaction && t.Deferred
	p.Outside = notBegun && !t.Sets && !journaled && p.defaults.Isolation == classify.ReadCommitted
}

// beginsReadWrite reports whether a request is only a BEGIN, with a READ WRITE that can be left out.
func beginsReadWrite(single Single, messages []Message, s *session.State) bool {
	if single.Query == nil || single.Query.Statements[0].Access != classify.ReadWrite || single.Bound != nil || !single.NoParameters {
		return false
	}
	_, found := session.WithoutReadWrite(string(messages[0].SQL()))
	return found && s.Status == wire.Idle && !s.Defaults().ReadOnly
}
