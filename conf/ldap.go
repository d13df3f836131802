package conf

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-ldap/ldap/v3"
)

// LDAP says how an LDAP server checks a client's password.
type LDAP struct {
	Servers  []string // host:port, in the order in which they are tried
	LDAPS    bool     // TLS from the first byte
	StartTLS bool

	// Without a Search, the user's entry is Prefix, its name and Suffix.
	Prefix, Suffix string
	Search         *LDAPSearch
}

// An LDAPSearch finds a user's entry.
type LDAPSearch struct {
	BaseDN       string
	Scope        int // as the protocol numbers it
	BindDN       string
	BindPassword Secret
	filter       string
}

const userPlaceholder = "$username"

// Filter returns the filter for a user, whose name is escaped.
func (s *LDAPSearch) Filter(user string) string {
	return strings.ReplaceAll(s.filter, userPlaceholder, ldap.EscapeFilter(user))
}

// UsesLDAP reports whether some clients log in through LDAP.
func (c *Config) UsesLDAP() bool {
	if c.Front.HBAFile == "" {
		return c.Front.Auth == AuthLDAP
	}
	return slices.ContainsFunc(c.Logins().HBA, func(r HBARule) bool { return r.Method == AuthLDAP })
}

// decodeLDAPOptions returns nil unless auth is ldap.
func decodeLDAPOptions(b *block, auth Auth) *LDAP {
	const key = "ldap_options"
	text := b.text(key, "")
	if (auth == AuthLDAP) != (text != "") && !b.failed["auth"] {
		b.fail(key, `and auth = "ldap" need each other; write, for example, ldap_options = "ldapurl=\"ldaps://ldap.example.com/dc=example,dc=com?uid?sub\""`)
	}
	if text == "" {
		return nil
	}
	// A comment would swallow the last field.
	const last = "."
	fields, err := splitFields(strings.TrimRight(strings.ReplaceAll(text, "\n", " "), " \t,") + " " + last)
	if err == nil && (len(fields) == 0 || fields[len(fields)-1].word() != last) {
		err = errors.New("put double quotes around a value with #")
	}
	var l *LDAP
	if err == nil {
		l, err = parseLDAP(slices.Concat(fields[:len(fields)-1]...))
	}
	if err != nil {
		b.fail(key, "cannot be used: %v", err)
	}
	return l
}

