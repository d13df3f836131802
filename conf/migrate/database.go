package migrate

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A database is a database block in the making.
type database struct {
	*block
	name     string
	dbname   string // on the servers; "*" for any
	cluster  *cluster
	params   section // of its line in [databases]
	poolSize int
	via      string // the host by which PgBouncer reached Pgpool-II, if it did
}

func (im *importer) newDatabase(name string, c *cluster, from ...*setting) *database {
	d := &database{block: newBlock("database", name), name: name, dbname: name, cluster: c}
	d.set("cluster", str(c.name), from...)
	im.databases = append(im.databases, d)
	return d
}

func (im *importer) pgpoolDatabases(c *cluster) {
	s := im.pgpool.main
	for _, name := range append(im.redirected(), "*") {
		d := im.newDatabase(name, c)
		d.set("pool_size", num(im.children()), s["num_init_children"])
		d.explain("max_pinned", num(im.children()), whyPinned)
		im.timeout(d.block, "client_idle_timeout", s["client_idle_limit"])
		im.timeout(d.block, "idle_transaction_timeout", s["client_idle_limit"])
		im.timeout(d.block, "server_idle_timeout", s["connection_life_time"])
		im.route(d)
	}
}

const whyPinned = "Clients share connections, so that reads reach replicas; one whose session needs its own keeps it."

// redirected returns the databases that need a block apart from "*", to keep their reads on the primary.
func (im *importer) redirected() (names []string) {
	list := im.pgpool.main["database_redirect_preference_list"]
	for _, item := range list.list("") {
		switch m := redirect.FindStringSubmatch(item); {
		case m == nil || !strings.EqualFold(m[2], "primary"):
		case regexp.QuoteMeta(m[1]) != m[1]:
			list.decide(unsupported, `a pattern applies only to databases that have a block; add them with route = "primary"`)
		case !slices.Contains(names, m[1]):
			names = append(names, m[1])
		}
	}
	return names
}

func (im *importer) route(d *database) {
	if d.cluster.primaryOnly != nil {
		d.set("route", str("primary"), d.cluster.primaryOnly...)
	} else if im.redirectsToPrimary(d.dbname) {
		d.set("route", str("primary"), im.pgpool.main["database_redirect_preference_list"])
	}
}

// isPgpool reports whether host and port lead to the Pgpool-II of this machine.
func (im *importer) isPgpool(host string, port int) bool {
	l := im.pgpool.listener()
	if im.pgpool.main == nil || l.port != nil && port != im.count(l.port, 0) {
		return false
	}
	// Debian's build has a default port and directory of its own.
	if l.port == nil && port != l.defaultPort && port != 5433 || im.isBackend(host, port) {
		return false
	}
	if filepath.IsAbs(host) {
		same := func(dir string) string { return strings.TrimPrefix(filepath.Clean(dir), "/var") }
		return slices.ContainsFunc(l.dirs.list(defaultSocketDir+",/run/postgresql"), func(dir string) bool { return same(dir) == same(host) })
	}
	ip, _ := netip.ParseAddr(host) // a name is not loopback
	return ip.IsLoopback() || ip.IsUnspecified() || strings.EqualFold(host, "localhost") ||
		slices.ContainsFunc(l.hosts.list(""), func(h string) bool { return strings.EqualFold(h, host) })
}

func (im *importer) isBackend(host string, port int) bool {
	return slices.ContainsFunc(im.clusters, func(c *cluster) bool { return c.pgpool && slices.Contains(c.addresses, address(host, port)) })
}

func (im *importer) bouncerDatabases(pool *cluster) {
	for _, e := range im.bouncer.databases {
		if e.name == "pgbouncer" {
			e.decide(notNeeded, "the console answers to this name")
			continue
		}
		d := im.bouncerDatabase(e, e.name, pool)
		if e.name != "*" || d.via == "" || d.dbname != "*" {
			continue
		}
		for _, name := range im.redirected() {
			if !slices.ContainsFunc(im.bouncer.databases, func(o *entry) bool { return o.name == name }) {
				im.bouncerDatabase(e, name, pool)
			}
		}
	}
}

