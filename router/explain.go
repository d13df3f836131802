package router

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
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
	reason, notes := g.Explain(profile, sql)
	return Explanation{reason, notes}, nil
}
