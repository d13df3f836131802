package conf

import (
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"pgtandem/cmd/tests/testkit"
)

const minimal = `cluster "main" {
  node "a" { address = "db1:5432" }
  monitor { user = "postgres" }
}
database "app" { cluster = "main" }
user "app" { password = "hunter2" }
application "psql" {}
`

const verifier = "SCRAM-SHA-256$4096:c2FsdHNhbHRzYWx0c2FsdA==$" +
	"aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMmh1bnQ=:aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMmh1bnQ="

func write(t *testing.T, path, text string) string {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// overlay loads minimal, then src as the file name.
func overlay(name, src string) (*Config, error) {
	l := newLoader("base.hcl")
	l.add("base.hcl", []byte(minimal))
	l.add(name, []byte(src))
	return l.finish()
}

func mustOverlay(t *testing.T, src string) *Config {
	t.Helper()
	cfg, err := overlay("over.hcl", src)
	testkit.Must(t, err)
	return cfg
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEveryKeyReachesItsField(t *testing.T) {
	cfg := mustOverlay(t, `
		front {
		  listen = ["*:7000", "[::1]:07001"]
		  auth = "md5"
		  hba_trust_as = "scram-sha-256"
		  max_clients = 1
		  login_timeout = "2s"
		  queue_timeout = 0
		  stall_timeout = "3 min"
		  proxy_protocol_from = ["10.1.2.3/16", "::1", "::ffff:10.0.0.9"]
		  peers = ["a:07000", "[::1]:7000"]
		  drain_delay = "18s"
		  drain_timeout = "19s"
		  drain_linger  = "4h"
		  max_user_clients = 30
		  application_name_add_host = true
		  peer_secret   = "sixteen characters"
		}
		router {
		  workers = "4"
		  shape_cache_size = "5 kb"
		  max_statement_size = "1GB"
		  max_client_statements = 6
		  max_server_statements = 7
		  max_batch = 8
		  max_user_connections = 31
		}
		cluster "main" {
		  connect_timeout = "8ms"
		  max_lag = "1h30m"
		  max_connections = 9
		  on_node_event = ["/bin/alert me", "--to", "a b; c"]
		  node "b" {
		    address = "/run/postgresql/"
		    weight = 0
		    max_connections = 10
		  }
		  monitor {
		    password = "watch"
		    database = "ops"
		    interval = "11s"
		    timeout = "12s"
		  }
		  tls { mode = "require" }
		}
		database "*" {
		  cluster = "main"
		  dbname = "real"
		  pool_mode = "session"
		  pool_size = 14
		  max_pinned = 2
		  pinned_beyond_pool = true
		  process_ids = "server"
		  keep_sequence_values = false
		  consistency = "global"
		  route = "primary"
		  replica_transactions = "until_write"
		  session_functions = ["f", "g"]
		  auto_prepare = "all"
		  auto_prepare_threshold = 23
		  catalog_refresh = "15s"
		  server_lifetime = "16s"
		  server_idle_timeout = "17s"
		  statement_timeout = "20s"
		  idle_transaction_timeout = "21s"
		  client_idle_timeout = "22s"
		  replica_nodes = "b"
		  fallback_to_primary = true
		  max_clients = 32
		  max_connections = 33
		  min_pool_size = 3
		  reserve_pool_size = 34
		  reserve_pool_timeout = "35s"
		  transaction_timeout = "36s"
		  settings = { TimeZone = "UTC", "app.tenant" = 7, jit = false }
		  auth_user = "au"
		  auth_query = "SELECT f($1)"
		  auth_dbname = "ad"
		  server_user = "su"
		  server_password = "sp"
		}
		user "app" {
		  route = "auto"
		  consistency = "eventual"
		}
		admin {
		  listen = "localhost:0"
		  users = "app"
		  name = "proxy-1"
		}
		log {
		  level = "debug"
		  format = "json"
		  connections = true
		  disconnections = true
		  slow_statements = "37s"
		}`)
	const s = time.Second
	equal(t, cfg.Front, Front{
		Listen: []string{":7000", "[::1]:7001"}, Auth: AuthMD5, HBATrustAs: AuthSCRAM, MaxClients: 1, LoginTimeout: 2 * s, StallTimeout: 180 * s,
		ProxyProtocolFrom: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("10.0.0.9/32")},
		Peers:             []string{"a:7000", "[::1]:7000"}, DrainDelay: 18 * s, DrainTimeout: 19 * s,
		DrainLinger: 4 * time.Hour, PeerSecret: "sixteen characters", MaxUserClients: 30, AddClientHost: true,
		LDAPTimeout: 5 * s,
	})
	equal(t, cfg.Router, Router{Workers: 4, ShapeCacheSize: 5120, MaxStatementSize: 1 << 30, MaxClientStatements: 6, MaxServerStatements: 7, MaxBatch: 8, MaxUserConnections: 31})
	cluster := cfg.Clusters["main"]
	equal(t, *cluster, Cluster{
		Name: "main", ConnectTimeout: 8 * time.Millisecond, MaxLag: 90 * time.Minute, PasswordLifetime: 10 * time.Minute,
		OnNodeEvent: []string{"/bin/alert me", "--to", "a b; c"},
		Nodes: []*Node{
			{Name: "a", Address: "db1:5432", Weight: 1, MaxConnections: 9},
			{Name: "b", Address: "/run/postgresql/.s.PGSQL.5432", MaxConnections: 10},
		},
		Monitor: Monitor{User: "postgres", Password: "watch", Database: "ops", Interval: 11 * s, Timeout: 12 * s},
		TLS:     ServerTLS{Mode: SSLRequire, Config: cluster.TLS.Config},
	})
	equal(t, *cfg.Database("other"), Database{
		Name: "*", Cluster: "main", ServerName: "real", PoolMode: PoolSession, PoolSize: 14, MaxPinned: 2, PinnedBeyondPool: true, ProcessIDs: ServerIDs,
		Consistency: ConsistencyGlobal, Route: RoutePrimary, ReplicaTransactions: TransactionsUntilWrite,
		AutoPrepare: PrepareAll, AutoPrepareThreshold: 23,
		SessionFunctions: []string{"f", "g"}, CatalogRefresh: 15 * s, ServerLifetime: 16 * s, ServerIdleTimeout: 17 * s,
		StatementTimeout: 20 * s, IdleTransactionTimeout: 21 * s, ClientIdleTimeout: 22 * s,
		ReplicaNodes: []string{"b"}, FallbackToPrimary: true, MaxClients: 32, MaxConnections: 33, MinPoolSize: 3,
		ReservePoolSize: 34, ReservePoolTimeout: 35 * s, TransactionTimeout: 36 * s,
		Settings: map[string]string{"timezone": "UTC", "app.tenant": "7", "jit": "false"},
		AuthUser: "au", AuthQuery: "SELECT f($1)", AuthDatabase: "ad", ServerUser: "su", ServerPassword: "sp",
	})
	equal(t, *cfg.Users["app"], User{Name: "app", Password: "hunter2", Route: RouteAuto, Consistency: ConsistencyEventual})
	equal(t, cfg.Admin, Admin{Listen: "localhost:0", Users: []string{"app"}, Name: "proxy-1", Source: ConsoleSource{"main", "ad", "au", "SELECT f($1)"}})
	equal(t, cfg.Log, Log{Level: slog.LevelDebug, JSON: true, Connections: true, Disconnections: true, SlowStatements: 37 * s})
}

func TestMaxPinnedFollowsPoolSize(t *testing.T) {
	for size, want := range map[string]int{"1": 1, "2": 1, "5": 4, "20": 18, "100": 90} {
		equal(t, mustOverlay(t, `database "app" { pool_size = `+size+` }`).Databases["app"].MaxPinned, want)
	}
}

func TestAWrittenSizeStaysACapOnPinnedClients(t *testing.T) {
	type limits struct {
		beyond bool
		most   int
	}
	for keys, want := range map[string]limits{
		"": {true, 0}, "pool_size = 20": {false, 18}, "max_pinned = 5": {false, 5}, "pinned_beyond_pool = false": {false, 18},
		"pool_size = 5\npinned_beyond_pool = true": {true, 0}, "max_pinned = 50\npinned_beyond_pool = true": {true, 50},
	} {
		db := mustOverlay(t, "database \"app\" {\n"+keys+"\n}").Databases["app"]
		equal(t, limits{db.PinnedBeyondPool, db.MaxPinned}, want)
	}
}

func TestLaterFilesOverrideKeyByKey(t *testing.T) {
	t.Setenv("PGTANDEM_TEST_HOST", "db9")
	dirA, dirB := t.TempDir(), t.TempDir()
	write(t, filepath.Join(dirA, "secret"), "from a\n")
	write(t, filepath.Join(dirB, "secret"), "\ufeff from b \r\n")
	cfg, err := Load(
		write(t, filepath.Join(dirA, "base.hcl"), `
			front {
			  listen = ["127.0.0.1:1", "127.0.0.1:2"]
			  max_clients = 5
			  queue_timeout = "1s"
			}
			cluster "main" {
			  node "z" { address = "db1:5432" }
			  node "b" { address = env("PGTANDEM_TEST_UNSET") }
			  monitor {
			    user = "watch"
			    password = file("secret")
			  }
			}
			database "app" { cluster = "main" }
			user "app" { password = file("missing") }`),
		write(t, filepath.Join(dirB, "prod.hcl"), `
			front {
			  listen = ["127.0.0.1:3"]
			  queue_timeout = null
			}
			cluster "main" {
			  node "a" { address = env("PGTANDEM_TEST_UNSET", "db3:5432") }
			  node "b" { address = "${env("PGTANDEM_TEST_HOST", "unused")}:5432" }
			  node "z" { weight = 3 }
			}
			user "app" { password = file("secret") }`))
	testkit.Must(t, err)
	equal(t, cfg.Front.Listen, []string{"127.0.0.1:3"})
	equal(t, cfg.Front.MaxClients, 5)
	equal(t, cfg.Front.QueueTimeout, 30*time.Second)
	equal(t, cfg.Clusters["main"].Nodes, []*Node{{"z", "db1:5432", 3, 100}, {"b", "db9:5432", 1, 100}, {"a", "db3:5432", 1, 100}})
	equal(t, cfg.Clusters["main"].Monitor.Password, "from a")
	equal(t, cfg.Users["app"].Password, " from b ")
}

func TestUnixListeners(t *testing.T) {
	dir := t.TempDir()
	for list, want := range map[string]string{
		`"DIR"`:                              "DIR/.s.PGSQL.6432",
		`"DIR", "127.0.0.1:7000", "[::1]:1"`: "DIR/.s.PGSQL.7000",
		`"DIR", "127.0.0.1:0"`:               "DIR/.s.PGSQL.6432",
		`"DIR/later/"`:                       "DIR/later/.s.PGSQL.6432",
		`"DIR/socket"`:                       "DIR/socket",
	} {
		cfg := mustOverlay(t, "front { listen = ["+strings.ReplaceAll(list, "DIR", dir)+"] }")
		equal(t, cfg.Front.Listen[0], strings.ReplaceAll(want, "DIR", dir))
	}
}

func TestVerifiersAreKeptAsWritten(t *testing.T) {
	const md5 = "md50123456789abcdef0123456789abcdef"
	for _, c := range []struct{ auth, password string }{
		{"scram-sha-256", verifier}, {"md5", verifier}, {"md5", md5}, {"scram-sha-256", "md5 is a plain word"}, {"trust", ""},
	} {
		cfg := mustOverlay(t, `front { auth = "`+c.auth+"\" }\n"+`user "app" { password = "`+c.password+`" }`)
		equal(t, string(cfg.Users["app"].Password), c.password)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	src := minimal + "# größer\nuser \"zoë\" {\n  password = <<END\na\nb\nEND\n}\n"
	want, err := Parse("a.hcl", []byte(src))
	testkit.Must(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(src)
	testkit.Must(t, err)
	for name, variant := range map[string]string{
		"CRLF":             strings.ReplaceAll(src, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(src, "\n", "\r"),
		"BOM":              "\ufeff" + src,
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(src),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Parse("a.hcl", []byte(variant))
			testkit.Must(t, err)
			equal(t, got, want)
		})
	}
}

func TestUnreadableFilesAreAllNamed(t *testing.T) {
	dir := t.TempDir()
	missing := filepath.Join(dir, "missing.hcl")
	_, err := Load(missing, dir)
	if err == nil {
		t.Fatal("no error")
	}
	equal(t, slices.Collect(strings.SplitSeq(err.Error(), "\n")), []string{
		missing + ": cannot read the file: no such file or directory",
		dir + ": cannot read the file: is a directory",
	})
}

func FuzzParse(f *testing.F) {
	f.Add(minimal)
	f.Add(minimal + "front {\n listen = [for p in [1, 2] : \"h:${p}\"]\n max_clients = true ? 1 : null\n}")
	f.Fuzz(func(t *testing.T, src string) {
		if strings.Contains(src, "file") {
			return // it would read whatever the fuzzer names
		}
		cfg, err := Parse("f.hcl", []byte(src))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f.hcl:") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		for _, db := range cfg.Databases {
			if c := cfg.Clusters[db.Cluster]; c == nil || len(c.Nodes) == 0 {
				t.Errorf("database %q has no server", db.Name)
			}
		}
	})
}
