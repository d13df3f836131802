package autoprepare

import (
	"slices"
	"strconv"
	"unicode/utf8"
	"unique"

	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// judgePlan returns Prepared if the best plan of a Plain statement is the same for all
// values, and otherwise the reason why it may not be.
func judgePlan(o *classify.Outline, l *catalog.Layout) Outcome {
	switch {
	case o.Inserts && l.Table:
		return Prepared
	case !l.Simple:
		return Relation
	}
	isKey := func(i catalog.Index) bool { return len(i.Key) > 0 && containsAll(o.Equated, i.Key) }
	key := slices.IndexFunc(l.Indexes, isKey)
	if key < 0 {
		return NotByKey
	}
	// A plan for an average value could choose such an index, which is slow for a common one.
	if slices.ContainsFunc(l.Indexes, func(i catalog.Index) bool {
		return !isKey(i) && !containsAll(i.Columns, l.Indexes[key].Key) &&
			slices.ContainsFunc(i.Columns, func(c string) bool { return slices.Contains(o.Filters, c) })
	}) {
		return OtherIndex
	}
	return Prepared
}

func containsAll(list, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(s string) bool { return !slices.Contains(list, s) })
}

// A builder makes the form of one text.
type builder struct {
	*Form
	run     *Run
	layouts []catalog.Layout // that of a table which is written comes first
	sql     []byte
	oids    []uint32
	copied  int // of run.SQL
}

func build(r *Run, o *classify.Outline, layouts []catalog.Layout) *Form {
	b := builder{
		Form: &Form{Returns: o.Returns, Fragile: o.Returns, Writes: len(r.Shape.Statements[0].Names.Writes) > 0, types: string(r.Types), outcome: Prepared},
		run:  r, layouts: layouts, oids: r.Types.OIDs(),
	}
	for i := range o.Values {
		v := &o.Values[i]
		if added := b.add(v); !added && v.Parameter != 0 {
			b.outcome = Values
		}
	}
	b.tail = string(r.SQL[b.copied:])
	b.sql = append(b.sql, b.tail...)
	if classify.ReadsClock(b.sql) {
		b.outcome = Values
	}
	if o.Plain && len(layouts) == 1 {
		b.Table = unique.Make(tableName(&layouts[0]))
	}
	b.Statement = session.OwnStatement(string(b.sql), b.oids, r.Scope.Role)
	return b.Form
}

func tableName(l *catalog.Layout) string {
	return wire.Identifier(l.Schema) + "." + wire.Identifier(l.Name.Name)
}

// add gives v a slot if it is sure to mean the same as a parameter, and reports whether it has.
func (b *builder) add(v *classify.Value) bool {
	written := b.run.SQL[v.Start:v.End]
	s := slot{before: string(b.run.SQL[b.copied:v.Start]), parameter: v.Parameter}
	column := b.column(v)
	if !b.canHaveSlot(v, column) {
		return false
	}
	switch {
	case v.Parameter != 0:
		s.kind, s.spelling = parameter, string(written)
		b.oids = append(b.oids, make([]uint32, max(0, v.Parameter-len(b.oids)))...)
		s.oid = b.oids[v.Parameter-1]
	case written[0] == '\'':
		s.kind = quoted
	default:
		s.oid = typeOfNumber(written)
	}
	inferred := s.oid == 0 && v.Cast == ""
	switch cast := typeOfCast(v.Cast); {
	case integerBits(s.oid) != 0 && integerBits(s.oid) < integerBits(cast): // as psycopg and SQLAlchemy have it; such a cast cannot fail
	case inferred && !givesType(column, v.Use):
		return false
	case s.oid != 0 && typeNames[s.oid] == "":
		return false // its own type is one that we do not know
	case s.oid != 0 && cast != 0 && s.oid != cast:
		return false // the cast would convert it
	case inferred && v.Column == "" && column.Type != pgtype.TextOID && column.Type != pgtype.VarcharOID:
		// The INSERT lists no columns. After DDL another column could have this position,
		// and the value would be converted to its type without the guard noticing.
		return false
	case inferred:
		s.oid = column.Type
	case cast != 0:
		s.oid = cast
	}
	if v.Use == classify.Stored {
		s.target = column
	}
	// A parameter's value is judged for each run. A literal that fails stays in the text.
	if s.kind != parameter && (s.length(written) != len(written) || !s.takes(written, b.run)) {
		return false
	}
	if s.kind == parameter {
		b.oids[v.Parameter-1] = s.oid
	} else {
		b.oids = append(b.oids, s.oid)
		s.parameter = len(b.oids)
	}
	text := "$" + strconv.Itoa(s.parameter) + " "
	if inferred {
		text, b.Fragile = b.guarded(text, v, column), true
	}
	s.width = utf8.RuneCountInString(text)
	b.slots = append(b.slots, s)
	b.sql = append(append(b.sql, s.before...), text...)
	b.copied = v.End
	return true
}

// canHaveSlot makes the checks of add that do not depend on the value's own type. column may be nil.
func (b *builder) canHaveSlot(v *classify.Value, column *catalog.Column) bool {
	if v.Use == classify.Stored && column == nil || v.Cast != "" && typeOfCast(v.Cast) == 0 {
		return false
	}
	// In a Query only literals get slots, and in a Parse only parameters do.
	if isQuery := b.run.Types == nil; isQuery {
		return v.Parameter == 0
	}
	repeated := slices.ContainsFunc(b.slots, func(other slot) bool { return other.parameter == v.Parameter })
	return v.Parameter != 0 && v.Parameter <= maxParameters && !repeated
}

// givesType reports whether a value without a type is sure to get that of the column, and
// whether we know that type. column may be nil.
func givesType(column *catalog.Column, use classify.Use) bool {
	return column != nil && typeNames[column.Type] != "" && (use != classify.Added || isArithmetic(column.Type))
}

// maxParameters is more than a statement within maxText can use.
const maxParameters = maxText / 2

// guarded wraps a parameter that has its type from a column, so that the statement fails if
// the column comes to have another. The planner removes the wrapping.
func (b *builder) guarded(parameter string, v *classify.Value, c *catalog.Column) string {
	reference := string(b.run.SQL[v.Reference.Start:v.Reference.End])
	if v.Use != classify.Compared { // the client may have no right to read it
		reference = "(NULL::" + tableName(&b.layouts[0]) + ")." + wire.Identifier(c.Name)
	}
	return " CASE WHEN true THEN " + parameter + "WHEN ARRAY[" + reference + "] OPERATOR(pg_catalog.=) NULL::pg_catalog." + typeNames[c.Type] + "[] THEN NULL END "
}

// column returns the column that v goes with, or nil if the column or its type is not clear.
func (b *builder) column(v *classify.Value) (found *catalog.Column) {
	layouts := b.layouts
	if v.Use != classify.Compared {
		layouts = layouts[:min(1, len(layouts))]
	}
	for _, l := range layouts {
		if v.Use != classify.Compared && !b.run.UTF8 && !isASCII([]byte(tableName(&l))) {
			return nil
		}
		for i := range l.Columns {
			c := &l.Columns[i]
			if c.Name != v.Column && (v.Column != "" || i != v.Position) {
				continue
			}
			if found != nil && found.Type != c.Type || !b.run.UTF8 && !isASCII([]byte(c.Name)) {
				return nil
			}
			found = c
		}
	}
	return found
}
