package relay

import (
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
)

// forward sends the server the request's next message, or what must precede it.
func (c *Client) forward() bool {
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	switch {
	case m.isCopy(), c.ledger.Skipping() && m.kind != wire.Sync:
		c.consume(m, false)
	case c.ledger.Skipping():
		c.relay(m, note{})
	case c.req.failure != nil:
		c.fail(m, c.req.failure)
	case c.tooLarge(m):
		c.fail(m, c.errTooLarge(m))
	case len(c.turn.restore) > 0:
		c.injectRestores()
	default:
		c.forwardMessage(m)
	}
	return true
}

func (c *Client) forwardMessage(m message) {
	switch m.kind {
	case wire.Query:
		c.forwardQuery(m)
	case wire.Parse:
		c.forwardParse(m)
	case wire.Bind:
		c.forwardBind(m)
	case wire.Describe:
		c.forwardDescribe(m)
	case wire.Execute:
		c.forwardExecute(m)
	case wire.Close:
		c.forwardClose(m)
	case wire.FunctionCall:
		c.forwardCall(m)
	default:
		c.relay(m, note{})
	}
}

// relay forwards m as it is.
func (c *Client) relay(m message, n note) {
	c.send(m.data, n)
	c.forwarded(m)
}

func (c *Client) forwarded(m message) {
	if c.req.extended && m.endsRequest() && m.kind != wire.Sync {
		// After that and a Sync, PostgreSQL 18 fails the next command, whoever's it is.
		c.server.doubted = true
	}
	c.consume(m, true)
	if m.endsRequest() {
		c.req.sent, c.paused = true, true
	}
}

// copyIn forwards the data of a COPY FROM STDIN.
func (c *Client) copyIn() bool {
	m, ok := c.next()
	if !ok {
		return c.closed
	}
	switch m.kind {
	case wire.CopyData:
		c.relay(m, note{})
	case wire.CopyDone, wire.CopyFail:
		c.relay(m, note{})
		c.pause()
	case wire.Sync, wire.Flush: // the server would ignore these, unless the copy has just failed
		c.consume(m, false)
	default:
		c.close(wire.Errorf("08P01", "unexpected message type 0x%02X during COPY from stdin", m.kind))
	}
	return true
}

func (c *Client) forwardQuery(m message) {
	sql, rest, ok := wire.CutString(m.body())
	if !ok || len(rest) > 0 {
		c.fail(m, errMalformed)
		return
	}
	q := c.query(0, sql)
	var few [2]catalog.Verdict
	verdicts, ok := c.admit(m, q, nil, few[:0])
	if !ok {
		return
	}
	if c.needsAliases(q) {
		// An error among extended messages would make the server skip the query.
		if c.req.extended {
			c.syncAliases(q, vital)
			c.pause()
		} else {
			c.syncAliases(q, private)
			inject(c, &pgproto3.Sync{}, note{origin: private})
			c.paused = true
		}
		return
	}
	var spans []classify.Span
	text := func(i int) string {
		if spans == nil {
			spans = classify.Split(sql, c.dialect)
		}
		return string(sql[spans[i].Start:spans[i].End])
	}
	c.req.script = script{}
	for i, v := range verdicts {
		st := &q.Statements[i]
		if c.runs(st, v) {
			c.txn.record(text(i), nil, noValues)
		}
		if st.Kind == classify.Prepare {
			c.req.script.prepares = append(c.req.script.prepares, c.newSQLStatement(text(i), st))
		}
	}
	c.change("", nil)
	c.server.prepared.unnamed, c.txn.portal = nil, false
	n := note{query: q, changes: true}
	if spliced := c.spliceRestores(sql, q); spliced != "" {
		inject(c, &pgproto3.Query{String: spliced}, n)
		c.forwarded(m)
		return
	}
	c.relay(m, n)
}

func (c *Client) forwardParse(m message) {
	name, rest, _ := wire.CutString(m.body())
	sql, rest, _ := wire.CutString(rest)
	types, ok := parameterTypes(rest)
	if !ok {
		c.fail(m, errMalformed)
		return
	}
	q := c.query(0, sql)
	if c.needsAliases(q) {
		c.syncAliases(q, inline)
		c.pause()
		return
	}
	switch name := statementName(name); {
	case name == "":
		st := c.newStatement(sql, types, q)
		c.change("", st)
		c.server.prepared.unnamed = st
		c.relay(m, note{changes: true})
	case isOwnName(name):
		c.fail(m, errReservedName)
	case c.statements[name] != nil:
		c.alias(name, placeholder, inline) // so that the server finds the duplicate, or an earlier fault
		c.relay(m, note{})
	case len(c.statements) >= c.env.Config().Router.MaxClientStatements:
		c.fail(m, c.errTooManyStatements())
	default:
		st := c.newStatement(sql, types, q)
		st.intern(name)
		c.group.tally.clientParses.Add(1)
		c.change(name, st)
		c.parseShared(st, note{changes: true})
		c.consume(m, true)
	}
}

