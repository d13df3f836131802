package e2e

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os/user"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/diagnose"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

func newCertificates(t *testing.T, names ...string) sandbox.Certificates {
	certs, err := sandbox.WriteCertificates(t.TempDir(), names...)
	testkit.Must(t, err)
	return certs
}

func frontTLS(certs sandbox.Certificates, more ...string) string {
	return front(block("tls", append(more, fmt.Sprintf("cert_file = %q\nkey_file = %q\nca_file = %q", certs.CertFile, certs.KeyFile, certs.CAFile))...))
}

func (p *proxy) urlWithCertificate(name string, pair sandbox.KeyPair) string {
	return fmt.Sprintf("postgres://%s:%s@%s/app?sslmode=require&sslcert=%s&sslkey=%s", name, sandbox.AppPassword, p.Addrs()[0], pair.CertFile, pair.KeyFile)
}

// keyPairOf reads a certificate of the sandbox, whose key lies beside it.
func keyPairOf(t *testing.T, certFile string) tls.Certificate {
	pair, err := tls.LoadX509KeyPair(certFile, strings.TrimSuffix(certFile, ".crt")+".key")
	testkit.Must(t, err)
	return pair
}

// crlFile returns a line of HCL for a list that revokes the certificates in some files.
func crlFile(t *testing.T, caFile string, validFor time.Duration, revoked ...string) string {
	ca := keyPairOf(t, caFile)
	list := &x509.RevocationList{Number: ca.Leaf.SerialNumber, ThisUpdate: time.Now().Add(-24 * time.Hour), NextUpdate: time.Now().Add(validFor)}
	for _, file := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: keyPairOf(t, file).Leaf.SerialNumber, RevocationTime: list.ThisUpdate})
	}
	ca.Leaf.KeyUsage |= x509.KeyUsageCRLSign
	signer, _ := ca.PrivateKey.(crypto.Signer)
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.Leaf, signer)
	testkit.Must(t, err)
	text := strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})), "\n", "\r\n")
	return fmt.Sprintf("crl_file = %q", saveText(t, t.TempDir()+"/crl", "\ufeff"+text))
}

// check returns what "check -connect" says of the proxy's base configuration with overrides.
func (p *proxy) check(overrides ...string) string {
	var paths []string
	for _, text := range append([]string{p.baseConfig()}, overrides...) {
		paths = append(paths, saveText(p.t, p.t.TempDir()+"/a.hcl", text))
	}
	cfg, err := conf.Load(paths...)
	testkit.Must(p.t, err)
	return fmt.Sprint(diagnose.Run(p.t.Context(), cfg))
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func TestIdentMaps(t *testing.T) {
	t.Parallel()
	dir := testkit.ShortDir(t)
	me, err := user.Current()
	testkit.Must(t, err)
	certs := newCertificates(t, "app@corp", "app")
	hba := saveText(t, dir+"/hba", "local all all peer map=system\nhostssl all all all cert map=corp clientcert=verify-full")
	ident := saveText(t, dir+"/ident", fmt.Sprintf("system %q app\ncorp /^(.*)@corp$ \\1", me.Username))
	p := start(t, frontTLS(certs), front(fmt.Sprintf("listen = [\"127.0.0.1:0\", %q]\nhba_file = %q\nident_file = %q", dir, hba, ident)))
	mapped := p.urlWithCertificate("app", certs.Clients["app@corp"])
	testkit.WantEqual(t, "a mapped name", tryLogin(t.Context(), mapped), "")
	wantText(t, tryLogin(t.Context(), p.urlWithCertificate("other", certs.Clients["app@corp"])), "28000 certificate")
	wantText(t, tryLogin(t.Context(), p.urlWithCertificate("app", certs.Clients["app"])), "28000 certificate")
	if runtime.GOOS == "linux" {
		testkit.WantEqual(t, "a mapped account", tryLogin(t.Context(), "port=6432 dbname=app user=app host="+dir), "")
		wantText(t, tryLogin(t.Context(), "port=6432 dbname=app user=other host="+dir), "28000 Peer")
	}
	saveText(t, ident, "")
	testkit.Until(t, "the map's last line is out of force", func() bool { return strings.HasPrefix(tryLogin(t.Context(), mapped), "28000") })
}

func TestRevokedClientsAndOldTLSAreRefused(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t, "kept", "lost")
	p := start(t, frontTLS(certs))
	sessions := tls.NewLRUClientSessionCache(1)
	admitted := func(name string, version uint16) bool {
		config, err := pgconn.ParseConfig(p.urlWithCertificate("app", certs.Clients[name]))
		testkit.Must(t, err)
		config.TLSConfig.MaxVersion, config.TLSConfig.ClientSessionCache = version, sessions
		conn, err := pgconn.ConnectConfig(t.Context(), config)
		return err == nil && conn.Close(t.Context()) == nil
	}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		p.reconfigure(frontTLS(certs))
		testkit.WantEqual(t, "without a list", admitted("lost", version), true)
		p.reconfigure(frontTLS(certs, crlFile(t, certs.CAFile, time.Hour, certs.Clients["lost"].CertFile)))
		testkit.WantEqual(t, "revoked, though it would resume its session", admitted("lost", version), false)
		testkit.WantEqual(t, "not revoked", admitted("kept", version), true)
	}
	testkit.Until(t, "the log has the reason", func() bool { return p.log.Count("is revoked") > 0 })
	p.reconfigure(frontTLS(certs, crlFile(t, certs.CAFile, -time.Hour)))
	testkit.WantEqual(t, "an expired list", admitted("kept", tls.VersionTLS13), false)
	p.reconfigure(frontTLS(certs, crlFile(t, newCertificates(t).CAFile, time.Hour)))
	testkit.WantEqual(t, "another CA's list", admitted("kept", tls.VersionTLS13), false)
	p.reconfigure(frontTLS(certs, `min_version = "1.3"`))
	testkit.WantEqual(t, "TLS 1.2", admitted("kept", tls.VersionTLS12), false)
	testkit.WantEqual(t, "TLS 1.3", admitted("kept", tls.VersionTLS13), true)
}

