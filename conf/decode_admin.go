package conf

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"strings"
)

func decodeAdmin(b *block, c *Config) Admin {
	a := Admin{
		Listen:       b.text("listen", ""),
		Users:        b.list("users"),
		StatsUsers:   b.list("stats_users"),
		AuthDatabase: b.text("auth_database", ""),
		Name:         b.text("name", ""),
		Profiling:    b.flag("profiling"),
		HTTPUser:     b.text("http_user", ""),
		HTTPPassword: Secret(b.text("http_password", "")),
	}
	if a.Listen != "" {
		a.Listen = b.tcpListener("listen", a.Listen, "127.0.0.1:9432", c.Front.Listen)
	}
	if pair := (tlsFiles{b: b, cert: b.text("cert_file", ""), key: b.text("key_file", "")}).certificates(); pair != nil {
		a.TLS = &tls.Config{Certificates: pair, MinVersion: tls.VersionTLS12}
	}
	if _, written := b.eval("http_password"); a.HTTPUser == "" && written {
		b.fail("http_user", "is required with http_password")
	} else if a.HTTPUser != "" && a.HTTPPassword == "" {
		b.fail("http_password", "is missing or empty, but http_user is set")
	} else if strings.Contains(a.HTTPUser, ":") {
		b.fail("http_user", "has a colon, which HTTP's Basic login cannot carry")
	}
	if a.AuthDatabase != "" && c.Databases[a.AuthDatabase] == nil {
		b.fail("auth_database", "is no database block; %s", suggest(a.AuthDatabase, slices.Sorted(maps.Keys(c.Databases))))
	}
	a.Source = c.consoleSource(a.AuthDatabase)
	for key, names := range map[string][]string{"users": a.Users, "stats_users": a.StatsUsers} {
		for _, name := range names {
			switch {
			case c.Users[name] != nil || c.UsesLDAP() || a.Source.AuthUser != "":
			case c.UsesAuthQuery():
				b.fail(key, "lists %s, who must be looked up; set auth_database to the database block whose auth_user does that", b.quote(key, name))
			default:
				b.fail(key, "lists %s, who has no user block and is not in auth_file; add the user, or correct the name", b.quote(key, name))
			}
		}
	}
	return a
}

// consoleSource takes the look-up of the named block, or else the one that all blocks with an auth_user agree on.
// It never runs in a client's database, whose owner could otherwise choose the operators' passwords.
func (c *Config) consoleSource(block string) ConsoleSource {
	var sources []ConsoleSource
	for name, db := range c.Databases {
		if cluster := c.Clusters[db.Cluster]; cluster != nil && (name == block || block == "" && db.AuthUser != "") {
			sources = append(sources, ConsoleSource{db.Cluster, cmp.Or(db.AuthDatabase, cluster.Monitor.Database), db.AuthUser, db.AuthQuery})
		}
	}
	if sources = slices.Compact(sources); len(sources) == 1 {
		return sources[0]
	}
	return ConsoleSource{Cluster: c.OnlyCluster()}
}
