package migrate

import (
	"slices"

	"pgtandem/conf"
)

// access is how the output lets clients in. After a lock it is the zero value.
type access struct {
	rules     []conf.HBARule         // front.auth counts as one rule for all users
	passwords map[string]conf.Secret // of the users in auth_file and in blocks
}

func newAccess(front *conf.Front) access {
	a := access{rules: front.HBA, passwords: map[string]conf.Secret{}}
	if front.HBAFile == "" {
		a.rules = []conf.HBARule{{Method: front.Auth, Users: []conf.HBAName{{Text: "all"}}}}
	}
	return a
}

func (a access) uses(method conf.Auth) bool {
	return slices.ContainsFunc(a.rules, func(r conf.HBARule) bool { return r.Method == method })
}

func (a access) knows(user string) bool {
	_, known := a.passwords[user]
	return known
}

// methodsFor returns the methods that may admit a user, from any address to any database.
func (a access) methodsFor(user string) (methods []conf.Auth) {
	names := func(n conf.HBAName) bool { return n.Text == user || n.Text == "all" && !n.Quoted || isGroup(n) }
	for _, rule := range a.rules {
		if rule.Method != conf.AuthReject && slices.ContainsFunc(rule.Users, names) && !slices.Contains(methods, rule.Method) {
			methods = append(methods, rule.Method)
		}
	}
	return methods
}

func (a access) onlyByLDAP(user string) bool {
	return slices.Equal(a.methodsFor(user), []conf.Auth{conf.AuthLDAP})
}

// looksUp reports whether some database has an auth_user.
func (im *importer) looksUp() bool {
	return slices.ContainsFunc(im.databases, func(d *database) bool { return d.looksUp })
}

// A blockKind says what a user block without a password is for.
type blockKind int

const (
	forLimits blockKind = iota
	forRouting
)

// whyNoBlock returns "" if a user may have a block without a password. A method
// that checks no password admits whoever has a block, unless the block has limits
// and the database looks the user up.
func (im *importer) whyNoBlock(user string, kind blockKind) string {
	a := im.access
	mustBeFound := kind == forLimits && !slices.ContainsFunc(im.databases, func(d *database) bool { return !d.looksUp })
	switch {
	case im.locks != nil:
		return whyLocked
	case a.knows(user):
		return ""
	case !mustBeFound && slices.ContainsFunc(a.methodsFor(user), func(m conf.Auth) bool { return !m.ChecksPassword() }):
		return "the user is in no password file, and a block would let it in without a password"
	case kind == forRouting && im.looksUp() && !a.onlyByLDAP(user):
		return "the user is in no password file, and a block with only a route would keep auth_query from finding it"
	case !im.looksUp() && !slices.Contains(a.methodsFor(user), conf.AuthLDAP):
		return "the user is in no password file, and neither auth_query nor LDAP can find it"
	}
	return ""
}

func (im *importer) warnOfLDAP() {
	if !im.access.uses(conf.AuthLDAP) {
		return
	}
	im.warn("pgtandem does not read ldap.conf, and always verifies an LDAP server's certificate. " +
		"If the system does not trust its CA, set front.ldap_ca_file to the TLS_CACERT of ldap.conf.")
	if im.pgpool.main != nil {
		im.warn("An LDAP user logs in to the servers with its LDAP password, where Pgpool-II took the one in pool_passwd. " +
			"If the two differ, put the servers' password in a user block.")
	}
}

// consoleUsers lists the console's users who have a way to log in.
func (im *importer) consoleUsers() {
	source, lookedUp := im.consoleSource(), false
	for _, key := range [][2]string{{"admin_users", "users"}, {"stats_users", "stats_users"}} {
		s := im.bouncer.main[key[0]]
		var names []string
		for _, name := range s.list("") {
			switch {
			case im.access.knows(name), im.access.onlyByLDAP(name):
			case source != nil:
				lookedUp = true
			case slices.Contains(im.access.methodsFor(name), conf.AuthLDAP) && !im.looksUp():
			default:
				im.warn("%s names %q, who is not in auth_file and is left out. "+
					"To look console users up, [pgbouncer] needs auth_user and auth_dbname.", s.label, name)
				continue
			}
			names = append(names, name)
		}
		if names != nil {
			im.admin.set(key[1], strs(names), s)
		}
	}
	if lookedUp {
		im.admin.explain("auth_database", str(source.name), "The block whose auth_query finds the console's users.")
	}
}

// consoleSource returns a database that looks users up as PgBouncer's console did, or nil.
// That is with the settings of [pgbouncer] alone, on the servers of its auth_dbname.
func (im *importer) consoleSource() *database {
	s := im.bouncer.main
	if s["auth_user"].orNil() == nil || s["auth_dbname"].orNil() == nil {
		return nil
	}
	home := im.databaseFor(s["auth_dbname"].value)
	if home == nil {
		return nil
	}
	for _, d := range slices.Concat([]*database{home}, im.databases) {
		overrides := func(key string) bool { return d.params[key] != nil && d.params[key].value != s[key].text("") }
		if d.cluster == home.cluster && d.looksUp && !slices.ContainsFunc([]string{"auth_user", "auth_query", "auth_dbname"}, overrides) {
			return d
		}
	}
	return nil
}

// databaseFor returns the block that serves a name, or nil.
func (im *importer) databaseFor(name string) *database {
	for _, want := range []string{name, "*"} {
		if i := slices.IndexFunc(im.databases, func(d *database) bool { return d.name == want }); i >= 0 {
			return im.databases[i]
		}
	}
	return nil
}
