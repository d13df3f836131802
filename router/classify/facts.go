// Package classify finds what a string of SQL says, as far as that can be told
// without a database. It is the only user of the SQL grammar.
package classify

import "slices"

// A Query is the facts of one query string. All strings of one shape share it,
// so nothing but Usage may change.
type Query struct {
	// Statements has one entry for each CommandComplete that the string yields
	// when it succeeds; empty statements have none.
	Statements []Statement
	Shape      string // without literals and comments, and safe to show
	Unparsed   bool   // judged lexically, because the parser refused it or was not asked
	Hint       Hint
	Usage      Usage
}

// ReadsTables reports whether it is one statement that names a relation, and by its syntax only reads.
func (q *Query) ReadsTables() bool {
	return len(q.Statements) == 1 && q.Statements[0].Reason == Read && len(q.Statements[0].Names.Reads) > 0
}

// A Hint is a routing wish in a comment: /* pgtandem: primary */.
type Hint uint8

// The hints.
const (
	NoHint      Hint = iota
	HintPrimary      // run on the primary
	HintReplica      // a read that accepts any replica within the lag limit
)

// A Statement is the facts of one statement.
type Statement struct {
	Kind Kind
	// Name is the prepared statement, channel, savepoint or setting that Kind
	// is about, folded and truncated as the server would.
	Name string
	// Reason is why the statement cannot run on a replica, judged from its
	// syntax alone. The catalog may find another in the names that it uses.
	Reason  Reason
	Effects Effects // likewise
	Names   Names

	DDL bool // it may fire event triggers
	// SeesTransaction means that its result can depend on which transaction it runs in, as that of now() does.
	SeesTransaction bool
	Asks            Asks
	Force           bool // a DropDatabase ends the connections itself
	// Changes, if not empty, are the only relations that its ChangesCatalog is about.
	Changes []string

	Isolation Isolation // what a Begin or SetTransaction asks for
	Access    Access    // likewise

	// SetConfigs are the calls of set_config whose name is a bind parameter,
	// or whose is_local is. Effects leaves them out.
	SetConfigs []SetConfig
	Prepared   *Statement // what a Prepare prepares
}

// A Name is that of a relation or a function, in UTF-8 if the client's encoding
// can be converted. Schema is empty unless the SQL has one.
type Name struct{ Schema, Name string }

// Has reports whether one of the names is name, in whichever schema.
func Has(names []Name, name string) bool {
	return slices.ContainsFunc(names, func(n Name) bool { return n.Name == name })
}

// Names are the objects that a statement uses. Each list is sorted.
type Names struct {
	Reads     []Name // relations
	Writes    []Name // relations whose triggers and rules may run
	Inserts   []Name // those of Writes whose defaults may run too
	Functions []Name // and procedures
	// Fields are names behind a dot. They are columns, unless there is a function of
	// that name that takes one argument.
	Fields []Name
	// Settings are the custom settings that it reads or changes.
	Settings []string
	// Guessed is set when they were found without the grammar, so that some
	// may be variables, aliases or keywords.
	Guessed bool
}

// SetConfig is a call of set_config that depends on bind parameters.
type SetConfig struct {
	Name       string // if NameParam is 0
	NameParam  int    // n of $n
	Local      bool   // if LocalParam is 0
	LocalParam int
}

// Kind sets apart the statements that the router follows one by one.
type Kind uint8

// The kinds of statement.
const (
	Other          Kind = iota
	Begin               // also START TRANSACTION
	Commit              // also END and PREPARE TRANSACTION
	Rollback            // also ABORT
	Savepoint           // Name
	Release             // Name
	RollbackTo          // Name
	SetTransaction      // also SET transaction_isolation and the like, and SNAPSHOT
	Set                 // Name; also SET LOCAL, ROLE, SESSION AUTHORIZATION, CHARACTERISTICS and CONSTRAINTS
	Reset               // Name; also SET ... TO DEFAULT, with or without LOCAL
	ResetAll
	Show // Name
	DiscardAll
	DiscardSequences
	Load       // Name
	Prepare    // Name
	Execute    // Name; also under EXPLAIN and CREATE TABLE AS
	Deallocate // Name
	DeallocateAll
	Listen   // Name
	Unlisten // Name
	UnlistenAll
	Declare
	Fetch // also MOVE and CLOSE
	CopyIn
	DropDatabase // Name; also a rename or a move, which need a database to have no connections too
	CopyDatabase // Name, of the template
)

// ReadsData reports whether a statement of this kind may read tables.
func (k Kind) ReadsData() bool { return k == Other || k == Execute || k == Declare }

// ReturnsRows reports whether a statement of this kind may return rows.
func (k Kind) ReturnsRows() bool { return k == Other || k == Execute || k == Show || k == Fetch }

// NamesStatement reports whether Name is that of a prepared statement.
func (k Kind) NamesStatement() bool { return k == Prepare || k == Execute || k == Deallocate }

// ChangesStatements reports whether this kind makes or drops prepared statements.
func (k Kind) ChangesStatements() bool {
	return k == Prepare || k == Deallocate || k == DeallocateAll || k == DiscardAll
}

// Isolation is a transaction isolation level.
type Isolation uint8

// The isolation levels. READ UNCOMMITTED is ReadCommitted.
const (
	DefaultIsolation Isolation = iota
	ReadCommitted
	RepeatableRead
	Serializable
)

// Access is a transaction's access mode.
type Access uint8

// The access modes.
const (
	DefaultAccess Access = iota
	ReadOnly
	ReadWrite
)

// A Dialect is the client's settings that change how its SQL is read.
type Dialect struct {
	BackslashEscapes bool     // standard_conforming_strings is off
	Encoding         Encoding // from EncodingOf
}

// A Span is where a statement stands in a query string, without its semicolon.
type Span struct{ Start, End int }
