package relay

import (
	"sync"

	"pgtandem/pipeline"
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// A buffer holds pooled storage only while it has content, so that an idle
// client has none.
type buffer struct {
	b      []byte
	pooled *[]byte
}

// grab makes the buffer ready for appending to b.
func (b *buffer) grab() {
	if b.pooled == nil {
		b.pooled = buffers.Get().(*[]byte)
		b.b = *b.pooled
	}
}

func (b *buffer) add(p []byte) {
	b.grab()
	b.b = append(b.b, p...)
}

func (b *buffer) release() {
	if b.pooled != nil {
		*b.pooled = pipeline.Reuse(b.b)
		buffers.Put(b.pooled)
		*b = buffer{}
	}
}

// An inbox is what a client has sent and we have not finished with.
type inbox struct {
	buffer
	kept int // start of what may have to be sent again
	next int // start of what has not been sent
}

func (in *inbox) unread() []byte { return in.b[in.next:] }

func (in *inbox) skip(n int) { in.next += n }

// rewind makes everything since the last forget unread.
func (in *inbox) rewind() { in.next = in.kept }

// forget lets go of what has been read.
func (in *inbox) forget() {
	in.kept = in.next
	switch rest := len(in.b) - in.next; {
	case rest == 0:
		in.release()
	case rest <= in.next:
		in.b = in.b[:copy(in.b, in.unread())]
	default:
		return
	}
	in.kept, in.next = 0, 0
}
