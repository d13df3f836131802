package relay

import (
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
)

// These bound an overlap, and so how long its client keeps the server from others.
const (
	maxOverlap      = 1000
	maxOverlapBytes = 1 << 20
)

// An overlap is further requests of a pipeline that go to the server before the first is
// answered. Each is a plan.Single that leaves the session as it is, so none depends on how
// another ends. The exchange treats them all as one request, which passes on each
// ReadyForQuery but the last, and whose retry begins at the first that is unanswered.
type overlap struct {
	answered int32 // bytes at the start of the output that no retry takes back
	bytes    int32 // of the further requests
	count    int16 // of those
	behind   int16 // requests that have been sent behind the one that is being answered
	retry    retry // that each of those begins with
	ended    bool  // the next request cannot join
}

// answers returns how many of its requests have been answered, with an error or without.
func (o *overlap) answers() int { return int(o.count - o.behind) }

// holdsRequests reports whether those behind the present one must stay in the inbox, for their own retry.
func (o *overlap) holdsRequests() bool { return o.behind > 0 && o.retry.possible() }

// overlap begins to forward the next request if that can overlap, and reports whether it does.
func (c *Client) overlap() bool {
	ex, req, o := &c.ex, &c.ex.req, &c.ex.req.overlap
	if o.ended || ex.stage != forwarding || !req.sent || req.failed {
		return false
	}
	next := ex.in.measure()
	if !next.whole {
		return false
	}
	p, ok := c.planOverlap(next)
	mayWrite := !p.Repeatable || ex.server.primary && p.RunsUserCode
	if !ok || mayWrite && ex.inPreamble() { // a server that refuses a preamble skips only the first request
		o.ended = true
		return false
	}
	if o.behind == 0 {
		o.retry = req.retry
	}
	if mayWrite {
		req.retry.giveUp()
		o.retry.giveUp()
	}
	o.count, o.bytes, o.behind = o.count+1, o.bytes+int32(next.size), o.behind+1
	req.sent, req.extended, req.serial, ex.awaitingReplies = false, false, ex.server.prepared.nextSerial(), false
	c.countOverlap(p.Single.Query)
	return true
}

// planOverlap returns the plan of the next request, if that may join.
func (c *Client) planOverlap(next extent) (p plan.Plan, ok bool) {
	ex, req, s := &c.ex, &c.ex.req, &c.ex.session
	if c.req.plan.Single.Query == nil || req.followed || req.hasEffects || req.rewrite.of != 0 || ex.unproved() || s.Channels != nil ||
		req.retry == retryDue || req.interrupted != nil || req.refusal != nil || c.dismissal != nil || c.group.Paused.Load() ||
		req.overlap.count == maxOverlap || req.overlap.bytes > maxOverlapBytes || next.size > maxLookedUpInline ||
		s.Status == wire.Failed || s.Status != wire.Idle && !ex.server.unrestricted {
		return p, false
	}
	var few [6]plan.Message
	messages := ex.in.appendMessages(few[:0], next)
	if !c.classifyFromCache(messages...) {
		return p, false
	}
	level := c.consistency()
	p, unknown := plan.Make(messages, c.forPlan(level), c.group.catalog)
	st := p.Single.Bound
	switch {
	case len(unknown) > 0 || !p.Overlaps || p.AsSent,
		st != nil && (st.Name == "" || st.BySQL || ex.server.prepared.matching(s.KeyOf(st), st.Description) == nil),
		p.MayUseSequences && ex.server.sequences != 0 && ex.server.sequences != s.Sequences:
		return p, false
	}
	if ex.server.unrestricted || p.Reason != classify.Read {
		return p, ex.server.unrestricted
	}
	need := c.req.need
	if req.overlap.bytes+int32(next.size) > c.req.sharesNeed {
		need = c.requiredWrites(&p, level)
	}
	return p, c.server.pool.node.Fresh(need) && !c.server.lacksDDL()
}

// answeredAhead takes the ReadyForQuery of a request that has others behind it.
func (ex *exchange) answeredAhead() {
	req := &ex.req
	req.overlap.behind--
	if ex.ledger.Status() == wire.Idle {
		ex.server.transactionEnded = pipeline.Now()
	}
	if req.retry == retryDue {
		return
	}
	ex.out.addReady(ex.ledger.Status())
	req.overlap.answered, req.failed, req.script = int32(len(ex.out.bytes())), false, script{}
	req.retry = req.overlap.retry
	if ex.session.Statements.Settle(); req.retry.possible() {
		ex.in.forgetRequest()
	}
}
