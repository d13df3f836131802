package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"pgtandem/conf"
)

// A setting is a row of SHOW CONFIG. Each is named here, so that a new secret
// cannot slip in.
type setting struct {
	key, value string
	fixed      bool // until a restart
}

func live[T any](key string, value T) setting { return setting{key: key, value: fmt.Sprint(value)} }

func fixed[T any](key string, value T) setting { return setting{key, fmt.Sprint(value), true} }

func list[T any](values []T) string {
	words := make([]string, len(values))
	for i, v := range values {
		words[i] = fmt.Sprint(v)
	}
	return strings.Join(words, ", ")
}

// bare is the least that is a configuration, which shows the defaults.
const bare = `
cluster "c" {
  node "n" { address = "localhost:5432" }
  monitor { user = "u" }
}
database "*" { cluster = "c" }`

func showConfig(c *Console) (rows []row) {
	config := c.config.Load()
	base, err := conf.Parse("defaults", []byte(bare))
	if err != nil {
		panic(err)
	}
	// Defaults come in the order of the settings, and may end early.
	add := func(prefix string, settings, defaults []setting) {
		for i, s := range settings {
			r := row{text(prefix + s.key), text(s.value), nil, yesNo(!s.fixed)}
			if i < len(defaults) {
				r[2] = text(defaults[i].value)
			}
			rows = append(rows, r)
		}
	}
	baseDatabase := base.Databases["*"]
	add("", bouncerSettings(config, cmp.Or(config.Databases["*"], baseDatabase)), bouncerSettings(base, baseDatabase))
	add("", globalSettings(config), globalSettings(base))
	for _, name := range slices.Sorted(maps.Keys(config.Clusters)) {
		cluster, prefix := config.Clusters[name], "cluster."+name+"."
		add(prefix, append(clusterSettings(cluster), live("monitor.user", cluster.Monitor.User)), clusterSettings(base.Clusters["c"]))
		for _, n := range cluster.Nodes {
			add(prefix+"node."+n.Name+".", []setting{live("address", n.Address), live("weight", n.Weight), live("max_connections", n.MaxConnections)}, nil)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Databases)) {
		db := config.Databases[name]
		add("database."+name+".", append(databaseSettings(db), live("max_pinned", db.MaxPinned), live("pinned_beyond_pool", db.PinnedBeyondPool), live("cluster", db.Cluster)), databaseSettings(baseDatabase))
	}
	return rows
}

// bouncerSettings has PgBouncer's names and units. Its defaults for databases are db's values.
func bouncerSettings(c *conf.Config, db *conf.Database) []setting {
	auth := string(c.Front.Auth)
	if c.Front.HBAFile != "" {
		auth = "hba"
	}
	return []setting{
		live("admin_users", list(c.Admin.Users)), live("auth_type", auth),
		live("client_login_timeout", c.Front.LoginTimeout.Seconds()), live("default_pool_size", db.PoolSize),
		live("max_client_conn", c.Front.MaxClients), live("max_db_connections", db.MaxConnections),
		live("max_prepared_statements", c.Router.MaxServerStatements), live("max_user_connections", c.Router.MaxUserConnections),
		live("min_pool_size", db.MinPoolSize), live("pool_mode", db.PoolMode),
		live("query_wait_timeout", c.Front.QueueTimeout.Seconds()), live("reserve_pool_size", db.ReservePoolSize),
		live("server_idle_timeout", db.ServerIdleTimeout.Seconds()), live("server_lifetime", db.ServerLifetime.Seconds()),
		fixed("stats_period", statsPeriod.Seconds()), live("stats_users", list(c.Admin.StatsUsers)),
	}
}

