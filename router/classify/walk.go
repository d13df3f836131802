package classify

import (
	"slices"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A walker finds the names and effects at every depth of a syntax tree.
type walker struct {
	collector
	hidden hiddenTexts
	scope
	relations []string // every one that the tree names
}

// A scope is what the enclosing queries say about a node.
type scope struct {
	inQuery bool
	ctes    []string
	target  Name   // the relation being written
	setting string // the value of the column "name", in a query for one row of pg_settings
}

func (w *walker) walk(m proto.Message) {
	switch n := m.(type) {
	case *pg.Node:
		// A relation that is written, created or altered is not wrapped in a Node.
		if r := n.GetRangeVar(); r != nil && w.inQuery {
			w.relation(r)
		}
	case *pg.A_Const, *pg.WithClause:
		return
	case *pg.RangeVar:
		w.relations = append(w.relations, w.spelt(w.nameOf(n).Name))
		return
	case *pg.ColumnRef:
		if fields := n.GetFields(); len(fields) > 1 {
			w.fields(fields[len(fields)-1:])
		}
		return
	case *pg.A_Indirection:
		w.fields(n.GetIndirection())
	case *pg.SelectStmt:
		w.query(n, n.GetWithClause(), nil, false)
		return
	case *pg.InsertStmt:
		w.query(n, n.GetWithClause(), n.GetRelation(), true)
		return
	case *pg.MergeStmt:
		w.query(n, n.GetWithClause(), n.GetRelation(), true)
		return
	case *pg.UpdateStmt:
		w.query(n, n.GetWithClause(), n.GetRelation(), false)
		return
	case *pg.DeleteStmt:
		w.query(n, n.GetWithClause(), n.GetRelation(), false)
		return
	case *pg.SetToDefault:
		if w.target.Name != "" {
			w.writes(w.target, true)
		}
	case *pg.SQLValueFunction:
		w.SeesTransaction = w.SeesTransaction || n.GetOp() <= pg.SQLValueFunctionOp_SVFOP_LOCALTIMESTAMP_N
	case *pg.LockingClause:
		w.because(Write, 0)
		return
	case *pg.IntoClause:
		w.creates(n.GetRel(), n.GetOnCommit())
	case *pg.FuncCall:
		w.call(n)
	case *pg.ExecuteStmt:
		w.Kind, w.Name = Execute, w.hidden.reveal(n.GetName())
	}
	w.children(m)
}

func (w *walker) children(m proto.Message) {
	m.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := range v.List().Len() {
				w.walk(v.List().Get(i).Message().Interface())
			}
		default:
			w.walk(v.Message().Interface())
		}
		return true
	})
}

// query walks a query. Unless RECURSIVE, a CTE sees only those before it.
func (w *walker) query(m proto.Message, with *pg.WithClause, target *pg.RangeVar, inserts bool) {
	outer := w.scope
	w.inQuery, w.setting = true, ""
	if with.GetRecursive() {
		for _, cte := range with.GetCtes() {
			w.ctes = append(w.ctes, w.hidden.reveal(cte.GetCommonTableExpr().GetCtename()))
		}
	}
	for _, cte := range with.GetCtes() {
		w.walk(cte)
		w.ctes = append(w.ctes, w.hidden.reveal(cte.GetCommonTableExpr().GetCtename()))
	}
	if target != nil {
		w.target = w.nameOf(target)
		w.writes(w.target, inserts)
	}
	if s, ok := m.(*pg.SelectStmt); ok {
		w.setting = w.selectedSetting(s)
	}
	w.children(m)
	w.scope = outer
}

// selectedSetting recognizes FROM pg_settings WHERE name = '...', with which
// pg_dump sets what not every version has.
func (w *walker) selectedSetting(s *pg.SelectStmt) string {
	from, where := s.GetFromClause(), s.GetWhereClause().GetAExpr()
	if len(from) != 1 || from[0].GetRangeVar().GetRelname() != "pg_settings" ||
		where.GetKind() != pg.A_Expr_Kind_AEXPR_OP || !isNameColumn(where.GetLexpr()) {
		return ""
	}
	if _, op := w.qualified(where.GetName()); op != "=" {
		return ""
	}
	return w.constant(where.GetRexpr())
}

func isNameColumn(n *pg.Node) bool {
	fields := n.GetColumnRef().GetFields()
	return len(fields) == 1 && fields[0].GetString_().GetSval() == "name"
}

func (w *walker) nameOf(r *pg.RangeVar) Name {
	return Name{w.hidden.reveal(r.GetSchemaname()), w.hidden.reveal(r.GetRelname())}
}

func (w *walker) relation(r *pg.RangeVar) {
	if name := w.nameOf(r); name.Schema != "" || !slices.Contains(w.ctes, name.Name) {
		w.reads(name)
	}
}

func (w *walker) fields(nodes []*pg.Node) {
	for _, n := range nodes {
		if name := n.GetString_().GetSval(); name != "" {
			w.selects(w.hidden.reveal(name))
		}
	}
}

func (w *walker) creates(r *pg.RangeVar, onCommit pg.OnCommitAction) {
	switch {
	case r.GetRelpersistence() != "t" && !isTempSchema(r.GetSchemaname()):
		w.defines(ChangesCatalog)
	case onCommit == pg.OnCommitAction_ONCOMMIT_DROP:
		w.defines(0)
	default:
		w.defines(CreatesTemp)
	}
}

func (w *walker) qualified(parts []*pg.Node) (schema, name string) {
	for _, part := range parts {
		schema, name = name, w.hidden.reveal(part.GetString_().GetSval())
	}
	return schema, name
}

func (w *walker) call(n *pg.FuncCall) {
	schema, name := w.qualified(n.GetFuncname())
	w.calls(Name{schema, name})
	switch args := n.GetArgs(); {
	case name == "current_setting" && len(args) > 0:
		w.shows(w.constant(args[0]))
	case name == "set_config" && len(args) == 3:
		call := SetConfig{Name: w.constant(args[0]), NameParam: parameter(args[0]), LocalParam: parameter(args[2])}
		if isNameColumn(args[0]) {
			call.Name = w.setting
		}
		call.Local, _ = parseBool(w.constant(args[2]))
		w.setConfig(call)
	}
}

// uncast looks through the casts that cannot change a name or a boolean.
func uncast(n *pg.Node) *pg.Node {
	for cast := n.GetTypeCast(); cast != nil; cast = n.GetTypeCast() {
		names := cast.GetTypeName().GetNames()
		if len(names) == 0 || len(cast.GetTypeName().GetTypmods()) > 0 || !isPlainType(names[len(names)-1].GetString_().GetSval()) {
			break
		}
		n = cast.GetArg()
	}
	return n
}

func isPlainType(name string) bool {
	return name == "text" || name == "varchar" || name == "bool" || name == "boolean"
}

func parameter(n *pg.Node) int { return int(uncast(n).GetParamRef().GetNumber()) }

// constant is the text of a string or boolean, or "" if n is something else.
func (w *walker) constant(n *pg.Node) string {
	c := uncast(n).GetAConst()
	if b := c.GetBoolval(); b != nil {
		return strconv.FormatBool(b.GetBoolval())
	}
	if s := w.hidden.reveal(c.GetSval().GetSval()); s != unknownString {
		return s
	}
	return ""
}

// option returns the argument of the named DefElem, and whether there is one.
func option(options []*pg.Node, name string) (*pg.Node, bool) {
	for _, o := range options {
		if o.GetDefElem().GetDefname() == name {
			return o.GetDefElem().GetArg(), true
		}
	}
	return nil, false
}
