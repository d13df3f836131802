package relay

import (
	"bytes"
	"slices"
	"sync"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/plan"
)

// window is how much of a client's input is looked at before it is routed. A
// longer request goes to the primary, and a longer Bind or CopyData is passed on
// piece by piece.
const window = 256 << 10

const (
	// narrowWindow takes the place of window while the memory for messages is used up.
	narrowWindow = 32 << 10
	// maxPiece is how much of a long message is queued for a server at a time.
	maxPiece = 64 << 10
)

// An inbox is what a client has sent and we have not finished with. It keeps the
// judgement of each message for as long as it keeps the message.
//
// A plan.Message that it returns is valid until the next call of a method that
// returns messages, or of add or forget.
type inbox struct {
	store *inboxStore // nil while there is no content, so that an idle client has none
	kept  int         // where the bytes begin that may have to be sent again
	next  int         // where the bytes begin that have not been read

	maxSQL  int  // the size of the largest Query or Parse
	wanted  int  // the size of the next message, if that has to be held whole
	passing int  // how many bytes are to come of a message that was read in part
	relayed bool // those bytes go to the server; otherwise they are dropped
	narrow  bool // narrowWindow applies
}

type inboxStore struct {
	bytes  []byte
	judged []judged // in the order of their offsets
	// lent means that a worker is reading bytes without the client's lock. They
	// must stay as they are, though more may be appended.
	lent bool

	admitted int // the size of the next message, if it has been reserved for and is yet to be read
	reserved int // the memory that was reserved for such messages
	facts    int // the memory that large judgements hold

	// A usual request fits in here. A client that has waited in a queue is out of
	// the processor's cache, and each further allocation would be another miss.
	fewBytes  [256]byte
	fewJudged [2]judged
}

// judged is the judgement of the message that begins at an offset.
type judged struct {
	offset int
	plan.Judgement
}

var inboxStores = sync.Pool{New: func() any {
	s := new(inboxStore)
	s.bytes, s.judged = s.fewBytes[:0], s.fewJudged[:0]
	return s
}}

func (in *inbox) add(p []byte) {
	if in.store == nil {
		in.store, _ = inboxStores.Get().(*inboxStore)
	}
	in.store.bytes = append(in.store.bytes, p...)
}

func (in *inbox) unread() []byte {
	if in.store == nil {
		return nil
	}
	return in.store.bytes[in.next:]
}

// full reports whether the client's reader should stop for now.
func (in *inbox) full() bool { return len(in.unread()) >= max(in.window(), in.wanted) }

func (in *inbox) window() int {
	if in.narrow {
		return narrowWindow
	}
	return window
}

// size returns the memory that the inbox counts for, as messages and as their facts.
func (in *inbox) size() (messages, facts int) {
	if s := in.store; s != nil {
		return max(len(s.bytes), s.reserved), s.facts
	}
	return 0, 0
}

// mayNeedMemory reports whether peek could return SQL that has to be admitted.
func (in *inbox) mayNeedMemory() bool {
	return in.store != nil && len(in.store.bytes)-in.next >= narrowWindow
}

// admit lets the next message be read whole, into storage that need not grow.
// cost is the memory that has been reserved for it.
func (in *inbox) admit(size, cost int) {
	s := in.store
	s.admitted, s.reserved = size, in.next+cost
	if size > window {
		const following = window + 2*maxPiece // what the reader can add behind it
		s.bytes = append(make([]byte, 0, in.next+size+following), s.bytes...)
	}
}

// peek returns the next message once enough of it is there. After an error,
// nothing more can be framed. SQL that exceeds the window and has not been admitted
// is returned in part, as TooLarge.
func (in *inbox) peek() (m plan.Message, ok bool, err *wire.Error) {
	p := in.unread()
	in.wanted = 0
	if len(p) < wire.HeaderSize {
		return m, false, nil
	}
	kind, size := p[0], wire.Size(p)
	if err := wire.CheckHeader(kind, size); err != nil {
		return m, false, err
	}
	m = in.message(wire.Message{Kind: kind, Size: size, Data: p[:min(size, len(p))]}, in.next)
	switch {
	case !m.Partial() || m.TooLarge:
		return m, true, nil
	case m.HasSQL() && in.store.admitted == size:
		in.wanted = size
		return m, false, nil
	}
	ok = len(p) >= in.window() || m.HasSQL() && size > window && len(p) >= narrowWindow
	m.TooLarge = ok && m.HasSQL()
	return m, ok, nil
}

// message adds its judgement to m, if m has SQL or refers to a prepared statement.
func (in *inbox) message(m wire.Message, offset int) plan.Message {
	namesStatement := m.Kind == wire.Bind || m.Kind == wire.Describe && bytes.HasPrefix(m.Body(), []byte{'S'})
	if !m.HasSQL() && !namesStatement {
		return plan.Message{Message: m}
	}
	j := in.judgement(offset)
	// Once SQL has been parsed, a reload that lowers the limit no longer concerns it.
	return plan.Message{Message: m, Judgement: j, TooLarge: m.HasSQL() && m.Size > in.maxSQL && j.Query == nil}
}

