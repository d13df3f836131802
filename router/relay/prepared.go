package relay

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"unique"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A preparedSet is the prepared statements of a server connection.
//
// Bind and Describe use shared statements, under names of ours, which serve
// every client that prepared the same thing. SQL is never rewritten, so a name
// that it mentions is given the client's meaning first: an alias, which goes
// when the server passes to another client.
type preparedSet struct {
	shared  map[sharedKey]*sharedStatement
	aliases map[string]*statement // nil where in doubt
	// unconfirmed is the aliases changed since the server last owed nothing.
	unconfirmed []string
	cleared     bool       // the shared statements were closed in that time
	unnamed     *statement // nil if it is in doubt, or there is none
	serial      uint64     // counts requests, errors and names
}

type sharedKey struct {
	source   unique.Handle[source]
	literals unique.Handle[string]
	path     unique.Handle[string] // the server would parse again by itself, but slowly
	private  uint64                // not 0 if the settings are not known
}

type sharedStatement struct {
	name        string
	description unique.Handle[description] // undescribed while it may not exist
	parsedFor   *statement                 // in the request parsedIn, which can use it at once
	parsedIn    uint64
	usedIn      uint64
}

// placeholder makes a name exist, which is all that DEALLOCATE and the check
// for duplicates need. An empty statement parses even in a failed transaction.
var placeholder = &statement{}

func (s *preparedSet) nextSerial() uint64 {
	s.serial++
	return s.serial
}

// doubt forgets what an error may have made the server skip.
func (s *preparedSet) doubt() {
	s.unnamed = nil
	for _, name := range s.unconfirmed {
		s.setAlias(name, nil)
	}
	s.unconfirmed = nil
}

// forget is for a name that the client is closing.
func (s *preparedSet) forget(name string) {
	if name == "" {
		s.unnamed = nil
	} else if _, ok := s.aliases[name]; ok {
		s.aliases[name] = nil
	}
}

func (s *preparedSet) setAlias(name string, st *statement) {
	if s.aliases == nil {
		s.aliases = map[string]*statement{}
	}
	s.aliases[name] = st
}

// provide makes sure that the server has the client's statement, and returns
// its name there. If that takes a pause, it returns false.
func (c *Client) provide(name []byte, st *statement) (onServer string, ok bool) {
	set := &c.server.prepared
	if c.needsAliases(st.query) {
		c.syncAliases(st.query, inline)
		c.pause()
		return "", false
	}
	switch {
	case len(name) == 0:
		if set.unnamed == st {
			return "", true
		}
		set.unnamed = st
		if !c.parseAgain("", st, note{origin: inline}) {
			return "", true
		}
	case st.bySQL, listsStatements(st.query):
		if set.aliases[st.name] == st {
			return st.name, true
		}
		c.alias(st.name, st, inline)
	default:
		shared := set.shared[c.sharedKey(st)]
		if shared != nil && (shared.description == st.description && st.description != undescribed ||
			shared.parsedFor == st && shared.parsedIn == c.req.serial) {
			shared.usedIn = c.req.serial
			return shared.name, true
		}
		c.parseShared(st, note{origin: inline})
	}
	c.pause() // its description has to be checked before it runs
	return "", false
}

func (c *Client) sharedKey(st *statement) sharedKey {
	return sharedKeyOf(st, c.settings, c.turn.parseKey)
}

func sharedKeyOf(st *statement, now *session.Settings, private uint64) sharedKey {
	key := sharedKey{source: st.source, private: private}
	key.literals, key.path = now.ParseKey()
	if st.parsedWith != nil && key.private == 0 {
		key.literals, _ = st.parsedWith.ParseKey()
	}
	return key
}

// parseShared parses st on the server, replacing any copy that is there. So the
// client's own Parse always sees the schema as it is now.
func (c *Client) parseShared(st *statement, n note) {
	c.group.tally.serverParses.Add(1)
	set, key := &c.server.prepared, c.sharedKey(st)
	shared := set.shared[key]
	if shared == nil {
		if set.shared == nil {
			set.shared = map[sharedKey]*sharedStatement{}
		}
		set.shared[key] = &sharedStatement{name: ownPrefix + strconv.FormatUint(set.nextSerial(), 10)}
	} else {
		inject(c, &pgproto3.Close{ObjectType: 'S', Name: shared.name}, note{origin: inline})
		set.shared[key] = &sharedStatement{name: shared.name} // an answer may be on its way for the old one
	}
	shared = set.shared[key]
	shared.parsedFor, shared.parsedIn, shared.usedIn = st, c.req.serial, c.req.serial
	c.withLiteralSettings(st, inline, func() {
		inject(c, &pgproto3.Parse{Name: shared.name, Query: st.text, ParameterOIDs: st.resolvedTypes()}, n)
	})
	inject(c, &pgproto3.Describe{ObjectType: 'S', Name: shared.name}, note{origin: inline, describes: st, shared: shared})
}

// parseAgain parses st under the client's own name, and reports whether a check
// of its description is on its way.
func (c *Client) parseAgain(name string, st *statement, n note) (checking bool) {
	c.withLiteralSettings(st, n.origin, func() {
		if st.bySQL {
			c.injectStatement(st.text, n.origin)
		} else {
			inject(c, &pgproto3.Parse{Name: name, Query: st.text, ParameterOIDs: st.resolvedTypes()}, n)
		}
	})
	if st.description == undescribed || st.description.Value().columns == "" {
		return false
	}
	n.describes = st
	inject(c, &pgproto3.Describe{ObjectType: 'S', Name: name}, n)
	return true
}