var (
	ldapOptionNames = []string{
		"ldapserver", "ldapport", "ldapscheme", "ldaptls", "ldapurl", "ldapprefix", "ldapsuffix",
		"ldapbasedn", "ldapbinddn", "ldapbindpasswd", "ldapsearchattribute", "ldapsearchfilter",
	}
	ldapScopes    = map[string]int{"base": ldap.ScopeBaseObject, "one": ldap.ScopeSingleLevel, "sub": ldap.ScopeWholeSubtree}
	ldapURL       = regexp.MustCompile(`^(ldaps?)://([^/?@]*)(?:/([^?]*)(?:\?([^?]*)(?:\?([^?]*)(?:\?([^?]*))?)?)?)?$`)
	ldapAttribute = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.;-]*$`)
)

// ldapOptions are values by PostgreSQL's names for them, and "scope", which only a URL can set.
type ldapOptions map[string]string

func (o ldapOptions) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, set := o[name]; return set })
}

// parseLDAP reads NAME=VALUE options, of which a later one overrides an earlier one.
// Its errors quote no value, as one may be a password.
func parseLDAP(options []HBAName) (*LDAP, error) {
	o := ldapOptions{}
	for _, option := range options {
		switch name, value, ok := strings.Cut(option.Text, "="); {
		case !ok || !slices.Contains(ldapOptionNames, name):
			return nil, fmt.Errorf("an option of ldap is unknown; put double quotes around a value with commas or spaces, and use only %s", strings.Join(ldapOptionNames, ", "))
		case name != "ldapurl":
			o[name] = value
		case !o.setURL(value):
			return nil, errors.New("ldapurl must be ldap[s]://HOST[:PORT]/BASEDN[?ATTRIBUTE[?SCOPE[?FILTER]]], where SCOPE is base, one or sub")
		}
	}
	l := &LDAP{LDAPS: o["ldapscheme"] == "ldaps", StartTLS: o["ldaptls"] == "1", Prefix: o["ldapprefix"], Suffix: o["ldapsuffix"]}
	var err error
	switch simple := o.hasAny("ldapprefix", "ldapsuffix"); {
	case !slices.Contains([]string{"", "ldap", "ldaps"}, o["ldapscheme"]):
		err = errors.New("ldapscheme must be ldap or ldaps")
	case !slices.Contains([]string{"", "0", "1"}, o["ldaptls"]):
		err = errors.New("ldaptls must be 0 or 1")
	case l.LDAPS && l.StartTLS:
		err = errors.New("ldaps has TLS already; remove ldaptls")
	case simple && o.hasAny("ldapbasedn", "ldapbinddn", "ldapbindpasswd", "ldapsearchattribute", "ldapsearchfilter"):
		err = errors.New("ldapprefix and ldapsuffix cannot be combined with the options of a search, such as ldapbasedn")
	case !simple:
		l.Search, err = o.search()
	}
	if err == nil {
		l.Servers, err = o.servers()
	}
	return l, err
}

func (o ldapOptions) setURL(text string) bool {
	parts := ldapURL.FindStringSubmatch(text)
	if parts == nil {
		return false
	}
	parts[4], _, _ = strings.Cut(parts[4], ",") // only the first attribute counts
	o["scope"] = "base"
	for i, name := range []string{"ldapscheme", "ldapserver", "ldapbasedn", "ldapsearchattribute", "scope", "ldapsearchfilter"} {
		value, err := url.PathUnescape(parts[i+1])
		if err != nil {
			return false
		} else if value != "" {
			o[name] = value
		}
	}
	_, known := ldapScopes[o["scope"]]
	return known
}

func (o ldapOptions) servers() (addresses []string, err error) {
	usualPort := "389"
	if o["ldapscheme"] == "ldaps" {
		usualPort = "636"
	}
	for server := range strings.FieldsSeq(o["ldapserver"]) {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port = strings.Trim(server, "[]"), cmp.Or(o["ldapport"], usualPort)
		}
		if host == "" || strings.ContainsAny(server, ",/") {
			return nil, errors.New(`ldapserver must be host names with spaces between them, as in ldapserver="a.example.com b.example.com"`)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, errors.New("the port of an LDAP server must be a number from 1 to 65535")
		}
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	if addresses == nil {
		return nil, errors.New("ldap needs ldapserver, or a host in ldapurl; servers are not looked up in DNS SRV records")
	}
	return addresses, nil
}

func (o ldapOptions) search() (*LDAPSearch, error) {
	attribute := cmp.Or(o["ldapsearchattribute"], "uid")
	s := &LDAPSearch{
		BaseDN: o["ldapbasedn"], Scope: ldapScopes[cmp.Or(o["scope"], "sub")], BindDN: o["ldapbinddn"], BindPassword: Secret(o["ldapbindpasswd"]),
		filter: cmp.Or(o["ldapsearchfilter"], attribute+"="+userPlaceholder),
	}
	if !strings.HasPrefix(s.filter, "(") {
		s.filter = "(" + s.filter + ")"
	}
	switch _, err := ldap.CompileFilter(s.Filter("name")); {
	case !o.hasAny("ldapbasedn"):
		return nil, errors.New("ldap needs ldapbasedn for a search, or else ldapprefix or ldapsuffix")
	case o.hasAny("ldapsearchattribute") && o.hasAny("ldapsearchfilter"):
		return nil, errors.New("ldapsearchattribute and ldapsearchfilter cannot be combined")
	case !ldapAttribute.MatchString(attribute):
		return nil, errors.New("ldapsearchattribute must be the name of one attribute, such as uid")
	case err != nil || !strings.Contains(s.filter, userPlaceholder): // or one password would open every name
		return nil, errors.New(`ldapsearchfilter must be an LDAP filter with $username in it, such as "(mail=$username)"`)
	}
	return s, nil
}
