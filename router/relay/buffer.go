package relay

import (
	"sync"

	"pgtandem/pipeline"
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

// clear empties the buffer.
func (b *buffer) clear() {
	if b.pooled != nil {
		*b.pooled = pipeline.Reuse(*b.pooled)
		buffers.Put(b.pooled)
		b.pooled = nil
	}
}
