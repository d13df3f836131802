package migrate

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// directDatabase makes the block of a line that names PostgreSQL servers, and not Pgpool-II.
// Their roles are in no file, so a replica is one that the operator has named, or else one that looks much like it.
func (im *importer) directDatabase(e *entry, pool *cluster, setsReadOnly bool) *database {
	hosts, port := im.servers(e)
	var addresses, backends []string
	replicas := true
	for _, host := range hosts {
		addresses = append(addresses, address(host, port))
		replicas = replicas && slices.ContainsFunc(im.sources.Replicas, func(r string) bool { return isServer(r, host, port) })
		if im.isBackend(host, port) {
			backends = append(backends, pool.nodeAt(address(host, port)))
		}
	}
	from := []*setting{e.params["host"], e.params["port"]}
	if replicas && len(backends) == len(hosts) && !im.demandsServerTLS() {
		d := im.newDatabase(e.name, pool, from...)
		d.makeReadOnly()
		d.set("replica_nodes", strs(backends))
		return d
	}

	d := im.newDatabase(e.name, im.bouncerCluster(e, addresses), from...)
	guessed := im.sources.Replicas == nil && im.looksLikeReplicaPool(e)
	if !replicas && !setsReadOnly && !guessed {
		im.assumePrimary(e, d, backends != nil)
		return d
	}
	d.makeReadOnly()
	d.explain("fallback_to_primary", "true", "A server of this cluster is used even if it is a primary.")
	if !setsReadOnly && guessed {
		im.warn("DATABASE %q IS TAKEN FOR A REPLICA'S, since its name or host suggests that and another line has the same database elsewhere. "+
			"It is a read-only endpoint. If its clients write, delete its route, or name the real replicas with -replica.", d.name)
	} else if !replicas {
		im.warn("Database %q is a read-only endpoint, since its connect_query makes its sessions read-only. Its clients cannot undo that. "+
			"If some of them write or listen on a primary, delete its route.", d.name)
	}
	return d
}

func (d *database) makeReadOnly() {
	d.readOnly = true
	d.explain("route", str("replica"), "A read-only endpoint: its clients see a standby.")
}

// demandsServerTLS reports whether PgBouncer asks more of TLS than Pgpool-II's cluster may give.
func (im *importer) demandsServerTLS() bool {
	s := im.bouncer.main
	return s["server_tls_cert_file"].orNil() != nil || !slices.Contains([]string{"disable", "allow", "prefer"}, im.sslMode(s["server_tls_sslmode"], "prefer"))
}

// isServer reports whether HOST or HOST:PORT names a server.
func isServer(name, host string, port int) bool {
	if h, p, err := net.SplitHostPort(name); err == nil {
		return p == strconv.Itoa(port) && address(h, port) == address(host, port)
	}
	return address(name, port) == address(host, port)
}

var replicaLike = regexp.MustCompile(`(?i)replica|standby|slave|read.?only|reader|(\b|_)(ro|read)(\b|_|\d)`)

func namesReplica(e *entry) bool {
	return replicaLike.MatchString(e.name + " " + e.params["host"].text(""))
}

// looksLikeReplicaPool reports whether a line is named like a replica's, and has the same database as one that is not.
func (im *importer) looksLikeReplicaPool(e *entry) bool {
	dbname := func(e *entry) string { return cmp.Or(e.params["dbname"].text(""), e.name) }
	hosts, port := im.servers(e)
	return namesReplica(e) && slices.ContainsFunc(im.bouncer.databases, func(other *entry) bool {
		otherHosts, otherPort := im.servers(other)
		elsewhere := otherPort != port || !slices.Equal(otherHosts, hosts)
		return elsewhere && !namesReplica(other) && (dbname(other) == dbname(e) || dbname(other) == "*" && dbname(e) != e.name)
	})
}

// assumePrimary says that a database works only if one of its servers is a primary.
// Where the files suggest that none is, the database does not count as translated.
func (im *importer) assumePrimary(e *entry, d *database, isBackend bool) {
	dbname := cmp.Or(e.params["dbname"].text(""), e.name)
	var why string
	switch {
	case namesReplica(e):
		why = "its name or its host suggests that"
	case im.sources.Replicas != nil: // the operator has considered the roles
	case isBackend:
		why = "its host is one of Pgpool-II's backends"
	case slices.ContainsFunc(im.databases, func(o *database) bool { return !o.readOnly && o.cluster != d.cluster && o.dbname == dbname }):
		why = "another line has the same database on other servers"
	}
	var addresses []string
	for _, n := range d.cluster.nodes {
		addresses = append(addresses, n.address)
	}
	servers := strings.Join(addresses, ", ")
	if why == "" {
		im.warn(`Cluster %q (%s) must have a PostgreSQL primary, and no proxy. "check -connect" tests that. `+
			"If it has only replicas, name them with -replica and import again.", d.cluster.name, servers)
		return
	}
	cmp.Or(e.params["host"], e.params["port"]).decide(unsupported, "it may be a replica, which works only if -replica names it")
	im.warn("DATABASE %q MAY BE ON A REPLICA, since %s. If %s has no primary, the database will not work: name each server with -replica, and import again.",
		d.name, why, servers)
}

// checkReplicas refuses a name that matches no server, since its databases would pass for writable ones.
func (im *importer) checkReplicas() {
	for _, name := range im.sources.Replicas {
		matches := func(e *entry) bool {
			hosts, port := im.servers(e)
			return slices.ContainsFunc(hosts, func(host string) bool { return isServer(name, host, port) && !im.isPgpool(host, port) })
		}
		if !slices.ContainsFunc(im.bouncer.databases, matches) {
			im.mistakes = append(im.mistakes, fmt.Errorf("-replica %q is no server in PgBouncer's [databases]; write the host as it is written there", name))
		}
	}
}
