package migrate

import (
	"cmp"
	"maps"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"pgtandem/conf"
	"pgtandem/pipeline/secret"
)

// logins writes all that lets a client in. After a lock it writes none of it,
// so whatever can lock must come before it.
func (im *importer) logins() {
	method := newBlock("front")
	method.children = im.front.children
	var auth string
	file := im.userlist
	if im.bouncer.main != nil {
		auth = im.bouncerMethod(method)
	} else {
		file, auth = im.poolPasswd, im.pgpoolMethod(method)
	}
	cfg, err := probe(method, nil)
	if err != nil && im.locks == nil {
		im.lock("%v. Correct that; -hba FILE takes a corrected copy of an hba file.", err)
	}
	if auth != "hba" && im.sources.HBA != "" {
		im.warn("-hba is ignored, since the files do not check clients against an hba file.")
	}
	im.checkPoolHBA()
	if im.locks != nil {
		method.refuse(whyLocked)
		for _, s := range im.settings {
			if s.fate == undecided && (strings.HasPrefix(s.key, "auth_") || slices.Contains([]string{"admin_users", "stats_users", "entry"}, s.key)) {
				s.decide(unsupported, whyLocked)
			}
		}
		return
	}
	im.front.attrs = append(im.front.attrs, method.attrs...)
	im.access = newAccess(&cfg.Front)
	im.warnOfLDAP()

	names := file.names()
	if file.intact {
		maps.Copy(im.access.passwords, file.passwords)
		im.front.set("auth_file", str(file.path), im.bouncer.main["auth_file"])
		im.overrideHashes(names, auth)
	} else {
		names = im.copyUsers(file, names, auth)
	}
	for _, d := range im.databases {
		im.serverLogins(d, file.intact)
	}
	im.keepToPoolPasswd(names)
	im.refuseReplication()
	switch {
	case im.access.uses(conf.AuthLDAP):
	case im.bouncer.main == nil:
		im.warn("Only users taken from pool_passwd can log in (%d found), since pgtandem checks passwords itself. "+
			"To admit every role that the servers do, give each database an auth_user.", len(names))
	case len(names) == 0 && !im.looksUp():
		im.warn("The files name no user, so nobody can log in yet. Fill auth_file, or add user blocks.")
	}
	im.consoleUsers()
}

func (im *importer) bouncerMethod(front *block) string {
	s := im.bouncer.main
	from := s["auth_type"]
	auth := im.choice(from, "md5", "scram-sha-256", "plain", "cert", "trust", "any", "hba", "pam", "ldap")
	switch auth {
	case "plain":
		auth = "password"
	case "any":
		auth = "trust"
		im.warn("auth_type any became trust, which admits only known names. Add each name that clients use to auth_file.")
	case "pam":
		from.decide(unsupported, "there is no PAM")
		im.lock("auth_type pam is not supported. In a copy, choose ldap, or scram-sha-256 with an auth_file or an auth_user.")
		return auth
	case "ldap":
		if s["auth_ldap_options"].orNil() == nil {
			im.lock("auth_type is ldap, but there are no auth_ldap_options. Add them in a copy.")
		}
		front.set("ldap_options", str(s["auth_ldap_options"].text("")), s["auth_ldap_options"])
	case "hba":
		if path := cmp.Or(im.sources.HBA, s["auth_hba_file"].text("")); path == "" {
			im.lock("auth_type is hba, but there is no auth_hba_file. Name one with -hba FILE.")
		} else {
			path = locate(im.bouncer.dir, path)
			front.set("hba_file", str(path), from, s["auth_hba_file"])
			im.requireSameReading("PgBouncer", path, im.bouncerDifference)
			im.identFile(front)
		}
		return auth
	}
	front.set("auth", str(auth), from)
	return auth
}

func (im *importer) identFile(front *block) {
	from := im.bouncer.main["auth_ident_file"].orNil()
	if from == nil {
		return
	}
	path := locate(im.bouncer.dir, from.value)
	front.set("ident_file", str(path), from)
	if d := identDifference(path); d != nil {
		im.lock("PgBouncer and pgtandem read %s differently: %s. Correct a copy, and name that in auth_ident_file.", d.at, d.why)
	}
}