func TestRevokedServersAndOldTLSAreRefused(t *testing.T) {
	t.Parallel()
	own := ownCluster(t, sandbox.Options{TLS: true, Settings: map[string]string{"ssl_max_protocol_version": "TLSv1.2"}})
	verified := func(line string) string {
		return block(`cluster "main"`, block("tls", `mode = "verify-full"`, fmt.Sprintf("ca_file = %q", own.CAFile), line))
	}
	p := startOn(t, own, verified(crlFile(t, own.CAFile, time.Hour)), front(`queue_timeout = "100ms"`))
	testkit.Eventually(t, func() error { return p.admits("app", sandbox.AppPassword) })
	for line, want := range map[string]string{crlFile(t, own.CAFile, time.Hour, own.CertFile): "is revoked", `min_version = "1.3"`: "protocol version"} {
		wantText(t, p.check(verified(line)), want)
		p.reconfigure(verified(line), front(`queue_timeout = "100ms"`))
		testkit.Until(t, "the log has "+want, func() bool {
			testkit.MustEqual(t, "a user who needs a new connection", p.admits("other", sandbox.OtherPassword) != nil, true)
			return p.log.Count(want) > 0
		})
	}
}

func TestHTTPListenerWithTLSAndALogin(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	p := start(t)
	roots := x509.NewCertPool()
	roots.AddCert(keyPairOf(t, certs.CAFile).Leaf)
	web := http.Client{Timeout: testkit.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	defer web.CloseIdleConnections()
	p.during(block("admin", `http_user = "ops"`, `http_password = "hunter2"`, fmt.Sprintf("cert_file = %q\nkey_file = %q", certs.CertFile, certs.KeyFile)), func() {
		for url, want := range map[string]int{
			"https://ops:hunter2@HOST/metrics": 200, "https://ops:hunter2@HOST/": 200, "http://ops:hunter2@HOST/metrics": 403,
			"https://ops:wrong@HOST/metrics": 401, "https://app:hunter2@HOST/": 401, "https://HOST/": 401, "https://HOST/healthz/../metrics": 401,
			"https://HOST/healthz": 200, "https://HOST/readyz": 200, "http://HOST/healthz": 200, "http://HOST/readyz?cluster=main": 200,
		} {
			response, err := web.Get(strings.Replace(url, "HOST", p.AdminAddr().String(), 1))
			testkit.Must(t, err)
			response.Body.Close()
			testkit.WantEqual(t, url, response.StatusCode, want)
		}
	})
}
