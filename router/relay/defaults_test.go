package relay

import (
	"context"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/router/classify"
	"pgtandem/router/cluster"
	"pgtandem/router/session"
	"pgtandem/router/topology"
)

// giveDefaults has new connections to each node begin with other defaults than clients do.
func (r *rig) giveDefaults(byNode map[string]session.Defaults) {
	r.group.connect = func(ctx context.Context, n *cluster.Node, role topology.Role) (serverLink, error) {
		l, err := r.openServer(ctx, n, role)
		l.origin.Defaults = byNode[n.Config().Name]
		return l, err
	}
}

func TestARequestIsPlannedAgainWithItsServersDefaults(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		serializable := session.Defaults{Isolation: classify.Serializable, SearchPath: "new"}
		r.giveDefaults(map[string]session.Defaults{"a": serializable, "b": serializable})
		c := r.connect()
		c.query("SELECT a FROM t")
		r.server(2, "a").answer(c, "SELECT a FROM t", "SELECT 0", 'I')
		testkit.MustEqual(r.t, "the client's defaults", c.client.ex.session.Defaults(), serializable)
	})
}

func TestServersThatDisagreeDoNotPassARequestBackAndForth(t *testing.T) {
	scripted(t, withReplica, func(r *rig) {
		r.giveDefaults(map[string]session.Defaults{"a": {Isolation: classify.ReadCommitted}, "b": {Isolation: classify.Serializable}})
		c := r.connect()
		c.query("SELECT a FROM t")
		r.server(2, "a").answer(c, "SELECT a FROM t", "SELECT 0", 'I')
	})
}

func TestAChangeOfRolesOutdatesLoginsAtOnce(t *testing.T) {
	scripted(t, setup{}, func(r *rig) {
		before := r.group.Cluster.Changes.Logins()
		r.group.rolesChanged()
		testkit.MustEqual(r.t, "changes", r.group.Cluster.Changes.Logins(), before+1)
	})
}
