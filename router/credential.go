package router

import (
	"cmp"

	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
	"pgtandem/router/session"
)

// serverLogin returns whom the group's new connections log in as.
func (g *group) serverLogin() identity {
	rules := g.config()
	configured := pipeline.Credential{Password: cmp.Or(rules.ServerPassword, g.cluster.router.config().Password(g.user))}
	if rules.ServerUser != "" || isComplete(configured) { // a fixed user owes nothing to its clients
		return identity{g.user, configured}
	}
	return identity{g.user, *g.proven.Load()}
}

// offer keeps a client's credential, unless the group has a later one or this one
// lacks its key. A verifier and its key are only ever replaced together. The
// router's mutex must be held.
func (g *group) offer(c pipeline.Credential) {
	if old := g.proven.Load(); old == nil || !isComplete(*old) || isComplete(c) && !c.ReadAt.Before(old.ReadAt) {
		g.proven.Store(&c)
	}
}

// isComplete reports whether c can answer a server that asks for a password.
func isComplete(c pipeline.Credential) bool {
	if c.ClientKey != "" {
		return true
	}
	_, isVerifier := secret.ParseVerifier(c.Password)
	return c.Password != "" && !isVerifier
}

// overridesOf returns a user's own rules as startup settings, if the group is
// shared among users and so cannot hold them.
func (g *group) overridesOf(name string) (list []pipeline.Setting) {
	if g.config().ServerUser == "" {
		return nil
	}
	if user := g.cluster.router.config().Users[name]; user != nil {
		list = withSetting(list, session.RouteSetting, string(user.Route), user.Route != "")
		list = withSetting(list, session.ConsistencySetting, string(user.Consistency), user.Consistency != "")
	}
	return list
}
