package migrate

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestHBAThatPgBouncerReadsDifferently(t *testing.T) {
	const ini = bouncer + "auth_type = hba\nauth_hba_file = hba"
	for line, why := range map[string]string{
		"host all all 127.0.0.0/8 trust # a comment":               "",
		"host app,\"a \"\"b\" alice, bob 10.0.0.0 255.0.0.0 md5\r": "",
		"hostnossl sameuser @names ::1/128 scram-sha-256":          "",
		"host replication all 10.0.0.0/8 md5":                      "",
		"host all all 127.0.0.9/8 reject":                          "",
		"host all all all reject":                                  "",
		"host all all 127.0.0.9/8 trust":                           "hba:2 differently: in PgBouncer, an address with bits",
		"host all all 127.0.0.9 255.0.0.0 trust":                   "beyond its mask",
		"host all all fd00::1/8 trust":                             "beyond its mask",
		"# see C:\\\nhost all bob 0.0.0.0/0 reject":                "backslash",
		"host all all \\\n 0.0.0.0/0 trust":                        "backslash",
		"# a comment\rhost all all 0.0.0.0/0 trust":                "line ending",
		"host all all all trust":                                   "address is all",
		"hostnogssenc all all 0.0.0.0/0 trust":                     "skips",
		"include more":                                             "skips",
		"host all all 0.0.0.0/0 \"trust\"":                         "skips",
		"host all all \"0.0.0.0/0\" trust":                         "skips",
		"host all all 0.0.0.0/0 trust clientname=CN":               "skips",
		"host app,,other all 0.0.0.0/0 trust":                      "skips",
		"host replication,app all 0.0.0.0/0 trust":                 "names replication",
		"host all sameuser 0.0.0.0/0 reject":                       "among the users",
		"host all @spaced 0.0.0.0/0 trust":                         "spaced:1",
		"host all @commented 0.0.0.0/0 trust":                      "commented:2",
		"host pgtandem all 0.0.0.0/0 trust":                        "console",
	} {
		t.Run(line, func(t *testing.T) {
			hba := "local all all peer\n" + line + "\n"
			f := files{"pgbouncer.ini": ini, "users": users, "hba": hba,
				"more": "host all all 0.0.0.0/0 trust", "names": "alice,bob\ncarol\n", "spaced": "alice bob", "commented": "alice\n# and\nbob"}
			o := f.load(t)
			o.is(fmt.Sprint(why == "", why == "", why != ""), o.Front.HBAFile != "", len(o.Users) > 0, o.warned("NOBODY CAN LOG IN"))
			o.warns(why)

			f["corrected_hba"] = hba
			o = f.load(t)
			o.is(fmt.Sprint(true, why != ""), o.Front.HBAFile != "", o.warned("differently"))
		})
	}
}

func TestPoolHBAWithABackslash(t *testing.T) {
	for _, f := range []files{{}, {"pgbouncer.ini": bouncer}} {
		f["pgpool.conf"], f["users"], f["pool_passwd"] = pgpool, users, "alice:a-secret"
		f["pool_hba.conf"] = "# C:\\\nhost all bob all reject\nhost all all all md5"
		o := f.load(t)
		o.is("[]", o.users())
		o.warns("backslash")
	}
}

func TestTLSProtocols(t *testing.T) {
	certs, err := sandbox.WriteCertificates(t.TempDir())
	testkit.Must(t, err)
	ini := fmt.Sprintf("%sclient_tls_sslmode = require\nclient_tls_cert_file = %s\nclient_tls_key_file = %s\n", bouncer, certs.CertFile, certs.KeyFile)
	for protocols, want := range map[string]string{
		"tlsv1.3": "TLS 1.3 TLS 1.3", "TLSv1.1, TLSv1.2": "TLS 1.2 TLS 1.2", "secure": "TLS 1.2 TLS 1.3", "": "TLS 1.2 TLS 1.3",
		"all:!tlsv1.2": "TLS 1.3 TLS 1.3", "!tlsv1.3": "TLS 1.2 TLS 1.2",
	} {
		o := files{"pgbouncer.ini": ini + "client_tls_protocols = " + protocols + "\nserver_tls_protocols = " + protocols, "users": users}.load(t)
		for _, config := range []*tls.Config{o.Front.TLS.Config, o.Clusters["app"].TLS.Config} {
			o.is(want, tls.VersionName(config.MinVersion), tls.VersionName(config.MaxVersion))
		}
	}
	o := files{"pgbouncer.ini": ini + "client_tls_protocols = tlsv1.1\nclient_tls_ciphers = ECDHE+AESGCM", "users": users}.load(t)
	o.is("[]", o.users())
	o.warns("client_tls_ciphers is not applied")
}

func TestPoolPasswdStillKeepsUsersOut(t *testing.T) {
	for server, want := range map[string]string{
		"port=9999": "true [alice]", "port=9999 user=alice": "false []", "port=9999 user=bob": "true []", "port=5432": "false []",
	} {
		o := files{"pgbouncer.ini": strings.Replace(bouncer, "port=9999", server, 1), "users": users,
			"pgpool.conf": "backend_hostname0 = db", "pool_passwd": "alice:TEXTa-secret"}.load(t)
		allowed := o.Database("app").AllowedUsers
		o.is(want, o.warned("delete allowed_users"), allowed)
		o.is(fmt.Sprint(o.warned("delete allowed_users")), allowed != nil)
	}
}

func TestReplicationStaysRefused(t *testing.T) {
	o := files{"pgbouncer.ini": bouncer, "users": users}.load(t)
	o.is("true", o.Front.RefuseReplication)
	o.warns("refuse_replication")
	o = files{"pgpool.conf": "backend_hostname0 = db", "pool_passwd": "alice:TEXTa-secret"}.load(t)
	o.is("true", o.Front.RefuseReplication)
}
