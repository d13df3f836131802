package migrate

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
)

// A redirect is an entry of one of Pgpool-II's *_redirect_preference_list. It
// moves only reads, so it never makes a read-only endpoint.
type redirect struct {
	text    string // the pattern as it is written
	pattern *regexp.Regexp
	route   conf.Route // primary or auto
	node    string     // unless empty, the only replica for the reads
	from    *setting
}

// redirects are a list, in which the first match counts.
type redirects []redirect

var redirectEntry = regexp.MustCompile(`(?i)^([^:]+):\s*(primary|standby|\d+)\s*(?:\(([\d.]+)\))?$`)

func (im *importer) readRedirects(c *cluster) {
	read := func(key string) redirects {
		from := im.pgpool.main[key+"_redirect_preference_list"]
		if c.primaryOnly != nil {
			from.decide(notNeeded, "load balancing is off")
			return nil
		}
		return im.parseRedirects(c, from)
	}
	c.byDatabase, c.byUser, c.byApplication = read("database"), read("user"), read("app_name")
	if c.byDatabase != nil && c.byUser != nil {
		im.warn("Where a user and its database both prefer a node, the user's choice now wins. In Pgpool-II the database's did.")
	}
}

func (im *importer) parseRedirects(c *cluster, from *setting) (list redirects) {
	for _, entry := range from.list("") {
		m := redirectEntry.FindStringSubmatch(entry)
		if m == nil {
			im.partlyApplied(from, "an entry is not PATTERN:primary, PATTERN:standby or PATTERN:NUMBER")
			continue
		}
		r := redirect{text: m[1], route: conf.RouteAuto, from: from}
		// Pgpool-II ignores case, and adds the anchors without parentheses: a|b is ^a|b$.
		var err error
		if r.pattern, err = regexp.Compile("(?i)^" + r.bare() + "$"); err != nil {
			im.partlyApplied(from, "a pattern is not valid in Go's syntax")
			continue
		}
		share, noShare := strconv.ParseFloat(m[3], 64)
		number, noNumber := strconv.Atoi(m[2])
		switch {
		case noShare == nil && share < 1:
			im.partlyApplied(from, "an entry with a fraction sends its reads to all replicas, by weight")
		case strings.EqualFold(m[2], "primary"):
			r.route = conf.RoutePrimary
		case noNumber != nil: // standby
		case slices.ContainsFunc(c.nodes, func(n node) bool { return n.name == nodeName(number) }):
			r.node = nodeName(number)
		default:
			im.partlyApplied(from, "an entry has a number that is no backend's")
		}
		list = append(list, r)
	}
	return list
}

func (im *importer) partlyApplied(list *setting, why string) {
	list.decide(unsupported, "it is applied in part: "+why)
	im.warn("%s is applied in part: %s.", list.label, why)
}

// bare returns the pattern without its anchors.
func (r *redirect) bare() string { return strings.TrimSuffix(strings.TrimPrefix(r.text, "^"), "$") }

// isName reports whether the pattern is a plain name.
func (r *redirect) isName() bool {
	name := r.bare()
	return name != "" && len(name) <= wire.MaxName && regexp.QuoteMeta(name) == name
}

func (r *redirect) matchesAll() bool { return r.bare() == ".*" || r.bare() == ".+" }

// isDefault reports whether the entry asks for what pgtandem does anyway.
func (r *redirect) isDefault() bool { return r.route == conf.RouteAuto && r.node == "" }

// find returns nil if no entry matches. The name "*" stands for all that have no block.
func (list redirects) find(name string) *redirect {
	for _, r := range list {
		if name == "*" && r.matchesAll() || name != "*" && r.pattern.MatchString(name) {
			return &r
		}
	}
	return nil
}

// redirectedDatabases returns the databases that need a block apart from "*".
func (im *importer) redirectedDatabases(c *cluster) (names []string) {
	rest := c.byDatabase.find("*")
	for _, r := range c.byDatabase {
		switch {
		case r.matchesAll(), r.isDefault() && (rest == nil || rest.isDefault()):
		case !r.isName():
			im.partlyApplied(r.from, `a pattern reaches only the databases that have a block, so copy the block "*" for each, and set its route or replica_nodes`)
		case !slices.Contains(names, r.bare()):
			names = append(names, r.bare())
		}
	}
	return names
}

// routeAsPgpool routes a database that was behind Pgpool-II.
func (im *importer) routeAsPgpool(d *database) {
	c := d.cluster
	if c.primaryOnly != nil {
		d.set("route", str("primary"), c.primaryOnly...)
		return
	}
	r := c.byDatabase.find(d.dbname)
	if user := d.params["user"].orNil(); r == nil && user != nil { // the only user that Pgpool-II saw
		r = c.byUser.find(user.value)
	}
	if r == nil {
		return
	}
	d.set("route", str(string(r.route)), r.from)
	if r.node != "" {
		d.set("replica_nodes", strs([]string{r.node}), r.from)
	}
}

// servesClients reports whether Pgpool-II's lists concern any client of the output.
func (im *importer) servesClients(pool *cluster) bool {
	return slices.ContainsFunc(im.databases, func(d *database) bool { return d.cluster == pool && !d.readOnly })
}

// preferNode limits the reads of a user or an application to the entry's node.
func (im *importer) preferNode(b *block, r *redirect) {
	switch {
	case r.node == "":
	case slices.ContainsFunc(im.databases, func(d *database) bool { return d.readOnly }):
		im.partlyApplied(r.from, "a node number is left out, since it would also take the read-only endpoints off their replicas")
	default:
		b.set("replica_nodes", strs([]string{r.node}), r.from)
	}
}

// redirectUsers never writes route = "auto", so that a database that prefers the primary still wins.
func (im *importer) redirectUsers(pool *cluster) {
	if !im.servesClients(pool) {
		return
	}
	names := slices.Collect(maps.Keys(im.access.passwords))
	for _, r := range pool.byUser {
		if r.isName() {
			names = append(names, r.bare())
		} else if !r.isDefault() && (im.looksUp() || im.access.uses(conf.AuthLDAP)) {
			im.partlyApplied(r.from, "a pattern reaches only the users in the password files, so give each other user a block")
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		r := pool.byUser.find(name)
		if r == nil || r.isDefault() {
			continue
		}
		if why := im.whyNoBlock(name, forRouting); why != "" {
			im.partlyApplied(r.from, "a user has no block, because "+why)
			continue
		}
		if r.route == conf.RoutePrimary {
			im.user(name).set("route", str(string(r.route)), r.from)
		}
		im.preferNode(im.user(name), r)
	}
}

func (im *importer) redirectApplications(pool *cluster) {
	if !im.servesClients(pool) {
		return
	}
	for i, r := range pool.byApplication {
		if slices.ContainsFunc(pool.byApplication[:i], func(earlier redirect) bool { return earlier.text == r.text }) {
			continue // blocks with one name would merge
		}
		match := r.pattern.String()
		if r.matchesAll() { // Pgpool-II did not look at a client without a name
			match = ".+"
		}
		b := newBlock("application", r.text)
		b.set("match", str(match), r.from)
		b.set("route", str(string(r.route)), r.from)
		im.preferNode(b, &r)
		im.applications = append(im.applications, b)
		if im.bouncer.main != nil {
			im.warn("%s now applies to each client's own application_name. Behind PgBouncer, Pgpool-II did not see those names at the login.", r.from.label)
		}
	}
}