func (im *importer) bouncerDatabase(e *entry, name string, pool *cluster) *database {
	s, p := im.bouncer.main, e.params
	hosts, port := p["host"].list(""), im.count(p["port"], 5432)
	if len(hosts) == 0 {
		hosts = []string{cmp.Or(s["unix_socket_dir"].text(""), defaultSocketDir)}
	}
	im.checkAddress(p["host"], p["port"])
	var d *database
	if i := slices.IndexFunc(hosts, func(host string) bool { return im.isPgpool(host, port) }); i >= 0 {
		d = im.newDatabase(name, pool, p["host"], p["port"])
		d.via = hosts[i]
		im.warn("pgtandem listens where PgBouncer did. Clients that connect straight to Pgpool-II must move there.")
		if len(hosts) > 1 {
			im.warn("The other hosts of database %q are taken to be Pgpool-II before the same servers, and are left out.", e.name)
		}
	} else {
		d = im.newDatabase(name, im.bouncerCluster(e, hosts, port), p["host"], p["port"])
	}
	d.params, d.dbname = p, cmp.Or(p["dbname"].text(""), name)
	im.serverName(d)

	size := cmp.Or(p["pool_size"], s["default_pool_size"])
	limit := cmp.Or(p["max_db_connections"], s["max_db_connections"])
	d.poolSize = cmp.Or(im.count(size, 20), max(1, im.count(s["max_client_conn"], 100))) // 0 means no limit
	if n := im.count(limit, 0); n > 0 {
		d.poolSize = min(d.poolSize, n)
	}
	d.set("pool_size", num(d.poolSize), size, limit)

	mode := cmp.Or(p["pool_mode"], s["pool_mode"])
	switch choice := im.choice(mode, "session", "transaction", "statement"); {
	case choice != "session":
		d.set("pool_mode", str(choice), mode)
	case d.via != "": // Pgpool-II balanced these sessions' reads, and "session" would not
		d.explain("pool_mode", str("transaction"), "PgBouncer pooled by session. "+whyPinned, mode)
		d.set("max_pinned", num(d.poolSize))
	case im.isBackend(hosts[0], port) || replicaLike.MatchString(name+" "+p["host"].text("")):
		d.explain("pool_mode", str("transaction"), `PgBouncer pooled by session, but this may be a replica, and "session" needs a primary.`, mode)
		d.set("max_pinned", num(d.poolSize))
	default:
		d.explain("pool_mode", str(choice), `"transaction" keeps session state too, shares connections, and reads from replicas.`, mode)
	}
	if d.via != "" {
		im.route(d)
	}

	if lifetime := cmp.Or(p["server_lifetime"], s["server_lifetime"]); lifetime != nil && im.duration(lifetime, "s", 0) == 0 {
		lifetime.decide(unsupported, "a server connection is always reused")
	} else {
		im.timeout(d.block, "server_lifetime", lifetime)
	}
	im.timeout(d.block, "statement_timeout", s["query_timeout"])
	for _, key := range []string{"server_idle_timeout", "idle_transaction_timeout", "client_idle_timeout"} {
		im.timeout(d.block, key, s[key])
	}
	return d
}

var replicaLike = regexp.MustCompile(`(?i)replica|standby|slave|read.?only|reader|(\b|_)(ro|read)(\b|_|\d)`)

// restricts matches SQL that may take rights from a session. A call can do anything.
var restricts = regexp.MustCompile(`(?i)role|authorization|read.only|row_security|\(|\bcall\b|\bdo\b|\w\.\w`)

func (im *importer) serverName(d *database) {
	query := d.params["connect_query"].text("")
	switch {
	case restricts.MatchString(query):
		d.explain("dbname", str("closed by pgtandem import"), "CLOSED: once the servers do what connect_query did, write "+string(str(d.dbname))+" here, or drop the key.",
			d.params["dbname"])
		im.warn("Database %q is closed, since its connect_query may restrict its sessions and is not run. Do the same with ALTER ROLE ... SET, then correct its dbname.", d.name)
		return
	case query != "":
		im.warn("The connect_query of database %q is not run. Make its settings with ALTER DATABASE or ALTER ROLE.", d.name)
	}
	if d.params["dbname"].orNil() != nil {
		d.set("dbname", str(d.dbname), d.params["dbname"])
	}
}
