package migrate

import (
	"cmp"
	"slices"

	"pgtandem/conf"
)

// A login is a candidate for a cluster's monitor.
type login struct {
	user, database                     string
	password                           conf.Secret
	userFrom, passwordFrom, dbnameFrom *setting
}

func (im *importer) monitor(c *cluster, databases []*database) {
	b := c.child("monitor")
	b.note = "The login that watches the nodes. Grant it pg_monitor."
	l := im.pgpoolMonitor(c)
	borrowed := l.user == ""
	if borrowed {
		l = im.borrowedMonitor(databases)
		if l.user == "" {
			b.explain("user", env("PGTANDEM_MONITOR_USER", "pgtandem_monitor"), "PLACEHOLDER: create this role, or name another.")
			im.warn("The files hold no login for the monitor of cluster %q, and nothing is served without one. "+
				"Create the role pgtandem_monitor IN ROLE pg_monitor, and set PGTANDEM_MONITOR_PASSWORD.", c.name)
		} else {
			im.warn("The monitor of cluster %q borrows the login %q. Grant it pg_monitor, or give the monitor a role of its own.", c.name, l.user)
		}
	}
	if l.user != "" {
		b.set("user", str(l.user), l.userFrom)
	}
	switch {
	case l.password != "" && l.password == im.access.passwords[l.user]: // a copy would miss a change
		b.note += " Its password is that of the user with its name."
	case l.password != "":
		b.set("password", str(string(l.password)), l.passwordFrom)
		if borrowed {
			im.warn("The monitor of cluster %q has a copy of the password of %q. When that password changes, change the copy too.", c.name, l.user)
		}
	default:
		b.set("password", env("PGTANDEM_MONITOR_PASSWORD", ""))
		if l.user != "" {
			im.warn("The files hold no usable password for the monitor %q. If the servers ask for one, set PGTANDEM_MONITOR_PASSWORD.", l.user)
		}
	}
	if l.database != "" {
		b.set("database", str(l.database), l.dbnameFrom)
	}
	if s := im.pgpool.main["health_check_timeout"]; c.pgpool && im.duration(s, "s", 0) > 0 {
		im.timeout(b, "timeout", s)
	}
}

// pgpoolMonitor prefers the login that measured lag, which has the privileges.
func (im *importer) pgpoolMonitor(c *cluster) (best login) {
	s := im.pgpool.main
	for _, check := range []string{"sr_check", "health_check"} {
		l := login{userFrom: s[check+"_user"], passwordFrom: s[check+"_password"].orNil(), dbnameFrom: s[check+"_database"]}
		l.user, l.database = l.userFrom.text(""), l.dbnameFrom.text("")
		if !c.pgpool || l.user == "" || l.user == "nobody" { // the samples' stand-in for no user
			continue
		}
		if l.password, _ = pgpoolPassword(l.passwordFrom.text("")); !opensServers(l.password) {
			l.passwordFrom.decide(unsupported, whyAES)
			l.password, l.passwordFrom = im.serverPassword(l.user), im.poolPasswd.lines[l.user]
		}
		if best.user == "" || best.password == "" && l.password != "" && best.user == l.user {
			best = l
		}
	}
	return best
}

// borrowedMonitor picks a login that already reaches one of the databases.
func (im *importer) borrowedMonitor(databases []*database) login {
	s := im.bouncer.main
	var lookups, fixed, clients []login
	for _, d := range databases {
		dbname := d.dbname
		if dbname == "*" || d.params == nil {
			dbname = ""
		}
		if user := cmp.Or(d.params["auth_user"], s["auth_user"]).text(""); user != "" {
			lookups = append(lookups, login{user: user, database: cmp.Or(im.authDatabase(d), dbname), password: im.serverPassword(user)})
		}
		if user := d.params["user"].text(""); user != "" {
			l := login{user: user, database: dbname, password: conf.Secret(d.params["password"].text(""))}
			if !opensServers(l.password) {
				l.password = im.serverPassword(user)
			}
			fixed = append(fixed, l)
		} else if clients == nil {
			// A console user may be no role at all, and a database's namesake most likely owns it.
			console := append(s["admin_users"].list(""), s["stats_users"].list("")...)
			names := append(im.userlist.names(), im.poolPasswd.names()...)
			for _, user := range slices.Concat([]string{dbname}, slices.DeleteFunc(slices.Clone(names), func(n string) bool { return slices.Contains(console, n) }), names) {
				if password := im.serverPassword(user); password != "" {
					clients = append(clients, login{user: user, database: dbname, password: password})
					break
				}
			}
		}
	}
	// Without a password, a fixed or look-up user must be one that the servers trust.
	candidates := slices.Concat(lookups, fixed, clients, []login{{}})
	return candidates[max(0, slices.IndexFunc(candidates, func(l login) bool { return l.password != "" }))]
}
