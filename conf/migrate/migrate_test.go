package migrate

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

// files holds texts by path. pgbouncer.ini and pgpool.conf are imported, and "replicas" has the values of -replica.
type files map[string]string

func fixtures(t *testing.T) files {
	t.Helper()
	f := files{}
	for _, name := range []string{"pgbouncer.ini", "pgpool.conf", "userlist.txt", "pool_passwd"} {
		data, err := os.ReadFile(filepath.Join("testdata", name))
		testkit.Must(t, err)
		f[name] = string(data)
	}
	return f
}

func (f files) save(t *testing.T, dir string) (s Sources) {
	t.Helper()
	for name, text := range f {
		path := filepath.Join(dir, name)
		testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
		switch name {
		case "pgbouncer.ini":
			s.PgBouncer = path
		case "pgpool.conf":
			s.Pgpool = path
		case "corrected_hba":
			s.HBA = path
		case "replicas":
			s.Replicas = strings.Fields(text)
		}
	}
	return s
}

type outcome struct {
	*Result
	*conf.Config
	t *testing.T
}

// load imports, and checks that no secret has left a quoted value.
func (f files) load(t *testing.T) outcome {
	t.Helper()
	r, err := Import(f.save(t, t.TempDir()))
	testkit.Must(t, err)
	cfg, err := conf.Parse("/elsewhere/out.hcl", r.HCL)
	testkit.Must(t, err)
	comments := regexp.MustCompile(`(?m)(^| )# .*`).FindAllString(string(r.HCL), -1)
	if said := strings.Join(slices.Concat(comments, r.Warnings, r.Unsupported, r.Unknown), "\n"); strings.Contains(said, "secret") {
		t.Errorf("a secret shows in:\n%s", said)
	}
	return outcome{r, cfg, t}
}

func (o outcome) users() []string { return slices.Sorted(maps.Keys(o.Users)) }

func (o outcome) warns(text string) {
	o.t.Helper()
	if all := strings.Join(o.Result.Warnings, "\n"); !strings.Contains(all, text) {
		o.t.Errorf("no warning of %q in:\n%s", text, all)
	}
}

// is compares values as they print.
func (o outcome) is(want string, got ...any) {
	o.t.Helper()
	if text := strings.TrimSuffix(fmt.Sprintln(got...), "\n"); text != want {
		o.t.Errorf("got %s, want %s, in:\n%s", text, want, o.HCL)
	}
}

func (o outcome) nodes(database string) (list []string) {
	for _, n := range o.Clusters[o.Database(database).Cluster].Nodes {
		list = append(list, fmt.Sprint(n.Address, "*", n.Weight, "<", n.MaxConnections))
	}
	return list
}

func (o outcome) monitor(database string) string {
	m := o.Clusters[o.Database(database).Cluster].Monitor
	if m.PasswordFrom != nil {
		return m.User + "/as the user@" + m.Database
	}
	return m.User + "/" + string(m.Password) + "@" + m.Database
}

func TestStack(t *testing.T) {
	o := fixtures(t).load(t)
	o.is("[10.0.1.2:6543 [::1]:6543 /tmp/.s.PGSQL.6543] md5 5000 1.5s [10.0.1.1:6432]",
		o.Front.Listen, o.Front.Auth, o.Front.MaxClients, o.Front.QueueTimeout, o.Front.Peers)
	o.is("[alice lookup root] [root] false", o.users(), o.Admin.Users, strings.Contains(string(o.HCL), "alice-secret"))
	o.warns(`"ghost"`)

	shop, main := o.Database("shop"), o.Clusters["main"]
	o.is("[db1:5432*0<64 db2:5432*2<64 db3:5434*5<64] watcher/watch:secret@shop_live 3s 2s", o.nodes("shop"), o.monitor("shop"), main.ConnectTimeout, main.MaxLag)
	o.is("shop_live transaction 30 30 30m0s auto", shop.ServerName, shop.PoolMode, shop.PoolSize, shop.MaxPinned, shop.ServerLifetime, shop.Route)
	o.is("main auto main primary", o.Database("other").Cluster, o.Database("other").Route, o.Database("billing").Cluster, o.Database("billing").Route)

	ledger, audit := o.Database("ledger"), o.Database("audit")
	o.is("[10.0.0.7:5433*1<100 10.0.0.8:5433*1<100] books/it's ${a} secret@ledger", o.nodes("ledger"), o.monitor("ledger"))
	o.is("statement 12 books it's ${a} secret", ledger.PoolMode, ledger.MaxConnections, ledger.ServerUser, string(ledger.ServerPassword))
	o.is("session lookup audit lookup/as the user@audit", audit.PoolMode, audit.AuthUser, audit.AuthDatabase, o.monitor("audit"))
	o.is("[failover_command user carol] []", o.Unsupported, o.Unknown)
}

