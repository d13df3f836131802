package relay

import (
	"fmt"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// Explain plans sql as the first request of a new client.
func (g *Group) Explain(profile *session.Profile, sql string) (classify.Reason, []string) {
	q := g.Cluster.env.Classifier.Classify([]byte(sql), classify.Dialect{})
	plan := func() planner {
		p := planner{scope: scope{catalog: g.catalog}, defaults: profile.Defaults, policy: g.rules().ReplicaTransactions}
		p.run(q, nil)
		p.conclude(session.NoSettings.Route(g.rules()), wire.Idle)
		return p
	}
	learned := make(chan struct{})
	g.catalog.Learn(plan().unknown, func() { close(learned) })
	<-learned
	p := plan()
	return p.reason, p.notes(q, g)
}

func (p *planner) notes(q *classify.Query, g *Group) (notes []string) {
	if p.reason == classify.Read && p.readsData {
		level := g.rules().Consistency
		if !p.needsFresh {
			level = conf.ConsistencyEventual
		}
		notes = append(notes, fmt.Sprintf("The primary takes it while no replica is fresh enough for consistency %q.", level))
	}
	var effects classify.Effects
	for i := range q.Statements {
		v := p.judge(q, i, &p.unknown)
		if effects.Add(v.Effects); len(q.Statements) > 1 {
			notes = append(notes, fmt.Sprintf("Statement %d by itself: %s.", i+1, v.Reason))
		}
	}
	if len(effects.Settings) > 0 {
		notes = append(notes, "These settings are read back and follow the client: "+strings.Join(effects.Settings, ", ")+".")
	}
	for _, kind := range pinKinds {
		if effects.Flags&kind.effect != 0 {
			notes = append(notes, "It may pin the client to its server: "+kind.label+".")
		}
	}
	return notes
}
