package migrate

import (
	"cmp"
	"slices"
	"time"
)

// limit translates a count for which 0 means none.
func (im *importer) limit(b *block, key string, s *setting) {
	if n := im.count(s, 0); n > 0 {
		b.set(key, num(n), s)
	}
}

// poolSize turns PgBouncer's 0, for no limit, into one connection for each client.
func (im *importer) poolSize(s *setting) int {
	return cmp.Or(im.count(s, 20), max(1, im.count(im.bouncer.main["max_client_conn"], 100)))
}

// databaseCap returns the setting in force for a cap. A database's 0 does not lift the global one.
func (im *importer) databaseCap(d *database, key string) *setting {
	if im.count(d.params[key], 0) > 0 {
		return d.params[key]
	}
	return im.bouncer.main[key]
}

// reserveTimeout is 0 if no pool may use a reserve.
func (im *importer) reserveTimeout() time.Duration {
	return im.duration(im.bouncer.main["reserve_pool_timeout"], "s", 5*time.Second)
}

// reserve returns the setting that sizes a database's reserve, or nil.
func (im *importer) reserve(d *database) *setting {
	if im.reserveTimeout() == 0 {
		return nil
	}
	return cmp.Or(d.params["reserve_pool_size"], d.params["reserve_pool"], im.bouncer.main["reserve_pool_size"])
}

func (im *importer) databaseLimits(d *database) {
	s, p := im.bouncer.main, d.params
	size := cmp.Or(p["pool_size"], s["default_pool_size"])
	d.poolSize = im.poolSize(size)
	d.set("pool_size", num(d.poolSize), size)
	if least := cmp.Or(p["min_pool_size"], s["min_pool_size"]); im.count(least, 0) > 0 {
		d.set("min_pool_size", num(min(im.count(least, 0), d.poolSize)), least)
	}
	im.limit(d.block, "reserve_pool_size", im.reserve(d))
	if im.reserveTimeout() > 0 { // also without a reserve here, since a user may have one
		im.timeout(d.block, "reserve_pool_timeout", s["reserve_pool_timeout"])
	}
	connections := im.databaseCap(d, "max_db_connections")
	im.limit(d.block, "max_connections", connections)
	if im.count(connections, 0) > 0 && len(d.cluster.nodes) > 1 {
		im.warn("max_db_connections now limits a database on each node, and not on all of its nodes together.")
	}
	im.limit(d.block, "max_clients", im.databaseCap(d, "max_db_client_connections"))
}

// userLimits translates [users]. There a 0 leaves the global value in force, but for the two sizes.
func (im *importer) userLimits() {
	for _, e := range im.bouncer.users {
		b, p := newBlock("user"), e.params
		if p["pool_mode"] != nil {
			b.set("pool_mode", str(im.choice(p["pool_mode"], "session", "transaction", "statement")), p["pool_mode"])
		}
		if p["pool_size"] != nil {
			b.set("pool_size", num(im.poolSize(p["pool_size"])), p["pool_size"])
		}
		im.userReserve(b, p["reserve_pool_size"])
		im.limit(b, "max_connections", p["max_user_connections"])
		im.limit(b, "max_clients", p["max_user_client_connections"])
		for _, key := range [][2]string{
			{"query_timeout", "statement_timeout"}, {"transaction_timeout", "transaction_timeout"},
			{"idle_transaction_timeout", "idle_transaction_timeout"}, {"client_idle_timeout", "client_idle_timeout"},
		} {
			if im.duration(p[key[0]], "s", 0) > 0 {
				im.timeout(b, key[1], p[key[0]])
			}
		}
		if why := im.whyNoBlock(e.name, forLimits); why != "" {
			b.refuse(why)
			continue
		}
		user := im.user(e.name)
		user.attrs = append(user.attrs, b.attrs...)
	}
}

func (im *importer) userReserve(b *block, size *setting) {
	switch {
	case im.reserveTimeout() == 0:
	case im.count(size, 0) > 0:
		im.limit(b, "reserve_pool_size", size)
	case slices.ContainsFunc(im.databases, func(d *database) bool { return im.count(im.reserve(d), 0) > 0 }):
		size.decide(unsupported, "a user cannot give up a database's reserve; cap the user with max_connections")
	}
}

// capCluster keeps the limit on a node's connections from applying before the original's own limits.
func (im *importer) capCluster(c *cluster, databases []*database) {
	userPools := 0
	for _, e := range im.bouncer.users {
		if e.params["pool_size"] != nil {
			userPools += im.poolSize(e.params["pool_size"])
		}
		userPools += im.count(e.params["reserve_pool_size"], 0)
	}
	total := 0
	for _, d := range databases {
		if !c.pgpool || d.readOnly { // the others went through Pgpool-II
			total += cmp.Or(im.count(im.databaseCap(d, "max_db_connections"), 0), d.poolSize+im.count(im.reserve(d), 0)+userPools)
		}
	}
	if c.pgpool {
		c.explain("max_connections", num(im.children()+total), "For each node: as many as Pgpool-II could use at once, and the pools of the read-only endpoints.",
			im.pgpool.main["num_init_children"])
		return
	}
	// Look-ups count against this limit too, and "*" stands for many databases.
	const usual = 100
	c.explain("max_connections", num(max(total, usual)), "For each node, over all databases and users.")
}