func TestEveryLineIsAccountedFor(t *testing.T) {
	for _, without := range []string{"", "pgbouncer.ini", "pgpool.conf"} {
		f := fixtures(t)
		f["pgbouncer.ini"] += "listen_port = 7000\nshoe_size = secret\n[extra]\na = b\n"
		f["pgpool.conf"] += "backend_weight9 = 1\nhat_size = 'secret'\n"
		delete(f, without)
		o := f.load(t)
		for _, name := range []string{"pgbouncer.ini", "pgpool.conf"} {
			for i, text := range strings.Split(f[name], "\n") {
				if at := fmt.Sprintf("%s:%d ", name, i+1); strings.Contains(text, "=") && !strings.Contains(string(o.HCL), at) {
					t.Errorf("without %q, %sis not named in:\n%s", without, at, o.HCL)
				}
			}
		}
		if without == "" {
			o.is("[shoe_size [extra] a hat_size]", o.Unknown)
		}
	}
}

func TestPgpoolAlone(t *testing.T) {
	f := fixtures(t)
	delete(f, "pgbouncer.ini")
	f["pgpool.conf"] += "client_idle_limit = 5min\n"
	o := f.load(t)
	o.is("[localhost:9999 /run/pool/.s.PGSQL.9999] md5 [alice watcher]", o.Front.Listen, o.Front.Auth, o.users())
	o.is("64 5m0s primary", o.Database("any").PoolSize, o.Database("any").ClientIdleTimeout, o.Database("billing").Route)

	for mode, want := range map[string]conf.Route{
		"load_balance_mode = off":       conf.RoutePrimary,
		"backend_clustering_mode = raw": conf.RoutePrimary,
		"master_slave_mode = on":        conf.RoutePrimary,
		"master_slave_mode = on\nload_balance_mode on\nblack_function_list = f": conf.RouteAuto,
	} {
		o := files{"pgpool.conf": "backend_hostname0 = db\n" + mode}.load(t)
		o.is(string(want)+" []", o.Database("any").Route, o.Unknown)
		o.warns("compare front.listen")
	}
}

func TestWhatCollapses(t *testing.T) {
	for server, want := range map[string]bool{
		"host=127.0.0.1 port=9000": true, "host=::1 port=9000": true, "host=LOCALHOST port=9000": true,
		"host=10.0.0.5 port=9000": true, "host=/var/run/pool/ port=9000": true,
		"host=127.0.0.1": false, "host=10.0.0.6 port=9000": false, "host=/run/other port=9000": false,
	} {
		o := files{
			"pgpool.conf":   "listen_addresses = '10.0.0.5'\nport = 9000\nsocket_dir = '/run/pool'\nbackend_hostname0 = 'db'",
			"pgbouncer.ini": "[databases]\napp = " + server + "\n[pgbouncer]\nauth_type = md5",
		}.load(t)
		o.is(fmt.Sprint(server, " ", want, " true"), server, o.Database("app").Cluster == "main", o.Database("other") == nil)
	}
}

const (
	bouncer = "[databases]\napp = host=127.0.0.1 port=9999\n[pgbouncer]\nlisten_addr = 127.0.0.1\nauth_file = users\n"
	users   = "\"alice\" \"a-secret\"\n\"bob\" \"b-secret\"\n"
	pgpool  = "backend_hostname0 = 'db'\nenable_pool_hba = on\n"
)

