package classify

import (
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// cursorWithHold is the bit of DeclareCursorStmt.Options.
const cursorWithHold = 0x20

// statement judges a whole statement, whose first token is under l.
func (w *walker) statement(node *pg.Node, l lexer) {
	if w.session(node) {
		return
	}
	switch n := node.GetNode().(type) {
	case *pg.Node_SelectStmt, *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt,
		*pg.Node_ExecuteStmt, *pg.Node_CreateTableAsStmt:
		w.walk(node)
	case *pg.Node_ExplainStmt:
		w.explain(n.ExplainStmt)
	case *pg.Node_DeclareCursorStmt:
		w.Kind, w.Name = Declare, w.hidden.reveal(n.DeclareCursorStmt.GetPortalname())
		w.because(Read, OpensCursor)
		if n.DeclareCursorStmt.GetOptions()&cursorWithHold != 0 {
			w.because(SessionState, HoldsCursor)
		}
		w.walk(node)
	case *pg.Node_CopyStmt:
		w.copy(n.CopyStmt)
	case *pg.Node_DoStmt:
		body, _ := option(n.DoStmt.GetArgs(), "as")
		code := w.body(n.DoStmt.GetArgs(), body)
		w.runs(&code)
		if code.Effects.Flags&Unproved != 0 {
			w.defines(ChangesCatalog) // as migrations do with EXECUTE
		}
		w.Reason = Utility // what it holds may never run
	case *pg.Node_CallStmt:
		w.walk(node)
		w.Reason = Utility
	case *pg.Node_LoadStmt:
		w.Kind, w.Name = Load, w.hidden.reveal(n.LoadStmt.GetFilename())
		w.because(SessionState, 0)
	case *pg.Node_NotifyStmt, *pg.Node_LockStmt, *pg.Node_CheckPointStmt:
		w.because(Utility, 0)
	case *pg.Node_VacuumStmt, *pg.Node_ClusterStmt, *pg.Node_ReindexStmt, *pg.Node_AlterSystemStmt:
		w.because(Utility, Unproved)
	case *pg.Node_TruncateStmt:
		for _, r := range n.TruncateStmt.GetRelations() {
			w.writes(w.nameOf(r.GetRangeVar()), false)
		}
		if n.TruncateStmt.GetBehavior() == pg.DropBehavior_DROP_CASCADE {
			w.because(Write, Unproved)
		}
	default:
		w.definition(node, l)
	}
}

// session judges the statements that work on the session itself, if this is one.
func (w *walker) session(node *pg.Node) bool {
	named := func(one, all Kind, name string) {
		w.Kind, w.Name = one, w.hidden.reveal(name)
		if name == "" {
			w.Kind = all
		}
	}
	switch n := node.GetNode().(type) {
	case *pg.Node_TransactionStmt:
		w.transaction(n.TransactionStmt)
	case *pg.Node_VariableSetStmt:
		w.set(n.VariableSetStmt)
	case *pg.Node_ConstraintsSetStmt:
		w.Kind = Set
	case *pg.Node_VariableShowStmt:
		w.Kind, w.Name = Show, w.dialect.Encoding.lower(w.hidden.reveal(n.VariableShowStmt.GetName()))
		w.shows(w.Name)
	case *pg.Node_DiscardStmt:
		w.because(SessionState, Releases)
		if n.DiscardStmt.GetTarget() == pg.DiscardMode_DISCARD_ALL {
			w.Kind = DiscardAll
		} else if n.DiscardStmt.GetTarget() == pg.DiscardMode_DISCARD_SEQUENCES {
			w.Kind = DiscardSequences
		}
	case *pg.Node_PrepareStmt:
		inner := walker{collector: collector{dialect: w.dialect}, hidden: w.hidden}
		inner.walk(n.PrepareStmt.GetQuery())
		inner.unbind() // its parameters come from EXECUTE
		prepared := inner.finish()
		w.Kind, w.Name, w.Prepared = Prepare, w.hidden.reveal(n.PrepareStmt.GetName()), &prepared
		w.because(SessionState, 0)
	case *pg.Node_DeallocateStmt:
		named(Deallocate, DeallocateAll, n.DeallocateStmt.GetName())
	case *pg.Node_ListenStmt:
		named(Listen, Listen, n.ListenStmt.GetConditionname())
		w.because(SessionState, 0)
	case *pg.Node_UnlistenStmt:
		named(Unlisten, UnlistenAll, n.UnlistenStmt.GetConditionname())
		w.because(SessionState, Releases)
	case *pg.Node_FetchStmt:
		named(Fetch, Fetch, n.FetchStmt.GetPortalname())
	case *pg.Node_ClosePortalStmt:
		named(Fetch, Fetch, n.ClosePortalStmt.GetPortalname())
		w.because(Read, Releases)
	default:
		return false
	}
	return true
}

func (w *walker) transaction(n *pg.TransactionStmt) {
	w.Name = w.hidden.reveal(n.GetSavepointName())
	if n.GetChain() {
		w.because(Read, Chains)
	}
	switch n.GetKind() {
	case pg.TransactionStmtKind_TRANS_STMT_BEGIN, pg.TransactionStmtKind_TRANS_STMT_START:
		w.Kind = Begin
		w.modes(n.GetOptions())
	case pg.TransactionStmtKind_TRANS_STMT_COMMIT:
		w.Kind = Commit
	case pg.TransactionStmtKind_TRANS_STMT_ROLLBACK:
		w.Kind = Rollback
	case pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT:
		w.Kind = Savepoint
	case pg.TransactionStmtKind_TRANS_STMT_RELEASE:
		w.Kind = Release
	case pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
		w.Kind = RollbackTo
	case pg.TransactionStmtKind_TRANS_STMT_PREPARE:
		w.Kind, w.Reason = Commit, Write
	default:
		w.Reason = Write
	}
}

func (w *walker) modes(options []*pg.Node) {
	for _, o := range options {
		w.mode(o.GetDefElem().GetDefname(), o.GetDefElem().GetArg())
	}
}

// mode follows a characteristic of the transaction. A value that it cannot
// read, such as the default, is left to the primary.
func (w *walker) mode(name string, arg *pg.Node) {
	value := strings.ToLower(w.constant(arg))
	if n := arg.GetAConst().GetIval(); n != nil {
		value = strconv.Itoa(int(n.GetIval()))
	}
	on, isBool := parseBool(value)
	switch {
	case name == "transaction_deferrable":
	case name == "transaction_read_only" && on:
		w.Access = ReadOnly
	case name == "transaction_read_only" && isBool:
		w.Access = ReadWrite
	case value == "read committed", value == "read uncommitted":
		w.Isolation = ReadCommitted
	case value == "repeatable read":
		w.Isolation = RepeatableRead
	case value == "serializable":
		w.Isolation = Serializable
	default:
		w.because(SessionState, 0)
	}
}

func (w *walker) set(n *pg.VariableSetStmt) {
	name, multi := w.dialect.Encoding.lower(w.hidden.reveal(n.GetName())), n.GetKind() == pg.VariableSetKind_VAR_SET_MULTI
	switch {
	case n.GetKind() == pg.VariableSetKind_VAR_RESET_ALL:
		w.Kind = ResetAll
	case multi && name == "transaction":
		w.Kind = SetTransaction
		w.modes(n.GetArgs())
	case multi && name == "session characteristics":
		w.Kind = Set
		for _, o := range n.GetArgs() {
			w.Name = "default_" + o.GetDefElem().GetDefname()
			w.sets(w.Name, n.GetIsLocal())
		}
	case multi: // SNAPSHOT
		w.Kind, w.Reason = SetTransaction, SessionState
	case isTransactionSetting(name):
		var value *pg.Node
		if args := n.GetArgs(); len(args) > 0 {
			value = args[0]
		}
		w.Kind = SetTransaction
		w.mode(name, value)
	default:
		w.Kind, w.Name = Set, name
		if n.GetKind() == pg.VariableSetKind_VAR_SET_DEFAULT || n.GetKind() == pg.VariableSetKind_VAR_RESET {
			w.Kind = Reset
		}
		w.sets(name, n.GetIsLocal())
	}
}

// explain counts every effect of what is explained, whether or not that runs.
func (w *walker) explain(n *pg.ExplainStmt) {
	query := n.GetQuery()
	w.walk(query)
	if query.GetRefreshMatViewStmt() != nil {
		w.because(Write, Unproved)
	}
	if _, runs := option(n.GetOptions(), "analyze"); !runs && w.Reason == Write {
		w.Reason = Utility
	}
}

func (w *walker) copy(n *pg.CopyStmt) {
	client := n.GetFilename() == "" && !n.GetIsProgram()
	switch r := n.GetRelation(); {
	case n.GetIsFrom():
		w.writes(w.nameOf(r), true)
		if client {
			w.Kind = CopyIn
		}
	case r != nil:
		w.relation(r)
	}
	if !client {
		w.because(Utility, 0)
	}
	w.children(n)
}

// body judges the source of a DO block or a function.
func (w *walker) body(options []*pg.Node, source *pg.Node) Statement {
	language := "plpgsql"
	if arg, ok := option(options, "language"); ok {
		language = w.hidden.reveal(arg.GetString_().GetSval())
	}
	return judgeCode(language, w.hidden.reveal(source.GetString_().GetSval()), w.dialect)
}
