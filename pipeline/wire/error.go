package wire

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
)

// An Error is meant for a client, and reaches it as an ErrorResponse.
type Error struct {
	Code    string // SQLSTATE
	Message string
	Detail  string
	Hint    string
	Routine string // some drivers recognise an error by it
}

// TooManyConnections is the SQLSTATE of a limit on connections.
const TooManyConnections = "53300"

// ErrServerProtocol ends a client whose server has broken the protocol.
var ErrServerProtocol = Errorf("08P01", "the server's answer could not be understood")

// Errorf returns an Error with the given SQLSTATE.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithHint sets the hint and returns e.
func (e *Error) WithHint(hint string) *Error {
	e.Hint = hint
	return e
}

func (e *Error) Error() string { return e.Message + " (SQLSTATE " + e.Code + ")" }

// Append appends e as an ErrorResponse that fails one request.
func (e *Error) Append(dst []byte) []byte { return e.appendAs(dst, "ERROR") }

// AppendFatal appends e as an ErrorResponse that ends the connection.
func (e *Error) AppendFatal(dst []byte) []byte { return e.appendAs(dst, "FATAL") }

func (e *Error) appendAs(dst []byte, severity string) []byte {
	return Append(dst, &pgproto3.ErrorResponse{
		Severity: severity, SeverityUnlocalized: severity, Code: e.Code,
		Message: strings.ReplaceAll(e.Message, "\x00", ""), Detail: e.Detail, Hint: e.Hint, Routine: e.Routine,
	})
}

// ParseError reads the body of an ErrorResponse or NoticeResponse, and reports
// whether the server ends the connection with it.
func ParseError(body []byte) (e *Error, fatal bool) {
	var m pgproto3.ErrorResponse
	if err := m.Decode(body); err != nil {
		return Errorf("08P01", "malformed error from the server: %v", err), true
	}
	return &Error{Code: m.Code, Message: m.Message, Detail: m.Detail, Hint: m.Hint, Routine: m.Routine},
		m.SeverityUnlocalized == "FATAL" || m.SeverityUnlocalized == "PANIC"
}

// Append appends a message that we built. Encoding fails only beyond the
// protocol's size limits, which callers have ruled out.
func Append[M pgproto3.Message](dst []byte, m M) []byte {
	dst, err := m.Encode(dst)
	if err != nil {
		panic(err)
	}
	return dst
}

// WithPosition returns an ErrorResponse with another position in its statement. All else
// stays, in the same order.
func WithPosition(msg []byte, position int) []byte {
	var body []byte
	for field := range bytes.SplitAfterSeq(msg[HeaderSize:], []byte{0}) {
		if bytes.HasPrefix(field, []byte{'P'}) {
			field = fmt.Appendf(nil, "P%d\x00", position)
		}
		body = append(body, field...)
	}
	return append(AppendHeader(nil, ErrorResponse, HeaderSize+len(body)), body...)
}