// A portal is a bound statement that we follow.
type portal struct {
	name      string
	statement *statement
}

func (c *Client) forwardBind(m message) {
	portalName, rest, _ := wire.CutString(m.body())
	name, values, ok := wire.CutString(rest)
	if !ok {
		c.fail(m, errMalformed)
		return
	}
	st := c.statement(name)
	if st == nil {
		c.forwardUnknown(m, name)
		return
	}
	var few [1]catalog.Verdict
	verdicts, ok := c.admit(m, st.query, values, few[:0])
	if !ok {
		return
	}
	onServer, ok := c.provide(name, st)
	if !ok {
		return
	}
	for i, v := range verdicts {
		if !c.runs(&st.query.Statements[i], v) {
			continue
		}
		c.txn.anchored = c.txn.anchored || m.partial() || st.bySQL
		c.txn.record(st.text, st.types, values)
	}
	c.turn.portals = slices.DeleteFunc(c.turn.portals, func(p portal) bool { return p.name == string(portalName) })
	if st.facts != nil && st.facts.Kind != classify.Other {
		c.turn.portals = append(c.turn.portals, portal{string(portalName), st})
	}
	if len(portalName) == 0 {
		c.txn.portal = true
	} else {
		c.txn.anchored = true
	}
	c.server.out = appendBind(c.server.out, len(values)+m.size-len(m.data), portalName, onServer, values)
	if len(name) > 0 {
		c.group.tally.binds.Add(1)
	}
	c.ledger.Sent(wire.Bind, note{binds: st})
	c.forwarded(m)
}

// forwardUnknown forwards a message about a statement that the client does not
// have, once it is sure that the server has none of that name either.
func (c *Client) forwardUnknown(m message, name []byte) {
	if isOwnName(string(name)) {
		c.fail(m, errReservedName)
		return
	}
	inject(c, &pgproto3.Close{ObjectType: 'S', Name: string(name)}, note{origin: inline})
	if len(name) == 0 {
		c.server.prepared.unnamed = nil
	}
	c.relay(m, note{})
}

// statementOf returns the name in a Describe or Close of a statement.
func statementOf(m message) (name []byte, ok bool) {
	target, rest, ok := wire.CutString(m.body())
	if !ok || len(rest) > 0 || len(target) == 0 || target[0] != 'S' {
		return nil, false
	}
	return target[1:], true
}

func (c *Client) forwardDescribe(m message) {
	name, ok := statementOf(m)
	if !ok {
		c.relay(m, note{})
		return
	}
	st := c.statement(name)
	if st == nil {
		c.forwardUnknown(m, name)
		return
	}
	if onServer, ok := c.provide(name, st); ok {
		inject(c, &pgproto3.Describe{ObjectType: 'S', Name: onServer}, note{describes: st})
		c.consume(m, true)
	}
}

func (c *Client) forwardExecute(m message) {
	name, rest, _ := wire.CutString(m.body())
	if len(name) == 0 && string(rest) == "\x00\x00\x00\x00" {
		c.txn.portal = false // it runs to its end
	}
	i := slices.IndexFunc(c.turn.portals, func(p portal) bool { return p.name == string(name) })
	if i < 0 {
		c.relay(m, note{})
		return
	}
	st := c.turn.portals[i].statement
	c.turn.portals = slices.Delete(c.turn.portals, i, i+1)
	c.relay(m, note{query: st.query})
	switch kind := st.facts.Kind; {
	case kind == classify.Prepare:
		c.req.script = script{prepares: []*statement{c.newSQLStatement(st.text, st.facts)}}
		c.pause()
	case kind == classify.CopyIn, changesNames(kind), len(c.startupResetBy(st.facts)) > 0:
		c.pause() // what follows depends on how it ends
	}
}

func (c *Client) forwardClose(m message) {
	name, ok := statementOf(m)
	switch {
	case !ok:
		c.relay(m, note{})
	case isOwnName(string(name)):
		c.fail(m, errReservedName)
	default:
		key := statementName(name)
		c.change(key, nil)
		c.server.prepared.forget(key)
		c.relay(m, note{changes: true})
	}
}

// forwardCall forwards a FunctionCall, which names its function by OID. Drivers
// use it for large objects; any other function could do anything.
func (c *Client) forwardCall(m message) {
	st := classify.Statement{}
	v := catalog.Verdict{Reason: classify.Utility}

	body := m.body()
	if len(body) < 4 || !slices.Contains(largeObjectFunctions, binary.BigEndian.Uint32(body)) {
		v.Effects.Flags = classify.Opaque
	} else if c.server.role != primary {
		v.Reason = classify.Read // the transaction is read-only, or it would have moved
	}
	if err := c.refuse(&st, &v); err != nil {
		c.fail(m, err)
		return
	}
	c.runs(&st, v)
	c.txn.anchored = true
	c.relay(m, note{})
}

// largeObjectFunctions are the OIDs of lo_create, lo_open and their kin.
var largeObjectFunctions = []uint32{715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172, 3457, 3458, 3459, 3460}
