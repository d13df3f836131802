package autoprepare

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/router/catalog"
)

// This file knows which values a server is sure to accept. An error in a literal comes
// with a position, and comes even if no row is found. An error in a parameter does neither.

// typeNames has the types that a parameter may be declared with.
var typeNames = map[uint32]string{
	pgtype.BoolOID: "bool", pgtype.Int2OID: "int2", pgtype.Int4OID: "int4", pgtype.Int8OID: "int8", pgtype.NumericOID: "numeric",
	pgtype.Float4OID: "float4", pgtype.Float8OID: "float8", pgtype.TextOID: "text", pgtype.VarcharOID: "varchar", pgtype.BPCharOID: "bpchar",
	pgtype.UUIDOID: "uuid", pgtype.DateOID: "date", pgtype.TimestampOID: "timestamp", pgtype.TimestamptzOID: "timestamptz",
	pgtype.ByteaOID: "bytea", pgtype.JSONBOID: "jsonb",
}

// typeAliases leads from other spellings to those in typeNames.
var typeAliases = map[string]string{"boolean": "bool", "smallint": "int2", "int": "int4", "integer": "int4", "bigint": "int8"}

// typeOfCast returns the OID of the type that a cast names, or 0 if that is not in typeNames.
func typeOfCast(name string) uint32 {
	if standard, ok := typeAliases[name]; ok {
		name = standard
	}
	for oid, known := range typeNames {
		if known == name {
			return oid
		}
	}
	return 0
}

// integerBits returns 0 for a type that is no integer.
func integerBits(oid uint32) int {
	switch oid {
	case pgtype.Int2OID:
		return 16
	case pgtype.Int4OID:
		return 32
	case pgtype.Int8OID:
		return 64
	}
	return 0
}

func isText(oid uint32) bool {
	return oid == pgtype.TextOID || oid == pgtype.VarcharOID || oid == pgtype.BPCharOID
}

// maxDigits keeps a number within the range of every type but the integers.
const maxDigits = 30

// numberLength returns the length of the number that p begins with, which has an optional
// minus, digits, and an optional point with more digits. It is 0 if there is none.
func numberLength(p []byte) int {
	digits := func(from int) int {
		for from < len(p) && p[from]-'0' <= 9 {
			from++
		}
		return from
	}
	start := 0
	if len(p) > 0 && p[0] == '-' {
		start = 1
	}
	end := digits(start)
	if end > start && end < len(p) && p[end] == '.' && digits(end+1) > end+1 {
		end = digits(end + 1)
	}
	if end == start || end > maxDigits {
		return 0
	}
	return end
}

func isNumber(p []byte) bool { return len(p) > 0 && numberLength(p) == len(p) }

func isInteger(p []byte, bits int) bool {
	if !isNumber(p) || bytes.IndexByte(p, '.') >= 0 {
		return false
	}
	if len(p) <= bits/4 { // 9999 and the like
		return true
	}
	_, err := strconv.ParseInt(string(p), 10, bits)
	return err == nil
}

// typeOfNumber returns the type that the server gives to a literal.
func typeOfNumber(p []byte) uint32 {
	switch {
	case isInteger(p, 32):
		return pgtype.Int4OID
	case isInteger(p, 64):
		return pgtype.Int8OID
	}
	return pgtype.NumericOID
}

var (
	uuidText      = regexp.MustCompile(`^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$`)
	timestampText = regexp.MustCompile(`^[1-9]\d{3}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[-+](0\d|1[0-4])(:[0-5]\d)?)?)?$`)
	// jsonTrouble is valid JSON that jsonb may refuse.
	jsonTrouble = regexp.MustCompile(`\\u|\d[eE][-+]?\d{3}`)
)

// accepts reports whether a type is sure to take text as its input.
func accepts(oid uint32, text []byte) bool {
	switch oid {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID:
		return true
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		return isInteger(text, integerBits(oid))
	case pgtype.NumericOID, pgtype.Float4OID, pgtype.Float8OID:
		return isNumber(text)
	case pgtype.BoolOID:
		return slices.Contains([]string{"t", "f", "true", "false"}, string(text))
	case pgtype.UUIDOID:
		return uuidText.Match(text)
	case pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID:
		if !timestampText.Match(text) {
			return false
		}
		_, err := time.Parse(time.DateOnly, string(text[:len(time.DateOnly)]))
		return err == nil
	case pgtype.JSONBOID:
		return json.Valid(text) && !jsonTrouble.Match(text)
	}
	return false
}

// modifierBase is what PostgreSQL adds to the length in a type modifier.
const modifierBase = 4

// fits reports whether a value that its own type accepts is sure to go into the column.
// Its length counts in characters if it is known to be UTF-8.
func fits(oid uint32, value []byte, isBinary, isUTF8 bool, c *catalog.Column) bool {
	from, to := integerBits(oid), integerBits(c.Type)
	if from != 0 && isBinary {
		if len(value)*8 != from {
			return false
		}
		var wide [8]byte
		copy(wide[:], value)
		value, isBinary = strconv.AppendInt(make([]byte, 0, 20), int64(binary.BigEndian.Uint64(wide[:]))>>(64-from), 10), false
	}
	numeric := (from != 0 || oid == pgtype.NumericOID) && !isBinary && isNumber(value)
	switch {
	case isText(oid) && isText(c.Type):
		room := c.Modifier - modifierBase
		return c.Modifier < 0 || len(value) <= room || isUTF8 && utf8.RuneCount(value) <= room
	case c.Type == pgtype.NumericOID && c.Modifier >= 0:
		precision, scale := (c.Modifier-modifierBase)>>16, (c.Modifier-modifierBase)&0xffff
		whole, fraction, _ := bytes.Cut(bytes.TrimLeft(value, "-0"), []byte("."))
		return numeric && (len(whole) < precision-scale || len(whole) == precision-scale && len(fraction) <= scale)
	case oid == c.Type:
		return c.Modifier < 0 || oid == pgtype.TimestampOID || oid == pgtype.TimestamptzOID
	case to != 0:
		return numeric && isInteger(value, to)
	}
	return numeric && (c.Type == pgtype.NumericOID || c.Type == pgtype.Float4OID || c.Type == pgtype.Float8OID)
}

// isArithmetic reports whether what is added to a value of the type is taken to have that type too.
func isArithmetic(oid uint32) bool {
	return integerBits(oid) != 0 || oid == pgtype.NumericOID || oid == pgtype.Float4OID || oid == pgtype.Float8OID
}

func isASCII(p []byte) bool {
	return !slices.ContainsFunc(p, func(c byte) bool { return c >= utf8.RuneSelf })
}