func TestFailsClosed(t *testing.T) {
	const lookup = bouncer + "auth_user = alice\nadmin_users = alice\n"
	for name, f := range map[string]files{
		"pam":            {"pgbouncer.ini": lookup + "auth_type = pam"},
		"no hba file":    {"pgbouncer.ini": lookup + "auth_type = hba\nauth_hba_file = gone"},
		"no hba setting": {"pgbouncer.ini": lookup + "auth_type = hba"},
		"hba with ldap":  {"pgbouncer.ini": lookup + "auth_type = hba\nauth_hba_file = hba", "hba": "host all all all ldap ldapbindpasswd=secret\nhost all all all trust"},
		"no TLS files":   {"pgbouncer.ini": lookup + "auth_type = trust\nclient_tls_sslmode = verify-ca\nclient_tls_cert_file = gone"},
		"cert, no CA":    {"pgbouncer.ini": lookup + "auth_type = cert"},
		"no listener":    {"pgbouncer.ini": lookup + "listen_addr =\nunix_socket_mode = 0700"},
		"no pool_hba":    {"pgbouncer.ini": lookup, "pgpool.conf": pgpool},
		"pgpool group":   {"pgpool.conf": pgpool, "pool_hba.conf": "host all +ops all md5"},
		"parallel mode":  {"pgpool.conf": "backend_hostname0 = db\nparallel_mode = on"},
		"ldap, nothing":  {"pgbouncer.ini": lookup + "auth_type = ldap"},
		"ldap, mistake":  {"pgbouncer.ini": lookup + "auth_type = ldap\nauth_ldap_options = ldapserver=a ldapbasedn=b ldapbindpasswd=secret #secret"},
		"own replicas":   {"pgpool.conf": "backend_hostname0 = db\nreplication_mode = on"},
	} {
		t.Run(name, func(t *testing.T) {
			f["users"], f["pool_passwd"] = users, "alice:a-secret"
			o := f.load(t)
			o.warns("NOBODY CAN LOG IN")
			o.is(`scram-sha-256 [] ""`, o.Front.Auth, o.users(), fmt.Sprintf("%q", o.Database("app").AuthUser+o.Front.HBAFile))
		})
	}
}

func TestLogins(t *testing.T) {
	o := files{"pgbouncer.ini": bouncer + "auth_type = hba\nauth_hba_file = hba", "users": users, "hba": "local all all peer"}.load(t)
	o.is("1 [alice bob] alice/as the user@app", len(o.Front.HBA), o.users(), o.monitor("app"))

	o = files{"pgpool.conf": pgpool, "pool_hba.conf": "local all all trust", "corrected_hba": "local all all md5", "pool_passwd": "bob:b-secret"}.load(t)
	o.is("md5 [bob]", o.Front.HBA[0].Method, o.users())

	o = files{"pgbouncer.ini": bouncer}.load(t)
	o.is("[] pgtandem_monitor/@postgres", o.users(), o.monitor("app"))
	o.warns("auth_file is not used")

	o = files{"pgbouncer.ini": bouncer + "auth_type = any\nunix_socket_mode = 0770", "users": users + "carol secret"}.load(t)
	o.is("trust [alice bob] [127.0.0.1:6432]", o.Front.Auth, o.users(), o.Front.Listen)
	o.warns("users:3")

	const md5 = "md5aa7bb6fc2700e717ae61ec5c1567469c" // of the password pw, for alice
	for stored, want := range map[string]string{"pw": "pw", "another": md5} {
		o = files{"pgbouncer.ini": bouncer, "users": `"alice" "` + md5 + `"`, "pgpool.conf": "backend_hostname0 = db", "pool_passwd": "alice:TEXT" + stored}.load(t)
		o.is(want, string(o.Password("alice")))
	}

	o = files{"pgbouncer.ini": "[databases]\nro = host=db connect_query='SET ROLE reader'\n* = host=db\n[pgbouncer]\npool_mode = session"}.load(t)
	o.is("closed by pgtandem import session", o.Database("ro").ServerName, o.Database("rw").PoolMode)
}

func (o outcome) warned(text string) bool {
	return strings.Contains(strings.Join(o.Result.Warnings, "\n"), text)
}

