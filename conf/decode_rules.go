package conf

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"pgtandem/pipeline/wire"
)

// This file is the schema of the blocks that say how clients are served: database, user and application.

func decodeDatabase(b *block, clusters map[string]*Cluster) *Database {
	checkName(b)
	cluster := b.required("cluster", "main")
	d := &Database{
		Name:                 b.name(),
		Cluster:              cluster,
		ServerName:           b.text("dbname", ""),
		PoolMode:             poolMode(b, PoolTransaction),
		PoolSize:             b.count("pool_size", 20, 1),
		Consistency:          consistency(b, ConsistencyAuto),
		Route:                route(b, RouteAuto),
		ReplicaNodes:         replicaNodes(b, slices.DeleteFunc(slices.Collect(maps.Values(clusters)), func(c *Cluster) bool { return c.Name != cluster })),
		FallbackToPrimary:    b.flag("fallback_to_primary"),
		ReplicaTransactions:  replicaTransactions(b, TransactionsEachRead),
		ProcessIDs:           choice(b, "process_ids", ClientIDs, ClientIDs, ServerIDs),
		KeepSequenceValues:   b.flagOr("keep_sequence_values", true),
		SessionFunctions:     b.list("session_functions"),
		HarmlessFunctions:    b.list("harmless_functions"),
		ResetBetweenClients:  b.flag("reset_between_clients"),
		AutoPrepare:          choice(b, "auto_prepare", PrepareByKey, PrepareOff, PrepareByKey, PrepareAll),
		AutoPrepareThreshold: b.count("auto_prepare_threshold", 50, 0),
		CatalogRefresh:       b.period("catalog_refresh", time.Second),
		ServerLifetime:       b.timeout("server_lifetime", time.Hour),
		ServerIdleTimeout:    b.timeout("server_idle_timeout", 10*time.Minute),

		MaxClients:         b.count("max_clients", 0, 0),
		MaxConnections:     b.count("max_connections", 0, 0),
		MinPoolSize:        b.count("min_pool_size", 0, 0),
		ReservePoolSize:    b.count("reserve_pool_size", 0, 0),
		ReservePoolTimeout: b.period("reserve_pool_timeout", 5*time.Second),
		Settings:           decodeSettings(b),

		StatementTimeout:       b.timeout("statement_timeout", 0),
		TransactionTimeout:     b.timeout("transaction_timeout", 0),
		IdleTransactionTimeout: b.timeout("idle_transaction_timeout", 0),
		ClientIdleTimeout:      b.timeout("client_idle_timeout", 0),

		AllowedUsers:   b.restriction("allowed_users"),
		AuthUser:       b.text("auth_user", ""),
		AuthQuery:      b.text("auth_query", DefaultAuthQuery),
		AuthDatabase:   b.text("auth_dbname", ""),
		ServerUser:     b.text("server_user", ""),
		ServerPassword: b.serverPassword("server_password"),

		ServerPasswordCommand: b.passwordCommand("server_password_command", "server_password"),
	}
	checkLogins(b, d)
	decodePins(b, d)
	checkReadOnly(b, d.Route, d.Consistency)
	if d.MinPoolSize > d.PoolSize && !b.failed["pool_size"] {
		b.fail("min_pool_size", "is %d, above the pool_size of %d; lower it, or raise pool_size", d.MinPoolSize, d.PoolSize)
	}
	if len(clusters) > 0 && clusters[d.Cluster] == nil {
		b.fail("cluster", "%s is not defined; %s", b.quote("cluster", d.Cluster), suggest(d.Cluster, slices.Sorted(maps.Keys(clusters))))
	}
	return d
}

// decodePins keeps a pool_size or a max_pinned that was written as a cap on the whole
// pool, unless pinned_beyond_pool says otherwise.
func decodePins(b *block, d *Database) {
	d.PinnedBeyondPool = b.flagOr("pinned_beyond_pool", b.attr("pool_size") == nil && b.attr("max_pinned") == nil)
	if d.PinnedBeyondPool {
		d.MaxPinned = b.count("max_pinned", 0, 1)
		return
	}
	d.MaxPinned = b.count("max_pinned", PinnedShare(d.PoolSize), 1)
	if d.MaxPinned > d.PoolSize && !b.failed["pool_size"] {
		b.fail("max_pinned", "is %d, above the pool_size of %d; lower it, raise pool_size, or set pinned_beyond_pool", d.MaxPinned, d.PoolSize)
	}
}

func replicaTransactions(b *block, def ReplicaTransactions) ReplicaTransactions {
	return choice(b, "replica_transactions", def, TransactionsNone, TransactionsReadOnly, TransactionsUntilWrite, TransactionsEachRead)
}

