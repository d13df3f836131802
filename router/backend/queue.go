package backend

import "slices"

// A queue is waiters in order of arrival. Those that gave up stay until they
// reach the head or are purged.
type queue[W Waiter] struct {
	items []W
	head  int
}

func (q *queue[W]) len() int { return len(q.items) - q.head }

func (q *queue[W]) push(w W) {
	if q.head > 0 && q.head >= q.len() {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	q.items = append(q.items, w)
}

// first returns the oldest live waiter.
func (q *queue[W]) first() (w W, ok bool) {
	for ; q.len() > 0; q.drop() {
		if w = q.items[q.head]; w.Live() {
			return w, true
		}
	}
	return w, false
}

func (q *queue[W]) pop() (w W, ok bool) {
	if w, ok = q.first(); ok {
		q.drop()
	}
	return w, ok
}

func (q *queue[W]) drop() {
	var none W
	q.items[q.head] = none
	q.head++
}

// take passes over at most size waiters, and keeps those in their order.
func (q *queue[W]) take(batch []W, size int, accept func(W) bool) []W {
	items := q.items[q.head:]
	seen, passed := 0, 0
	for ; seen < len(items) && len(batch) < size && passed < size; seen++ {
		switch w := items[seen]; {
		case !w.Live():
		case accept(w):
			batch = append(batch, w)
		default:
			items[passed] = w
			passed++
		}
	}
	copy(items[seen-passed:], items[:passed])
	clear(items[:seen-passed])
	q.head += seen - passed
	return batch
}

func (q *queue[W]) purge() {
	live := slices.DeleteFunc(q.items[q.head:], func(w W) bool { return !w.Live() })
	q.items = q.items[:q.head+len(live)]
}

func (q *queue[W]) drain() []W {
	all := q.items[q.head:]
	*q = queue[W]{}
	return all
}
