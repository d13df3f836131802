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
		w.Reason = Utility // what it holds may never run
	case *pg.Node_CallStmt:
		w.walk(node)
		w.Reason = Utility
	case *pg.Node_LoadStmt:
		w.because(SessionState, Opaque)
	case *pg.Node_NotifyStmt, *pg.Node_LockStmt, *pg.Node_VacuumStmt, *pg.Node_CheckPointStmt, *pg.Node_ClusterStmt,
		*pg.Node_ReindexStmt, *pg.Node_AlterSystemStmt:
		w.because(Utility, 0)
	default:
		w.because(Write, 0)
		w.definition(node, l)
	}
}

// session judges the statements that work on the session itself, if this is one.
func (w *walker) session(node *pg.Node) bool {
	named := func(one, all Kind, name string) {
		if w.Kind, w.Name = one, w.hidden.reveal(name); name == "" {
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
		w.because(Write, 0)
	}
	if _, runs := option(n.GetOptions(), "analyze"); !runs && w.Reason == Write {
		w.Reason = Utility
	}
}

func (w *walker) copy(n *pg.CopyStmt) {
	client := n.GetFilename() == "" && !n.GetIsProgram()
	switch r := n.GetRelation(); {
	case n.GetIsFrom():
		w.writes(w.hidden.reveal(r.GetRelname()), true)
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

// definition judges DDL. It changes the catalog unless it is known not to.
func (w *walker) definition(node *pg.Node, l lexer) {
	flags := ChangesCatalog
	switch n := node.GetNode().(type) {
	case *pg.Node_CreateStmt:
		flags = 0
		w.creates(n.CreateStmt.GetRelation(), n.CreateStmt.GetOncommit())
	case *pg.Node_ViewStmt:
		flags = 0
		w.creates(n.ViewStmt.GetView(), 0)
	case *pg.Node_CreateSeqStmt:
		flags = 0
		w.creates(n.CreateSeqStmt.GetSequence(), 0)
	case *pg.Node_CreateFunctionStmt:
		w.function(n.CreateFunctionStmt)
		node = nil
	case *pg.Node_CreateTrigStmt:
		w.calls(w.qualified(n.CreateTrigStmt.GetFuncname()))
	case *pg.Node_TruncateStmt:
		flags = 0
		for _, r := range n.TruncateStmt.GetRelations() {
			w.writes(w.hidden.reveal(r.GetRangeVar().GetRelname()), false)
		}
	case *pg.Node_DropStmt, *pg.Node_DropOwnedStmt:
		flags |= Releases
	case *pg.Node_DropdbStmt:
		flags, w.Kind, w.Name = 0, DropDatabase, w.hidden.reveal(n.DropdbStmt.GetDbname())
	case *pg.Node_CreatedbStmt:
		flags, w.Kind, w.Name = 0, DropDatabase, "template1"
		if template, _ := option(n.CreatedbStmt.GetOptions(), "template"); template != nil {
			w.Name = w.hidden.reveal(template.GetString_().GetSval())
		}
	case *pg.Node_AlterDatabaseStmt:
		flags = 0
		if _, moves := option(n.AlterDatabaseStmt.GetOptions(), "tablespace"); moves {
			w.Kind, w.Name = DropDatabase, w.hidden.reveal(n.AlterDatabaseStmt.GetDbname())
		}
	case *pg.Node_RenameStmt:
		if n.RenameStmt.GetRenameType() == pg.ObjectType_OBJECT_DATABASE {
			flags, w.Kind, w.Name = 0, DropDatabase, w.hidden.reveal(n.RenameStmt.GetSubname())
		}
	case *pg.Node_GrantStmt, *pg.Node_GrantRoleStmt, *pg.Node_AlterDefaultPrivilegesStmt, *pg.Node_CommentStmt,
		*pg.Node_SecLabelStmt, *pg.Node_RefreshMatViewStmt, *pg.Node_IndexStmt, *pg.Node_CreateStatsStmt,
		*pg.Node_CreateRoleStmt, *pg.Node_AlterRoleStmt, *pg.Node_AlterRoleSetStmt, *pg.Node_DropRoleStmt,
		*pg.Node_AlterDatabaseSetStmt, *pg.Node_AlterOwnerStmt, *pg.Node_ReassignOwnedStmt, *pg.Node_AlterSeqStmt:
		flags = 0
	}
	if flags == ChangesCatalog && l.is("create") && namesTempSchema(l) {
		flags |= CreatesTemp
	}
	w.because(Write, flags)
	if node != nil {
		w.newWays(node)
		w.walk(node)
	}
}

// newWays counts as used whatever DDL makes reachable under another name. Its
// transaction may use that name, which the catalog cannot see before the commit.
func (w *walker) newWays(node *pg.Node) {
	relation := func(r *pg.RangeVar) {
		if name := w.hidden.reveal(r.GetRelname()); name != "" {
			w.list(&w.Names.Writes, name)
			w.list(&w.Names.Inserts, name)
		}
	}
	switch n := node.GetNode().(type) {
	case *pg.Node_RenameStmt:
		if n.RenameStmt.GetSubname() == "" { // and not one of its columns or triggers
			relation(n.RenameStmt.GetRelation())
		}
		if routine := n.RenameStmt.GetObject().GetObjectWithArgs(); routine != nil {
			w.calls(w.qualified(routine.GetObjname()))
		}
	case *pg.Node_ViewStmt:
		if from := n.ViewStmt.GetQuery().GetSelectStmt().GetFromClause(); len(from) == 1 { // it may be updatable
			relation(from[0].GetRangeVar())
		}
	case *pg.Node_CreateStmt:
		for _, parent := range n.CreateStmt.GetInhRelations() {
			relation(parent.GetRangeVar())
		}
	case *pg.Node_AlterTableStmt:
		for _, cmd := range n.AlterTableStmt.GetCmds() {
			if c := cmd.GetAlterTableCmd(); c.GetSubtype() == pg.AlterTableType_AT_AttachPartition {
				relation(n.AlterTableStmt.GetRelation())
				relation(c.GetDef().GetPartitionCmd().GetName())
			}
		}
	}
}

func (w *walker) function(n *pg.CreateFunctionStmt) {
	inner := walker{collector: collector{dialect: w.dialect}, hidden: w.hidden}
	if source, _ := option(n.GetOptions(), "as"); len(source.GetList().GetItems()) == 1 {
		inner.Statement = w.body(n.GetOptions(), source.GetList().GetItems()[0])
	}
	inner.children(n)
	inner.unbind()
	w.defines(&inner.Statement)
}

// namesTempSchema looks for a name qualified by pg_temp.
func namesTempSchema(l lexer) bool {
	for temp := false; l.tok != tEnd; l.next() {
		if temp && l.tok == '.' {
			return true
		}
		temp = l.isName() && isTempSchema(l.name())
	}
	return false
}