func checkLogins(b *block, d *Database) {
	switch {
	case !strings.Contains(d.AuthQuery, "$1"):
		b.fail("auth_query", "must take the user's name as $1, and return that name and its password")
	case d.AuthUser == "" && d.AuthQuery != DefaultAuthQuery:
		b.fail("auth_query", "needs auth_user, the role that runs it")
	case d.AuthUser == "" && d.AuthDatabase != "":
		b.fail("auth_dbname", "needs auth_user, the role that looks passwords up")
	}
	if d.ServerUser == "" && d.ServerPassword != "" {
		b.fail("server_password", "needs server_user")
	}
	if d.ServerUser == "" && d.ServerPasswordCommand != "" {
		b.fail("server_password_command", "needs server_user")
	}
}

func decodeUser(b *block, clusters []*Cluster) *User {
	checkName(b)
	u := &User{
		Name:            b.name(),
		Password:        b.password("password"),
		PasswordCommand: b.passwordCommand("password_command", ""),

		Route:               route(b, ""),
		ReplicaNodes:        replicaNodes(b, clusters),
		Consistency:         consistency(b, ""),
		ReplicaTransactions: replicaTransactions(b, ""),

		PoolMode:        poolMode(b, ""),
		PoolSize:        b.count("pool_size", 0, 1),
		ReservePoolSize: b.count("reserve_pool_size", 0, 1),
		MaxClients:      b.count("max_clients", 0, 1),
		MaxConnections:  b.count("max_connections", 0, 1),

		StatementTimeout:       b.optionalTimeout("statement_timeout"),
		TransactionTimeout:     b.optionalTimeout("transaction_timeout"),
		IdleTransactionTimeout: b.optionalTimeout("idle_transaction_timeout"),
		ClientIdleTimeout:      b.optionalTimeout("client_idle_timeout"),
	}
	checkReadOnly(b, u.Route, u.Consistency)
	return u
}

func decodeApplication(b *block, clusters []*Cluster) *Application {
	a := &Application{Name: b.name(), Route: route(b, ""), ReplicaNodes: replicaNodes(b, clusters)}
	if pattern := b.text("match", ""); pattern != "" {
		var err error
		if a.Match, err = regexp.Compile(pattern); err != nil {
			b.fail("match", "is no regular expression: %v", err)
		}
	}
	return a
}

func route(b *block, def Route) Route {
	return choice(b, "route", def, RouteAuto, RoutePrimary, RouteReplica)
}

func poolMode(b *block, def PoolMode) PoolMode {
	return choice(b, "pool_mode", def, PoolTransaction, PoolSession, PoolStatement)
}

// replicaNodes reads names that must each be a node's in one of the clusters.
func replicaNodes(b *block, clusters []*Cluster) []string {
	var known []string
	for _, c := range clusters {
		for _, n := range c.Nodes {
			known = append(known, n.Name)
		}
	}
	slices.Sort(known)
	names := b.restriction("replica_nodes")
	if names != nil && len(names) == 0 {
		b.fail("replica_nodes", `is empty; remove it to use all replicas, or write route = "primary" to use none`)
	}
	for _, name := range names {
		if strings.Contains(name, ",") {
			b.fail("replica_nodes", `has a name with a comma; write a list, such as ["b", "c"]`)
		} else if len(known) > 0 && !slices.Contains(known, name) {
			b.fail("replica_nodes", "lists %s, which is no node; %s", b.quote("replica_nodes", name), suggest(name, known))
		}
	}
	return names
}

func checkReadOnly(b *block, route Route, level Consistency) {
	if route == RouteReplica && level != "" && level != ConsistencyAuto && level != ConsistencyEventual {
		b.fail("consistency", `cannot be %q with route = "replica", whose clients see what their replica has replayed; remove it, or use route = "auto"`, level)
	}
}

var settingName = regexp.MustCompile(`^[A-Za-z_][\w$]*(\.[A-Za-z_][\w$]*)*$`)

func decodeSettings(b *block) map[string]string {
	var settings map[string]string
	for name, value := range b.table("settings") {
		switch name = strings.ToLower(name); {
		case !settingName.MatchString(name), slices.Contains([]string{"user", "database", "options", "replication"}, name):
			b.fail("settings", "has %q, which is no setting of PostgreSQL", name)
		case strings.HasPrefix(name, "pgtandem."):
			b.fail("settings", "has %q; write that as a key of the block, without the prefix", name)
		case settings == nil:
			settings = map[string]string{name: value}
		default:
			settings[name] = value
		}
	}
	return settings
}

func consistency(b *block, def Consistency) Consistency {
	return choice(b, "consistency", def,
		ConsistencyAuto, ConsistencyEventual, ConsistencySession, ConsistencyAppliance, ConsistencyGlobal)
}

func checkName(b *block) {
	if len(b.name()) > wire.MaxName {
		b.fail("", "the name is longer than PostgreSQL's limit of %d bytes; write it as the server stores it", wire.MaxName)
	}
}
