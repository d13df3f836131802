package conf

import (
	"net/netip"
	"slices"
	"strings"
)

// An HBARule is one line of a pg_hba.conf.
type HBARule struct {
	At               Place
	Type             string // local, host, hostssl or hostnossl
	Databases, Users []HBAName
	Network          netip.Prefix // not valid for "all", or with local
	Method           Auth
	ClientCert       SSLMode // empty, verify-ca or verify-full
	IdentMap         string  // for peer and cert; empty means that the names must be the same
	LDAP             *LDAP   // nil unless Method is AuthLDAP
}

// An HBAName is a name, or a keyword unless it is quoted.
type HBAName struct {
	Text   string
	Quoted bool
}

func (n HBAName) is(keyword string) bool { return !n.Quoted && n.Text == keyword }

func (n HBAName) isGroup() bool { return !n.Quoted && strings.HasPrefix(n.Text, "+") }

// coversUser reports whether n stands for user, who is a member of roles.
func (n HBAName) coversUser(user string, roles []string) bool {
	if n.isGroup() {
		return slices.Contains(roles, n.Text[1:])
	}
	return n.is("all") || n.Text == user
}

// An Attempt is what the rules know of a login.
type Attempt struct {
	Addr           netip.Addr // not valid on a Unix socket
	TLS            bool
	Database, User string
	Physical       bool   // replication; the logical kind counts as an ordinary login
	Alias          string // another name for Database, if it has one
}

func (a Attempt) asksFor(database string) bool {
	return database == a.Database || a.Alias != "" && database == a.Alias
}

// ConsoleAlias returns the console's other name if database is one of them, or else "".
func (c *Config) ConsoleAlias(database string) string {
	other := "pgbouncer"
	if database == other {
		other = "pgtandem"
	}
	if !c.IsConsole(database) || !c.IsConsole(other) {
		return ""
	}
	return other
}

func (r *HBARule) hasUser(user string, roles ...string) bool {
	return slices.ContainsFunc(r.Users, func(n HBAName) bool { return n.coversUser(user, roles) })
}

// Matches reports whether the rule decides a, whose user is a member of roles.
func (r *HBARule) Matches(a Attempt, roles ...string) bool {
	return r.hasUser(a.User, roles...) && r.matchesConnection(a)
}

// NeedsRoles reports whether the answer of Matches depends on the roles.
func (r *HBARule) NeedsRoles(a Attempt) bool {
	return slices.ContainsFunc(r.Users, HBAName.isGroup) && !r.hasUser(a.User) && r.matchesConnection(a)
}

// matchesConnection looks at all but the rule's users.
func (r *HBARule) matchesConnection(a Attempt) bool {
	switch {
	case (r.Type == "local") == a.Addr.IsValid(), r.Type == "hostssl" && !a.TLS, r.Type == "hostnossl" && a.TLS,
		r.Network.IsValid() && !r.Network.Contains(a.Addr.Unmap().WithZone("")):
		return false
	}
	return slices.ContainsFunc(r.Databases, func(n HBAName) bool {
		switch {
		case a.Physical || n.is("replication"):
			return a.Physical && n.is("replication")
		case n.is("sameuser"):
			return a.asksFor(a.User)
		}
		return n.is("all") || a.asksFor(n.Text)
	})
}
