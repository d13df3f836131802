package console

import (
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/pipeline/wire"
)

// A column is one of a command's result.
type column struct {
	name string
	oid  uint32 // of a type that pgtype knows, such as text, int4, int8 or numeric
}

// sizes has the lengths of the types that have a fixed one.
var sizes = map[uint32]int16{pgtype.Int4OID: 4, pgtype.Int8OID: 8}

// A row holds each value as PostgreSQL would print it, or nil for NULL.
type row [][]byte

func texts(names string) []column    { return columnsOf(pgtype.TextOID, names) }
func ints(names string) []column     { return columnsOf(pgtype.Int4OID, names) }
func bigints(names string) []column  { return columnsOf(pgtype.Int8OID, names) }
func numerics(names string) []column { return columnsOf(pgtype.NumericOID, names) }

// columnsOf takes names with space between them.
func columnsOf(oid uint32, names string) (columns []column) {
	for name := range strings.FieldsSeq(names) {
		columns = append(columns, column{name, oid})
	}
	return columns
}

// text makes valid UTF-8 of s, which may come from a client in any encoding.
func text[S ~string](s S) []byte { return []byte(strings.ToValidUTF8(string(s), "\uFFFD")) }

// optional is text, but NULL for "".
func optional(s string) []byte {
	if s == "" {
		return nil
	}
	return text(s)
}

func number[N ~int | ~int64 | ~uint32 | ~uint64](n N) []byte { return fmt.Appendf(nil, "%d", n) }

// zero counts what pgtandem does not have, or stands for no limit.
var zero = number(0)

func either(b bool, yes, no string) []byte {
	if b {
		return text(yes)
	}
	return text(no)
}

func bit(b bool) []byte { return either(b, "1", "0") }

func yesNo(b bool) []byte { return either(b, "yes", "no") }

func moment(t time.Time) []byte { return text(t.Format("2006-01-02 15:04:05 MST")) }

func milliseconds(d time.Duration) []byte { return fmt.Appendf(nil, "%.3f", d.Seconds()*1000) }

// wait returns whole seconds, and the microseconds that remain.
func wait(d time.Duration) row {
	return row{number(d / time.Second), number((d % time.Second).Microseconds())}
}

// hostPort takes host:port, or the path of a Unix socket, whose port is NULL.
func hostPort(address string) row {
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.HasPrefix(address, "/") {
		return row{optional(address), nil}
	}
	return row{text(host), text(port)}
}

// describe returns the columns of c's result in text format, or nil if it has none.
func (c call) describe() (fields []pgproto3.FieldDescription) {
	if c.command == nil {
		return nil
	}
	for _, col := range c.columns {
		size, fixed := sizes[col.oid]
		if !fixed {
			size = -1
		}
		fields = append(fields, pgproto3.FieldDescription{Name: []byte(col.name), DataTypeOID: col.oid, DataTypeSize: size, TypeModifier: -1})
	}
	return fields
}

// setFormats applies the result formats of a Bind: none, one for all, or one each.
func setFormats(columns []pgproto3.FieldDescription, formats []int16) error {
	if len(formats) == 0 || len(columns) == 0 {
		return nil
	}
	if len(formats) > 1 && len(formats) != len(columns) {
		return wire.Errorf("08P01", "bind message has %d result formats but query has %d columns", len(formats), len(columns))
	}
	for i := range columns {
		format := formats[i%len(formats)]
		if format != pgproto3.TextFormat && format != pgproto3.BinaryFormat {
			return wire.Errorf("22023", "unsupported format code: %d", format)
		}
		columns[i].Format = format
	}
	return nil
}

// encode returns r's values in the formats of columns.
func (r row) encode(columns []pgproto3.FieldDescription) ([][]byte, error) {
	values := make([][]byte, len(columns))
	var types *pgtype.Map // dear to make, and most rows are all text
	for i, col := range columns {
		if values[i] = r[i]; col.Format == pgproto3.TextFormat || r[i] == nil {
			continue
		}
		if types == nil {
			types = pgtype.NewMap()
		}
		t, _ := types.TypeForOID(col.DataTypeOID)
		value, err := t.Codec.DecodeValue(types, t.OID, pgtype.TextFormatCode, r[i])
		if err == nil {
			values[i], err = types.Encode(t.OID, pgtype.BinaryFormatCode, value, []byte{})
		}
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", col.Name, err)
		}
	}
	return values, nil
}
