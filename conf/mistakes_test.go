package conf

import (
	"strings"
	"testing"
)

// wantMistake checks that src, laid over minimal, has just one mistake.
func wantMistake(t *testing.T, src, want string) {
	t.Helper()
	_, err := overlay("over.hcl", src)
	if err == nil {
		t.Errorf("%s\nno error; want %s", src, want)
	} else if got := err.Error(); !strings.HasPrefix(got, "over.hcl:") || strings.Contains(got, "\n") || !strings.Contains(got, want) {
		t.Errorf("%s\ngot  %s\nwant %s", src, got, want)
	}
}

func inCluster(src string) string { return "cluster \"main\" {\n" + src + "\n}" }

func TestMistakesSayWhatToDo(t *testing.T) {
	for src, want := range map[string]string{
		`front { max_client = 1 }`:                          `over.hcl:1:9: front: unknown key "max_client"; did you mean "max_clients"?`,
		`front { listen_addr = "*" }`:                       `did you mean "listen"?`,
		`front { pool_size = 1 }`:                           `it belongs in the database block`,
		`workers = 1`:                                       `it belongs in the router block`,
		`log { colour = true }`:                             `expected one of level, format`,
		`databse "x" {}`:                                    `unknown block "databse"; did you mean "database"?`,
		`node "x" {}`:                                       `it belongs in the cluster block`,
		inCluster(`user "x" {}`):                            `it belongs at the top level`,
		`front { tls = {} }`:                                `tls is a block`,
		"front {\n listen {}\n}":                            `listen is a key`,
		`front "x" {}`:                                      `takes no name`,
		`user { password = "x" }`:                           `needs one name`,
		"user \"app\" {}\nuser \"app\" {}":                  `over.hcl:2:1: user "app" is already defined on line 1`,
		"log {\n level = \"info\"\n level = \"warn\"\n}":    `over.hcl:3:2: Attribute redefined`,
		"front\u00a0{}":                                     `over.hcl:1:6: this line holds an invisible character`,
		`front {`:                                           `over.hcl:1:7: Unclosed configuration block`,
		`front { auth = "scram" }`:                          `did you mean "scram-sha-256"?`,
		`front { auth = md5 }`:                              `double quotes`,
		`front { auth = "cert" }`:                           `needs a CA`,
		`front { max_clients = 0 }`:                         `from 1 to 1000000`,
		`front { max_clients = 1.5 }`:                       `whole number`,
		`front { max_clients = [1] }`:                       `whole number`,
		`front { queue_timeout = 30 }`:                      `such as "30s"`,
		`front { queue_timeout = "-1s" }`:                   `such as "30s"`,
		`front { listen = [] }`:                             `is empty`,
		`front { listen = [6432] }`:                         `must be text`,
		`front { listen = [null] }`:                         `must be text`,
		`front { listen = ["localhost"] }`:                  `write host:port`,
		`front { listen = [":65536"] }`:                     `write host:port`,
		`front { listen = ["*:1", "h:1"] }`:                 `overlaps`,
		`front { listen = ["/s", "/s"] }`:                   `twice`,
		`admin { listen = "127.0.0.1:6432" }`:               `overlaps`,
		`admin { users = ["root"] }`:                        `"root", who has no user block`,
		`router { shape_cache_size = 64 }`:                  `such as "64MB"`,
		`router { max_statement_size = "2GB" }`:             `to "1GB"`,
		`router { max_statement_size = "17179869185GB" }`:   `to "1GB"`,
		`router { max_statement_size = "64M" }`:             `such as "64MB"`,
		`router { workers = env("PGTANDEM_TEST_UNSET") }`:   `PGTANDEM_TEST_UNSET is not set`,
		`router { workers = env("A", "1", "2") }`:           `at most one default`,
		`router { workers = getenv("A") }`:                  `the functions are env(`,
		`user "app" { password = file("absent") }`:          `open absent: no such file`,
		`user "app" { password = 007 }`:                     `must be text`,
		`user "app" { password = "a\u0000" }`:               `zero byte`,
		`user "new" {}`:                                     `user "new": password is missing or empty`,
		`user "app" { password = "SCRAM-SHA-256096:" }`:     `not a whole SCRAM verifier`,
		`database "app" { cluster = "mian" }`:               `cluster "mian" is not defined; did you mean "main"?`,
		`database "new" {}`:                                 `cluster is required`,
		`database "app" { max_pinned = 21 }`:                `above the pool_size of 20`,
		`database "app" { pool_mode = "Session" }`:          `did you mean "session"?`,
		inCluster(`node "b" {}`):                            `cluster "main" node "b": address is required`,
		inCluster(`node "b" { address = "DB1:05432" }`):     `also that of node "a"`,
		inCluster(`node "b" { address = "::1:5432" }`):      `in brackets`,
		inCluster(`monitor { interval = "0" }`):             `"1ms" or more`,
		"cluster \"x\" {\n monitor { user = \"u\" }\n}":     `has no nodes`,
		"cluster \"x\" {\n node \"a\" {address=\"h:1\"}\n}": `monitor is required`,

		inCluster(`monitor { password = "` + verifier + `" }`):           `give the plain password`,
		`user "app" { password = "md5` + strings.Repeat("0", 32) + `" }`: `md5 verifier`,
		`user "` + strings.Repeat("n", 64) + `" { password = "x" }`:      `limit of 63 bytes`,
		`front { listen = ["/` + strings.Repeat("d", 107) + `"] }`:       `shorter directory`,

		`front { proxy_protocol_from = ["lb.example"] }`:       `an IP address or a range`,
		`front { proxy_protocol_from = ["10.0.0.0/33"] }`:      `an IP address or a range`,
		`front { peers = ["a"] }`:                              `write host:port`,
		`front { peers = ["*:6432"] }`:                         `write host:port`,
		`front { peers = ["a:0"] }`:                            `write host:port`,
		`front { drain_delay = 5 }`:                            `such as "30s"`,
		`front { peer_secret = "short" }`:                      "shorter than 16",
		`front { drain_timeout = "-1s" }`:                      `such as "30s"`,
		`database "app" { statement_timeout = 500 }`:           `such as "30s"`,
		`database "app" { idle_transaction_timeout = "soon" }`: `such as "30s"`,
		`database "app" { client_idle_timeout = true }`:        `such as "30s"`,
		inCluster(`on_node_event = ["alert"]`):                 `absolute path`,
		inCluster(`on_node_event = "/bin/alert --page"`):       `no shell is used`,
	} {
		wantMistake(t, src, want)
	}
}

