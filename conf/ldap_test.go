package conf

import (
	"fmt"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func withLDAP(options string) string {
	return fmt.Sprintf("front {\nauth = \"ldap\"\nldap_options = %q\n}", options)
}

func TestLDAPOptions(t *testing.T) {
	for options, want := range map[string]LDAP{
		`ldapserver="a b:1 ::1" ldaptls=1 ldapprefix="cn=" ldapsuffix=", dc=x"`: {Servers: []string{"a:389", "b:1", "[::1]:389"}, StartTLS: true, Prefix: "cn=", Suffix: ", dc=x"},
		"ldapurl=ldaps://a,\nldapsuffix=@x\n":                                   {Servers: []string{"a:636"}, LDAPS: true, Suffix: "@x"},
		`ldapurl="ldap://a:7/ou=A%20B,dc=x?cn,sn"`:                              {Servers: []string{"a:7"}, Search: &LDAPSearch{BaseDN: "ou=A B,dc=x", filter: "(cn=$username)"}},
		`ldapurl="ldap://a/dc=x??one?(mail=$username)"`:                         {Servers: []string{"a:389"}, Search: &LDAPSearch{BaseDN: "dc=x", Scope: 1, filter: "(mail=$username)"}},
		`ldapserver=a ldapport=7 ldapbasedn=dc=x ldapbinddn=cn=r ldapbindpasswd="a#""b"`: {
			Servers: []string{"a:7"}, Search: &LDAPSearch{BaseDN: "dc=x", Scope: 2, BindDN: "cn=r", BindPassword: `a#"b`, filter: "(uid=$username)"},
		},
	} {
		equal(t, *mustOverlay(t, withLDAP(options)).Front.LDAP, want)
	}
}

func TestMistakesInWaysToLogIn(t *testing.T) {
	const search = "ldapserver=a ldapbasedn=dc=x "
	for src, want := range map[string]string{
		withLDAP(""):                 "need each other",
		withLDAP("#"):                "around a value with #",
		withLDAP(","):                "needs ldapbasedn",
		withLDAP("ldapbasedn=dc=x"):  "needs ldapserver",
		withLDAP("ldapurl=http://a"): "ldapurl must be",

		withLDAP(search + "ldapbindpasswd=a#hunter2"):                              "around a value with #",
		withLDAP(search + "ldapbindpasswd=a,hunter2"):                              "is unknown",
		withLDAP(search + "ldapprefix=cn="):                                        "cannot be combined",
		withLDAP(search + "ldapsearchfilter=(uid=bob)"):                            "with $username",
		withLDAP(search + "ldapport=0"):                                            "from 1 to 65535",
		withLDAP(search + "ldaptls=true"):                                          "0 or 1",
		withLDAP(search + "ldaptls=1 ldapscheme=ldaps"):                            "has TLS already",
		`front { ident_file = "ident" }`:                                           "needs an hba_file",
		`user "app" { password_command = "token hunter2" }`:                        "absolute path",
		`database "app" { server_password_command = "/bin/true" }`:                 "needs server_user",
		`admin { http_user = "a" }`:                                                "missing or empty",
		`admin { http_password = "hunter2" }`:                                      "http_user is required",
		`admin { auth_database = "absent" }`:                                       "no database block",
		"database \"app\" { auth_user = \"app\" }\nuser \"u\" { password = \"\" }": "missing or empty",
	} {
		_, err := withFiles(t, src, nil)
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %s, want %s", src, got, want)
		}
	}
}

func TestIdentRules(t *testing.T) {
	const src = "front {\nhba_file = \"hba\"\nident_file = \"ident\"\n}"
	files := map[string]string{"hba": "local all all peer map=m", "more": `m "/^x{1,2}$" /^x_`}
	files["ident"] = "\ufeffm root all\r\nm /^(.*)@corp$ \\1\r\nm bob +ops # a group\r\nm eve \"all\"\r\ninclude more\r\nother joe app\r\n"
	cfg, err := withFiles(t, src, files)
	testkit.Must(t, err)
	for names, want := range map[[3]string]bool{
		{"root", "app"}: true, {"ann@corp", "ann"}: true, {"ann@corp", "app"}: false, {"all@corp", "app"}: false, {"+ops@corp", "app", "ops"}: false,
		{"bob", "app", "ops"}: true, {"bob", "+ops"}: false, {"eve", "app"}: false, {"eve", "all"}: true, {"xx", "x_1"}: true, {"joe", "app"}: false,
	} {
		got := false
		for _, rule := range cfg.Logins().IdentMaps["m"] {
			got = got || rule.Permits(names[0], names[1], names[2])
		}
		testkit.WantEqual(t, fmt.Sprint(names), got, want)
	}
	for line, want := range map[string]string{"m root": "write MAP", "m /( a": "regular expression", `m /a \1`: "needs a group"} {
		files["ident"] = line
		_, err := withFiles(t, src, files)
		testkit.WantError(t, err, want)
	}
}
