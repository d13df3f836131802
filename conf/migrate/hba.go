package migrate

import (
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"pgtandem/conf"
)

// A difference is a place in an hba or ident file that pgtandem, which reads as PostgreSQL
// does, may take to admit more than the other program did.
type difference struct {
	at  conf.Place
	why string
}

// requireSameReading locks if find finds a difference. A file given with -hba is
// meant for pgtandem, so there it only warns.
func (im *importer) requireSameReading(program, path string, find func(path string) *difference) {
	if _, err := conf.ReadHBA(path); err != nil {
		return // the probe reports it
	}
	switch d := find(path); {
	case d == nil:
	case im.sources.HBA != "":
		im.warn("%s and pgtandem read %s differently: %s. The file given with -hba is read as PostgreSQL would.", program, d.at, d.why)
	default:
		im.lock("%s and pgtandem read %s differently: %s. Correct a copy, and name that with -hba FILE.", program, d.at, d.why)
	}
}

// eachLine returns the first difference that check finds in a line. Both programs
// take a file as bytes, whose lines end at each line feed and only there.
func eachLine(path string, check func(at conf.Place, line string) *difference) *difference {
	src, err := os.ReadFile(path)
	if err != nil {
		return &difference{conf.Place{File: path, Line: 1}, "it cannot be read"}
	}
	at := conf.Place{File: path}
	for line := range strings.Lines(string(src)) {
		at.Line++
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		switch {
		case strings.ContainsAny(line, "\r\x00") || strings.HasPrefix(line, "\ufeff"):
			return &difference{at, "only pgtandem knows its encoding or line ending"}
		case strings.HasSuffix(line, `\`):
			return &difference{at, "only pgtandem joins the next line to one that ends in a backslash, even to a comment"}
		}
		if d := check(at, line); d != nil {
			return d
		}
	}
	return nil
}

// pgpoolDifference takes a file that conf reads without a mistake.
func pgpoolDifference(path string) *difference {
	rules, _ := conf.ReadHBA(path)
	for _, rule := range rules {
		if rule.Method != conf.AuthReject && slices.ContainsFunc(rule.Users, isGroup) {
			return &difference{rule.At, "in Pgpool-II, a +group matches nobody"}
		}
	}
	return eachLine(path, func(conf.Place, string) *difference { return nil })
}

func isGroup(n conf.HBAName) bool { return !n.Quoted && strings.HasPrefix(n.Text, "+") }

// What every version of PgBouncer splits into the same fields as PostgreSQL.
const (
	hbaName    = `(?:"(?:[^"]|"")*"|[^\s,"#]+)`
	hbaList    = `(` + hbaName + `(?:,\s*` + hbaName + `)*)`
	hbaAddress = `(?:([[:xdigit:].:]+/\d+)|([[:xdigit:].:]+)\s+([[:xdigit:].:]+))`
	hbaOptions = `(?:\s+map=[^\s,"#]+|(?:(?:\s+|,\s*)ldap[a-z]+=(?:"(?:[^"]|"")+"|[^\s,"#]+))+)?`
	hbaEnd     = `\s*(?:#.*)?$`
)

var (
	hbaBlank = regexp.MustCompile(`^` + hbaEnd)
	hbaNames = regexp.MustCompile(`^\s*` + hbaList + hbaEnd)
	hbaRule  = regexp.MustCompile(`^\s*(?:local|host|hostssl|hostnossl)\s+` + hbaList + `\s+` + hbaList +
		`\s+(?:(?:all|` + hbaAddress + `)\s+)?([a-z][a-z0-9-]*)` + hbaOptions + hbaEnd)
	hbaAnyAddress = regexp.MustCompile(`^\s*host\w*\s+` + hbaList + `\s+` + hbaList + `\s+all\s`)
	hbaToken      = regexp.MustCompile(hbaName)
)

// bouncerDifference takes a file that conf reads without a mistake.
func (im *importer) bouncerDifference(path string) *difference {
	return eachLine(path, func(at conf.Place, line string) *difference {
		if hbaBlank.MatchString(line) {
			return nil
		}
		m := hbaRule.FindStringSubmatch(line)
		if m == nil {
			return &difference{at, "PgBouncer skips or refuses a line with an include, hostnogssenc, stray quotes or commas, " +
				"an empty value, or an option other than map= and those of LDAP"}
		}
		databases, d := bouncerNames(at, m[1])
		if d != nil {
			return d
		}
		users, d := bouncerNames(at, m[2])
		switch {
		case d != nil:
			return d
		case slices.ContainsFunc(users, func(n string) bool {
			return n == "sameuser" || n == "samerole" || n == "samegroup" || n == "replication"
		}):
			return &difference{at, "PgBouncer takes the keywords for databases as keywords among the users too"}
		case m[6] == string(conf.AuthReject): // applying one that PgBouncer skipped only narrows
		case slices.ContainsFunc(slices.Concat(databases, users), func(n string) bool { return n[0] == '+' }):
			return &difference{at, "PgBouncer has no groups, and skips a line with a +group"}
		case hbaAnyAddress.MatchString(line):
			return &difference{at, "older versions of PgBouncer skip a line whose address is all, so write one with 0.0.0.0/0 and one with ::/0"}
		case hasHostBits(m[3], m[4], m[5]):
			return &difference{at, "in PgBouncer, an address with bits set beyond its mask matches nobody"}
		case len(databases) > 1 && slices.Contains(databases, "replication"):
			return &difference{at, "PgBouncer before 1.23 skips a line that names replication"}
		case slices.ContainsFunc(databases, im.isNewConsoleName):
			return &difference{at, "a line for the database pgtandem now applies to the console"}
		}
		return nil
	})
}

// identLine has three plain names, none of which is a regular expression, a group or a file.
var identLine = regexp.MustCompile(`^\s*[^\s,"#@]+(?:\s+(?:"[^/"](?:[^"]|"")*"|[^\s,"#/+@][^\s,"#]*)){2}` + hbaEnd)

func identDifference(path string) *difference {
	return eachLine(path, func(at conf.Place, line string) *difference {
		if hbaBlank.MatchString(line) || identLine.MatchString(line) {
			return nil
		}
		return &difference{at, "PgBouncer takes only a map and two plain names, and has no regular expressions, groups or includes"}
	})
}

func (im *importer) isNewConsoleName(token string) bool {
	const name = "pgtandem"
	return strings.Trim(token, `"`) == name && !slices.ContainsFunc(im.databases, func(d *database) bool { return d.name == name })
}

// bouncerNames returns the names in a list, with their quotes and with each @file read.
func bouncerNames(at conf.Place, list string) (names []string, d *difference) {
	for _, token := range hbaToken.FindAllString(list, -1) {
		file, ok := strings.CutPrefix(token, "@")
		if !ok {
			names = append(names, token)
			continue
		}
		d = eachLine(under(filepath.Dir(at.File), file), func(at conf.Place, line string) *difference {
			m := hbaNames.FindStringSubmatch(line)
			if m == nil {
				return &difference{at, "PgBouncer needs each line of an @file to be names with commas between them, and not blank or a comment"}
			}
			more, d := bouncerNames(at, m[1])
			names = append(names, more...)
			return d
		})
		if d != nil {
			return nil, d
		}
	}
	return names, nil
}

// hasHostBits takes a CIDR range, or else an address and a netmask.
func hasHostBits(cidr, address, netmask string) bool {
	if prefix, err := netip.ParsePrefix(cidr); err == nil {
		return prefix != prefix.Masked()
	}
	addr, _ := netip.ParseAddr(address) // without either, there are no bytes to compare
	mask, _ := netip.ParseAddr(netmask)
	bytes, kept := addr.AsSlice(), mask.AsSlice()
	for i := range min(len(bytes), len(kept)) {
		if bytes[i]&^kept[i] != 0 {
			return true
		}
	}
	return false
}
