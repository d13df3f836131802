package wire

import (
	"encoding/binary"
	"iter"
)

// A Message is a client's message, or the start of one. It points into the
// buffer that it was found in, and so do the fields that its methods return.
type Message struct {
	Kind byte
	Size int    // of the whole message, with its header
	Data []byte // from the header on; shorter than Size if the message is partial
}

// Messages yields the whole messages that p begins with. It stops at a partial
// message, and at one whose length is impossible.
func Messages(p []byte) iter.Seq[Message] {
	return func(yield func(Message) bool) {
		for len(p) >= HeaderSize {
			size := Size(p)
			if size < HeaderSize || size > len(p) || !yield(Message{p[0], size, p[:size]}) {
				return
			}
			p = p[size:]
		}
	}
}

// Body returns what follows the header.
func (m Message) Body() []byte { return m.Data[HeaderSize:] }

// Partial reports whether the end of the message is missing.
func (m Message) Partial() bool { return len(m.Data) < m.Size }

// EndsRequest reports whether a server answers the message with ReadyForQuery.
func (m Message) EndsRequest() bool { return !isExtended(m.Kind) }

// IsCopy reports whether the message belongs to a COPY FROM STDIN.
func (m Message) IsCopy() bool { return m.Kind == CopyData || m.Kind == CopyDone || m.Kind == CopyFail }

// HasSQL reports whether the message is a Query or a Parse.
func (m Message) HasSQL() bool { return m.Kind == Query || m.Kind == Parse }

// SQL returns the text in a Query or a Parse. It is empty if the message is malformed.
func (m Message) SQL() []byte {
	sql, rest, _ := CutString(m.Body())
	if m.Kind == Parse {
		sql, _, _ = CutString(rest)
	}
	return sql
}

// Query returns the text of a Query, unless that is malformed.
func (m Message) Query() (sql []byte, ok bool) {
	sql, rest, ok := CutString(m.Body())
	return sql, ok && len(rest) == 0
}

// Parse returns the fields of a Parse, unless that is malformed.
func (m Message) Parse() (name, sql []byte, types Types, ok bool) {
	name, rest, _ := CutString(m.Body())
	sql, rest, _ = CutString(rest)
	return name, sql, rest, len(rest) >= 2 && len(rest) == 2+4*int(binary.BigEndian.Uint16(rest))
}

// Bind returns the fields of a Bind, which may be partial, unless it is malformed.
func (m Message) Bind() (portal, statement []byte, values Values, ok bool) {
	portal, rest, _ := CutString(m.Body())
	statement, rest, ok = CutString(rest)
	return portal, statement, rest, ok
}

// Execute returns the portal of an Execute, and whether it is to run to its end.
func (m Message) Execute() (portal []byte, allRows bool) {
	portal, limit, _ := CutString(m.Body())
	return portal, string(limit) == "\x00\x00\x00\x00"
}

// Statement returns the name in a Describe or a Close, if that is about a
// prepared statement and not about a portal.
func (m Message) Statement() (name []byte, ok bool) {
	target, rest, ok := CutString(m.Body())
	if !ok || len(rest) > 0 || len(target) == 0 || target[0] != 'S' {
		return nil, false
	}
	return target[1:], true
}

// Types is a count and that many type OIDs, as at the end of a Parse and in a
// ParameterDescription.
type Types []byte

// OIDs decodes the types.
func (t Types) OIDs() (oids []uint32) {
	for p := t[min(2, len(t)):]; len(p) >= 4; p = p[4:] {
		oids = append(oids, binary.BigEndian.Uint32(p))
	}
	return oids
}

// Values is the end of a Bind, from its parameter formats on.
type Values []byte

// NoValues is the end of a Bind without parameters and formats.
var NoValues = make(Values, 6)

// Parameter returns the value of $n, which is empty for NULL. It reads no further than
// it must, so the Bind may be partial.
func (v Values) Parameter(n int) (value []byte, ok bool) {
	value, _, _, ok = v.Value(n)
	return value, ok
}

// Value is like Parameter, and also returns the value's format and whether it is NULL.
func (v Values) Value(n int) (value []byte, isBinary, isNull, ok bool) {
	if len(v) < 2 {
		return nil, false, false, false
	}
	formats := int(binary.BigEndian.Uint16(v))
	count := 2 + 2*formats
	if len(v) < count+2 || int(binary.BigEndian.Uint16(v[count:])) < n {
		return nil, false, false, false
	}
	isBinary = formats > 0 && binary.BigEndian.Uint16(v[2*min(n, formats):]) == 1
	for v = v[count+2:]; n > 0; n-- {
		if len(v) < 4 {
			return nil, false, false, false
		}
		size := int(int32(binary.BigEndian.Uint32(v)))
		isNull, size = size < 0, max(0, size)
		if len(v) < 4+size {
			return nil, false, false, false
		}
		value, v = v[4:4+size], v[4+size:]
	}
	return value, isBinary, isNull, true
}

// Empty reports whether there are no parameters, and at most one format for
// them and one for the results. Any statement without parameters accepts that.
func (v Values) Empty() bool {
	for _, most := range []uint16{1, 0, 1} { // parameter formats, parameters, result formats
		if len(v) < 2 {
			return false
		}
		count := binary.BigEndian.Uint16(v)
		if count > most || len(v) < 2+2*int(count) {
			return false
		}
		v = v[2+2*count:]
	}
	return len(v) == 0
}

// AppendBind appends a Bind. If values is cut short, missing is how many more bytes the caller will send.
func AppendBind(dst, portal []byte, statement string, values Values, missing int) []byte {
	dst = AppendHeader(dst, Bind, HeaderSize+len(portal)+1+len(statement)+1+len(values)+missing)
	dst = append(append(dst, portal...), 0)
	return append(append(append(dst, statement...), 0), values...)
}

// AppendTextBind appends a Bind of the unnamed portal whose parameters and results are text.
// Unlike pgproto3 it allocates nothing.
func AppendTextBind(dst []byte, statement string, parameters ...string) []byte {
	start := len(dst)
	dst = BeginTextBind(dst, statement, len(parameters))
	for _, value := range parameters {
		dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
	}
	return EndTextBind(dst, start)
}

// BeginTextBind appends such a Bind up to its parameters, which the caller must append.
func BeginTextBind(dst []byte, statement string, parameters int) []byte {
	return binary.BigEndian.AppendUint16(AppendBind(dst, nil, statement, NoValues[:2], 0), uint16(parameters))
}

// EndTextBind completes the Bind that begins at start.
func EndTextBind(dst []byte, start int) []byte {
	dst = append(dst, 0, 0)
	AppendHeader(dst[:start], Bind, len(dst)-start)
	return dst
}

// AppendExecute appends an Execute that runs the unnamed portal to its end.
func AppendExecute(dst []byte) []byte {
	return append(AppendHeader(dst, Execute, HeaderSize+5), 0, 0, 0, 0, 0)
}
