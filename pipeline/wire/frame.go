package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf8"
)

// HeaderSize is the length of a message's type byte and length word.
const HeaderSize = 5

// PostgreSQL's own limits on a client's messages.
const (
	maxLargeMessage = 1<<30 - 1
	maxSmallMessage = 10000
)

// The types of the messages that a client sends.
const (
	Bind         = 'B'
	Close        = 'C'
	CopyFail     = 'f'
	Describe     = 'D'
	Execute      = 'E'
	Flush        = 'H'
	FunctionCall = 'F'
	Parse        = 'P'
	Query        = 'Q'
	Sync         = 'S'
	Terminate    = 'X'
)

// The types of the messages that both sides send.
const (
	CopyData = 'd'
	CopyDone = 'c'
)

// The types of the messages that a server sends.
const (
	BindComplete         = '2'
	CloseComplete        = '3'
	CommandComplete      = 'C'
	CopyInResponse       = 'G'
	DataRow              = 'D'
	EmptyQueryResponse   = 'I'
	ErrorResponse        = 'E'
	NoData               = 'n'
	NoticeResponse       = 'N'
	NotificationResponse = 'A'
	ParameterDescription = 't'
	ParameterStatus      = 'S'
	ParseComplete        = '1'
	PortalSuspended      = 's'
	ReadyForQuery        = 'Z'
	RowDescription       = 'T'
)

// The transaction statuses of ReadyForQuery.
const (
	Idle          = 'I'
	InTransaction = 'T'
	Failed        = 'E'
)

// Size returns the whole length of the message whose header p starts with. It
// is less than HeaderSize if the header is broken.
func Size(p []byte) int { return 1 + int(int32(binary.BigEndian.Uint32(p[1:HeaderSize]))) }

// AppendHeader appends the header of a message whose whole length is size.
func AppendHeader(dst []byte, kind byte, size int) []byte {
	return binary.BigEndian.AppendUint32(append(dst, kind), uint32(size-1))
}

// CheckHeader says what is wrong with the header of a client's message, if
// anything. Nothing after a broken header can be framed.
func CheckHeader(kind byte, size int) *Error {
	limit := maxSmallMessage
	switch kind {
	case Query, Parse, Bind, FunctionCall, CopyData:
		limit = maxLargeMessage
	case Describe, Execute, Close, CopyFail, Sync:
	case Flush, Terminate, CopyDone:
		limit = HeaderSize - 1
	default:
		return Errorf("08P01", "invalid frontend message type %d", kind)
	}
	if size < HeaderSize || size-1 > limit {
		return Errorf("08P01", "invalid length %d in a message of type %q", size-1, kind)
	}
	return nil
}

// CutString splits p after its first zero-terminated string.
func CutString(p []byte) (s, rest []byte, ok bool) {
	i := bytes.IndexByte(p, 0)
	if i < 0 {
		return nil, nil, false
	}
	return p[:i], p[i+1:], true
}

// ErrFraming means that a server's output cannot be cut into messages.
var ErrFraming = errors.New("invalid message length from the server")

// Bulk is the kind of a piece that holds rows or COPY data: several messages,
// or part of one.
const Bulk = 0

// A Framer cuts a server's output into pieces. Its zero value is ready.
type Framer struct {
	partial []byte // the start of a message that is wanted whole
	passing int    // bytes of a bulk message still to come
	dropped int    // bytes of a report that were left out of partial
}

// MaxReport is the size at which an ErrorResponse or a NoticeResponse is cut short.
// It is held whole, and a statement can make one of any size.
const MaxReport = 1 << 20

// Held returns the size of the part of a message that waits for its rest.
func (f *Framer) Held() int { return len(f.partial) }

// Midway reports whether the last piece ended inside a message.
func (f *Framer) Midway() bool { return f.passing > 0 }

// Next takes the first piece off p. A piece is one whole message, or, if bulk
// is set, as many DataRow and CopyData bytes as are at hand, so that their size
// costs no memory. The piece is nil when p is used up, and otherwise valid
// until the next call.
func (f *Framer) Next(p []byte, bulk bool) (kind byte, piece, rest []byte, err error) {
	if len(f.partial) > 0 {
		return f.resume(p, bulk)
	}
	end := f.passing
	for bulk && end+HeaderSize <= len(p) && isBulk(p[end]) {
		size := Size(p[end:])
		if size < HeaderSize {
			return 0, nil, nil, ErrFraming
		}
		end += size
	}
	if n := min(end, len(p)); n > 0 {
		f.passing = end - n
		return Bulk, p[:n], p[n:], nil
	}
	if len(p) >= HeaderSize {
		size := Size(p)
		if size < HeaderSize {
			return 0, nil, nil, ErrFraming
		}
		if size <= len(p) {
			return p[0], p[:size], p[size:], nil
		}
	}
	f.partial = append(f.partial, p...)
	return 0, nil, nil, nil
}

func (f *Framer) resume(p []byte, bulk bool) (kind byte, piece, rest []byte, err error) {
	p = f.fill(p, HeaderSize)
	if len(f.partial) < HeaderSize {
		return 0, nil, nil, nil
	}
	kind, size := f.partial[0], Size(f.partial)
	switch {
	case size < HeaderSize:
		return 0, nil, nil, ErrFraming
	case bulk && isBulk(kind):
		kind, f.passing = Bulk, size-len(f.partial)
	case size > MaxReport && (kind == ErrorResponse || kind == NoticeResponse):
		p = f.fill(p, MaxReport)
		n := min(len(p), size-MaxReport-f.dropped)
		p = p[n:]
		f.dropped += n
		if MaxReport+f.dropped < size {
			return 0, nil, nil, nil
		}
		f.partial, f.dropped = endReport(f.partial), 0
	default:
		p = f.fill(p, size)
		if len(f.partial) < size {
			return 0, nil, nil, nil
		}
	}
	piece, f.partial = f.partial, nil
	return kind, piece, p, nil
}

// endReport makes a whole message of the start of a report. The severity and the
// code come first, so they stay.
func endReport(p []byte) []byte {
	// Cut between characters. A byte below '0' is a character by itself in every encoding.
	// If none is near the end, look for the start of a UTF-8 character.
	const reach = 1000
	end := len(p) - 1
	for end > len(p)-reach && p[end] >= '0' {
		end--
	}
	for p[end] >= '0' && end > len(p)-reach-utf8.UTFMax && !utf8.RuneStart(p[end]) {
		end--
	}
	p = p[:end]
	if p[end-1] != 0 { // inside a field
		p = append(p, "...\x00"...)
	}
	p = append(p, 0)
	binary.BigEndian.PutUint32(p[1:], uint32(len(p)-1))
	return p
}

// fill moves bytes from p until partial has size of them, and returns the rest.
func (f *Framer) fill(p []byte, size int) []byte {
	n := min(len(p), max(0, size-len(f.partial)))
	f.partial = append(f.partial, p[:n]...)
	return p[n:]
}

func isBulk(kind byte) bool { return kind == DataRow || kind == CopyData }
