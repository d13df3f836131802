package relay

import (
	"cmp"
	"errors"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// This file has what a client does while its request is on a server: it decides
// which messages the exchange may forward, and acts on what the replies tell.

// forward takes the step for a request that has started.
func (c *Client) forward() bool {
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	if c.ex.req.extended || c.ex.req.overlap.count > 0 { // the first was shown when it arrived
		c.show(m)
	}
	if !c.ex.willSend(m) || c.allow(m) && (c.ex.req.extended || c.ex.req.overlap.count > 0 || !c.begin(&m)) {
		mayBeSkipped := c.ex.req.extended && m.Kind != wire.Sync
		c.ex.forward(m)
		c.announceChanges()
		if c.ex.req.sent && !mayBeSkipped && !c.req.outsideBlock && c.ex.endsTurn() && !c.mayPutOffCheck() {
			c.askAhead()
		}
	}
	return true
}

// askAhead sends the question that the end of the turn will have, in the same write as its last request.
func (c *Client) askAhead() {
	ex := &c.ex
	if c.check(); ex.req.check == nil && ex.session.Turn.Effects&classify.AdvancesSequence != 0 && len(ex.in.unread()) == 0 {
		ex.req.overlap.ended = true
		c.askSequences()
	}
}

func (c *Client) askSequences() {
	c.ex.askSequences(c.group.rules().KeepSequenceValues && c.ex.session.Pins&session.PinSession == 0)
}

// begin takes the first message of a request, which has been allowed. It reports whether the
// client now waits.
func (c *Client) begin(m *plan.Message) (waiting bool) {
	if in := &c.ex.in; c.req.progress != planned {
		var few [6]plan.Message
		c.req.extent = in.measure()
		c.req.plan.Single = plan.SingleOf(in.appendMessages(few[:0], c.req.extent), &c.ex.session.Statements)
		*m = c.ex.nextMessage() // its judgement may have moved
	}
	return c.autoPrepare(*m)
}

func (c *Client) forwardCopy() bool {
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	if err := c.ex.forwardCopy(m); err != nil {
		c.close(err)
	}
	return true
}

// allow reports whether m may be sent now. If not, the client either waits for
// something, or m has been failed.
func (c *Client) allow(m plan.Message) bool {
	switch m.Kind {
	case wire.Parse:
		return !c.classifyOrWait(m) && c.allowAnalysis(m, m.Judgement.Query) && c.allowParse(m)
	case wire.Describe:
		name, ok := m.Statement()
		st := c.ex.session.Statements.Lookup(name)
		return !ok || st == nil || c.allowAnalysis(m, st.Query)
	case wire.Query:
		return !c.classifyOrWait(m) && c.allowStatements(m, m.Judgement.Query, nil)
	case wire.Bind:
		_, name, values, ok := m.Bind()
		st := c.ex.session.Statements.Lookup(name)
		return !ok || st == nil || c.allowStatements(m, st.Query, values)
	case wire.FunctionCall:
		v := c.ex.judgeCall(m)
		return c.allowStatement(m, &classify.Statement{}, &v)
	}
	return true
}

// judgeOrWait makes m's judgement that of q, and reports whether the client now waits
// for the catalog. A request that was planned has its verdicts already, unless the
// catalog has changed since.
//
// A replica keeps to the verdicts that it was chosen for, and the end of the turn finds
// out if they have lapsed. One that is no longer proved would tie the transaction to
// the replica, whose replay its locks can hold up.
func (c *Client) judgeOrWait(m plan.Message, q *classify.Query) (waiting bool) {
	var unknown []catalog.Question
	scope := plan.ScopeOf(&c.ex.session, c.group.Account.User)
	if (c.ex.server.unrestricted || !m.Judgement.Covers(q, scope)) && m.Judgement.Update(q, scope, &c.ex.session.Statements, c.group.catalog) {
		unknown = m.Judgement.Unknown
	}
	return c.awaitCatalog(unknown)
}

// allowAnalysis is allow for a message that has q analyzed. That can run code too,
// such as a domain's check on a literal. Such code is not traced, so any verdict
// that the turn has already covers it.
func (c *Client) allowAnalysis(m plan.Message, q *classify.Query) bool {
	ex := &c.ex
	if len(q.Statements) != 1 || !q.Statements[0].Kind.ReadsData() || q.Statements[0].DDL || ex.unproved() || ex.proof != (catalog.Proof{}) {
		return true
	}
	if c.judgeOrWait(m, q) {
		return false
	}
	switch v := m.Judgement.Verdict(0, nil); {
	case v.Effects.Flags&classify.Unproved == 0:
		ex.proof.Add(v.Proof)
	case c.req.outsideBlock: // it ends no turn, so no check follows
		ex.server.leftovers |= session.LeftAnything
	default:
		ex.expectAnything()
	}
	return true
}

// allowStatements is allow for a message that runs q.
func (c *Client) allowStatements(m plan.Message, q *classify.Query, values wire.Values) bool {
	if c.judgeOrWait(m, q) {
		return false
	}
	for i := range q.Statements {
		if v := m.Judgement.Verdict(i, values); !c.allowStatement(m, &q.Statements[i], &v) {
			return false
		}
	}
	if m.Judgement.Asks != 0 && !c.req.subscribed && c.inquire(m) {
		return false
	}
	return !c.awaitSubscription(q)
}

func (c *Client) allowStatement(m plan.Message, st *classify.Statement, v *catalog.Verdict) bool {
	if e := cmp.Or(c.refuseState(st), c.refusal(st, v)); e != nil {
		c.ex.fail(m, e)
		return false
	}
	if c.ex.server.unrestricted && session.PinsFor(v.Effects.Flags) != 0 && c.awaitPinPlace() {
		return false
	}
	if (st.Kind == classify.DropDatabase || st.Kind == classify.CopyDatabase) && !c.group.readOnly() && !c.allowVacating(m, st) {
		return false
	}
	if v.Effects.Flags&classify.ChangesCatalog != 0 {
		if c.ddl == nil {
			c.ddl = new(ddl)
		}
		c.ddl.reach.Add(c.group.catalog.Changes(st))
	}
	return true
}

// refusal says why a statement must not run on the client's server, or returns nil.
func (c *Client) refusal(st *classify.Statement, v *catalog.Verdict) *wire.Error {
	s := &c.ex.session
	switch {
	case st.Kind.NamesStatement() && isOwnName(st.Name):
		return errReservedName
	case st.Kind == classify.Prepare && s.Statements.Len() >= c.ex.limits.MaxClientStatements:
		return errTooManyStatements(c.ex.limits)
	case st.Kind == classify.Prepare && c.refuseStatement(0) != nil:
		return errStatementMemory
	case c.group.readOnly():
		return c.refusalAsStandby(st, v)
	case c.ex.server.unrestricted:
		return nil
	case s.Status == wire.Failed && !c.req.plan.Ends:
		return nil // the server refuses it all the same
	case session.PinsFor(v.Effects.Flags) == 0 && harmlessOnReplica(st, v, s.Transaction.ReadOnly):
		return nil
	}
	return errCannotMove(v.Reason)
}

// harmlessOnReplica reports whether a replica either runs a statement as the
// primary would, or refuses it as the primary would.
func harmlessOnReplica(st *classify.Statement, v *catalog.Verdict, readOnly bool) bool {
	switch {
	case v.Reason == classify.Read, v.Nominal, st.Kind == classify.Prepare:
		return true
	case v.Reason == classify.UnknownName, v.Reason == classify.Unparsed:
		return true // most likely a mistake, which the server names
	case st.Kind == classify.Show && st.Name == "transaction_read_only":
		return readOnly
	}
	return v.Reason == classify.Write && readOnly && st.Kind != classify.Commit
}

// receiveReplies takes what a server that the client owns has sent.
func (c *Client) receiveReplies(s *server, p []byte) {
	defer c.contain()
	if s != c.server { // it is only held, and an idle server speaks only to say goodbye
		s.conn.Hangup()
		return
	}
	ex, running := &c.ex, c.ex.stage == forwarding
	err := ex.receive(p)
	c.countWrites()
	c.sendSignals()
	if refused, ok := errors.AsType[restoreError](err); ok {
		c.preambleFailed(refused)
		return
	}
	if err != nil {
		c.env.Log.Warn("closing a server connection that broke the protocol", "node", s.pool.node.Config().Name, "error", err)
		s.state.fatal = wire.ErrServerProtocol.AppendFatal(nil)
	}
	if s.state.fatal != nil && (err != nil || ex.req.interrupted != errTerminated) { // or we wait for its process to end
		s.conn.Hangup() // its reader then calls serverLost
	}
	if single := &c.req.plan.Single; running && ex.stage == finishing && single.PlainRead && ex.req.overlap.count == 0 {
		learnFromSingleRun(&single.Query.Usage, pipeline.Now()-c.req.started, ex.req.answerSize)
	}
}
