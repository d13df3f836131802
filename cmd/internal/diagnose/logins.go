package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// A kind is the configuration's word for who logs in.
type kind string

const (
	kindUser       kind = "user"
	kindServerUser kind = "server_user"
	kindAuthUser   kind = "auth_user"
)

// A login is tried on every node that answers.
type login struct {
	account
	kind     kind
	query    string             // an auth_user's
	settings []pipeline.Setting // that the database blocks give its clients
	guessed  bool               // nothing says that this user is meant for this database
	faults   []*fault           // by node
}

// planLogins lists the logins that the configuration names, and then pairs
// users with databases so that each has a turn before any has a second.
func (s *survey) planLogins() {
	settings := map[string][]pipeline.Setting{} // by the database's name on the servers
	add := func(l login) {
		l.settings = settings[l.database]
		switch {
		case len(s.logins) == MaxLogins:
			s.omitted++
		case !slices.ContainsFunc(s.logins, func(o *login) bool { return o.account == l.account && o.kind == l.kind && o.query == l.query }):
			s.logins = append(s.logins, &l)
		}
	}
	var open []string // databases that clients enter under their own names
	for _, key := range slices.Sorted(maps.Keys(s.cfg.Databases)) {
		db := s.cfg.Databases[key]
		if db.Cluster != s.cluster.Name {
			continue
		}
		names, guessed := s.serverNames(db)
		for _, name := range names {
			for _, setting := range slices.Sorted(maps.Keys(db.Settings)) {
				settings[name] = append(settings[name], pipeline.Setting{Name: setting, Value: db.Settings[setting]})
			}
			if db.AuthUser != "" {
				a := account{db.AuthUser, cmp.Or(db.AuthDatabase, name), pipeline.UserCredential(s.cfg, db.AuthUser)}
				add(login{account: a, kind: kindAuthUser, query: db.AuthQuery, guessed: guessed && db.AuthDatabase == ""})
			}
			if db.ServerUser != "" {
				a := account{db.ServerUser, name, pipeline.ServerUserCredential(s.cfg, db)}
				add(login{account: a, kind: kindServerUser, guessed: guessed})
			} else if !slices.Contains(open, name) {
				open = append(open, name)
			}
		}
	}

	users := slices.Sorted(maps.Keys(s.cfg.Users))
	pairs := len(users) * len(open)
	planned := min(pairs, MaxLogins-len(s.logins))
	s.omitted += pairs - planned
	for i := range planned {
		u, round := i%len(users), i/len(users)
		// The stride visits every database for each user, and all of them early.
		offset := u * ((len(open) + len(users) - 1) / len(users))
		add(login{account: account{users[u], open[(offset+round)%len(open)], pipeline.UserCredential(s.cfg, users[u])}, kind: kindUser, guessed: true})
	}
	slices.SortStableFunc(s.logins, func(a, b *login) int {
		return cmp.Or(cmp.Compare(a.user, b.user), cmp.Compare(a.database, b.database))
	})
}

// serverNames returns the servers' databases that db leads to.
func (s *survey) serverNames(db *conf.Database) (names []string, guessed bool) {
	switch {
	case db.ServerName != "":
		return []string{db.ServerName}, false
	case db.Name != "*":
		return []string{db.Name}, false
	}
	for _, n := range s.nodes {
		if n.databases != nil {
			return slices.DeleteFunc(slices.Clone(n.databases), func(name string) bool {
				return s.cfg.Database(name) != db || s.cfg.IsConsole(name)
			}), true
		}
	}
	return []string{s.cluster.Monitor.Database}, true
}

func (s *survey) tryLogins(ctx context.Context) {
	for _, l := range s.logins {
		l.faults = make([]*fault, len(s.nodes))
	}
	var group sync.WaitGroup
	for i, n := range s.nodes {
		for worker := range connectionsPerNode {
			group.Go(func() {
				for k := worker; k < len(s.logins); k += connectionsPerNode {
					s.logins[k].faults[i] = s.try(ctx, s.logins[k], n)
				}
			})
		}
	}
	group.Wait()
}

func (s *survey) try(ctx context.Context, l *login, n *node) *fault {
	switch {
	case n.fault != nil && n.fault.cause == causeNode:
		return &fault{causeUntried, "not tried until the node is fixed"}
	case n.lacksRole(l.user):
		return &fault{causeNoRole, "the role does not exist; run CREATE ROLE " + wire.Identifier(l.user) + " LOGIN on the primary"}
	case n.expired == nil && l.kind == kindUser && s.cfg.Admin.Admits(l.user):
		return &fault{causeUntried, "not tried until the monitor can tell whether this console user has a role"}
	case l.kind == kindUser && l.credential == pipeline.Credential{} && (s.cfg.UsesAuthQuery() || s.cfg.UsesLDAP()):
		return &fault{causeUntried, "not tried, because its password comes from auth_query or from an LDAP client"}
	}
	err := s.visit(ctx, n, l.account, l.use)
	if err != nil && ctx.Err() != nil {
		return &fault{causeNode, "not tried, because time ran out; find what makes logins slow"}
	}
	return explain(err, l.account, n)
}

