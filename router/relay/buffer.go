package relay

import (
	"sync"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// A buffer holds pooled storage only while it has content, so that an idle
// client has none.
type buffer struct{ pooled *[]byte }

func (b *buffer) bytes() []byte {
	if b.pooled == nil {
		return nil
	}
	return *b.pooled
}

// open returns the buffer's content for appending.
func (b *buffer) open() *[]byte {
	if b.pooled == nil {
		b.pooled, _ = buffers.Get().(*[]byte)
	}
	return b.pooled
}

func (b *buffer) add(p []byte) {
	content := b.open()
	*content = append(*content, p...)
}

// cut takes back the last n bytes.
func (b *buffer) cut(n int) { *b.pooled = (*b.pooled)[:len(*b.pooled)-n] }

func (b *buffer) addReady(status byte) {
	content := b.open()
	*content = append(wire.AppendHeader(*content, wire.ReadyForQuery, wire.HeaderSize+1), status)
}

// keep takes back all but the first n bytes.
func (b *buffer) keep(n int) {
	if n == 0 {
		b.clear()
	} else {
		*b.pooled = (*b.pooled)[:n]
	}
}

// drop takes out the first n bytes.
func (b *buffer) drop(n int) { b.keep(copy(*b.pooled, (*b.pooled)[n:])) }

// clear empties the buffer.
func (b *buffer) clear() {
	if b.pooled != nil {
		*b.pooled = pipeline.Reuse(*b.pooled)
		buffers.Put(b.pooled)
		b.pooled = nil
	}
}
