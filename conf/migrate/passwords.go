package migrate

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"pgtandem/conf"
	"pgtandem/pipeline/secret"
)

// A passwordFile is a userlist.txt or a pool_passwd.
type passwordFile struct {
	path      string
	passwords map[string]conf.Secret // those that pgtandem can use
	lines     section                // pool_passwd's, by user, usable or not
	intact    bool                   // front.auth_file can name it
}

func (f passwordFile) names() []string { return slices.Sorted(maps.Keys(f.passwords)) }

func (im *importer) readPasswords() {
	if s := im.bouncer.main["auth_file"].orNil(); s != nil {
		f := &im.userlist
		f.path = locate(im.bouncer.dir, s.value)
		var err error
		f.passwords, err = conf.ReadUserList(f.path)
		if f.intact = err == nil; !f.intact {
			s.decide(unsupported, "the file cannot be used as it is")
			im.warn("auth_file is not used, and only the %d users that could be read from it can log in: %s. Then import again.", len(f.passwords), firstMistakes(err))
		}
	}
	if s := im.pgpool.main["pool_passwd"]; im.pgpool.main != nil && s.text("pool_passwd") != "" {
		im.readPoolPasswd(under(im.pgpool.dir, s.text("pool_passwd")), s)
	}
}

func firstMistakes(err error) string {
	const shown = 3
	lines := strings.Split(err.Error(), "\n")
	if len(lines) > shown {
		lines = append(lines[:shown], "and more")
	}
	return strings.Join(lines, "; ")
}

var (
	// A backslash shields a colon. Two more fields may follow, for another user's login.
	passwdLine = regexp.MustCompile(`^((?:\\.|[^:\\]){1,63}):((?:\\.|[^:])+)(:.*)?$`)
	unshield   = strings.NewReplacer(`\:`, ":", `\\`, `\`)
)

func (im *importer) readPoolPasswd(path string, from *setting) {
	f := &im.poolPasswd
	f.path, f.passwords, f.lines = path, map[string]conf.Secret{}, section{}
	lines, err := readLines(im.pgpool.dir, path, "#")
	if err != nil && (from != nil || !errors.Is(err, fs.ErrNotExist)) {
		from.decide(unsupported, "the file cannot be read")
		im.warn("No user or password is taken from pool_passwd: %v.", err)
	}
	if err == nil && im.bouncer.main != nil {
		from.decide(notNeeded, "the passwords that are needed from it are copied into this file")
	}
	for _, l := range lines {
		m := passwdLine.FindStringSubmatch(l.text)
		if m == nil || !utf8.ValidString(l.text) {
			im.add(section{}, &setting{label: "entry", at: l.at, fate: unknown, why: "it is not USER:PASSWORD in UTF-8"})
			continue
		}
		name := unshield.Replace(m[1])
		s := &setting{key: "entry", label: "user " + name, at: l.at, table: []group{{notNeeded, "PgBouncer's users take its place", "entry"}}}
		password, ok := pgpoolPassword(unshield.Replace(m[2]))
		im.add(section{}, s)
		switch {
		case f.lines[name] != nil:
			s.decide(notNeeded, "an earlier line has this user")
			continue
		case m[3] != "":
			s.decide(unsupported, "one user cannot log in as another; see server_user")
		case !ok:
			s.decide(unsupported, whyAES)
		default:
			f.passwords[name] = password
		}
		f.lines[name] = s
	}
}

const whyAES = "an AES password cannot be read; give the plain one"

// pgpoolPassword fails for an encrypted one.
func pgpoolPassword(stored string) (conf.Secret, bool) {
	if strings.HasPrefix(stored, "AES") {
		return "", false
	}
	return conf.Secret(strings.TrimPrefix(stored, "TEXT")), true
}

// opensServers reports whether a password can log in without a client's help.
func opensServers(p conf.Secret) bool {
	return p != "" && !strings.HasPrefix(strings.TrimSpace(string(p)), secret.SCRAM) && utf8.ValidString(string(p))
}

// serverPassword returns the best that the password files hold, or "".
func (im *importer) serverPassword(user string) conf.Secret {
	var best conf.Secret
	for _, p := range []conf.Secret{im.poolPasswd.passwords[user], im.userlist.passwords[user]} {
		if opensServers(p) && (best == "" || secret.IsMD5(best)) {
			best = p
		}
	}
	return best
}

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
	if l.user == "" {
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
	if l.password != "" {
		b.set("password", str(string(l.password)), l.passwordFrom)
	} else {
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
