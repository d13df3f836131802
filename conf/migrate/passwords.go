package migrate

import (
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
