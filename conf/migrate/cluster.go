package migrate

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// A cluster is a cluster block in the making.
type cluster struct {
	*block
	name   string
	nodes  []node
	pgpool bool // its nodes are Pgpool-II's backends
	// primaryOnly is why no read goes to a replica, if none does.
	primaryOnly []*setting
	// These are Pgpool-II's preferences for reads.
	byDatabase, byUser, byApplication redirects
}

type node struct{ name, address string }

func nodeName(number int) string { return fmt.Sprint("node", number) }

func (im *importer) newCluster(name string) *cluster {
	if slices.ContainsFunc(im.clusters, func(c *cluster) bool { return c.name == name }) {
		return im.newCluster(fmt.Sprint(name, "_", len(im.clusters)+1))
	}
	c := &cluster{block: newBlock("cluster", name), name: name}
	im.clusters = append(im.clusters, c)
	return c
}

// nodeAt returns the name of the node at an address, or "".
func (c *cluster) nodeAt(address string) string {
	if i := slices.IndexFunc(c.nodes, func(n node) bool { return n.address == address }); i >= 0 {
		return c.nodes[i].name
	}
	return ""
}

// addNode returns nil for an address that the cluster has.
func (c *cluster) addNode(number int, address string, from ...*setting) *block {
	if c.nodeAt(address) != "" {
		return nil
	}
	c.nodes = append(c.nodes, node{nodeName(number), address})
	b := c.child("node", nodeName(number))
	b.set("address", str(address), from...)
	return b
}

const maxBackends = 128

func (im *importer) pgpoolCluster() *cluster {
	s := im.pgpool.main
	c := im.newCluster("main")
	c.pgpool = true
	c.note = "Pgpool-II's backends. pgtandem discovers the primary, and spreads reads over the replicas by weight."
	if d := im.duration(s["connect_timeout"], "ms", 0); d > 0 {
		c.set("connect_timeout", span(d), s["connect_timeout"])
	}
	if d := im.duration(s["delay_threshold_by_time"], "ms", 0); d > 0 {
		c.set("max_lag", span(d), s["delay_threshold_by_time"])
	}
	im.clusteringMode(c)

	var nodes []*block
	var weights []*setting
	for i := range maxBackends {
		n := strconv.Itoa(i)
		host, port := s["backend_hostname"+n], s["backend_port"+n]
		if host == nil && port == nil || im.count(port, 5432) == 0 {
			continue
		}
		im.checkAddress(host, port)
		where := cmp.Or(host.orNil(), s["backend_socket_dir"].orNil()) // the latter before Pgpool-II 3.1
		if b := c.addNode(i, address(where.text(defaultSocketDir), im.count(port, 5432)), host, where, port); b != nil {
			nodes, weights = append(nodes, b), append(weights, s["backend_weight"+n])
		}
	}
	for i, weight := range im.wholeWeights(weights) {
		nodes[i].set("weight", num(weight), weights[i])
	}

	mode := "disable"
	if im.flag(s["ssl"], false) {
		mode = "prefer"
		if s["ssl_ca_cert"].orNil() != nil {
			mode = "verify-ca"
		}
	}
	im.serverTLS(c, tlsBlock(im.pgpool.dir, mode, s["ssl"], nil, nil, s["ssl_ca_cert"]), mode)
	if s["failover_command"].orNil() != nil {
		im.warn("Nothing will promote a replica once Pgpool-II and its failover_command are gone. " +
			"Set up a failover manager before you stop Pgpool-II; see failover.md in the manual.")
	}
	if s["primary_routing_query_pattern_list"].orNil() != nil {
		im.warn(`%s is not applied, so reads that it kept on the primary may go to a replica. Where that matters, set route = "primary".`,
			s["primary_routing_query_pattern_list"].label)
	}
	im.readRedirects(c)
	return c
}

func (im *importer) children() int { return max(1, im.count(im.pgpool.main["num_init_children"], 32)) }