func (f pgpoolFile) hbaPath() string { return filepath.Join(f.dir, "pool_hba.conf") }

func (im *importer) pgpoolMethod(front *block) string {
	auth := "scram-sha-256"
	for _, password := range im.poolPasswd.passwords {
		if secret.IsMD5(password) {
			auth = "md5"
		}
	}
	const why = "Pgpool-II passed the servers' challenge on to the client."
	from := im.pgpool.main["enable_pool_hba"]
	if !im.flag(from, false) {
		front.explain("auth", str(auth), why, from)
		return auth
	}
	path := cmp.Or(im.sources.HBA, im.pgpool.hbaPath())
	im.requireSameReading("Pgpool-II", path, pgpoolDifference)
	front.set("hba_file", str(path), from)
	if im.sources.HBA != "" {
		return "hba"
	}
	// pgtandem's own trust would answer the servers' challenge for the client.
	front.explain("hba_trust_as", str(auth), "Under trust, "+why)
	rules, _ := conf.ReadHBA(path) // the probe reports mistakes
	if i := slices.IndexFunc(rules, func(r conf.HBARule) bool { return r.Method == conf.AuthTrust }); i >= 0 {
		im.warn("%s: trust now asks for the user's password, since Pgpool-II let the servers ask for it. "+
			"If the servers asked for none, delete front.hba_trust_as.", rules[i].At)
	}
	return "hba"
}

// checkPoolHBA locks unless pool_hba.conf let all of PgBouncer's connections
// through, with or without a password. With that hop gone, nothing would apply it.
func (im *importer) checkPoolHBA() {
	const remedy = "Say the same in PgBouncer's auth_hba_file or the servers' pg_hba.conf, and turn enable_pool_hba off in a copy of pgpool.conf."
	from := im.pgpool.main["enable_pool_hba"]
	if !slices.ContainsFunc(im.databases, func(d *database) bool { return d.via != "" }) || !im.flag(from, false) {
		return
	}
	from.decide(unsupported, "pool_hba.conf may keep some of PgBouncer's users out")
	rules, err := conf.ReadHBA(im.pgpool.hbaPath())
	if err != nil {
		im.lock("pool_hba.conf may keep some of PgBouncer's users out, and cannot be read: %s. Correct a copy, or turn enable_pool_hba off in one.", firstMistakes(err))
		return
	}
	if d := pgpoolDifference(im.pgpool.hbaPath()); d != nil {
		im.lock("Pgpool-II and pgtandem read %s differently: %s. Correct a copy.", d.at, d.why)
		return
	}
	for _, d := range im.databases {
		if d.via == "" {
			continue
		}
		a := conf.Attempt{Database: d.dbname, User: cmp.Or(d.params["user"].text(""), "\x00")} // a name that only "all" matches
		if !filepath.IsAbs(d.via) {
			a.TLS = im.flag(im.pgpool.main["ssl"], false) && im.bouncer.main["server_tls_sslmode"].word("") != "disable"
			if a.Addr, err = netip.ParseAddr(strings.Replace(strings.ToLower(d.via), "localhost", "127.0.0.1", 1)); err != nil {
				im.lock("pool_hba.conf cannot be applied to the host name of database %q. Write its IP address in a copy.", d.name)
				return
			}
		}
		i := slices.IndexFunc(rules, func(r conf.HBARule) bool {
			if r.Method == conf.AuthReject || r.Method == conf.AuthLDAP { // whomever it names
				r.Users = []conf.HBAName{{Text: "all"}}
				r.Databases = r.Users
			}
			return r.Matches(a)
		})
		switch {
		case i < 0:
			im.lock("pool_hba.conf does not let all of PgBouncer's users into database %q. %s", d.name, remedy)
			return
		case rules[i].Method == conf.AuthReject:
			im.lock("%s rejects some of PgBouncer's connections. %s", rules[i].At, remedy)
			return
		case rules[i].Method == conf.AuthLDAP:
			im.lock("%s has LDAP check some of PgBouncer's connections. %s", rules[i].At, remedy)
			return
		}
	}
	from.decide(notNeeded, "pool_hba.conf let all of PgBouncer's connections through, and that hop is gone")
}