func globalSettings(c *conf.Config) []setting {
	f, r := c.Front, c.Router
	return []setting{
		fixed("front.listen", list(f.Listen)), live("front.auth", f.Auth), live("front.max_clients", f.MaxClients),
		live("front.auth_file", f.AuthFile), live("front.hba_file", f.HBAFile), live("front.hba_trust_as", f.HBATrustAs),
		live("front.ident_file", f.IdentFile), live("front.ldap_timeout", f.LDAPTimeout), // ldap_options may hold a password
		live("admin.auth_database", c.Admin.AuthDatabase), live("admin.http_user", c.Admin.HTTPUser),
		live("front.login_timeout", f.LoginTimeout), live("front.queue_timeout", f.QueueTimeout), live("front.stall_timeout", f.StallTimeout),
		live("front.proxy_protocol_from", list(f.ProxyProtocolFrom)), live("front.peers", list(f.Peers)),
		live("front.drain_delay", f.DrainDelay), live("front.drain_timeout", f.DrainTimeout), live("front.drain_linger", f.DrainLinger),
		fixed("router.workers", r.Workers), fixed("router.memory_limit", r.MemoryLimit), fixed("router.shape_cache_size", r.ShapeCacheSize),
		live("router.max_statement_size", r.MaxStatementSize), live("router.max_client_statements", r.MaxClientStatements),
		live("router.max_server_statements", r.MaxServerStatements), live("router.max_batch", r.MaxBatch),
		fixed("admin.listen", c.Admin.Listen), live("admin.users", list(c.Admin.Users)), live("admin.stats_users", list(c.Admin.StatsUsers)),
		live("admin.profiling", c.Admin.Profiling), live("admin.name", c.Admin.Name),
		live("front.max_user_clients", f.MaxUserClients), live("front.application_name_add_host", f.AddClientHost),
		live("router.max_user_connections", r.MaxUserConnections),
		live("log.connections", c.Log.Connections), live("log.disconnections", c.Log.Disconnections), live("log.slow_statements", c.Log.SlowStatements),
		live("log.level", strings.ToLower(c.Log.Level.String())), fixed("log.format", string(either(c.Log.JSON, "json", "text"))),
	}
}

// clusterSettings leaves out on_node_event, whose arguments may hold a token.
func clusterSettings(c *conf.Cluster) []setting {
	return []setting{
		live("connect_timeout", c.ConnectTimeout), live("max_lag", c.MaxLag), live("monitor.database", c.Monitor.Database),
		live("monitor.interval", c.Monitor.Interval), live("monitor.timeout", c.Monitor.Timeout),
		live("password_lifetime", c.PasswordLifetime), live("monitor.password_command", c.Monitor.PasswordCommand), // a Command prints no arguments
	}
}

func databaseSettings(db *conf.Database) []setting {
	return []setting{
		live("dbname", db.ServerName), live("server_user", db.ServerUser), live("pool_mode", db.PoolMode), live("pool_size", db.PoolSize),
		live("auth_user", db.AuthUser), live("auth_dbname", db.AuthDatabase), live("server_password_command", db.ServerPasswordCommand),
		live("consistency", db.Consistency), live("route", db.Route), live("replica_transactions", db.ReplicaTransactions),
		fixed("session_functions", list(db.SessionFunctions)), fixed("catalog_refresh", db.CatalogRefresh),
		fixed("harmless_functions", list(db.HarmlessFunctions)), live("reset_between_clients", db.ResetBetweenClients),
		live("process_ids", db.ProcessIDs), live("keep_sequence_values", db.KeepSequenceValues),
		live("auto_prepare", db.AutoPrepare), live("auto_prepare_threshold", db.AutoPrepareThreshold),
		live("server_lifetime", db.ServerLifetime), live("server_idle_timeout", db.ServerIdleTimeout),
		live("statement_timeout", db.StatementTimeout), live("idle_transaction_timeout", db.IdleTransactionTimeout),
		live("client_idle_timeout", db.ClientIdleTimeout), live("transaction_timeout", db.TransactionTimeout),
		live("replica_nodes", list(db.ReplicaNodes)), live("fallback_to_primary", db.FallbackToPrimary),
		live("max_clients", db.MaxClients), live("max_connections", db.MaxConnections), live("min_pool_size", db.MinPoolSize),
		live("reserve_pool_size", db.ReservePoolSize), live("reserve_pool_timeout", db.ReservePoolTimeout),
		live("settings", list(slices.Sorted(maps.Keys(db.Settings)))), // a value may be a secret
	}
}