// use does what pgtandem does first on a connection of this login.
func (l *login) use(ctx context.Context, server *link.Link) error {
	if l.kind == kindAuthUser {
		return l.lookUp(ctx, server)
	}
	_, err := server.Query(ctx, topology.VetSQL)
	if e, ok := errors.AsType[*wire.Error](err); ok && e.Code == "42501" {
		return &fault{causeLogin, e.Message + ", which each new connection calls; grant EXECUTE on it in this database to " + wire.Identifier(l.user)}
	}
	for _, s := range l.settings {
		if err != nil {
			break
		}
		_, err = server.Query(ctx, "SELECT pg_catalog.set_config("+wire.Literal(s.Name)+", "+wire.Literal(s.Value)+", true)")
		if e, ok := errors.AsType[*wire.Error](err); ok {
			return &fault{causeLogin, e.Message + "; correct the settings in the database block"}
		}
	}
	return err
}

// lookUp runs an auth_user's query for that user's own name.
func (l *login) lookUp(ctx context.Context, server *link.Link) error {
	conn, err := server.PgConn()
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	result := conn.ExecParams(ctx, l.query, [][]byte{[]byte(l.user)}, nil, nil, nil)
	columns := len(result.FieldDescriptions())
	_, err = result.Close()
	e, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case refused && (strings.HasPrefix(e.Code, "42") || e.Code == "3F000" || e.Code == "08P01"):
		return &fault{causeAccess, "auth_query fails: " + e.Message + "; correct the query, which takes the name as $1, or grant what it needs"}
	case refused: // the message may quote a password that the query has read
		return &fault{causeLogin, "auth_query fails with SQLSTATE " + e.Code + "; see the server's log"}
	case err == nil && columns < 2:
		return &fault{causeLogin, "auth_query must return a name and a password"}
	}
	return err
}

// passed reports whether nothing is known against the login on some node.
func (l *login) passed() bool {
	return slices.ContainsFunc(l.faults, func(f *fault) bool { return f == nil || f.cause == causeVerifier })
}

// An actor is a user name together with the way in which the configuration uses it.
type actor struct {
	kind kind
	user string
}

// placedUsers returns the users who can log in to some database, or may be able to.
// It is no mistake if they are kept out of the other databases.
func placedUsers(surveys []*survey) map[actor]bool {
	placed := map[actor]bool{}
	for _, s := range surveys {
		anyone := false
		for _, l := range s.logins {
			anyone = anyone || l.kind == kindServerUser
			if l.passed() || s.omitted > 0 && l.faults[0].cause != causeNoRole {
				placed[actor{l.kind, l.user}] = true
			}
		}
		if anyone { // a server_user lets in users who have no role
			for user := range s.cfg.Users {
				placed[actor{kindUser, user}] = true
			}
		}
	}
	return placed
}

// judgeLogins gives a login one line for all the nodes where it fared alike.
func (s *survey) judgeLogins(placed map[actor]bool) []Finding {
	var findings []Finding
	for _, l := range s.logins {
		var outcomes []Finding
		nodes := map[Finding][]string{}
		for i, f := range l.faults {
			level, text := s.judgeLogin(l, f, l.guessed && !l.passed() && placed[actor{l.kind, l.user}])
			outcome := Finding{Level: level, Text: text}
			if nodes[outcome] == nil {
				outcomes = append(outcomes, outcome)
			}
			nodes[outcome] = append(nodes[outcome], s.nodes[i].Name)
		}
		for _, f := range outcomes {
			where := fmt.Sprintf(" in database %q", l.database)
			if f.Text == consoleOnly {
				where = ""
			}
			f.Subject = fmt.Sprintf("%s %q%s on %s/%s", l.kind, l.user, where, s.cluster.Name, strings.Join(nodes[f], ","))
			if f.Text != consoleOnly || !slices.Contains(findings, f) {
				findings = append(findings, f)
			}
		}
	}
	if s.omitted > 0 {
		findings = append(findings, Finding{Note, "cluster " + s.cluster.Name,
			fmt.Sprintf("%d more pairs of user and database were not tried; the limit is %d", s.omitted, MaxLogins)})
	}
	return findings
}

const consoleOnly = "has no role, so it can use only the console"

func (s *survey) judgeLogin(l *login, f *fault, mayBeKeptOut bool) (Level, string) {
	switch {
	case f == nil && l.kind == kindAuthUser:
		return OK, "logs in, and auth_query runs"
	case f == nil:
		return OK, "logs in"
	case f.cause == causeUntried:
		return Note, f.text
	case f.cause == causeVerifier && l.kind == kindUser:
		return Note, "the SCRAM verifier has the server's salt; only a client that uses SCRAM can try it further"
	case f.cause == causeNoRole && l.kind == kindUser && s.cfg.Admin.Admits(l.user):
		return OK, consoleOnly
	case (f.cause == causeAccess || f.cause == causeNoRole) && mayBeKeptOut:
		return Note, "if it is meant to use this database: " + f.text
	}
	return Fix, f.text
}
