package relay

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync/atomic"
	"unique"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// uniqueNumber hands out numbers that only have to differ.
var uniqueNumber atomic.Uint64

// A statement is one of a client's prepared statements.
type statement struct {
	text   string
	types  []uint32 // as the client gave them
	source unique.Handle[source]
	query  *classify.Query     // what a Bind of it runs
	facts  *classify.Statement // of query's only statement, if it has one
	// parsedWith is the settings that its text was first read with, if known.
	parsedWith *session.Settings
	// description is what the server first said of it. The client may rely on
	// that for good, so a server that differs must not run it.
	description unique.Handle[description]

	bySQL  bool // text is the PREPARE that made it
	name   string
	serial uint64 // of a named one; higher for a later one
}

type source struct{ text, types string }

// A description is the parameters and result columns of a statement.
type description struct {
	parameters string // body of the ParameterDescription
	columns    string
}

var undescribed unique.Handle[description]

func (c *Client) newStatement(sql []byte, types []uint32, q *classify.Query) *statement {
	st := &statement{types: types, query: q}
	if c.unnamed != nil && c.unnamed.text == string(sql) {
		st.text = c.unnamed.text
	} else {
		st.text = string(sql)
	}
	if len(q.Statements) == 1 {
		st.facts = &q.Statements[0]
	}
	if c.turn.parseKey == 0 {
		st.parsedWith = c.settings
	} else if len(c.req.unsettled) < maxUnsettled {
		c.req.unsettled = append(c.req.unsettled, st)
	}
	return st
}

// maxUnsettled bounds request.unsettled, since a pipeline can be endless.
const maxUnsettled = 1000

// settleStatements records how the statements of an answered request were read,
// where the turn had changed that. The server reports the settings that matter.
func (c *Client) settleStatements() {
	if len(c.req.unsettled) == 0 {
		return
	}
	list := c.settings.List()
	for _, name := range c.turn.reported {
		value, _ := pipeline.Settings(c.server.params).Lookup(name)
		list = withSetting(list, session.FoldName(name), value, true)
	}
	with := session.NewSettings(list)
	for _, st := range c.req.unsettled {
		st.parsedWith = with
	}
}

func (c *Client) newSQLStatement(sql string, prepare *classify.Statement) *statement {
	q := &classify.Query{Statements: []classify.Statement{{Reason: classify.Unparsed, Effects: classify.Effects{Flags: classify.Opaque}}}}
	if prepare.Prepared != nil {
		q.Statements[0] = *prepare.Prepared
	}
	st := c.newStatement([]byte(sql), nil, q)
	st.bySQL, st.name, st.serial = true, prepare.Name, uniqueNumber.Add(1)
	return st
}

// intern names the statement, and lets all clients that prepare the same text
// share it.
func (st *statement) intern(name string) {
	st.name, st.serial = name, uniqueNumber.Add(1)
	var types []byte
	for _, oid := range st.types {
		types = binary.BigEndian.AppendUint32(types, oid)
	}
	st.source = unique.Make(source{st.text, string(types)})
	st.text = st.source.Value().text
}

// resolvedTypes returns the parameter types to parse the statement again with:
// those first inferred, which a change of schema does not change.
func (st *statement) resolvedTypes() []uint32 {
	if st.description == undescribed {
		return st.types
	}
	types, _ := parameterTypes([]byte(st.description.Value().parameters))
	return types
}

// parameterTypes reads a count and that many OIDs.
func parameterTypes(p []byte) (types []uint32, ok bool) {
	if !validTypes(p) {
		return nil, false
	}
	for p = p[2:]; len(p) > 0; p = p[4:] {
		types = append(types, binary.BigEndian.Uint32(p))
	}
	return types, true
}

func validTypes(p []byte) bool { return len(p) >= 2 && len(p) == 2+4*int(binary.BigEndian.Uint16(p)) }

func statementName(name []byte) string { return string(name[:min(len(name), wire.MaxName)]) }

func isOwnName(name string) bool { return strings.HasPrefix(name, ownPrefix) }

// namesStatement reports whether SQL of this kind has a statement's name in it.
func namesStatement(k classify.Kind) bool {
	return k == classify.Prepare || k == classify.Execute || k == classify.Deallocate
}

// changesNames reports whether SQL of this kind makes or drops statements.
func changesNames(k classify.Kind) bool {
	return k == classify.Prepare || k == classify.Deallocate || k == classify.DeallocateAll || k == classify.DiscardAll
}

// statement returns the client's statement of that name, or nil.
func (c *Client) statement(name []byte) *statement {
	if len(name) == 0 {
		return c.unnamed
	}
	return c.statements[string(name[:min(len(name), wire.MaxName)])]
}

// A change is what it takes to undo a Parse or Close. Those take effect when
// they are sent, which is right for all that the server does not skip.
type change struct {
	name     string
	previous *statement
}

// change gives name a new meaning, until the server confirms or skips that.
func (c *Client) change(name string, st *statement) {
	c.req.changes = append(c.req.changes, change{name, c.define(name, st)})
}

func (c *Client) define(name string, st *statement) (previous *statement) {
	if name == "" {
		previous, c.unnamed = c.unnamed, st
		return previous
	}
	previous = c.statements[name]
	switch {
	case st == nil:
		delete(c.statements, name)
	case c.statements == nil:
		c.statements = map[string]*statement{name: st}
	default:
		c.statements[name] = st
	}
	return previous
}

// settleChange confirms the oldest change. Only a repeatable request remembers it.
func (c *Client) settleChange() {
	r := &c.req
	if r.settled++; !r.repeatable && 2*r.settled >= len(r.changes) {
		r.changes, r.settled = slices.Delete(r.changes, 0, r.settled), 0
	}
}

// undoChanges takes back all changes but the first n.
func (c *Client) undoChanges(n int) {
	for _, ch := range slices.Backward(c.req.changes[n:]) {
		c.define(ch.name, ch.previous)
	}
	c.req.changes, c.req.settled = c.req.changes[:n], n
}

// deallocated follows a PREPARE, DEALLOCATE or DISCARD ALL that has completed.
func (c *Client) deallocated(st *classify.Statement) {
	set := &c.server.prepared
	switch script := &c.req.script; {
	case st.Kind == classify.Deallocate:
		c.define(st.Name, nil)
		delete(set.aliases, st.Name)
	case st.Kind != classify.Prepare:
		c.statements, set.aliases, set.shared = nil, nil, nil
	case len(script.prepares) > 0:
		made := script.prepares[0]
		script.prepares = script.prepares[1:]
		c.define(st.Name, made)
		set.setAlias(st.Name, made)
		c.turn.described = append(c.turn.described, made)
	}
}

// described takes the answer to a Describe of a statement.
func (c *Client) described(n *note, kind byte, body []byte) {
	if kind == wire.ParameterDescription {
		c.req.parameters = string(body)
		return
	}
	var columns []byte
	var row pgproto3.RowDescription
	if kind == wire.RowDescription && row.Decode(body) == nil {
		columns = append(columns, kind)
		for _, f := range row.Fields {
			columns = append(append(columns, f.Name...), 0)
			columns = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(columns, f.DataTypeOID), uint32(f.TypeModifier))
		}
	}
	st, d := n.describes, unique.Make(description{c.req.parameters, string(columns)})
	if n.shared != nil {
		n.shared.description = d
	}
	switch {
	case st.description == undescribed:
		st.description = d
	case n.origin != fromClient && st.description.Value().columns != d.Value().columns && st.facts != nil && st.facts.Kind == classify.Other:
		c.req.failure = errResultType
		c.server.prepared.doubt()
	}
}
