package migrate

import (
	"cmp"
	"net/netip"
	"path/filepath"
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
	looksUp  bool   // it has an auth_user
	readOnly bool   // it is a read-only endpoint
}

func (im *importer) newDatabase(name string, c *cluster, from ...*setting) *database {
	d := &database{block: newBlock("database", name), name: name, dbname: name, cluster: c}
	d.set("cluster", str(c.name), from...)
	im.databases = append(im.databases, d)
	return d
}

func (im *importer) pgpoolDatabases(c *cluster) {
	s := im.pgpool.main
	for _, name := range append(im.redirectedDatabases(c), "*") {
		d := im.newDatabase(name, c)
		d.set("pool_size", num(im.children()), s["num_init_children"])
		d.explain("max_pinned", num(im.children()), whyPinned)
		im.timeout(d.block, "client_idle_timeout", s["client_idle_limit"])
		im.timeout(d.block, "idle_transaction_timeout", s["client_idle_limit"])
		im.timeout(d.block, "server_idle_timeout", s["connection_life_time"])
		im.routeAsPgpool(d)
	}
}

const whyPinned = "Clients share connections, so that reads reach replicas; one whose session needs its own keeps it."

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
	return slices.ContainsFunc(im.clusters, func(c *cluster) bool { return c.pgpool && c.nodeAt(address(host, port)) != "" })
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
		for _, name := range im.redirectedDatabases(pool) {
			if !slices.ContainsFunc(im.bouncer.databases, func(o *entry) bool { return o.name == name }) {
				im.bouncerDatabase(e, name, pool)
			}
		}
	}
}

// servers returns where a line of [databases] leads.
func (im *importer) servers(e *entry) (hosts []string, port int) {
	if hosts = e.params["host"].list(""); len(hosts) == 0 {
		hosts = []string{cmp.Or(im.bouncer.main["unix_socket_dir"].text(""), defaultSocketDir)}
	}
	return hosts, im.count(e.params["port"], 5432)
}

func (im *importer) bouncerDatabase(e *entry, name string, pool *cluster) *database {
	s, p := im.bouncer.main, e.params
	hosts, port := im.servers(e)
	im.checkAddress(p["host"], p["port"])
	settings := readSessionSettings(p)
	var d *database
	if i := slices.IndexFunc(hosts, func(host string) bool { return im.isPgpool(host, port) }); i >= 0 {
		d = im.newDatabase(name, pool, p["host"], p["port"])
		d.via = hosts[i]
		im.warn("pgtandem listens where PgBouncer did. Clients that connect straight to Pgpool-II must move there.")
		if len(hosts) > 1 {
			im.warn("The other hosts of database %q are taken to be Pgpool-II before the same servers, and are left out.", e.name)
		}
	} else {
		d = im.directDatabase(e, pool, settings.readOnly())
	}
	d.params, d.dbname = p, cmp.Or(p["dbname"].text(""), name)
	im.startSessions(d, settings)
	im.databaseLimits(d)

	mode := cmp.Or(p["pool_mode"], s["pool_mode"])
	switch choice := im.choice(mode, "session", "transaction", "statement"); {
	case choice != "session" || d.readOnly:
		d.set("pool_mode", str(choice), mode)
	case d.via != "": // Pgpool-II balanced these sessions' reads, and "session" would not
		d.explain("pool_mode", str("transaction"), "PgBouncer pooled by session. "+whyPinned, mode)
		d.set("max_pinned", num(d.poolSize))
	default:
		d.explain("pool_mode", str(choice), `"transaction" keeps session state too, shares connections, and reads from replicas.`, mode)
	}
	if d.via != "" {
		im.routeAsPgpool(d)
	}

	if lifetime := cmp.Or(p["server_lifetime"], s["server_lifetime"]); lifetime != nil && im.duration(lifetime, "s", 0) == 0 {
		lifetime.decide(unsupported, "a server connection is always reused")
	} else {
		im.timeout(d.block, "server_lifetime", lifetime)
	}
	im.timeout(d.block, "statement_timeout", s["query_timeout"])
	for _, key := range []string{"server_idle_timeout", "transaction_timeout", "idle_transaction_timeout", "client_idle_timeout"} {
		im.timeout(d.block, key, s[key])
	}
	return d
}
