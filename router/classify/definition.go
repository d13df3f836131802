package classify

import (
	pg "github.com/pganalyze/pg_query_go/v5"
)

// definition judges DDL, whose first token is under l. Only a plain CREATE TABLE
// can be proved, since other DDL can run code on the rows that are there. What remains is
// to say what it changes. It changes the catalog unless it is known not to.
func (w *walker) definition(node *pg.Node, l lexer) {
	flags, local := ChangesCatalog, false
	switch n := node.GetNode().(type) {
	case *pg.Node_CreateStmt:
		flags, local = 0, true
		w.creates(n.CreateStmt.GetRelation(), n.CreateStmt.GetOncommit())
	case *pg.Node_ViewStmt:
		flags, local = 0, true
		w.creates(n.ViewStmt.GetView(), 0)
	case *pg.Node_CreateSeqStmt:
		flags, local = 0, true
		w.creates(n.CreateSeqStmt.GetSequence(), 0)
	case *pg.Node_AlterTableStmt:
		local = !hasWord(l, "add") && !hasWord(l, "type") // which can give its children defaults
	case *pg.Node_IndexStmt:
		local = true
	case *pg.Node_CreateFunctionStmt:
		node = nil // nothing in it runs yet
	case *pg.Node_DropStmt:
		flags, local = flags|Releases, w.drops(n.DropStmt)
	case *pg.Node_DropOwnedStmt:
		flags |= Releases | ChangesLogins
	case *pg.Node_DropdbStmt:
		flags, w.Kind, w.Name = ChangesLogins, DropDatabase, w.hidden.reveal(n.DropdbStmt.GetDbname())
		_, w.Force = option(n.DropdbStmt.GetOptions(), "force")
	case *pg.Node_CreatedbStmt:
		flags, w.Kind, w.Name = 0, CopyDatabase, "template1"
		if template, _ := option(n.CreatedbStmt.GetOptions(), "template"); template != nil {
			w.Name = w.hidden.reveal(template.GetString_().GetSval())
		}
	case *pg.Node_AlterDatabaseStmt:
		flags = ChangesLogins
		if _, moves := option(n.AlterDatabaseStmt.GetOptions(), "tablespace"); moves {
			w.Kind, w.Name = DropDatabase, w.hidden.reveal(n.AlterDatabaseStmt.GetDbname())
		}
	case *pg.Node_RenameStmt:
		switch n.RenameStmt.GetRenameType() {
		case pg.ObjectType_OBJECT_DATABASE:
			flags, w.Kind, w.Name = ChangesLogins, DropDatabase, w.hidden.reveal(n.RenameStmt.GetSubname())
		case pg.ObjectType_OBJECT_ROLE:
			flags = ChangesLogins
		default:
		}
	case *pg.Node_GrantStmt:
		flags = loginsIf(n.GrantStmt.GetObjtype())
	case *pg.Node_AlterOwnerStmt:
		flags |= loginsIf(n.AlterOwnerStmt.GetObjectType()) // "$user" means the owner in a SECURITY DEFINER function
	case *pg.Node_GrantRoleStmt, *pg.Node_CreateRoleStmt, *pg.Node_AlterRoleStmt, *pg.Node_AlterRoleSetStmt, *pg.Node_DropRoleStmt,
		*pg.Node_AlterDatabaseSetStmt, *pg.Node_ReassignOwnedStmt:
		flags = ChangesLogins
	case *pg.Node_AlterDefaultPrivilegesStmt, *pg.Node_CommentStmt, *pg.Node_SecLabelStmt, *pg.Node_RefreshMatViewStmt, *pg.Node_AlterSeqStmt:
		flags = 0
	}
	if flags == ChangesCatalog && l.is("create") && namesTempSchema(l) {
		flags |= CreatesTemp
	}
	w.defines(flags)
	if node != nil {
		w.walk(node)
	}
	// A function may end up in an index or a partition key, which any statement can reach.
	if local && len(w.Names.Functions) == 0 && !hasWord(l, "cascade") {
		w.Changes = w.relations
		if node.GetCreateStmt() != nil {
			w.Effects.Flags &^= Unproved
		}
	}
}

func loginsIf(kind pg.ObjectType) Effect {
	if kind == pg.ObjectType_OBJECT_DATABASE {
		return ChangesLogins
	}
	return 0
}

// drops notes the relations that n drops, and reports whether it drops nothing else.
func (w *walker) drops(n *pg.DropStmt) bool {
	switch n.GetRemoveType() {
	case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW, pg.ObjectType_OBJECT_SEQUENCE, pg.ObjectType_OBJECT_INDEX:
		for _, object := range n.GetObjects() {
			_, name := w.qualified(object.GetList().GetItems())
			w.relations = append(w.relations, w.spelt(name))
		}
		return true
	default:
		return false
	}
}

func hasWord(l lexer, word string) bool {
	for l.tok != tEnd && !l.is(word) {
		l.next()
	}
	return l.tok != tEnd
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