func TestAllMistakesComeAtOnceAndInOrder(t *testing.T) {
	_, err := Parse("a.hcl", []byte("log { level = \"loud\" }\n\nfrnt {}\nrouter { workers = 0 }\n"))
	if err == nil {
		t.Fatal("no error")
	}
	want := []string{"a.hcl: no cluster", "a.hcl: no database", "a.hcl:1:15: log: level", "a.hcl:3:1: unknown block", "a.hcl:4:20: router: workers"}
	got := strings.Split(err.Error(), "\n")
	if len(got) != len(want) {
		t.Fatalf("got\n%v", err)
	}
	for i := range want {
		if !strings.HasPrefix(got[i], want[i]) {
			t.Errorf("got %q, want %q", got[i], want[i])
		}
	}
}

func TestNoMistakeShowsAPassword(t *testing.T) {
	t.Setenv("PGTANDEM_TEST_SECRET", "hunter2")
	sources := []string{
		`user "app" { pasword = "hunter2" }`,
		`user "app" { password "hunter2" }`,
		"user \"app\" {\n password \"hunter2\" {}\n}",
		`user "app" { password = "hunter2", route = "auto" }`,
		`admin { users = [env("PGTANDEM_TEST_SECRET")] }`,
		`database "app" { pool_size = env("PGTANDEM_TEST_SECRET") }`,
		inCluster(`node "a" { address = "postgres://app:hunter2@db:5432" }`),
		inCluster(`node "a" { address = "host=db password=hunter2" }`),
		inCluster(`tls { ca_file = env("PGTANDEM_TEST_SECRET") }`),
	}
	for _, value := range []string{
		`hunter2`, `hunter2()`, `a.hunter2`, `a hunter2`, `'hunter2'`, `“hunter2”`, `"hunter2`, `"a"hunter2"`, `["hunter2"]`,
		`"${hunter2}"`, `"${hunter2"`, `"%{hunter2}"`, `"hunter2\q"`, `"hunter2" + 1`, `{a = 1}["hunter2"]`, `{a = 1}.hunter2`,
		`"SCRAM-SHA-256$hunter2"`, `env("PGTANDEM_TEST_UNSET", "hunter2", "x")`, "<<E\n%{hunter2}\nE\n", "\"a\nhunter2\"",
		"a\nhunter2 x",
	} {
		sources = append(sources, `user "app" { password = `+value+` }`, "user \"app\" {\n password = "+value+"\n}")
	}
	for _, src := range sources {
		if _, err := overlay("over.hcl", src); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v", src, err)
		}
	}
}
