package relay

import (
	"bytes"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// A lone is a request that runs one statement and does nothing else: a Query, or
// an optional unnamed Parse, Bind, an optional Describe, Execute and Sync on the
// unnamed portal. Its slices point into the inbox.
type lone struct {
	query     *classify.Query
	sql       []byte     // of its Query or Parse
	types     []byte     // of its Parse, with their count; nil without one
	bound     *statement // if it has neither
	values    []byte     // the tail of its Bind; nil without one
	described bool
}

// lone takes the planned request apart, if it is one.
func (c *Client) lone() (l lone, ok bool) {
	if !c.req.whole {
		return l, false
	}
	m, rest := cut(c.in.unread()[:c.req.size])
	next := func(kind byte) (body []byte, ok bool) {
		if m.kind != kind {
			return nil, false
		}
		if body = m.body(); len(rest) > 0 {
			m, rest = cut(rest)
		}
		return bytes.CutPrefix(body, unnamedPrefix[kind])
	}
	if m.kind == wire.Query {
		if l.sql, rest, ok = wire.CutString(m.body()); !ok || len(rest) > 0 {
			return l, false
		}
	} else {
		if m.kind == wire.Parse {
			body, unnamed := next(wire.Parse)
			if l.sql, l.types, ok = wire.CutString(body); !ok || !unnamed || !validTypes(l.types) {
				return l, false
			}
		}
		body, unnamed := next(wire.Bind)
		name, values, ok := wire.CutString(body)
		if l.values = values; !ok || !unnamed || l.types != nil && len(name) > 0 {
			return l, false
		}
		if l.described = m.kind == wire.Describe; l.described {
			if body, ok = next(wire.Describe); !ok || len(body) > 0 {
				return l, false
			}
		}
		if body, ok = next(wire.Execute); !ok || len(body) != 4 {
			return l, false
		}
		if next(wire.Flush); m.kind != wire.Sync {
			return l, false
		}
		if l.types == nil {
			if l.bound = c.statement(name); l.bound == nil {
				return l, false
			}
			l.query = l.bound.query
		}
	}
	if l.query == nil {
		l.query = c.req.queries[0]
	}
	return l, len(l.query.Statements) == 1 && !l.query.Unparsed
}

// unnamedPrefix is how each message begins when it is about the unnamed
// statement or portal.
var unnamedPrefix = [...][]byte{wire.Parse: {0}, wire.Bind: {0}, wire.Execute: {0}, wire.Describe: {'P', 0}}

// takeUnnamed does to the unnamed statement what running l does.
func (c *Client) takeUnnamed(l *lone) {
	switch {
	case l.types != nil:
		types, _ := parameterTypes(l.types)
		c.unnamed = c.newStatement(l.sql, types, l.query)
	case l.bound == nil:
		c.unnamed = nil
	}
}