// withLiteralSettings has parse read a statement's literals as they were first
// read, if the client has changed DateStyle or the like since.
func (c *Client) withLiteralSettings(st *statement, o origin, parse func()) {
	then, now := st.parsedWith, c.settings
	if then == nil || c.turn.parseKey != 0 || c.status == wire.Failed ||
		st.facts != nil && !readsData(st.facts.Kind) && then.SameTokens(now) {
		parse()
		return
	}
	switchTo := func(to, from *session.Settings) {
		for _, sql := range session.SwitchLiteralsSQL(from, to) {
			c.injectStatement(sql, o)
		}
	}
	switchTo(then, now)
	parse()
	switchTo(now, then)
}

// alias gives name the meaning st on the server, or none if st is nil.
func (c *Client) alias(name string, st *statement, o origin) {
	inject(c, &pgproto3.Close{ObjectType: 'S', Name: name}, note{origin: o})
	c.server.prepared.unconfirmed = append(c.server.prepared.unconfirmed, name)
	if st == nil {
		delete(c.server.prepared.aliases, name)
		return
	}
	c.server.prepared.setAlias(name, st)
	c.parseAgain(name, st, note{origin: o})
}

// eachWrongAlias calls fix for each name in q that means something else on the
// server than to the client, with the meaning that it needs.
func (c *Client) eachWrongAlias(q *classify.Query, fix func(name string, st *statement)) {
	if listsStatements(q) {
		c.eachWrongName(fix)
		return
	}
	var seen map[string]bool
	for i := range q.Statements {
		sql := &q.Statements[i]
		if sql.Kind == classify.DeallocateAll {
			return
		}
		if !namesStatement(sql.Kind) || seen[sql.Name] {
			continue
		}
		if seen == nil {
			seen = map[string]bool{}
		}
		seen[sql.Name] = true
		want := c.statements[sql.Name]
		have, exists := c.server.prepared.aliases[sql.Name]
		switch {
		case want == nil && exists:
			fix(sql.Name, nil)
		case want == nil || have == want:
		case sql.Kind == classify.Execute:
			fix(sql.Name, want)
		case have == nil:
			fix(sql.Name, placeholder)
		}
	}
}

// listsStatements reports whether q looks at pg_prepared_statements. The server
// must then have all of the client's statements under their names, and no others.
func listsStatements(q *classify.Query) bool {
	for i := range q.Statements {
		if names := &q.Statements[i].Names; slices.Contains(names.Reads, "pg_prepared_statements") || slices.Contains(names.Functions, "pg_prepared_statement") {
			return true
		}
	}
	return false
}

// eachWrongName is eachWrongAlias for all names.
func (c *Client) eachWrongName(fix func(name string, st *statement)) {
	aliases := c.server.prepared.aliases
	for name := range aliases {
		if c.statements[name] == nil {
			fix(name, nil)
		}
	}
	// In the order of their making, which the view's prepare_time shows.
	for _, st := range slices.SortedFunc(maps.Values(c.statements), func(a, b *statement) int { return cmp.Compare(a.serial, b.serial) }) {
		if c.server.prepared.aliases[st.name] != st {
			fix(st.name, st)
		}
	}
}

func (c *Client) needsAliases(q *classify.Query) (needed bool) {
	c.eachWrongAlias(q, func(string, *statement) { needed = true })
	return needed || len(c.server.prepared.shared) > 0 && listsStatements(q)
}

func (c *Client) syncAliases(q *classify.Query, o origin) {
	if set := &c.server.prepared; listsStatements(q) {
		for _, shared := range set.shared {
			inject(c, &pgproto3.Close{ObjectType: 'S', Name: shared.name}, note{origin: o})
		}
		set.shared, set.cleared = nil, true
	}
	c.eachWrongAlias(q, func(name string, st *statement) { c.alias(name, st, o) })
}

// closeAliases removes the last client's names, which code could EXECUTE.
func (c *Client) closeAliases() {
	set := &c.server.prepared
	c.closeStatements(slices.Collect(maps.Keys(set.aliases)))
	set.aliases = nil
}

// evictStatements closes the least recently used tenth when there are too many.
func (c *Client) evictStatements() {
	set, limit := &c.server.prepared, c.env.Config().Router.MaxServerStatements
	if len(set.shared) <= limit {
		return
	}
	keys := slices.SortedFunc(maps.Keys(set.shared), func(a, b sharedKey) int { return cmp.Compare(set.shared[a].usedIn, set.shared[b].usedIn) })
	var names []string
	for _, key := range keys[:len(keys)-limit+limit/10] {
		names = append(names, set.shared[key].name)
		delete(set.shared, key)
	}
	c.closeStatements(names)
}

// closeStatements goes before a request's first message, so nothing can make
// the server skip it, and Close itself cannot fail.
func (c *Client) closeStatements(names []string) {
	for _, name := range names {
		inject(c, &pgproto3.Close{ObjectType: 'S', Name: name}, note{origin: vital})
	}
}
