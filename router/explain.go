package router

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// An Explanation says where a query string would run, and why.
type Explanation struct {
	Reason classify.Reason // the primary, unless Read
	Notes  []string        // for people
}

// Explain judges sql as the first request of a new connection, against the live
// catalog, and runs none of it. Without a user, only the database's rules count.
func Explain(ctx context.Context, config *conf.Config, database, user, sql string) (Explanation, error) {
	db := config.Database(database)
	if db == nil {
		return Explanation{}, fmt.Errorf("database %q is not in the configuration", database)
	}
	s := &pipeline.Session{Database: database, User: user}
	if u := config.Users[user]; u != nil {
		s.Credential.Password = u.Password
	} else if user == "" || db.AuthUser != "" { // a look-up would yield no password to log in with
		monitor := config.Clusters[db.Cluster].Monitor
		s.User, s.Credential.Password = monitor.User, monitor.Password
	} else {
		return Explanation{}, fmt.Errorf("user %q is not in the configuration", user)
	}

	r := New(Options{Config: config, Intake: make(pipeline.Intake), Logger: slog.New(slog.DiscardHandler), Metrics: metrics.NewSet()})
	ctx, stop := r.findCluster(db.Cluster).WithConnectTimeout(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { r.Run(ctx) })

	g := r.beginLogin(s)
	rules := *db
	if u := config.Users[user]; u != nil {
		rules.Route, rules.Consistency = cmp.Or(u.Route, db.Route), cmp.Or(u.Consistency, db.Consistency)
	}
	g.Account.SetRules(&rules, nil)
	profile, err := g.Account.LogIn(ctx, "", nil, false)
	if err != nil {
		return Explanation{}, err
	}
	q := r.classifier.Classify([]byte(sql), classify.Dialect{})
	plan := func() planner {
		p := planner{scope: scope{catalog: g.catalog}, defaults: profile.Defaults, policy: db.ReplicaTransactions}
		p.run(q, nil)
		p.conclude(session.NoSettings.Route(g.rules()), wire.Idle)
		return p
	}
	learned := make(chan struct{})
	g.catalog.Learn(plan().unknown, func() { close(learned) })
	<-learned
	p := plan()
	return Explanation{p.reason, p.notes(q, g)}, nil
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