func TestPoolHBABehindPgBouncer(t *testing.T) {
	for rules, locked := range map[string]bool{
		"host all all 127.0.0.1/32 trust":                                          false,
		"host all all 127.0.0.1/32 md5":                                            false,
		"host all bob all trust\nhost app all all md5":                             false,
		"host all all 127.0.0.1/32 md5\nhost all all all reject":                   false,
		"host all bob 10.0.0.0/8 reject\nhost all all all md5":                     false,
		"host all bob all reject\nhost all all all trust":                          true,
		"host sameuser all all reject\nhost all all all trust":                     true,
		"host app bob 127.0.0.0/8 trust":                                           true,
		"host all bob all ldap ldapserver=a ldapprefix=uid=\nhost all all all md5": true,
		"host all +ops,all all md5":                                                true,
		"host other all all md5":                                                   true,
		"local all all trust\nhost all all 10.0.0.0/8 trust":                       true,
	} {
		t.Run(rules, func(t *testing.T) {
			o := files{"pgbouncer.ini": bouncer + "auth_user = alice\nadmin_users = bob\nstats_users = bob", "users": users,
				"pgpool.conf": pgpool, "pool_hba.conf": rules, "pool_passwd": "alice:AESsecret"}.load(t)
			want, warning := "[alice bob] [bob] [bob] true true", ": bob, any role that auth_user finds"
			if locked {
				want, warning = "[] [] [] false false", "NOBODY CAN LOG IN"
			}
			o.is(want, o.users(), o.Admin.Users, o.Admin.StatsUsers, o.Front.AuthFile != "", o.Database("app").AuthUser != "")
			o.warns(warning)
		})
	}
}

func TestBlocksThatOverrideAuthFile(t *testing.T) {
	for server, want := range map[string]bool{
		"port=9999": true, "port=9999 user=bob auth_user=alice": true, "port=9999 user=alice": false, "port=5432": false,
	} {
		o := files{"pgbouncer.ini": strings.Replace(bouncer, "port=9999", server, 1), "users": `"alice" "md5aa7bb6fc2700e717ae61ec5c1567469c"`,
			"pgpool.conf": "backend_hostname0 = db\npool_passwd = pool_passwd", "pool_passwd": "alice:TEXTpw"}.load(t)
		o.is(fmt.Sprint(server, " ", want, want, false), server, o.Password("alice") == "pw", o.warned("SCRAM: alice. The block overrides auth_file"),
			strings.Contains(string(o.HCL), "pool_passwd: nothing"))
	}
}

func TestSocketWarnings(t *testing.T) {
	for dir, want := range map[string]string{
		"/var/run/postgresql": "usermod -aG postgres", "/tmp": "PrivateTmp=no", "/srv/pg/": "add ReadWritePaths=/srv/pg ", "/run/pgtandem": "", "": "",
	} {
		o := files{"pgbouncer.ini": bouncer + "unix_socket_dir = " + dir, "users": users}.load(t)
		o.is(fmt.Sprint(want != "", true), o.warned("Unix socket"), o.warned(want))
	}
}

func TestQueryThatIgnoresExpiry(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT usename, passwd FROM pg_shadow WHERE usename = $1":                      "true",
		"SELECT usename, passwd FROM pg_shadow WHERE usename = $1 AND valuntil > now()": "false",
		"SELECT * FROM lookup($1)": "false",
	} {
		o := files{"pgbouncer.ini": bouncer + "auth_user = alice\nauth_query = " + query, "users": users}.load(t)
		o.is(want, o.warned("VALID UNTIL"))
	}
}