// refuseReplication keeps out what neither Pgpool-II nor PgBouncer before 1.23 passed on.
func (im *importer) refuseReplication() {
	im.front.explain("refuse_replication", "true", "Delete this key to let the roles that may replicate do so through pgtandem.")
	if im.bouncer.main != nil && slices.ContainsFunc(im.databases, func(d *database) bool { return d.via == "" }) {
		im.warn("Replication connections are refused, as by PgBouncer before 1.23. If your clients make them, delete front.refuse_replication.")
	}
}

// keepToPoolPasswd keeps out those whom only their absence from pool_passwd may
// have kept out. Whether it did depends on what the servers ask for.
func (im *importer) keepToPoolPasswd(names []string) {
	known := im.poolPasswd.lines
	if im.bouncer.main == nil || len(known) == 0 {
		return
	}
	const remedy = "If Pgpool-II let them in all the same, delete allowed_users"
	restricted, lookups := false, false
	for _, d := range im.databases {
		switch fixed := d.params["user"].text(""); {
		case d.via == "":
		case fixed == "":
			d.explain("allowed_users", strs(slices.Sorted(maps.Keys(known))), "The users in pool_passwd.")
			restricted = true
			lookups = lookups || cmp.Or(d.params["auth_user"], im.bouncer.main["auth_user"]).orNil() != nil
		case known[fixed] == nil:
			d.explain("allowed_users", strs(nil), "CLOSED: its server_user is not in pool_passwd.")
			im.warn("Database %q admits no clients, since its user is not in pool_passwd. %s.", d.name, remedy)
		}
	}
	absent := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return known[name] != nil })
	if lookups {
		absent = append(absent, "any role that auth_user finds")
	}
	if restricted && len(absent) > 0 {
		im.warn("The databases that were behind Pgpool-II keep out users who are not in pool_passwd: %s. %s.", strings.Join(absent, ", "), remedy)
	}
}

// overrideHashes gives a block to each user of auth_file whose md5 may not open the servers.
func (im *importer) overrideHashes(names []string, auth string) {
	var overridden []string
	for _, name := range names {
		reachesServers := slices.ContainsFunc(im.databases, func(d *database) bool {
			return d.via != "" && (d.params["user"].orNil() == nil || cmp.Or(d.params["auth_user"], im.bouncer.main["auth_user"]).text("") == name)
		})
		if !reachesServers || im.access.onlyByLDAP(name) {
			continue
		}
		if plain := im.plainFor(name, auth); plain != "" {
			im.user(name).note = "auth_file has only this password's md5, which a server that asks for SCRAM refuses. This block overrides it."
			im.setPassword(name, plain, im.poolPasswd.lines[name])
			overridden = append(overridden, name)
		}
	}
	if overridden != nil {
		im.warn("These users have a user block with the plain password from pool_passwd, since their md5 in auth_file cannot log in to a server "+
			"that asks for SCRAM: %s. The block overrides auth_file: changing or deleting the line there has no effect, and the old password "+
			"keeps working. Put the plain password or the server's SCRAM verifier in auth_file, and delete the block.", strings.Join(overridden, ", "))
	}
}

