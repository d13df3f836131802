package conf

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"pgtandem/cmd/tests/testkit"
)

// withFiles loads minimal and src in a directory that has the given files.
func withFiles(t *testing.T, src string, files map[string]string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		equal(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700), nil)
		write(t, filepath.Join(dir, name), text)
	}
	return overlay(filepath.Join(dir, "over.hcl"), src)
}

const (
	withUsers = "front { auth_file = \"users\" }\n"
	withHBA   = "front { hba_file = \"hba\" }\n"
)

func TestAuthFile(t *testing.T) {
	list := "; comment\n\n" + `  "app" "loses"
"a ""b""" "p""; #é" ""
"routed"	"first"
"routed" "second" ; comment
"scram" "` + verifier + `"`
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(list)
	equal(t, err, nil)
	for _, text := range []string{list, "\ufeff" + strings.ReplaceAll(list, "\n", "\r\n"), wide} {
		cfg, err := withFiles(t, withUsers+"user \"routed\" { route = \"primary\" }\nadmin { users = \"scram\" }", map[string]string{"users": text})
		testkit.Must(t, err)
		equal(t, cfg.Users, map[string]*User{
			"app": {Name: "app", Password: "hunter2"}, `a "b"`: {Name: `a "b"`, Password: `p"; #é`},
			"routed": {Name: "routed", Password: "second", Route: RoutePrimary}, "scram": {Name: "scram", Password: verifier},
		})
	}
}

func TestLoginFileMistakes(t *testing.T) {
	for file, cases := range map[string]map[string]string{
		"users": {
			`a hunter2`: "double quotes", `"a" "hunter2`: "double quotes", `"a" "hun"ter2"`: "double quotes", `"hunter2"`: "double quotes",
			`"" "hunter2"`: "from 1 to 63", `"a" "SCRAM-SHA-256$hunter2"`: "not a whole SCRAM",
		},
		"hba": {
			`"a" "hunter2"`: "must begin", "host all all": "too soon", "host all all ::/0": "too soon", `local "all all trust`: "not closed",
			"local all + trust": "must touch", "local samerole all trust": "samerole", `local all "/^a" reject`: "regular",
			"host all all db.example reject": "host names", "host all all samenet md5": "samenet", "host all all 10.0.0.0/33 md5": "range",
			"host all all 10.0.0.1 md5": "needs a length", "host all all 10.0.0.0 255.0.255.0 md5": "without gaps", "host all all ::1 255.0.0.0 md5": "netmask",
			"host all all all ldap ldapbindpasswd=hunter2": "needs ldapbasedn", "local all all hunter2": "unknown", "local all all md5 hunter2": "only options",
			"local all all peer map=m": "map=", "host all all all peer": "local line", "host all all all cert": "hostssl line",
			"hostssl all all all cert": "ca_file", "hostssl all all all md5 clientcert=verify-ca": "ca_file", "hostssl all all all md5 clientcert=0": "verify-ca or",
			"local all @absent reject": "cannot read", "include absent": "cannot read", "include hba": "includes itself", "local all bob\u00a0 reject": "invisible",
		},
	} {
		for line, want := range cases {
			_, err := withFiles(t, map[string]string{"users": withUsers, "hba": withHBA}[file], map[string]string{file: "# comment\n" + line})
			if got := fmt.Sprint(err); !strings.Contains(got, file+":2:") || !strings.Contains(got, want) || strings.Contains(got, "ter2") {
				t.Errorf("%s: got %s, want %s", line, got, want)
			}
		}
	}
}

