package topology

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// lsn is a position in the write-ahead log. Zero means unknown.
type lsn uint64

// geometry is how a cluster lays out its WAL, in bytes.
type geometry struct{ align, page, segment lsn }

// recordEnd turns an insert position into the end of the last record. When
// that record fills its page, the insert position lies behind the next page's
// header, where replay does not get until something more is written.
func (g geometry) recordEnd(insert lsn) lsn {
	aligned := func(n lsn) lsn { return (n + g.align - 1) / g.align * g.align }
	short := aligned(20)
	long := aligned(short + 16)
	switch {
	case insert%g.segment == long:
		return insert - long
	case insert%g.page == short:
		return insert - short
	}
	return insert
}

// A sample is a position of the primary.
type sample struct {
	pos  lsn
	at   time.Time
	mark Mark // what a replica that has replayed to pos is fresh for
}

// samples rise strictly in position.
type samples []sample

const maxSamples = 1024

// add appends s in place of the samples that are not below it. When full it
// thins out the older half, which loses precision only.
func (ss samples) add(s sample) samples {
	i, _ := slices.BinarySearchFunc(ss, s.pos, func(s sample, pos lsn) int { return cmp.Compare(s.pos, pos) })
	if i < len(ss) && ss[i].pos == s.pos {
		s.at = ss[i].at
	}
	ss = ss[:i]
	if len(ss) == maxSamples {
		for j := range maxSamples / 4 {
			ss[j] = ss[2*j]
		}
		ss = slices.Delete(ss, maxSamples/4, maxSamples/2)
	}
	return append(ss, s)
}

// reached returns how many samples lie at or below pos.
func (ss samples) reached(pos lsn) int {
	return sort.Search(len(ss), func(i int) bool { return ss[i].pos > pos })
}

// behind returns for how long, at the time at, the primary had been known to
// be past pos.
func (ss samples) behind(pos lsn, at time.Time) time.Duration {
	if i := ss.reached(pos); i < len(ss) {
		return max(0, at.Sub(ss[i].at))
	}
	return 0
}

func (ss samples) last() sample {
	if len(ss) == 0 {
		return sample{}
	}
	return ss[len(ss)-1]
}

const (
	lagResolution = 50 * time.Millisecond
	// nudgeAfter is the default wal_writer_delay: what has not been flushed by
	// then is probably waiting for a commit.
	nudgeAfter = 200 * time.Millisecond
	nudgeGap   = 500 * time.Millisecond
)

// A trail is what one primary has reported on one timeline.
type trail struct {
	node     int
	timeline uint32

	marks   samples // for freshness
	flushes samples // for lag
	stamp   stamp   // of the latest sample
	at      time.Time
	flush   lsn

	// floor is the insert position that covers every tick which the flush
	// position may miss; asyncEnd covers the asynchronous writes among them.
	floor, asyncEnd lsn

	// stuck is a position that replicas cannot replay to, because the primary
	// has not flushed it, or zero. With torn, the flushed WAL may end inside a
	// record, which makes even replicas that have all of it look behind.
	stuck      lsn
	stuckSince time.Time
	torn       bool
	nudgedAt   time.Time
}

// record adds a reading of the primary. With anew, the primary may have
// restarted or taken writes that were not counted.
func (t *trail) record(r *reading, anew bool) {
	if r.stamp.asyncWrites != t.stamp.asyncWrites || t.asyncEnd > r.insert {
		t.asyncEnd = r.insert
		t.floor = r.insert
	}
	if anew || r.stamp.globalReads != t.stamp.globalReads {
		t.floor = r.insert
	}
	if anew || r.stamp.mark > t.stamp.mark {
		t.marks = t.marks.add(sample{max(r.flush, t.floor), r.ended, r.stamp.mark})
	}
	if last := t.flushes.last(); r.flush > last.pos && r.ended.Sub(last.at) >= lagResolution {
		t.flushes = t.flushes.add(sample{pos: r.flush, at: r.ended})
	}
	t.stamp, t.at, t.flush = r.stamp, r.ended, r.flush

	t.torn = r.flush%r.geometry.page == 0 && r.insert > r.flush
	switch {
	case !t.torn && t.floor <= r.flush:
		t.stuck = 0
	case t.stuck <= r.flush || anew:
		t.stuck, t.stuckSince = max(t.floor, r.flush+1), r.ended
	}
}

// needsNudge reports whether the primary should be made to flush.
func (t *trail) needsNudge(now time.Time, wanted bool) bool {
	return t.stuck != 0 && (wanted || t.torn) &&
		now.Sub(t.stuckSince) >= nudgeAfter && now.Sub(t.nudgedAt) >= nudgeGap
}
