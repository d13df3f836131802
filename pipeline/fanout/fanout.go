// Package fanout keeps each notification once, however many listeners have yet to
// get it. A channel's notifications form a list, and a listener only has a position
// in the list of each channel on which it is behind.
package fanout

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
)

// A Notification counts against an account for as long as anyone holds it.
type Notification struct {
	Channel string
	PID     uint32

	message []byte
	serial  uint64
	next    *Notification // on the same channel
	holders atomic.Int32
	account *memory.Account
}

// New returns a notification that the caller holds. previous is the last one on
// its channel, or nil.
func New(n *pgproto3.NotificationResponse, previous *Notification, account *memory.Account) *Notification {
	made := &Notification{Channel: n.Channel, PID: n.PID, message: wire.Append(nil, n), serial: pipeline.NextID(), account: account}
	made.holders.Store(1)
	account.Add(made.size())
	if previous != nil {
		previous.next = made
	}
	return made
}

func (n *Notification) size() int { return int(unsafe.Sizeof(*n)) + len(n.Channel) + cap(n.message) }

// Release ends one hold.
func (n *Notification) Release() {
	if n.holders.Add(-1) == 0 {
		n.account.Add(-n.size())
		n.message = nil
	}
}

// A Queue is what one listener has yet to get. Its zero value is empty.
type Queue struct {
	byChannel map[string]*position
	heap      []*position       // by serial
	senders   map[uint64]uint32 // by serial, where the listener is to see another PID
	bytes     int
}

type position struct {
	first  *Notification // nil once count is 0
	serial uint64        // of first
	count  int
}

// Size returns the bytes that the listener has yet to get.
func (q *Queue) Size() int { return q.bytes }

// Has reports whether anything is queued on the channel.
func (q *Queue) Has(channel string) bool { return q.byChannel[channel] != nil }

// Add queues n, to be shown as sent by pid. While anything is queued on a channel,
// each of its notifications must be added, in order.
func (q *Queue) Add(n *Notification, pid uint32) {
	n.holders.Add(1)
	p := q.byChannel[n.Channel]
	if p == nil {
		if q.byChannel == nil {
			q.byChannel, q.senders = map[string]*position{}, map[uint64]uint32{}
		}
		p = &position{first: n, serial: n.serial}
		q.byChannel[n.Channel] = p
		q.heap = append(q.heap, p) // the newest belongs at the end
	}
	p.count++
	q.bytes += len(n.message)
	if pid != n.PID {
		q.senders[n.serial] = pid
	}
}

// Drop forgets what is queued on a channel.
func (q *Queue) Drop(channel string) {
	for p := q.byChannel[channel]; p != nil && p.count > 0; {
		q.pass(p)
	}
	q.shrink()
}

// Take appends the oldest notifications to dst, until it has grown by limit bytes
// or none is left.
func (q *Queue) Take(dst []byte, limit int) []byte {
	for end := len(dst) + limit; q.bytes > 0 && len(dst) < end; q.siftDown() {
		p := q.heap[0]
		if p.count == 0 {
			last := len(q.heap) - 1
			q.heap[0], q.heap = q.heap[last], q.heap[:last]
			continue
		}
		body := len(dst) + wire.HeaderSize
		dst = append(dst, p.first.message...)
		if pid, ok := q.senders[p.serial]; ok {
			binary.BigEndian.PutUint32(dst[body:], pid)
		}
		q.pass(p)
		if p.count > 0 {
			p.serial = p.first.serial
		}
	}
	q.shrink()
	return dst
}

// pass moves p past its first notification. It leaves p.serial, and so the heap, alone.
func (q *Queue) pass(p *position) {
	n := p.first
	q.bytes -= len(n.message)
	delete(q.senders, n.serial)
	p.count--
	if p.count > 0 {
		p.first = n.next
	} else {
		p.first = nil
		delete(q.byChannel, n.Channel)
	}
	n.Release()
}

func (q *Queue) shrink() {
	if q.bytes == 0 {
		*q = Queue{}
	}
}

func (q *Queue) siftDown() {
	h := q.heap
	for parent, child := 0, 1; child < len(h); parent, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1].serial < h[child].serial {
			child++
		}
		if h[parent].serial < h[child].serial {
			return
		}
		h[parent], h[child] = h[child], h[parent]
	}
}
