//go:build programs

package e2e

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// An ldapServer is a slapd on loopback. Each person in it has the password "secret".
type ldapServer struct {
	port, tlsPort int
	caFile        string
}

const people = "ou=people,dc=example"

// startLDAP allows the bind with a name and no password, which real servers often do.
func startLDAP(t *testing.T, names ...string) (s ldapServer) {
	dir := t.TempDir()
	certs, err := sandbox.WriteCertificates(dir)
	testkit.Must(t, err)
	s.caFile = certs.CAFile
	config := saveText(t, dir+"/slapd.conf", fmt.Sprintf(`include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile %s
TLSCertificateKeyFile %s
database mdb
dbnosync
suffix "dc=example"
rootdn "cn=reader,dc=example"
rootpw hunter2
directory %s
access to * by users read by anonymous auth
`, certs.CertFile, certs.KeyFile, dir))
	entries := "dn: dc=example\nobjectClass: domain\n\ndn: " + people + "\nobjectClass: organizationalUnit\n\n"
	for _, name := range names {
		entries += fmt.Sprintf("dn: uid=%s,%s\nobjectClass: account\nobjectClass: simpleSecurityObject\nuserPassword: secret\nhost: all\n\n", strings.ReplaceAll(name, ",", `\,`), people)
	}
	path, _ := exec.LookPath("slapd")
	path = cmp.Or(path, "/usr/sbin/slapd")
	if out, err := exec.Command(path, "-T", "add", "-f", config, "-l", saveText(t, dir+"/ldif", entries)).CombinedOutput(); err != nil {
		t.Fatalf("slapadd: %v\n%s", err, out)
	}
	for _, port := range []*int{&s.port, &s.tlsPort} {
		*port, err = sandbox.FreePort()
		testkit.Must(t, err)
	}
	server := exec.CommandContext(t.Context(), path, "-d", "0", "-f", config, "-h", fmt.Sprintf("ldap://127.0.0.1:%d ldaps://127.0.0.1:%d", s.port, s.tlsPort))
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // it has been killed
	testkit.Eventually(t, func() error {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.tlsPort))
		if err == nil {
			conn.Close()
		}
		return err
	})
	return s
}

func TestToolLDAPChecksPasswords(t *testing.T) {
	t.Parallel()
	s := startLDAP(t, "ann", "doe,j (x)")
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer silent.Close()
	simple := ` ldapprefix="uid=" ldapsuffix=",` + people + `"`
	const reader = ` ldapbinddn="cn=reader,dc=example" ldapbindpasswd=hunter2`
	plain := fmt.Sprintf("ldapserver=127.0.0.1 ldapport=%d", s.port)
	p := start(t)
	use := func(options string, more ...string) {
		hba := saveText(t, t.TempDir()+"/hba", "host all all all ldap "+options)
		p.reconfigure(front(append(more, fmt.Sprintf("hba_file = %q", hba))...), database(`server_user = "app"`), `admin { users = "ann" }`)
	}
	trusted := fmt.Sprintf("ldap_ca_file = %q", s.caFile)
	outcome := func(name, password string) string {
		code, _, _ := strings.Cut(tryLogin(t.Context(), fmt.Sprintf("postgres://%s@%s/app?sslmode=disable", url.UserPassword(name, password), p.Addrs()[0])), " ")
		return code
	}
	for _, options := range []string{
		plain + simple,
		plain + " ldaptls=1 ldapbasedn=dc=example" + reader,
		fmt.Sprintf(`ldapserver=127.0.0.1 ldapport=%d ldapscheme=ldaps ldapbasedn=dc=example ldapsearchfilter="(&(host=all)(uid=$username))"`, s.tlsPort) + reader,
		fmt.Sprintf(`ldapurl="ldaps://127.0.0.1:%d/%s?uid?one"`, s.tlsPort, people) + reader,
	} {
		use(options, trusted)
		for login, want := range map[[2]string]string{
			{"ann", "secret"}: "", {"doe,j (x)", "secret"}: "", {"ann", "wrong"}: "28P01", {"ann", ""}: "28P01",
			{"an*", "secret"}: "28P01", {`\61nn`, "secret"}: "28P01", {"app", sandbox.AppPassword}: "28P01",
		} {
			testkit.WantEqual(t, fmt.Sprint(options, login), outcome(login[0], login[1]), want)
		}
	}
	testkit.WantEqual(t, "the console", tryLogin(t.Context(), p.consoleURL("ann", "secret")), "")

	use(plain + " ldapbasedn=dc=example ldapsearchattribute=host" + reader)
	testkit.WantEqual(t, "several entries", outcome("all", "secret"), "28P01")
	use(plain + " ldapbasedn=dc=example" + reader + "x")
	testkit.WantEqual(t, "a wrong ldapbindpasswd", outcome("ann", "secret"), "08004")
	use(plain + " ldaptls=1" + simple)
	testkit.WantEqual(t, "StartTLS with an unknown CA", outcome("ann", "secret"), "08004")
	use(fmt.Sprintf("ldapurl=ldaps://127.0.0.1:%d", s.tlsPort) + simple)
	testkit.WantEqual(t, "ldaps with an unknown CA", outcome("ann", "secret"), "08004")
	use(fmt.Sprintf(`ldapserver="%s 127.0.0.1:%d" ldaptls=1`, silent.Addr(), s.port)+simple, trusted, `ldap_timeout = "500ms"`)
	testkit.Eventually(t, func() error { return testkit.Equal("behind a silent server", outcome("ann", "secret"), "") })
	testkit.WantEqual(t, "secrets in the log", p.log.Count("hunter2")+p.log.Count("secret"), 0)
}

func TestToolLDAPUsersReachTheServers(t *testing.T) {
	t.Parallel()
	p := start(t)
	own, filed, fixed := p.newRole("own", "LOGIN"), p.newRole("filed", "LOGIN"), p.newRole("fixed", "PASSWORD 'different'")
	s := startLDAP(t, own, filed, fixed)
	p.overrides = []string{
		front(`auth = "ldap"`, fmt.Sprintf("ldap_options = %q", fmt.Sprintf(`ldapurl=ldap://127.0.0.1:%d ldapprefix=uid= ldapsuffix=",%s"`, s.port, people)),
			fmt.Sprintf("auth_file = %q", saveText(t, t.TempDir()+"/users", `"`+filed+`" "outdated"`))),
		fmt.Sprintf("user %q { pool_size = 2 }\nuser %q { password = \"different\" }", filed, fixed),
	}
	p.reconfigure(p.overrides...)
	for _, name := range []string{filed, fixed} {
		testkit.Must(t, p.admits(name, "secret"))
	}
	testkit.Must(t, p.denies(fixed, "different"))

	c := p.dial(p.urlOf(own, "secret"))
	p.reconfigure(p.overrides...)
	testkit.MustEqual(t, "after a reload", c.value("SELECT current_user"), own)
	next := p.successor()
	testkit.Await(t, p.drain())
	testkit.MustEqual(t, "after a hand-over", c.value("SELECT current_user"), own)
	next.reconfigure(front(fmt.Sprintf("listen = %q", p.Addrs()[0])))
	testkit.MustEqual(t, "without LDAP", strings.Contains(c.until("E").String(), "57P01"), true)
}