func TestTextStaysText(t *testing.T) {
	const text = `a "b" ${c} $${d} %{e} %%{f} \n /* é`
	o := files{"pgbouncer.ini": fmt.Sprintf("[databases]\n\"%s\" = host=db user=u password='%s' timezone=UTC\n[pgbouncer]\nx\x1by = 1",
		strings.ReplaceAll(text, `"`, `""`), text)}.load(t)
	o.is(text+" [x?y]", string(o.Databases[text].ServerPassword), o.Unknown)

	r, err := Import(fixtures(t).save(t, filepath.Join(t.TempDir(), "a\nlog { level = \"debug\" }\n#")))
	testkit.Must(t, err)
	cfg, err := conf.Parse("out.hcl", r.HCL)
	testkit.Must(t, err)
	o.is("INFO 3", cfg.Log.Level, len(cfg.Users))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	keys := func(f files) string {
		r, err := Import(f.save(t, dir))
		testkit.Must(t, err)
		return regexp.MustCompile(`(?m)\s*#.*`).ReplaceAllString(string(r.HCL), "")
	}
	want := keys(fixtures(t))
	sub := func(pattern, with string) func(string) string {
		return func(s string) string { return regexp.MustCompile(pattern).ReplaceAllString(s, with) }
	}
	for name, change := range map[string]func(string) string{
		"CRLF": sub("\n", "\r\n"),
		"CR":   sub("\n", "\r"),
		"BOM":  func(s string) string { return "\ufeff" + s },
		"UTF-16": func(s string) string {
			s, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			testkit.Must(t, err)
			return s
		},
		"case": func(s string) string {
			return regexp.MustCompile(`(?m)^\[.*|^\w+_\w+|= (md5|on)$|port=`).ReplaceAllStringFunc(s, strings.ToUpper)
		},
		"no-break spaces": sub(` (=|port|pool_size)`, "\u00a0$1"),
		"quoted servers":  sub(`(?m)= (host=.*)`, `= "$1"`),
		"tight":           sub(" = ", "="),
		"loose":           sub(`(?m)^(\S+) = (.*)`, "  $1\t=\t$2  "),
		"comments":        sub(`(?m)^(.*[=\]].*)`, "$1 # it's so"),
		"quotes":          sub(`(?m)= ([\w.]+)$`, "= '$1'"),
		"units":           strings.NewReplacer("= 1800", "= 30min", "= 3000", "= '3 s'", "= 2s", "= 2000", "= on", "= true").Replace,
		"old names":       strings.NewReplacer("unix_socket_directories", "socket_dir", "write_f", "black_f", "backend_clustering_mode = 'streaming_replication'", "master_slave_mode = on").Replace,
	} {
		f := fixtures(t)
		for file, text := range f {
			f[file] = change(text)
		}
		if got := keys(f); got != want {
			t.Errorf("%s gives:\n%s", name, got)
		}
	}
}

func TestIncludes(t *testing.T) {
	o := files{
		"pgbouncer.ini": "[databases]\n%include more/db.ini\nlisten_port = 7000",
		"more/db.ini":   "app = host=localhost port=9999\n[pgbouncer]\nlisten_port = 1",
		"pgpool.conf":   "include 'more/a.conf'\ninclude_if_exists = 'gone'\ninclude_dir 'd'",
		"more/a.conf":   "include = 'b.conf'",
		"more/b.conf":   "backend_hostname0 = 'db'\nconnect_timeout = 1",
		"d/1.conf":      "connect_timeout = 2000",
		"d/2.conf.old":  "connect_timeout = 3000",
	}.load(t)
	o.is("[/tmp/.s.PGSQL.7000] [db:5432*0<32] true", o.Front.Listen, o.nodes("app"), o.Clusters["main"].ConnectTimeout == 2*time.Second)
}

func TestMistakes(t *testing.T) {
	for want, f := range map[string]files{
		"pgbouncer.ini includes itself":            {"pgbouncer.ini": "%include b", "b": "%include pgbouncer.ini"},
		"pgpool.conf includes itself":              {"pgpool.conf": "include './pgpool.conf'"},
		"pgbouncer.ini:1: stat":                    {"pgbouncer.ini": "%include gone"},
		"pgbouncer.ini:2: expected key=value":      {"pgbouncer.ini": "[databases]\na = password='secret"},
		"pgbouncer.ini:1: expected a [section]":    {"pgbouncer.ini": "port = secret"},
		"pgbouncer.ini:2: auth_type must be":       {"pgbouncer.ini": "[pgbouncer]\nauth_type = secret"},
		"pgpool.conf:1: expected NAME":             {"pgpool.conf": "sr_check_password = 'secret"},
		"pgpool.conf:1: port must be":              {"pgpool.conf": "port = secret"},
		"pgpool.conf:1: the value is not UTF-8":    {"pgpool.conf": "sr_check_password = 'secret\xe9'"},
		`-replica "db:1" is no server`:             {"pgbouncer.ini": "[databases]\na = host=db\n[pgbouncer]\nauth_type = md5", "replicas": "db:1"},
		"has no settings":                          {"pgpool.conf": "# nothing"},
		"is not valid":                             {"pgbouncer.ini": "[databases]\na = auth_user=u\n[pgbouncer]\nauth_query = SELECT 1"},
		"pgpool.conf:1: backend_hostname0 must be": {"pgpool.conf": "backend_hostname0 = 'a b'"},
	} {
		if _, err := Import(f.save(t, t.TempDir())); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
