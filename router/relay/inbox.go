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
}

type inboxStore struct {
	bytes  []byte
	judged []judged // in the order of their offsets
	// lent means that a worker is reading bytes without the client's lock. They
	// must stay as they are, though more may be appended.
	lent bool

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
func (in *inbox) full() bool { return len(in.unread()) >= max(window, in.wanted) }

// peek returns the next message once enough of it is there. After an error,
// nothing more can be framed.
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
	case m.HasSQL():
		in.wanted = size
		return m, false, nil
	}
	return m, len(p) >= window, nil
}

func (in *inbox) message(m wire.Message, offset int) plan.Message {
	if !m.HasSQL() && m.Kind != wire.Bind && (m.Kind != wire.Describe || !bytes.HasPrefix(m.Body(), []byte{'S'})) {
		return plan.Message{Message: m}
	}
	j := in.judgement(offset)
	// Once SQL has been parsed, a reload that lowers the limit no longer concerns it.
	return plan.Message{Message: m, Judgement: j, TooLarge: m.HasSQL() && m.Size > in.maxSQL && j.Query == nil}
}

// judgement returns that of the message at offset, and begins one if there is none.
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
		if e.size >= window || wire.CheckHeader(m.Kind, m.Size) != nil {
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

// appendMessages appends those that measure has found.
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

// consume takes m out of the inbox. What has yet to arrive of it goes to the
// server too if relayed is set, and is dropped otherwise.
func (in *inbox) consume(m plan.Message, relayed bool) {
	in.next += len(m.Data)
	in.passing, in.relayed = m.Size-len(m.Data), relayed
}

// consumeRest takes out and returns what has arrived of a message that was read in part.
func (in *inbox) consumeRest() []byte {
	p := in.unread()
	p = p[:min(len(p), in.passing)]
	in.next += len(p)
	in.passing -= len(p)
	return p
}

// skip takes out whole messages of that size.
func (in *inbox) skip(size int) { in.next += size }

// rewind makes everything unread that was read since the last forget.
func (in *inbox) rewind() { in.next = in.kept }

// forget lets go of what has been read.
func (in *inbox) forget() {
	in.kept = in.next
	switch s, rest := in.store, len(in.unread()); {
	case rest == 0:
		in.dropStore()
	case rest <= in.next && !s.lent:
		s.bytes = s.bytes[:copy(s.bytes, in.unread())]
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
