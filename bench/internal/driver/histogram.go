package driver

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// precision is the number of bits kept after a duration's first, for an error
// below 0.4%.
const precision = 7

// Histogram counts latencies. It is safe for concurrent use.
type Histogram struct {
	buckets [64 << precision]atomic.Int64
}

// Add counts a latency, which is not negative.
func (h *Histogram) Add(d time.Duration) {
	shift := max(0, bits.Len64(uint64(d))-precision-1)
	h.buckets[shift<<precision+int(d>>shift)].Add(1)
}

// Count returns the number of latencies.
func (h *Histogram) Count() int {
	var n int64
	for i := range h.buckets {
		n += h.buckets[i].Load()
	}
	return int(n)
}

// Quantile returns the latency that a share q of all do not exceed.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := int64(math.Ceil(q * float64(h.Count())))
	for i := range h.buckets {
		rank -= h.buckets[i].Load()
		if rank <= 0 {
			shift := max(0, i>>precision-1)
			return time.Duration(i-shift<<precision)<<shift + 1<<shift/2
		}
	}
	return 0
}
