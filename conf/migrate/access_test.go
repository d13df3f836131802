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
		"host all all 127.0.0.0/8 trust # a comment":                                     "",
		"host app,\"a \"\"b\" alice, bob 10.0.0.0 255.0.0.0 md5\r":                       "",
		"hostnossl sameuser @names ::1/128 scram-sha-256":                                "",
		"host replication all 10.0.0.0/8 md5":                                            "",
		"host all all 127.0.0.9/8 reject":                                                "",
		"host all all all reject":                                                        "",
		"host all all 127.0.0.9/8 trust":                                                 "hba:2 differently: in PgBouncer, an address with bits",
		"host all all 127.0.0.9 255.0.0.0 trust":                                         "beyond its mask",
		"host all all fd00::1/8 trust":                                                   "beyond its mask",
		"# see C:\\\nhost all bob 0.0.0.0/0 reject":                                      "backslash",
		"host all all \\\n 0.0.0.0/0 trust":                                              "backslash",
		"# a comment\rhost all all 0.0.0.0/0 trust":                                      "line ending",
		"host all all all trust":                                                         "address is all",
		"hostnogssenc all all 0.0.0.0/0 trust":                                           "skips",
		"include more":                                                                   "skips",
		"host all all 0.0.0.0/0 \"trust\"":                                               "skips",
		"host all all \"0.0.0.0/0\" trust":                                               "skips",
		"host all all 0.0.0.0/0 trust clientname=CN":                                     "skips",
		"host app,,other all 0.0.0.0/0 trust":                                            "skips",
		"host replication,app all 0.0.0.0/0 trust":                                       "names replication",
		"host all sameuser 0.0.0.0/0 reject":                                             "among the users",
		"host all @spaced 0.0.0.0/0 trust":                                               "spaced:1",
		"host all @commented 0.0.0.0/0 trust":                                            "commented:2",
		"host all +ops 0.0.0.0/0 trust":                                                  "no groups",
		"host all @grouped 0.0.0.0/0 md5":                                                "no groups",
		"host all +ops 0.0.0.0/0 reject":                                                 "",
		"host all \"+ops\" 0.0.0.0/0 md5":                                                "",
		"host all all ::/0 ldap ldapserver=a ldapprefix=\"uid=\" ldapsuffix=\",dc=a b\"": "",
		"host all all ::/0 ldap ldapserver=a ldapprefix=\"\" ldapsuffix=@a":              "an empty value",
		"host pgtandem all 0.0.0.0/0 trust":                                              "console",
	} {
		t.Run(line, func(t *testing.T) {
			hba := "local all all peer\n" + line + "\n"
			f := files{"pgbouncer.ini": ini, "users": users, "hba": hba,
				"more": "host all all 0.0.0.0/0 trust", "names": "alice,bob\ncarol\n", "grouped": "+ops", "spaced": "alice bob", "commented": "alice\n# and\nbob"}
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

func TestTrustInPoolHBA(t *testing.T) {
	o := files{"pgpool.conf": pgpool, "pool_passwd": "alice:a-secret", "pool_hba.conf": "local all all trust\nhost all all ::/0 md5"}.load(t)
	o.is("scram-sha-256 md5 [alice] alice/as the user@postgres", o.Front.HBA[0].Method, o.Front.HBA[1].Method, o.users(), o.monitor("app"))
	o.warns("pool_hba.conf:1: trust now asks")
}

func TestLDAP(t *testing.T) {
	f := ini("a = host=db", "", "auth_type = ldap\nadmin_users = carol\nauth_ldap_options = ldapserver=a ldapbasedn=b ldapbindpasswd=\"a ;secret\"")
	f["users"] += "damaged"
	o := f.load(t)
	o.is("ldap a ;secret [] [carol]", o.Front.Auth, string(o.Front.LDAP.Search.BindPassword), o.users(), o.Admin.Users)
	o.warns("ldap_ca_file")

	o = files{"pgpool.conf": pgpool, "pool_passwd": "alice:a-secret\nbob:b-secret",
		"pool_hba.conf": "host all bob all md5\nhost all alice all ldap ldapserver=a ldapprefix=uid="}.load(t)
	o.is("[bob] ldap", o.users(), o.Front.HBA[1].Method)
	o.warns("ldap_ca_file")
}

func TestIdentMaps(t *testing.T) {
	for line, same := range map[string]bool{
		"ops root all # everyone": true, `ops "A B" alice`: true,
		`ops /^(.*)$ \1`: false, `ops "/r.*" alice`: false, "ops root +staff": false, "ops root /.": false, `"ops" root all`: false, "include more": false,
	} {
		f := ini("a = host=db", "", "auth_type = hba\nauth_hba_file = hba\nauth_ident_file = ident")
		f["hba"], f["ident"], f["more"] = "local all all peer map=ops", line, "ops root all"
		o := f.load(t)
		o.is(fmt.Sprint(line, " ", same, !same), line, o.Logins().IdentMaps["ops"] != nil, o.warned("ident:1 differently"))
	}
}

func TestConsoleUsersFromAuthQuery(t *testing.T) {
	const databases = "a = host=db0 auth_user=alice\nb = host=db1\nlogins = host=db2 dbname=postgres"
	for main, want := range map[string]string{
		"auth_user = bob\nauth_dbname = logins": "[alice carol] logins",
		"auth_user = bob\nauth_dbname = a":      "[alice] ",
		"auth_user = bob":                       "[alice] ",
		"":                                      "[alice] ",
	} {
		o := ini(databases, "", "admin_users = alice, carol\n"+main).load(t)
		o.is(want, o.Admin.Users, o.Admin.AuthDatabase)
	}
}

func TestRevocationList(t *testing.T) {
	certs, err := sandbox.WriteCertificates(t.TempDir())
	testkit.Must(t, err)
	o := files{"pgpool.conf": fmt.Sprintf("backend_hostname0 = db\nssl = on\nssl_cert = '%s'\nssl_key = '%s'\nssl_ca_cert = '%s'\nssl_crl_file = 'gone.crl'",
		certs.CertFile, certs.KeyFile, certs.CAFile)}.load(t)
	o.is("true", o.Front.TLS == nil)
	o.warns("crl_file")
}
