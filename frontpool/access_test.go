package frontpool

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

// reconfigure reloads with the rig's users and what src and an hba file say.
func (r *rig) reconfigure(src, hba string) {
	r.t.Helper()
	testkit.Must(r.t, os.WriteFile(filepath.Join(r.dir, "hba"), []byte(hba), 0o600))
	config, err := conf.Parse(filepath.Join(r.dir, "test.hcl"), []byte(src+`
		cluster "main" {
		  node "a" { address = "127.0.0.1:1" }
		  monitor { user = "monitor" }
		}
		database "*" { cluster = "main" }
		user "plain" { password = "pencil" }
		user "other" { password = "pencil" }`))
	testkit.Must(r.t, err)
	testkit.Must(r.t, r.Reload(config))
}

const withHBA = "front { hba_file = \"hba\" }\n"

func TestLineForEitherConsoleNameCoversBoth(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	for name, other := range map[string]string{"pgbouncer": "pgtandem", "pgtandem": "pgbouncer"} {
		rejecting := "host " + name + " all all reject\nhost all all all trust"
		r.reconfigure(withHBA, rejecting)
		r.expect("dbname="+name, "28000")
		r.expect("dbname="+other, "28000")
		r.expect("dbname=app", "")

		r.reconfigure(withHBA, "host "+name+" all all trust")
		r.expect("dbname="+other, "")
		r.expect("dbname=app", "28000")

		// A name that has a block is not the console's.
		block := `database "` + name + `" { cluster = "main" }`
		r.reconfigure(withHBA+block, "host "+name+" all all trust")
		r.expect("dbname="+other, "28000")
		r.reconfigure(withHBA+block, "host "+other+" all all trust")
		r.expect("dbname="+name, "28000")
	}
}

func TestMappedRangeMatchesNoIPv4Client(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	r.reconfigure(withHBA, "host all all ::ffff:127.0.0.0/104 trust\nhost all all ::ffff:127.0.0.1 ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff trust")
	r.expect("", "28000")
	testkit.MustEqual(t, "warnings", len(r.policy.Load().config.Warnings()), 2)
}

func TestAllowedUsers(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	r.reconfigure(`
		database "some" {
		  cluster       = "main"
		  allowed_users = ["plain"]
		}
		database "none" {
		  cluster       = "main"
		  allowed_users = []
		}`, "")
	for params, want := range map[string]string{
		"dbname=some": "", "dbname=some user=other": "42501", "dbname=some user=other replication=database": "42501",
		"dbname=some user=other password=wrong": "28P01", "dbname=none": "42501", "dbname=app user=other": "",
	} {
		r.expect(params, want)
	}
}

func TestRefuseReplication(t *testing.T) {
	r := start(t, conf.AuthTrust, "")
	for src, want := range map[string]string{"": "", "front { refuse_replication = true }": "28000"} {
		r.reconfigure(src, "")
		r.expect("replication=true", want)
		r.expect("replication=database", want)
		r.expect("replication=false", "")
	}
}

// tryTLS logs in as user, with what change does to the client's TLS.
func (r *rig) tryTLS(user string, change func(*tls.Config)) error {
	config, err := pgconn.ParseConfig(r.dsn("sslmode=require user=" + user))
	testkit.Must(r.t, err)
	change(config.TLSConfig)
	conn, err := pgconn.ConnectConfig(r.t.Context(), config)
	if err != nil {
		return err
	}
	return conn.Close(r.t.Context())
}

func TestTLSVersions(t *testing.T) {
	r := start(t, conf.AuthTrust, conf.SSLRequire)
	for key, accepted := range map[string]uint16{`min_version = "1.3"`: tls.VersionTLS13, `max_version = "1.2"`: tls.VersionTLS12} {
		r.reconfigure("front {\ntls {\ncert_file = \"server.crt\"\nkey_file = \"server.key\"\n"+key+"\n}\n}", "")
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			err := r.tryTLS("plain", func(c *tls.Config) { c.MinVersion, c.MaxVersion = version, version })
			testkit.WantEqual(t, key+" admits "+tls.VersionName(version), err == nil, version == accepted)
		}
	}
}

func TestFirstCommonNameIsTheUser(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	template := &x509.Certificate{
		Subject:  pkix.Name{ExtraNames: []pkix.AttributeTypeAndValue{{Type: commonName, Value: "md5"}, {Type: commonName, Value: "plain"}}},
		NotAfter: time.Now().Add(time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	testkit.Must(t, err)
	cert, err := x509.ParseCertificate(der)
	testkit.Must(t, err)
	r := start(t, conf.AuthCert, conf.SSLRequire, func(f *conf.Front) { f.TLS.Config.ClientCAs.AddCert(cert) })
	for user, want := range map[string]string{"md5": "", "plain": "28000"} {
		err := r.tryTLS(user, func(c *tls.Config) { c.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}} })
		testkit.WantEqual(t, user, testkit.SQLState(err), want)
	}
}
