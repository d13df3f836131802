package conf

import (
	"log/slog"
	"maps"
	"slices"
	"time"
)

// This file, decode_rules.go and decode_admin.go are the schema: each key, with its type and default, is one line.
// A new key also needs a field in config.go and a row in
// docs/configuration.md, which a test asks for.

func decode(root *block) *Config {
	c := &Config{
		Front:     decodeFront(root.child("front")),
		Router:    decodeRouter(root.child("router")),
		Clusters:  map[string]*Cluster{},
		Databases: map[string]*Database{},
		Users:     map[string]*User{},
		Log:       decodeLog(root.child("log")),
	}
	for _, b := range root.named("cluster") {
		c.Clusters[b.name()] = decodeCluster(b, c)
	}
	for _, b := range root.named("database") {
		c.Databases[b.name()] = decodeDatabase(b, c.Clusters)
	}
	clusters := slices.Collect(maps.Values(c.Clusters))
	for _, cl := range clusters {
		cl.ReadOnly = c.onlyReads(cl.Name)
	}
	for _, b := range root.named("user") {
		c.Users[b.name()] = decodeUser(b, clusters)
	}
	for _, b := range root.named("application") {
		c.Applications = append(c.Applications, decodeApplication(b, clusters))
	}
	c.addLoginFiles(root.loader)
	for _, b := range root.children {
		if b.kind == "user" && b.accepted && c.Front.HBAFile == "" {
			checkPassword(b, c)
		}
	}
	c.Admin = decodeAdmin(root.child("admin"), c)
	if len(c.Clusters) == 0 {
		root.fail("", `no cluster is defined; add cluster "main" { ... } with a node block for each server`)
	}
	if len(c.Databases) == 0 {
		root.fail("", `no database is defined; to serve all of a cluster's, add database "*" { cluster = "NAME" }`)
	}
	return c
}

func decodeFront(b *block) Front {
	f := Front{
		Listen:       b.listeners("listen", "127.0.0.1:"+defaultPort),
		Auth:         choice(b, "auth", AuthSCRAM, AuthSCRAM, AuthMD5, AuthPassword, AuthCert, AuthTrust, AuthLDAP),
		AuthFile:     b.path("auth_file"),
		HBAFile:      b.path("hba_file"),
		HBATrustAs:   choice(b, "hba_trust_as", AuthTrust, AuthTrust, AuthSCRAM, AuthMD5),
		IdentFile:    b.path("ident_file"),
		MaxClients:   b.count("max_clients", 10000, 1),
		LoginTimeout: b.timeout("login_timeout", time.Minute),
		QueueTimeout: b.timeout("queue_timeout", 30*time.Second),
		StallTimeout: b.timeout("stall_timeout", time.Minute),
		TLS:          decodeClientTLS(b.child("tls")),
		LDAPCAs:      readAuthorities(b, "ldap_ca_file"),
		LDAPTimeout:  b.period("ldap_timeout", 5*time.Second),

		ProxyProtocolFrom: b.networks("proxy_protocol_from"),
		Peers:             b.peers("peers"),
		PeerSecret:        Secret(b.text("peer_secret", "")),
		MaxUserClients:    b.count("max_user_clients", 0, 0),
		AddClientHost:     b.flag("application_name_add_host"),
		DrainLinger:       b.timeout("drain_linger", 0),
		DrainDelay:        b.timeout("drain_delay", 0),
		DrainTimeout:      b.timeout("drain_timeout", 30*time.Second),
		RefuseReplication: b.flag("refuse_replication"),
	}
	f.LDAP = decodeLDAPOptions(b, f.Auth)
	if f.IdentFile != "" && f.HBAFile == "" {
		b.fail("ident_file", "needs an hba_file, whose lines choose a map with map=NAME")
	}
	const shortestSecret = 16
	if f.PeerSecret != "" && len(f.PeerSecret) < shortestSecret {
		b.fail("peer_secret", `is shorter than %d characters; "openssl rand -hex 32" makes a good one`, shortestSecret)
	}
	if f.Auth == AuthCert && f.HBAFile == "" && !f.checksCertificates() {
		b.fail("auth", `is "cert", which needs a CA to check clients against; add a tls block with cert_file, key_file and ca_file`)
	}
	return f
}

