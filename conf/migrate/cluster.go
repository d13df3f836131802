package migrate

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A cluster is a cluster block in the making.
type cluster struct {
	*block
	name      string
	addresses []string
	pgpool    bool // its nodes are Pgpool-II's backends
	// primaryOnly is why no read goes to a replica, if none does.
	primaryOnly []*setting
}

func (im *importer) newCluster(name string) *cluster {
	if slices.ContainsFunc(im.clusters, func(c *cluster) bool { return c.name == name }) {
		return im.newCluster(fmt.Sprint(name, "_", len(im.clusters)+1))
	}
	c := &cluster{block: newBlock("cluster", name), name: name}
	im.clusters = append(im.clusters, c)
	return c
}

// node returns nil for an address that the cluster has.
func (c *cluster) node(number int, address string, from ...*setting) *block {
	if slices.Contains(c.addresses, address) {
		return nil
	}
	c.addresses = append(c.addresses, address)
	b := c.child("node", fmt.Sprint("node", number))
	b.set("address", str(address), from...)
	return b
}

const maxBackends = 128

func (im *importer) pgpoolCluster() *cluster {
	s := im.pgpool.main
	c := im.newCluster("main")
	c.pgpool = true
	c.note = "Pgpool-II's backends. pgtandem discovers the primary, and spreads reads over the replicas by weight."
	c.explain("max_connections", num(im.children()), "As many as Pgpool-II could use at once.", s["num_init_children"])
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
		if b := c.node(i, address(cmp.Or(host.text(""), defaultSocketDir), im.count(port, 5432)), host, port); b != nil {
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
		im.warn("Nothing will promote a replica once Pgpool-II and its failover_command are gone. Run a failover manager; pgtandem follows it.")
	}
	for _, key := range []string{"primary_routing_query_pattern_list", "app_name_redirect_preference_list", "user_redirect_preference_list"} {
		if s[key].orNil() != nil {
			im.warn(`%s is not applied, so reads that it kept on the primary may go to a replica. Where that matters, set route = "primary".`, s[key].label)
		}
	}
	return c
}

func (im *importer) children() int { return max(1, im.count(im.pgpool.main["num_init_children"], 32)) }

func (im *importer) clusteringMode(c *cluster) {
	s := im.pgpool.main
	from := s["backend_clustering_mode"]
	mode := im.choice(from, "streaming_replication", "native_replication", "snapshot_isolation", "logical_replication", "slony", "raw")
	old := from == nil && cmp.Or(s["replication_mode"], s["master_slave_mode"]) != nil
	switch {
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

var redirect = regexp.MustCompile(`(?i)^(.+):\s*(primary|standby)(\(1(\.0*)?\))?$`)

// redirectsToPrimary applies database_redirect_preference_list, where the first match wins.
func (im *importer) redirectsToPrimary(dbname string) bool {
	list := im.pgpool.main["database_redirect_preference_list"]
	for _, item := range list.list("") {
		m := redirect.FindStringSubmatch(item)
		if m == nil {
			list.decide(unsupported, "only its primary and standby entries are applied, without fractions")
			continue
		}
		if ok, _ := regexp.MatchString("^(?:"+m[1]+")$", dbname); ok { // a bad pattern matches nothing
			return strings.EqualFold(m[2], "primary")
		}
	}
	return false
}

// bouncerCluster returns the cluster of the servers that an entry names.
func (im *importer) bouncerCluster(e *entry, hosts []string, port int) *cluster {
	s, from := im.bouncer.main, []*setting{e.params["host"], e.params["port"]}
	var addresses []string
	for _, host := range hosts {
		addresses = append(addresses, address(host, port))
	}
	for _, c := range im.clusters {
		if !c.pgpool && slices.Equal(c.addresses, addresses) {
			return c
		}
	}
	c := im.newCluster(strings.Replace(e.name, "*", "fallback", 1))
	for i, a := range addresses {
		c.node(i, a, from...)
	}
	if d := im.duration(s["server_connect_timeout"], "s", 0); d > 0 {
		c.set("connect_timeout", span(d), s["server_connect_timeout"])
	}
	if s["server_tls_sslmode"] != nil || s["server_tls_cert_file"] != nil || s["server_tls_protocols"] != nil {
		mode := im.sslMode(s["server_tls_sslmode"], "prefer")
		im.serverTLS(c, tlsBlock(im.bouncer.dir, mode, s["server_tls_sslmode"], s["server_tls_cert_file"], s["server_tls_key_file"], s["server_tls_ca_file"]), mode)
		im.tlsVersions(c.children[len(c.children)-1], s["server_tls_protocols"])
	}
	im.warn(`A cluster's nodes must be one primary and its replicas, not other proxies. One of replicas alone serves plain reads only, ` +
		`and none with pool_mode "session"; add its primary if these clients may write.`)
	return c
}

// placeholders make files that name no server or database pass the check.
func (im *importer) placeholders() {
	if len(im.clusters) == 0 {
		im.newCluster("main")
	}
	first := im.clusters[0]
	if len(first.addresses) == 0 {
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
	if !c.pgpool {
		im.capCluster(c, databases)
	} else if len(databases) == 0 {
		im.warn("No database of PgBouncer points at this Pgpool-II, so none uses cluster %q. If one reaches it under another name, "+
			"set its host to 127.0.0.1 in a copy and import again.", c.name)
	}
	im.monitor(c, databases)
}

// capCluster keeps the limit on a node's connections from biting before PgBouncer's own.
func (im *importer) capCluster(c *cluster, databases []*database) {
	total, limited := 0, len(databases) > 0
	var from []*setting
	for _, d := range databases {
		limit := cmp.Or(d.params["max_db_connections"], im.bouncer.main["max_db_connections"])
		if n := im.count(limit, 0); n > 0 {
			total, from = total+n, append(from, limit)
		} else {
			total, limited = total+d.poolSize, false
		}
	}
	if !limited {
		total = max(total, 100)
	}
	c.explain("max_connections", num(total), "For each node, over all databases and users.", from...)
}
