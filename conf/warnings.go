package conf

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// privateRanges are loopback, link-local, RFC 1918, carrier-grade NAT and unique
// local addresses. Every other is public.
var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"), netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("fc00::/7"),
}

func isPublicRange(p netip.Prefix) bool {
	return !slices.ContainsFunc(privateRanges, func(r netip.Prefix) bool { return r.Contains(p.Addr()) && r.Bits() <= p.Bits() })
}

// isPublic counts a wildcard as public, and any host name but localhost.
func isPublic(listener string) bool {
	host, _, ok := splitAddress(listener)
	addr, _ := netip.ParseAddr(host)
	return ok && !strings.EqualFold(host, "localhost") && isPublicRange(netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
}

func isRemote(listener string) bool {
	host, _, ok := splitAddress(listener)
	addr, _ := netip.ParseAddr(host)
	return ok && !strings.EqualFold(host, "localhost") && !addr.IsLoopback()
}

type warnings []string

func (w *warnings) addf(format string, args ...any) { *w = append(*w, fmt.Sprintf(format, args...)) }

// Warnings lists what is allowed but unsafe, or unlikely to work. Each is one
// line, and none holds a password.
func (c *Config) Warnings() []string {
	var w warnings
	rules := c.Front.HBA
	if c.Front.HBAFile == "" {
		rules = []HBARule{{Type: "host", Method: c.Front.Auth, LDAP: c.Front.LDAP, Users: []HBAName{{Text: "all"}}}}
	}
	for _, rule := range rules {
		c.warnOfRule(&w, rule)
	}
	if c.Admin.HTTPUser != "" && c.Admin.TLS == nil && isRemote(c.Admin.Listen) {
		w.addf("admin.http_password crosses the network in the clear; set admin.cert_file and admin.key_file")
	}
	if c.Admin.HTTPUser == "" && isPublic(c.Admin.Listen) {
		w.addf("admin.listen is the public address %q, and has no login; set http_user and http_password, or use a loopback or private address", c.Admin.Listen)
		if c.Admin.Profiling {
			w.addf("admin.profiling is on at a public address, where anyone can slow the process down and inspect it; turn it off")
		}
	}
	for _, path := range c.Front.Listen {
		if info, err := os.Stat(filepath.Dir(path)); isSocket(path) && (err != nil || !info.IsDir()) {
			w.addf("front.listen has a socket in %s, which is not an existing directory; create it before pgtandem starts", filepath.Dir(path))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Databases)) {
		db := c.Databases[name]
		c.warnOfServerLogin(&w, db, "auth_user", db.AuthUser, "")
		if db.ServerPasswordCommand == "" {
			c.warnOfServerLogin(&w, db, "server_user", db.ServerUser, db.ServerPassword)
		}
	}
	return w
}

func (c *Config) warnOfRule(w *warnings, rule HBARule) {
	what := fmt.Sprintf("front.auth %q", rule.Method)
	if rule.At.File != "" {
		what = fmt.Sprintf("%s: %s", rule.At, rule.Method)
	}
	f := &c.Front
	mode := cmp.Or(f.TLS, &ClientTLS{Mode: SSLAllow}).Mode
	certified := rule.ClientCert != "" || mode == SSLVerifyCA || mode == SSLVerifyFull
	proxied := len(f.ProxyProtocolFrom) > 0 // a balancer may bring clients from anywhere
	switch {
	case rule.Network.Addr().Is4In6():
		w.addf("%s: an IPv4-mapped range never matches, as in PostgreSQL; write it as an IPv4 range", rule.At)
	case rule.Type == "local" || rule.Method == AuthReject:
	case rule.Type == "hostssl" && f.TLS == nil:
		w.addf("%s: hostssl never matches without a front tls block", rule.At)
	case rule.Method == AuthTrust && !certified && isPublicRange(rule.Network) && (proxied || slices.ContainsFunc(f.Listen, isPublic)):
		w.addf("%s lets in anyone who can reach a public address, without a password; use scram-sha-256, or listen on a private address", what)
	case (rule.Method == AuthPassword || rule.Method == AuthLDAP) && rule.Type != "hostssl" && mode == SSLAllow && !rule.Network.Addr().IsLoopback() &&
		(proxied || slices.ContainsFunc(f.Listen, isRemote)):
		w.addf("%s lets passwords cross the network in the clear; use scram-sha-256, or require TLS", what)
	}
	if rule.IdentMap != "" && c.Logins().IdentMaps[rule.IdentMap] == nil {
		w.addf("%s: ident_file has no line for the map %q, so this line admits nobody", rule.At, rule.IdentMap)
	}
	switch rule.Method {
	case AuthLDAP:
		if !rule.LDAP.LDAPS && !rule.LDAP.StartTLS && slices.ContainsFunc(rule.LDAP.Servers, isRemote) {
			w.addf("%s sends passwords to the LDAP server in the clear; add ldaptls=1, or use ldaps", what)
		}
	case AuthTrust, AuthCert, AuthPeer:
		if names := c.usersOf(rule, func(u *User) bool { return isSCRAMVerifier(u.Password) && u.PasswordCommand == "" }); names != "" {
			w.addf("%s yields no SCRAM keys, so %s, with only a verifier, cannot log in to a server that asks for a password; give the plain password", what, names)
		}
	case AuthSCRAM:
		if names := c.usersOf(rule, func(u *User) bool { return isMD5Verifier(u.Password) }); names != "" {
			w.addf("%s cannot check the md5 verifier of %s; give the plain password or a SCRAM verifier, or use md5", what, names)
		}
	case AuthMD5, AuthPassword, AuthReject:
	}
}

// usersOf names the first few users of a rule who have a kind of password.
func (c *Config) usersOf(rule HBARule, has func(*User) bool) string {
	const shown = 3
	var names []string
	for name, u := range c.Users {
		if rule.hasUser(name) && has(u) {
			names = append(names, fmt.Sprintf("%q", name))
		}
	}
	if slices.Sort(names); len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func (c *Config) warnOfServerLogin(w *warnings, db *Database, key, user string, password Secret) {
	if u := c.Users[user]; u != nil && u.PasswordCommand != "" {
		return
	}
	if password = cmp.Or(password, c.Password(user)); user != "" && (password == "" || isSCRAMVerifier(password)) {
		w.addf("database %q: %s %q has no plain password in the configuration, so it gets in only where the servers ask for none", db.Name, key, user)
	}
}