func (im *importer) clusteringMode(c *cluster) {
	s := im.pgpool.main
	from := s["backend_clustering_mode"]
	mode := im.choice(from, "streaming_replication", "native_replication", "snapshot_isolation", "logical_replication", "slony", "raw")
	old := from == nil && cmp.Or(s["replication_mode"], s["master_slave_mode"]) != nil
	switch {
	case im.flag(s["parallel_mode"], false):
		from, mode = s["parallel_mode"], "parallel"
	case !old:
	case im.flag(s["replication_mode"], false):
		from, mode = s["replication_mode"], "native_replication"
	case !im.flag(s["master_slave_mode"], false):
		from, mode = s["master_slave_mode"], "raw"
	case im.choice(s["master_slave_sub_mode"], "stream", "slony", "logical") != "stream":
		from, mode = s["master_slave_sub_mode"], "logical_replication"
	}
	switch {
	case mode == "raw":
		c.primaryOnly = []*setting{from}
	case mode != "streaming_replication":
		from.decide(unsupported, "only streaming replication is served")
		im.lock("the backends do not use streaming replication, and writing to one alone could split the data. Move them to it.")
	case !im.flag(s["load_balance_mode"], !old):
		c.primaryOnly = []*setting{s["load_balance_mode"]}
	default:
		s["load_balance_mode"].decide(notNeeded, "reads go to replicas by default")
	}
}

// wholeWeights keeps the ratios of fractions. An absent weight is 0, as in Pgpool-II.
func (im *importer) wholeWeights(settings []*setting) []int {
	fractions, largest := make([]float64, len(settings)), 0.0
	for i, s := range settings {
		f, err := strconv.ParseFloat(s.text("0"), 64)
		if err != nil || f < 0 || math.IsNaN(f) || math.IsInf(f, 0) {
			im.invalid(s, "a number, such as 1 or 0.5")
			continue
		}
		fractions[i], largest = f, max(largest, f)
	}
	weights, divisor := make([]int, len(settings)), new(big.Int)
	scale := math.Pow(10, math.Floor(math.Log10(1e6/max(largest, 1e-9))))
	for i, f := range fractions {
		if f > 0 {
			weights[i] = max(1, int(math.Round(f*scale)))
			divisor.GCD(nil, nil, divisor, big.NewInt(int64(weights[i])))
		}
	}
	for i := range weights {
		weights[i] /= max(1, int(divisor.Int64()))
	}
	return weights
}

// bouncerCluster returns the cluster of the servers that an entry names.
func (im *importer) bouncerCluster(e *entry, addresses []string) *cluster {
	s := im.bouncer.main
	for _, c := range im.clusters {
		if !c.pgpool && slices.EqualFunc(c.nodes, addresses, func(n node, address string) bool { return n.address == address }) {
			return c
		}
	}
	c := im.newCluster(strings.Replace(e.name, "*", "fallback", 1))
	for i, a := range addresses {
		c.addNode(i, a, e.params["host"], e.params["port"])
	}
	if d := im.duration(s["server_connect_timeout"], "s", 0); d > 0 {
		c.set("connect_timeout", span(d), s["server_connect_timeout"])
	}
	if s["server_tls_sslmode"] != nil || s["server_tls_cert_file"] != nil || s["server_tls_protocols"] != nil {
		mode := im.sslMode(s["server_tls_sslmode"], "prefer")
		im.serverTLS(c, tlsBlock(im.bouncer.dir, mode, s["server_tls_sslmode"], s["server_tls_cert_file"], s["server_tls_key_file"], s["server_tls_ca_file"]), mode)
		im.tlsVersions(c.children[len(c.children)-1], s["server_tls_protocols"])
	}
	return c
}

// placeholders make files that name no server or database pass the check.
func (im *importer) placeholders() {
	if len(im.clusters) == 0 {
		im.newCluster("main")
	}
	first := im.clusters[0]
	if len(first.nodes) == 0 {
		first.child("node", "node0").explain("address", env("PGTANDEM_SERVER", "/nonexistent/.s.PGSQL.5432"), "PLACEHOLDER: write the server's host:port.")
		im.warn("The files name no server, so cluster %q has a placeholder.", first.name)
	}
	if len(im.databases) == 0 {
		d := im.newDatabase("placeholder", first)
		d.note = `PLACEHOLDER: give it a database's name, or "*" for all.`
		im.warn("The files name no database, so there is a placeholder.")
	}
}

func (im *importer) finishCluster(c *cluster) {
	databases := slices.DeleteFunc(slices.Clone(im.databases), func(d *database) bool { return d.cluster != c })
	im.capCluster(c, databases)
	if c.pgpool && len(databases) == 0 {
		im.warn("No database of PgBouncer points at this Pgpool-II, so none uses cluster %q. If one reaches it under another name, "+
			"set its host to 127.0.0.1 in a copy and import again.", c.name)
	}
	im.monitor(c, databases)
}
