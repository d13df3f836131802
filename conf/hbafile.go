package conf

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxIncludeDepth is PostgreSQL's.
const maxIncludeDepth = 10

// ReadHBA reads a pg_hba.conf and the files that it names. The error is as that
// of Load; the rules that come with one must not be used to admit anybody.
func ReadHBA(path string) ([]HBARule, error) {
	var r fileReader
	rules := r.hba(path)
	return rules, errors.Join(r.errors()...)
}

// A field is a comma-separated list.
type field []HBAName

// word returns the text of a field that is no list, or else "".
func (f field) word() string {
	if len(f) != 1 {
		return ""
	}
	return f[0].Text
}

func (r *fileReader) hba(path string) (rules []HBARule) {
	r.recordsWithIncludes(path, Place{File: path}, func(at Place, fields []field) {
		if rule, err := parseRule(fields); err != nil {
			r.fail(at, "%v", err)
		} else {
			rule.At = at
			rules = append(rules, rule)
		}
	})
	return rules
}

// recordsWithIncludes is records, with each include directive replaced by the lines of its files.
func (r *fileReader) recordsWithIncludes(path string, from Place, yield func(Place, []field)) {
	r.records(path, from, func(at Place, fields []field) {
		directive := fields[0].word()
		if len(fields) != 2 || !slices.Contains([]string{"include", "include_if_exists", "include_dir"}, directive) {
			yield(at, fields)
			return
		}
		for _, file := range r.included(directive, beside(path, fields[1].word()), at) {
			r.recordsWithIncludes(file, at, yield)
		}
	})
}

func (r *fileReader) included(directive, path string, at Place) (files []string) {
	r.watch(path)
	if directive != "include_dir" {
		if _, err := os.Stat(path); directive == "include_if_exists" && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return []string{path}
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		r.fail(at, "cannot read %s: %v", path, withoutPath(err))
	}
	for _, e := range entries {
		if !e.IsDir() && strings.HasSuffix(e.Name(), ".conf") && e.Name()[0] != '.' {
			files = append(files, filepath.Join(path, e.Name()))
		}
	}
	return files
}