func TestHBAMatching(t *testing.T) {
	cfg, err := withFiles(t, withHBA, map[string]string{
		"hba": `local sameuser all peer # comment
host "all","replication" all all password
host replication rep 10.0.0.0 255.0.0.0 md5
hostssl a, b \
   @sub/names,"+x" fd00::/8 trust
include_if_exists absent
include_dir sub
hostnossl all all 0.0.0.0/0 scram-sha-256`,
		"sub/names": "ann, \"b b\"\n@more # comment", "sub/more": "cy", "sub/1.conf": "host all all 10.9.0.0/16 reject",
	})
	testkit.Must(t, err)
	ip := netip.MustParseAddr
	for a, want := range map[Attempt]Auth{
		{Database: "u", User: "u"}: AuthPeer, {Database: "d", User: "u"}: "", {Database: "u", User: "u", Physical: true}: "",
		{Addr: ip("::1"), Database: "all"}: AuthPassword, {Addr: ip("::1"), Database: "replication"}: AuthPassword,
		{Addr: ip("10.1.1.1"), User: "rep", Physical: true}:               AuthMD5,
		{Addr: ip("11.1.1.1"), Database: "replication", Physical: true}:   "",
		{Addr: ip("10.1.1.1"), User: "rep"}:                               AuthSCRAM,
		{Addr: ip("10.1.1.1"), TLS: true}:                                 "",
		{Addr: ip("::ffff:10.9.1.1")}:                                     AuthReject,
		{Addr: ip("fd00::1%eth0"), TLS: true, Database: "b", User: "b b"}: AuthTrust,
		{Addr: ip("fd00::1"), TLS: true, Database: "a", User: "cy"}:       AuthTrust,
		{Addr: ip("fd00::1"), TLS: true, Database: "a", User: "+x"}:       AuthTrust,
		{Addr: ip("fd00::1"), Database: "a", User: "ann"}:                 "",
	} {
		var got Auth
		for _, rule := range cfg.Front.HBA {
			if got == "" && rule.Matches(a) {
				got = rule.Method
			}
		}
		if got != want {
			t.Errorf("%+v: got %q, want %q", a, got, want)
		}
	}
}

func TestRefreshTakesOnlySettledAndSoundFiles(t *testing.T) {
	cfg, err := withFiles(t, withUsers, map[string]string{"users": `"u" "1"`})
	testkit.Must(t, err)
	look := func(password Secret, fails bool) {
		t.Helper()
		_, err := cfg.RefreshLogins()
		equal(t, err != nil, fails)
		equal(t, string(cfg.Password("u")), string(password))
	}
	for _, broken := range []string{`"u" "`, ""} {
		write(t, cfg.Front.AuthFile, broken)
		look("1", false)
		look("1", true)
		look("1", false)
	}
	write(t, cfg.Front.AuthFile, `"u" "22"`)
	look("1", false)
	look("22", false)
}

func TestWarnings(t *testing.T) {
	const open = "front {\nlisten = \"*:6432\"\n"
	for _, c := range []struct{ src, hba, want string }{
		{src: `front { auth = "trust" }`},
		{src: "front {\nlisten = \"10.1.1.1:1\"\nauth = \"trust\"\n}"},
		{src: open + "auth = \"trust\"\n}", want: "lets in anyone"},
		{src: open + "auth = \"password\"\n}", want: "in the clear"},
		{src: open + "hba_file = \"hba\"\n}", hba: "local all all trust\nhost all all 10.0.0.0/8 trust\nhost all all ::1/128 password"},
		{src: open + "hba_file = \"hba\"\n}", hba: "host all all 10.0.0.0/7 trust", want: "hba:1: trust lets in anyone"},
		{src: withHBA, hba: "hostssl all all all md5", want: "never matches"},
		{src: `admin { listen = "0.0.0.0:1" }`, want: "has no login"},
		{src: "admin {\nlisten = \"[::]:1\"\nprofiling = true\n}", want: "profiling"},
		{src: `front { listen = "/absent/dir/" }`, want: "not an existing directory"},
		{src: "front { auth = \"trust\" }\nuser \"v\" { password = \"" + verifier + "\" }", want: `"v", with only a verifier`},
		{src: `database "app" { auth_user = "absent" }`, want: "no plain password"},
		{src: `database "app" { server_user = "app" }`},
	} {
		cfg, err := withFiles(t, c.src, map[string]string{"hba": c.hba})
		testkit.Must(t, err)
		if got := strings.Join(cfg.Warnings(), "\n"); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s\ngot %q, want %q", c.src, got, c.want)
		}
	}
}

func TestReplicationDatabase(t *testing.T) {
	a, b := &Database{Cluster: "x"}, &Database{Cluster: "x"}
	cfg := &Config{Databases: map[string]*Database{"a": a, "b": b}}
	equal(t, cfg.ReplicationDatabase("b") == b && cfg.ReplicationDatabase("replication") == a, true)
	b.Cluster = "y"
	equal(t, cfg.ReplicationDatabase("replication"), nil)
}
