package conf

import (
	"errors"
	"regexp"
	"strings"

	"pgtandem/pipeline/wire"
)

// userLine is two quoted fields. PgBouncer ignores what follows them.
var userLine = regexp.MustCompile(`^"((?:[^"]|"")*)"[ \t]+"((?:[^"]|"")*)"(?:[ \t;#].*)?$`)

// ReadUserList reads PgBouncer's userlist.txt. Of two lines for one user the
// later counts. The error is as that of Load.
func ReadUserList(path string) (map[string]Secret, error) {
	var r fileReader
	users := r.userList(path)
	return users, errors.Join(r.errors()...)
}

func (r *fileReader) userList(path string) map[string]Secret {
	users := map[string]Secret{}
	for i, line := range r.lines(path, Place{File: path}) {
		at := Place{path, i + 1}
		if line = strings.TrimSpace(line); line == "" || line[0] == ';' || line[0] == '#' {
			continue
		}
		fields := userLine.FindStringSubmatch(line)
		if fields == nil {
			r.fail(at, `write "name" "password", each in double quotes, with "" for a quote inside them`)
			continue
		}
		name, password := strings.ReplaceAll(fields[1], `""`, `"`), Secret(strings.ReplaceAll(fields[2], `""`, `"`))
		switch {
		case name == "" || len(name) > wire.MaxName:
			r.fail(at, "a user's name must have from 1 to %d bytes", wire.MaxName)
		case isDamagedVerifier(password):
			r.fail(at, "the password %s", damagedVerifier)
		default:
			users[name] = password
		}
	}
	return users
}
