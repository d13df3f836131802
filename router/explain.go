package router

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/login"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// An Explanation says where a query string would run, and why.
type Explanation struct {
	Reason   classify.Reason // the primary, unless Read
	ReadOnly bool            // it runs on a replica whatever it does
	Notes    []string        // for people
}

// Explain judges sql as the first request of a new connection, against the live
// catalog, and runs none of it. Without a user, only the database's rules count.
func Explain(ctx context.Context, config *conf.Config, database, user, sql string) (Explanation, error) {
	db := config.Database(database)
	if db == nil {
		return Explanation{}, fmt.Errorf("database %q is not in the configuration", database)
	}
	s := &pipeline.Session{Database: database, User: user}
	looksUp := db.AuthUser != "" || config.UsesLDAP()
	if u := config.Users[user]; u != nil && (!looksUp || !config.Logins().OnlyLimits(user)) {
		s.Credential.Password = u.Password
	} else if user == "" || looksUp { // a look-up would yield no password to log in with
		monitor := config.Clusters[db.Cluster].Monitor
		s.User, s.Credential = monitor.User, pipeline.MonitorCredential(monitor)
	} else {
		return Explanation{}, fmt.Errorf("user %q is not in the configuration", user)
	}

	r := New(Options{Config: config, Intake: make(pipeline.Intake), Logger: slog.New(slog.DiscardHandler), Metrics: metrics.NewSet(), servesNobody: true})
	ctx, stop := r.findCluster(db.Cluster).WithConnectTimeout(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { r.Run(ctx) })

	g := r.beginLogin(s)
	g.Account.SetRules(db, config.Users[user])
	profile, err := g.Account.LogIn(ctx, user, nil, false)
	if err != nil {
		return Explanation{}, err
	}
	if g.Account.ReadOnly || config.Users[user] != nil && config.Users[user].Route == conf.RouteReplica {
		return Explanation{ReadOnly: true, Notes: []string{"A replica refuses what writes, with 25006."}}, nil
	}
	return r.explain(g.Account, session.New(profile, nil), sql), nil
}

// explain plans sql as a Query of a client with that state.
func (r *Router) explain(account *login.Account, state session.State, sql string) Explanation {
	data := wire.Append(nil, &pgproto3.Query{String: sql})
	j := &plan.Judgement{Query: r.classifier.Classify([]byte(sql), state.Dialect)}
	request := []plan.Message{{Message: wire.Message{Kind: wire.Query, Size: len(data), Data: data}, Judgement: j}}
	client := plan.Client{Session: &state, User: account.User, Rules: account.Rules()}
	cat := account.Database.Catalog
	_, unknown := plan.Make(request, client, cat)
	learned := make(chan struct{})
	if cat.Learn(unknown, func() { close(learned) }) {
		<-learned
	}
	p, _ := plan.Make(request, client, cat)
	var causes []catalog.Cause
	for i := range j.Query.Statements {
		causes = append(causes, cat.Causes(plan.ScopeOf(&state, account.User), &j.Query.Statements[i])...)
	}
	return Explanation{Reason: p.Reason, Notes: append(notesOnCauses(p.Reason, causes), notesOn(&p, j, state.Settings.Consistency(account.Rules()))...)}
}

func notesOnCauses(reason classify.Reason, causes []catalog.Cause) (notes []string) {
	for _, c := range causes {
		if c.Reason == reason && reason != classify.Read {
			notes = append(notes, "It needs the primary because of: "+c.Path+".")
		}
		if session.PinsFor(c.Flags) != 0 {
			notes = append(notes, "This can leave state that pins the client: "+c.Path+".")
		} else if c.Flags&classify.Unproved != 0 {
			notes = append(notes, "This cannot be read: "+c.Path+".")
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

func notesOn(p *plan.Plan, j *plan.Judgement, level conf.Consistency) (notes []string) {
	if p.Reason == classify.Read && p.ReadsData {
		if !p.NeedsFresh {
			level = conf.ConsistencyEventual
		}
		notes = append(notes, fmt.Sprintf("The primary takes it while no replica is fresh enough for consistency %q.", level))
	}
	var effects classify.Effects
	for i := range j.Query.Statements {
		v := j.Verdict(i, nil)
		effects.Add(v.Effects)
		if len(j.Query.Statements) > 1 {
			notes = append(notes, fmt.Sprintf("Statement %d by itself: %s.", i+1, v.Reason))
		}
	}
	if len(effects.Settings) > 0 {
		notes = append(notes, "These settings are read back and follow the client: "+strings.Join(effects.Settings, ", ")+".")
	}
	if effects.Flags&classify.Unproved != 0 {
		notes = append(notes, "It may run code that pgtandem cannot read, so pgtandem checks the server connection for session state afterwards.")
	}
	for label := range session.PinsFor(effects.Flags).Labels() {
		notes = append(notes, "It may pin the client to its server: "+label+".")
	}
	return notes
}