// records yields each line that has fields, with its continuations joined and
// each @file replaced by the names in it.
func (r *fileReader) records(path string, from Place, yield func(Place, []field)) {
	if slices.Contains(r.open, path) || len(r.open) > maxIncludeDepth {
		r.fail(from, "%s includes itself, or lies more than %d files deep", path, maxIncludeDepth)
		return
	}
	r.open = append(r.open, path)
	defer func() { r.open = r.open[:len(r.open)-1] }()
	lines := r.lines(path, from)
	for i := 0; i < len(lines); i++ {
		at, line := Place{path, i + 1}, lines[i]
		for ; strings.HasSuffix(line, `\`) && i+1 < len(lines); i++ {
			line = line[:len(line)-1] + lines[i+1]
		}
		fields, err := splitFields(line)
		if err != nil {
			r.fail(at, "%v", err)
		}
		for j, f := range fields {
			fields[j] = r.expand(f, at)
		}
		if len(fields) > 0 {
			yield(at, fields)
		}
	}
}

func (r *fileReader) expand(f field, at Place) (names field) {
	for _, n := range f {
		if file, ok := strings.CutPrefix(n.Text, "@"); ok && file != "" && !n.Quoted {
			r.records(beside(at.File, file), at, func(_ Place, fields []field) { names = append(names, slices.Concat(fields...)...) })
		} else {
			names = append(names, n)
		}
	}
	return names
}

// splitFields follows PostgreSQL: a list goes on only after a comma that touches
// the name before it.
func splitFields(line string) (fields []field, err error) {
	for listed := false; ; {
		if line = strings.TrimLeft(line, " \t,"); line == "" || line[0] == '#' {
			return fields, nil
		}
		var text []byte
		end, inQuotes := 0, false
		for ; end < len(line) && (inQuotes || !strings.ContainsRune(" \t,#", rune(line[end]))); end++ {
			switch {
			case inQuotes && strings.HasPrefix(line[end:], `""`):
				text, end = append(text, '"'), end+1
			case line[end] == '"':
				inQuotes = !inQuotes
			default:
				text = append(text, line[end])
			}
		}
		name := HBAName{string(text), line[0] == '"'}
		switch {
		case inQuotes:
			return nil, errors.New("a double quote is not closed")
		case !name.Quoted && invisible.Match(text):
			return nil, errors.New("this line holds an invisible character, such as a no-break space; type it again")
		case listed:
			fields[len(fields)-1] = append(fields[len(fields)-1], name)
		default:
			fields = append(fields, field{name})
		}
		line = line[end:]
		listed = strings.HasPrefix(line, ",")
	}
}

var errShortRule = errors.New("the line ends too soon; write TYPE DATABASE USER ADDRESS METHOD, without ADDRESS for local")

// parseRule's errors quote only words that it knows, as a line may hold a password.
func parseRule(fields []field) (rule HBARule, err error) {
	switch rule.Type = fields[0].word(); rule.Type {
	case "local", "host", "hostssl", "hostnossl":
	case "hostnogssenc": // no client has GSSAPI encryption
		rule.Type = "host"
	case "hostgssenc":
		return rule, errors.New("hostgssenc is not supported, as pgtandem has no GSSAPI; remove the line")
	default:
		return rule, errors.New("a line must begin with local, host, hostssl or hostnossl, or be include, include_if_exists or include_dir and one path")
	}
	if len(fields) < 4 {
		return rule, errShortRule
	}
	rule.Databases, rule.Users, fields = fields[1], fields[2], fields[3:]
	if err := rule.checkNames(); err != nil {
		return rule, err
	}
	if rule.Type != "local" {
		if rule.Network, fields, err = parseNetwork(fields); err != nil {
			return rule, err
		}
	}
	if len(fields) == 0 {
		return rule, errShortRule
	}
	if err := rule.setMethod(Auth(fields[0].word())); err != nil {
		return rule, err
	}
	var forLDAP []HBAName
	for _, option := range slices.Concat(fields[1:]...) {
		if rule.Method == AuthLDAP && !strings.HasPrefix(option.Text, "client") {
			forLDAP = append(forLDAP, option)
		} else if err := rule.setOption(option.Text); err != nil {
			return rule, err
		}
	}
	if rule.Method == AuthLDAP {
		rule.LDAP, err = parseLDAP(forLDAP)
	}
	return rule, err
}

func (r *HBARule) checkNames() error {
	switch {
	case slices.ContainsFunc(slices.Concat(r.Databases, r.Users), func(n HBAName) bool { return strings.HasPrefix(n.Text, "/") }):
		return errors.New("regular expressions are not supported; list the names, or put them in an @file")
	case slices.ContainsFunc(r.Databases, func(n HBAName) bool { return n.is("samerole") || n.is("samegroup") }):
		return errors.New("samerole and samegroup are not supported; list the databases and users")
	case slices.ContainsFunc(r.Users, func(n HBAName) bool { return n.is("+") }):
		return errors.New("+ must touch the name of a role, as in +operators")
	}
	return nil
}

func parseNetwork(fields []field) (network netip.Prefix, rest []field, err error) {
	if len(fields[0]) == 1 && fields[0][0].is("all") {
		return netip.Prefix{}, fields[1:], nil
	}
	network, err = netip.ParsePrefix(fields[0].word())
	rest = fields[1:]
	if addr, addrErr := netip.ParseAddr(fields[0].word()); addrErr == nil && len(rest) > 0 {
		mask, _ := netip.ParseAddr(rest[0].word())
		ones, bits := net.IPMask(mask.AsSlice()).Size()
		if bits != addr.BitLen() {
			return network, nil, errors.New("an IP address needs a length, as in 10.0.0.0/8, or after it a netmask without gaps, as in 10.0.0.0 255.0.0.0")
		}
		network, rest, err = netip.PrefixFrom(addr, ones), rest[1:], nil
	}
	if err != nil {
		return network, nil, errors.New("the address must be all or a range, such as 10.0.0.0/8; host names, samehost and samenet are not supported")
	}
	return network.Masked(), rest, nil
}

func (r *HBARule) setMethod(method Auth) error {
	const supported = "use trust, reject, scram-sha-256, md5, password, ldap, cert or peer"
	switch r.Method = method; {
	case slices.Contains([]Auth{"ident", "pam", "gss", "sspi", "radius", "bsd", "oauth"}, method):
		return errors.New("the method " + string(method) + " is not supported; " + supported)
	case !slices.Contains([]Auth{AuthTrust, AuthReject, AuthSCRAM, AuthMD5, AuthPassword, AuthLDAP, AuthCert, AuthPeer}, method):
		return errors.New("the method is unknown; " + supported)
	case method == AuthPeer && r.Type != "local":
		return errors.New("peer works only on a local line")
	case method == AuthCert && r.Type != "hostssl":
		return errors.New("cert works only on a hostssl line")
	}
	return nil
}

func (r *HBARule) setOption(option string) error {
	switch name, value, _ := strings.Cut(option, "="); {
	case option == "clientname=CN":
	case name == "map" && (value == "" || r.Method != AuthPeer && r.Method != AuthCert):
		return errors.New("map= takes the name of a map, and works only with peer and cert")
	case name == "map":
		r.IdentMap = value
	case name != "clientcert":
		return errors.New("the only options supported are clientcert=, clientname=CN, map=, and those of the method ldap")
	case r.Type != "hostssl":
		return errors.New("clientcert works only on a hostssl line")
	case value == "verify-ca" || value == "1": // the latter up to PostgreSQL 13
		r.ClientCert = SSLVerifyCA
	case value == "verify-full":
		r.ClientCert = SSLVerifyFull
	default:
		return errors.New("clientcert must be verify-ca or verify-full")
	}
	return nil
}
