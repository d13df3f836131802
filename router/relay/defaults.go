package relay

import (
	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// This file keeps what is assumed of a server's defaults true to the connection.

// followDefaults gives the client the defaults of a server that is offered to it,
// and reports whether its request can run there as planned. Otherwise the next step
// plans it again. Should the next server differ too, the request goes to the primary,
// which can run it without a plan.
func (c *Client) followDefaults(s *server) bool {
	if !c.ex.session.FollowServer(&s.origin.Defaults, s.origin.Given) {
		return true
	}
	switch tried := &c.req.attempts; {
	case !tried.replanned:
		tried.replanned, tried.single = true, true
	case s.state.unrestricted:
		c.req.plan.Repeatable, c.req.plan.MayUseSequences, c.req.outsideBlock = false, true, false
		return true
	default:
		tried.primary = classify.Retried
	}
	c.req.progress = measured
	return false
}

// defaultsInDoubt reports whether the defaults of s may no longer be those that it
// was opened with. A reload does not reach those of a replica's connection.
func (s *server) defaultsInDoubt() bool {
	return s.origin.LoginTrigger || s.reloaded()
}

func (s *server) reloaded() bool {
	return s.state.primary && s.pool.group.Account.ReloadedSince(&s.origin)
}

// worn reports whether s should make way for a new connection. Being overage is no
// reason while the server refuses new ones, since the connected clients need it.
func (s *server) worn(overage bool) bool {
	account := s.pool.group.Account
	return overage && !account.LockedOut() || account.Outdated(&s.origin)
}

// ran takes a client's statement that has completed. A reset also undoes what a
// login trigger has set, so the connection is then of no use to anyone else.
func (s *serverState) ran(st *classify.Statement) {
	if st.Kind == classify.Commit || st.Kind == classify.Rollback {
		s.transactionEnded = pipeline.Now()
	}
	if s.loginTrigger && (st.Kind == classify.Reset || st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll) {
		s.doubted = true
	}
}
