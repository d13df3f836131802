package catalog

import (
	"sync/atomic"
	"unsafe"
)

// MaxMemory is how many bytes of facts the catalogs that share a Memory keep together.
const MaxMemory = 32 << 20

// A Memory counts the bytes of several catalogs. Its zero value is ready.
type Memory struct{ bytes, catalogs atomic.Int64 }

// mapOverhead is what a map spends on each element besides the key, roughly.
const mapOverhead = 40

func (e *entry) size(k nameKey) int {
	names := len(e.Effects.Settings) + len(e.Effects.Locals) + len(e.Effects.Sequences)
	causes := 0
	for _, c := range e.causes {
		causes += int(unsafe.Sizeof(c)) + len(c.Path)
	}
	return causes + mapOverhead + int(unsafe.Sizeof(k)+unsafe.Sizeof(*e)) + len(k.Schema) + len(k.Name.Name) + 2*len(e.buckets) + 16*names
}

// graphSize estimates the bytes that the graph holds, from the average of its elements.
func (g *graph) graphSize() int {
	const usualMeaning, usualObject = 150, 350
	return len(g.meanings)*usualMeaning + len(g.objects)*usualObject
}

// limitMemory updates the catalog's share of the Memory. If all together have too much,
// one that has more than its share gives some up: first its graph, which only makes
// new names quicker, and then half of its verdicts.
func (c *Catalog) limitMemory() {
	m := c.o.Memory
	over := func() bool {
		size := int64(c.entryBytes + c.graphSize())
		total := m.bytes.Add(size - c.accounted)
		c.accounted = size
		return total > MaxMemory && size > MaxMemory/max(m.catalogs.Load(), 1)
	}
	if over() {
		c.meanings, c.objects = map[meaningKey]*meaning{}, map[objectKey]*object{}
	}
	for over() {
		c.evicted = true
		drop := false
		c.forgetEntries(func(*entry) bool { // every other one
			drop = !drop
			return drop
		})
	}
}

func (s Scope) size() int {
	const smallestMap = 500
	return smallestMap + len(s.SearchPath) + len(s.Role)
}