func decodeRouter(b *block) Router {
	return Router{
		Workers:             b.count("workers", 100, 1),
		MemoryLimit:         b.memory("memory_limit"),
		ShapeCacheSize:      b.size("shape_cache_size", 32*mB),
		MaxStatementSize:    b.size("max_statement_size", 256*mB),
		MaxClientStatements: b.count("max_client_statements", 10000, 1),
		MaxServerStatements: b.count("max_server_statements", 1000, 1),
		MaxUserConnections:  b.count("max_user_connections", 0, 0),
		MaxBatch:            b.count("max_batch", 32, 1),
	}
}

func decodeCluster(b *block, config *Config) *Cluster {
	c := &Cluster{
		Name:           b.name(),
		Monitor:        decodeMonitor(b.child("monitor"), config),
		TLS:            decodeServerTLS(b.child("tls")),
		ConnectTimeout: b.period("connect_timeout", 5*time.Second),
		MaxLag:         b.timeout("max_lag", 5*time.Second),
		OnNodeEvent:    b.program("on_node_event", `["/usr/local/bin/alert", "--page"]`),

		PasswordLifetime: b.period("password_lifetime", 10*time.Minute),
	}
	maxConnections := b.count("max_connections", 100, 1)
	for _, nb := range b.named("node") {
		n := &Node{
			Name:           nb.name(),
			Address:        nb.serverAddress("address"),
			Weight:         nb.count("weight", 1, 0),
			MaxConnections: nb.count("max_connections", maxConnections, 1),
		}
		if i := slices.IndexFunc(c.Nodes, func(o *Node) bool { return sameAddress(o.Address, n.Address) }); i >= 0 {
			nb.fail("address", "is also that of node %q; list each server once", c.Nodes[i].Name)
		}
		c.Nodes = append(c.Nodes, n)
	}
	if len(c.Nodes) == 0 {
		b.fail("", `has no nodes; add node "a" { address = "HOST:5432" } for each server`)
	}
	return c
}

func decodeMonitor(b *block, config *Config) Monitor {
	if !b.written {
		b.parent.fail("monitor", `is required; add monitor { user = "postgres" }, or name a role that has pg_monitor`)
		b.failed = map[string]bool{"user": true}
	}
	m := Monitor{
		User:     b.required("user", "postgres"),
		Password: b.serverPassword("password"),
		Database: b.text("database", "postgres"),
		Interval: b.period("interval", 250*time.Millisecond),
		Timeout:  b.period("timeout", 2*time.Second),

		PasswordCommand: b.passwordCommand("password_command", "password"),
	}
	if _, written := b.eval("password"); !written && m.PasswordCommand == "" {
		m.PasswordFrom = config
	}
	return m
}

func checkPassword(b *block, c *Config) {
	u, auth := c.Users[b.name()], c.Front.Auth
	_, written := b.eval("password")
	password, optional := u.Password, !written && (auth == AuthLDAP || c.UsesAuthQuery() && u.hasLimits() || u.PasswordCommand != "")
	switch {
	case b.parent.find("front", nil).failed["auth"]:
	case password == "" && auth.ChecksPassword() && !optional:
		b.fail("password", `is missing or empty, but auth is %q; set it, for example with password = env("NAME")`, auth)
	case isMD5Verifier(password) && auth == AuthSCRAM:
		b.fail("password", `is an md5 verifier, which cannot check a SCRAM login; give the plain password or a SCRAM verifier, or set auth = "md5"`)
	}
}

func decodeLog(b *block) Log {
	levels := map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}
	return Log{
		Level: levels[choice(b, "level", "info", "debug", "info", "warn", "error")],
		JSON:  choice(b, "format", "text", "text", "json") == "json",

		Connections:    b.flag("connections"),
		Disconnections: b.flag("disconnections"),
		SlowStatements: b.timeout("slow_statements", 0),
	}
}
