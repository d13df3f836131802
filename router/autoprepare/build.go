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

// planIsFixed says whether the best plan of a Plain statement is the same for all values.
func planIsFixed(o *classify.Outline, l *catalog.Layout) Outcome {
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
		if v := &o.Values[i]; !b.add(v) && v.Parameter != 0 {
			b.outcome = Values
		}
	}
	b.tail = string(r.SQL[b.copied:])
	if b.sql = append(b.sql, b.tail...); classify.ReadsClock(b.sql) {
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

// add gives v a slot, if it is sure to mean the same there.
func (b *builder) add(v *classify.Value) bool {
	written := b.run.SQL[v.Start:v.End]
	s := slot{before: string(b.run.SQL[b.copied:v.Start]), parameter: v.Parameter}
	column := b.column(v)
	switch isParse := b.run.Types != nil; {
	case (v.Parameter != 0) != isParse, v.Use == classify.Stored && column == nil, v.Cast != "" && typeOfCast(v.Cast) == 0,
		v.Parameter > maxParameters, isParse && slices.ContainsFunc(b.slots, func(other slot) bool { return other.parameter == v.Parameter }):
		return false
	case isParse:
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
	case inferred && (column == nil || typeNames[column.Type] == "" || v.Use == classify.Added && !isArithmetic(column.Type)),
		s.oid != 0 && typeNames[s.oid] == "", cast != 0 && s.oid != 0 && s.oid != cast:
		return false
	case inferred && v.Column == "" && column.Type != pgtype.TextOID && column.Type != pgtype.VarcharOID:
		return false // no guard can tell that another column has moved to its position, and would get it converted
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
	b.slots, b.sql, b.copied = append(b.slots, s), append(append(b.sql, s.before...), text...), v.End
	return true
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

// column returns the one that v goes with, or nil if that or its type is not clear.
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