// copyUsers writes user blocks, and returns their names.
func (im *importer) copyUsers(file passwordFile, names []string, auth string) (copied []string) {
	from := im.bouncer.main["auth_file"]
	if im.bouncer.main == nil {
		from = im.pgpool.main["pool_passwd"]
	}
	for _, name := range names {
		if im.access.onlyByLDAP(name) { // a password in its block would take the place of the client's own
			file.lines[name].decide(notNeeded, "LDAP checks this user, and the servers get the client's password")
			continue
		}
		password := file.passwords[name]
		needed := auth != "trust" && auth != "cert" && auth != "hba"
		if !utf8.ValidString(name+string(password)) || needed && password == "" || auth == "scram-sha-256" && secret.IsMD5(password) {
			file.lines[name].decide(unsupported, "its password does not suit front.auth")
			im.warn("User %q is left out, since its password does not suit auth %q.", name, auth)
			continue
		}
		im.setPassword(name, cmp.Or(im.plainFor(name, auth), password), from, file.lines[name])
		copied = append(copied, name)
	}
	return copied
}

func (im *importer) setPassword(user string, password conf.Secret, from ...*setting) {
	im.user(user).set("password", str(string(password)), from...)
	im.access.passwords[user] = password
	if slices.Contains(im.access.methodsFor(user), conf.AuthLDAP) {
		im.warn("Some users with a password in their block can also log in through LDAP. The servers get the block's password in both cases.")
	}
}

// plainFor returns the plain password with which Pgpool-II logged in for a user
// whom PgBouncer knew by its md5, or "".
func (im *importer) plainFor(name, auth string) conf.Secret {
	hashed, plain := im.userlist.passwords[name], im.poolPasswd.passwords[name]
	switch {
	case !secret.IsMD5(hashed) || auth == "scram-sha-256" || im.poolPasswd.lines[name] == nil:
	case plain == "":
		im.warn("Some users have an md5 in auth_file and an AES password in pool_passwd. " +
			"If the servers ask for SCRAM, put their SCRAM verifiers in auth_file.")
	case !secret.IsMD5(plain) && secret.MD5Response(name, plain, [4]byte{}) == secret.MD5Response(name, hashed, [4]byte{}):
		return plain
	}
	return ""
}

// authDatabase returns the servers' name for auth_dbname, which names a line of [databases].
func (im *importer) authDatabase(d *database) string {
	name := cmp.Or(d.params["auth_dbname"], im.bouncer.main["auth_dbname"]).text("")
	for _, other := range im.databases {
		if other.name == name {
			if other.cluster != d.cluster {
				im.warn("Database %q looked passwords up on the servers of %q. It will use its own.", d.name, name)
			}
			return other.dbname
		}
	}
	return name
}

var (
	readsRoles  = regexp.MustCompile(`(?i)\bpg_(shadow|authid)\b`)
	readsExpiry = regexp.MustCompile(`(?i)val(id)?until`)
)

// serverLogins writes a database's fixed user and look-up.
func (im *importer) serverLogins(d *database, hasAuthFile bool) {
	if d.params == nil {
		return
	}
	if user := d.params["user"].orNil(); user != nil {
		d.set("server_user", str(user.value), user)
		password := d.params["password"].orNil()
		if opensServers(conf.Secret(password.text(""))) {
			d.set("server_password", str(password.value), password)
		} else {
			password.decide(unsupported, "a SCRAM verifier cannot log in to a server by itself")
			if known := im.serverPassword(user.value); known != "" && (!hasAuthFile || known != im.userlist.passwords[user.value]) {
				var from *setting
				if known == im.poolPasswd.passwords[user.value] {
					from = im.poolPasswd.lines[user.value]
				}
				d.set("server_password", str(string(known)), from)
			}
		}
	}
	inherit := func(key string) *setting { return cmp.Or(d.params[key], im.bouncer.main[key]).orNil() }
	user, query := inherit("auth_user"), inherit("auth_query")
	if user == nil {
		return
	}
	d.looksUp = true
	d.set("auth_user", str(user.value), user)
	if query != nil {
		d.set("auth_query", str(query.value), query)
		if readsRoles.MatchString(query.value) && !readsExpiry.MatchString(query.value) {
			im.warn("auth_query ignores VALID UNTIL, so a client with an expired password can still log in. " +
				"Delete the key for the default query, or make it return no password once rolvaliduntil has passed.")
		}
	}
	if name := im.authDatabase(d); name != "" {
		d.set("auth_dbname", str(name), inherit("auth_dbname"))
	}
}
