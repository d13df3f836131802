package conf

import (
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

func TestAUsersRulesOverrideADatabases(t *testing.T) {
	cfg := mustOverlay(t, `
		front { max_user_clients = 5 }
		router { max_user_connections = 6 }
		database "app" {
		  statement_timeout = "1s"
		  client_idle_timeout = "2s"
		}
		database "ro" {
		  cluster = "main"
		  route = "replica"
		}
		database "shared" {
		  cluster = "main"
		  server_user = "app"
		}
		user "app" {
		  route = "primary"
		  replica_nodes = ["a"]
		  pool_mode = "session"
		  pool_size = 50
		  reserve_pool_size = 3
		  max_clients = 7
		  statement_timeout = "0"
		  transaction_timeout = "4s"
		  idle_transaction_timeout = "8s"
		}`)
	user, want := cfg.Users["app"], *cfg.Databases["app"]
	equal(t, *cfg.Databases["app"].For(nil), want)
	want.Route, want.ReplicaNodes, want.PoolMode = RoutePrimary, []string{"a"}, PoolSession
	want.PoolSize, want.MaxPinned, want.PinnedBeyondPool, want.ReservePoolSize = 50, 45, false, 3
	want.StatementTimeout, want.TransactionTimeout, want.IdleTransactionTimeout = 0, 4*time.Second, 8*time.Second
	equal(t, *cfg.Databases["app"].For(user), want)

	equal(t, cfg.Databases["ro"].For(user).Route, RouteReplica)
	shared := cfg.Databases["shared"].For(user)
	equal(t, shared.Route, RouteAuto)
	equal(t, shared.PoolSize, 50)

	clients, connections := cfg.UserLimits("app")
	equal(t, []int{clients, connections}, []int{7, 6})
	clients, _ = cfg.UserLimits("other")
	equal(t, clients, 5)
}

func TestTheFirstApplicationThatMatchesCounts(t *testing.T) {
	cfg := mustOverlay(t, `
		application "reports" { match = "^report" }
		application "report-daily" {}`)
	equal(t, cfg.Application("psql").Name, "psql")
	equal(t, cfg.Application("report-daily").Name, "reports")
	equal(t, cfg.Application("psql2"), nil)
}

func TestMistakesInRules(t *testing.T) {
	for src, want := range map[string]string{
		`database "app" { replica_nodes = ["z"] }`:                             "which is no node",
		`user "app" { replica_nodes = [] }`:                                    "is empty",
		`user "app" { replica_nodes = "a,b" }`:                                 "write a list",
		`database "app" { min_pool_size = 21 }`:                                "above the pool_size",
		`database "app" { settings = "a=b" }`:                                  "must be names and values",
		`database "app" { settings = { a = null } }`:                           "must be text",
		`database "app" { settings = { user = "postgres" } }`:                  "no setting of PostgreSQL",
		`database "app" { settings = { "pgtandem.route" = "auto" } }`:          "without the prefix",
		`application "psql" { match = "(" }`:                                   "no regular expression",
		"database \"app\" {\nroute = \"replica\"\nconsistency = \"global\"\n}": "what their replica has replayed",
	} {
		_, err := overlay("over.hcl", src)
		testkit.WantError(t, err, want)
	}
}