// judgement returns the judgement of the message at offset. It adds an empty one if there is none.
func (in *inbox) judgement(offset int) *plan.Judgement {
	s := in.store
	low, high := 0, len(s.judged)
	for low < high { // slices.BinarySearchFunc would copy each element that it looks at
		if middle := (low + high) / 2; s.judged[middle].offset < offset {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low == len(s.judged) || s.judged[low].offset != offset {
		s.judged = slices.Insert(s.judged, low, judged{offset: offset})
	}
	return &s.judged[low].Judgement
}

// An extent is how much of the next request an inbox has.
type extent struct {
	size  int  // of its whole messages, within the window
	whole bool // they include its end
	// stops means that the client will send no more of it for now, or that what
	// follows cannot be read.
	stops bool
}

// measure looks for the end of the next request.
func (in *inbox) measure() (e extent) {
	p := in.unread()
	for m := range wire.Messages(p) {
		if e.size >= in.window() || wire.CheckHeader(m.Kind, m.Size) != nil {
			break
		}
		e.size, e.whole = e.size+m.Size, m.EndsRequest()
		if e.whole || m.Kind == wire.Terminate || m.Kind == wire.Flush && e.size == len(p) {
			e.stops = true
			return e
		}
	}
	rest := p[e.size:]
	e.stops = len(rest) >= wire.HeaderSize && wire.CheckHeader(rest[0], wire.Size(rest)) != nil
	return e
}

// appendMessages appends to dst the messages that measure has found.
func (in *inbox) appendMessages(dst []plan.Message, e extent) []plan.Message {
	s, offset := in.store, in.next
	start, storage := len(dst), cap(s.judged)
	for m := range wire.Messages(in.unread()[:e.size]) {
		dst = append(dst, in.message(m, offset))
		offset += m.Size
	}
	if cap(s.judged) != storage { // the first judgements have moved to make room for the last
		return in.appendMessages(dst[:start], e)
	}
	return dst
}

// firstPiece cuts long SQL short, so that the rest follows from the inbox as the
// server takes it, and no copy of the whole is made.
func firstPiece(m plan.Message) plan.Message {
	if len(m.Data) > window && m.HasSQL() {
		m.Data = m.Data[:maxPiece]
	}
	return m
}

// consume takes m out of the inbox. What has yet to arrive of it goes to the
// server too if relayed is set, and is dropped otherwise.
func (in *inbox) consume(m plan.Message, relayed bool) {
	in.next += len(m.Data)
	in.store.admitted, in.wanted = 0, 0
	in.passing, in.relayed = m.Size-len(m.Data), relayed
}

// consumeRest takes out and returns a piece of what has arrived of a message that was read in part.
func (in *inbox) consumeRest() []byte {
	p := in.unread()
	p = p[:min(len(p), in.passing, maxPiece)]
	in.next += len(p)
	in.passing -= len(p)
	return p
}

// skip takes out whole messages of that size.
func (in *inbox) skip(size int) { in.next += size }

// request returns the bytes from where a rewind would go back to.
func (in *inbox) request() []byte { return in.store.bytes[in.kept:] }

// forgetRequest lets go of the oldest request that has been read.
func (in *inbox) forgetRequest() {
	for m := range wire.Messages(in.request()) {
		in.kept += m.Size
		if m.EndsRequest() {
			return
		}
	}
}

// rewind makes everything unread that was read since the last forget.
func (in *inbox) rewind() { in.next, in.passing = in.kept, 0 }

// forget lets go of what has been read.
func (in *inbox) forget() {
	in.kept = in.next
	switch s, rest := in.store, len(in.unread()); {
	case rest == 0:
		in.dropStore()
	case rest <= min(in.next, 2*window) && !s.lent && s.admitted == 0:
		if unread := in.unread(); cap(s.bytes) > 4*window {
			s.bytes = bytes.Clone(unread)
		} else {
			s.bytes = s.bytes[:copy(s.bytes, unread)]
		}
		s.reserved, s.facts = 0, 0
		s.judged = slices.DeleteFunc(s.judged, func(j judged) bool { return j.offset < in.next })
		for i := range s.judged {
			s.judged[i].offset -= in.next
		}
		in.kept, in.next = 0, 0
	}
}

// clear empties the inbox.
func (in *inbox) clear() {
	in.dropStore()
	in.wanted, in.passing = 0, 0
}

func (in *inbox) dropStore() {
	const worthKeeping = 64 // messages
	if s := in.store; s != nil && !s.lent && cap(s.judged) <= worthKeeping {
		clear(s.judged)
		s.bytes, s.judged = pipeline.Reuse(s.bytes), s.judged[:0]
		s.admitted, s.reserved, s.facts = 0, 0, 0
		inboxStores.Put(s)
	}
	in.store, in.kept, in.next = nil, 0, 0
}

// tail reports whether the inbox ends inside a message, and returns the kind of
// the last whole one.
func (in *inbox) tail() (midway bool, last byte) {
	rest := in.unread()
	rest = rest[min(in.passing, len(rest)):]
	size := 0
	for m := range wire.Messages(rest) {
		size, last = size+m.Size, m.Kind
	}
	return in.passing > 0 || size < len(rest), last
}
