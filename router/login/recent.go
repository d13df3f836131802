package login

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/cluster"
)

// This file has the two look-ups that must work while the servers are down: the
// passwords of the console's users, and the roles that a user is a member of.

const (
	// rolesLife is how long a user's roles are used without asking again.
	rolesLife = time.Second
	// While no server answers, an earlier answer stands in for standInLife, or
	// for consoleStandInLife if its user may open the console.
	standInLife        = 10 * time.Minute
	consoleStandInLife = 24 * time.Hour
	// standInAfter is how long a server may take before an earlier answer stands in.
	standInAfter = 2 * time.Second
	// consoleRefresh is the time between look-ups of the console's users, who may never log in before an outage.
	consoleRefresh = time.Minute
	// consolePoll is the time between looks for a reload or a first server.
	consolePoll = 250 * time.Millisecond
)

// rolesQuery has the form of an auth_query, and always returns a row. In place of a password it has the
// names in hex, with commas between them. As in pg_hba.conf, a superuser is no member unless it was made one.
const rolesQuery = `WITH RECURSIVE reached(id) AS (
		SELECT oid FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) $1::pg_catalog.text::pg_catalog.name
		UNION SELECT roleid FROM pg_catalog.pg_auth_members JOIN reached ON member OPERATOR(pg_catalog.=) id)
	SELECT $1::pg_catalog.text, pg_catalog.string_agg(pg_catalog.encode(pg_catalog.textsend(rolname::pg_catalog.text), 'hex'), ',')
	FROM pg_catalog.pg_roles JOIN reached ON oid OPERATOR(pg_catalog.=) id`

var errRoles = wire.Errorf("08004", "pgtandem could not look up the user's roles, which its hba_file needs").WithHint(cluster.SeeLog)

type recentKey struct {
	from lookupSource
	user string
}

// LookUpForConsole implements pipeline.Directory.
func (d *Directory) LookUpForConsole(ctx context.Context, source conf.ConsoleSource, user string) (pipeline.Credential, error) {
	cl := d.o.Cluster(source.Cluster)
	if cl == nil {
		return pipeline.Credential{}, fmt.Errorf("%w: cluster %q is being reloaded", errLookup, source.Cluster)
	}
	from := lookupSource{cluster: cl, database: source.Database, user: source.AuthUser, query: source.AuthQuery}
	found, err := d.askOrRecall(ctx, recentKey{from, user}, 0)
	found.ForConsole = true
	return found, from.explain(err)
}

// Roles implements pipeline.Directory.
func (d *Directory) Roles(ctx context.Context, clusterName, user string) (roles []string, err error) {
	cl := d.o.Cluster(clusterName)
	if cl == nil {
		return nil, fmt.Errorf("%w: cluster %q is being reloaded", errRoles, clusterName)
	}
	from := lookupSource{cluster: cl, database: cl.Config().Monitor.Database, query: rolesQuery}
	found, err := d.askOrRecall(ctx, recentKey{from, user}, rolesLife)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errRoles, err)
	}
	for encoded := range strings.FieldsFuncSeq(string(found.Password), func(r rune) bool { return r == ',' }) {
		name, err := hex.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errRoles, err)
		}
		roles = append(roles, string(name))
	}
	return roles, nil
}

// askOrRecall asks a server unless the last answer is younger than life. If no server
// answers, a recent answer stands in. A server's refusal is an answer.
func (d *Directory) askOrRecall(ctx context.Context, key recentKey, life time.Duration) (pipeline.Credential, error) {
	config := d.o.Config()
	d.mu.Lock()
	last := d.recent[key]
	d.mu.Unlock()
	limit := config.Front.QueueTimeout
	known := last.LookedUp && !tooOld(config, key.user, last)
	if known {
		if time.Since(last.ReadAt) < life || key.from.cluster.AnyNode() == nil {
			return last, nil
		}
		limit = standInAfter
	}
	ctx, cancel := pipeline.WithTimeout(ctx, limit)
	defer cancel()
	found, err := d.askPatiently(ctx, key.from, key.user)
	switch {
	case !isAnswer(err) && known:
		return last, nil
	case err == nil:
		d.remember(config, key, found)
	case isAnswer(err): // an empty answer keeps a slower look-up from bringing the user back
		d.remember(config, key, pipeline.Credential{ReadAt: time.Now()})
	}
	return found, err
}

// remember keeps the latest answer. It ignores names that neither a server nor the configuration knows, since anyone can send them.
func (d *Directory) remember(config *conf.Config, key recentKey, answer pipeline.Credential) {
	d.mu.Lock()
	defer d.mu.Unlock()
	last, had := d.recent[key]
	if answer.ReadAt.After(last.ReadAt) && (had || answer.Password != "" || config.Users[key.user] != nil || config.Admin.Admits(key.user)) {
		d.recent[key] = answer
	}
}

func isAnswer(err error) bool {
	return err == nil || errors.Is(err, pipeline.ErrNoSuchUser) || cluster.Refusal(err) != nil
}

func tooOld(config *conf.Config, user string, answer pipeline.Credential) bool {
	age := time.Since(answer.ReadAt)
	return age > consoleStandInLife || age > standInLife && !config.Admin.Admits(user)
}

// keepRecent looks the console's users up ahead of their logins, and drops old answers, until ctx ends.
func (d *Directory) keepRecent(ctx context.Context) {
	var done *conf.Config
	var doneAt time.Time
	for pipeline.Sleep(ctx, consolePoll) {
		config := d.o.Config()
		if config == done && time.Since(doneAt) < consoleRefresh {
			continue
		}
		d.mu.Lock()
		maps.DeleteFunc(d.recent, func(key recentKey, answer pipeline.Credential) bool { return tooOld(config, key.user, answer) })
		d.mu.Unlock()
		if cl := d.o.Cluster(config.Admin.Source.Cluster); cl == nil || cl.AnyNode() != nil {
			d.lookUpConsoleUsers(ctx, config)
			done, doneAt = config, time.Now()
		}
	}
}

// lookUpConsoleUsers ignores errors, which a login meets again and logs.
func (d *Directory) lookUpConsoleUsers(ctx context.Context, config *conf.Config) {
	source, logins := config.Admin.Source, config.Logins()
	for _, user := range slices.Concat(config.Admin.Users, config.Admin.StatsUsers) {
		if source.AuthUser != "" && !logins.Defines(user) {
			_, _ = d.LookUpForConsole(ctx, source, user)
		}
		if logins.HasGroups() {
			_, _ = d.Roles(ctx, source.Cluster, user)
		}
	}
}
