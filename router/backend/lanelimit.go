package backend

import (
	"math"
	"time"
)

const (
	minLanes = 2 // so that the server works on one batch while we deal out another
	// laneSpacing is how often a lane should come free, however far away the server is.
	laneSpacing = 150 * time.Microsecond
	laneWindow  = 100 * time.Millisecond
	// laneGain is how much better more lanes must score, to tell that from noise.
	laneGain = 1.3
	// The windows between a failed trial and the next double from one to the other.
	minLaneRest, maxLaneRest = 2, 32
)

// A laneLimit finds out how many batches to run at once. More than the server has free
// cores only make each batch slower: on two cores, 2 per replica served twice the reads
// that 20 did. We cannot know that number, so we try more and fewer in turn, and keep the
// fewer unless more are clearly better.
type laneLimit struct {
	limit     int // unless that is below least
	roundTrip time.Duration

	began time.Duration // the present window
	reads int
	took  time.Duration // all of them together, from their arrival

	before      int // the limit before the present trial; 0 outside one
	scoreBefore float64
	down        bool // the direction of the present or next trial
	rest        int  // windows left until that
	lastRest    int
}

func (l *laneLimit) least() int { return max(minLanes, int(l.roundTrip/laneSpacing)) }

func (l *laneLimit) get() int { return max(l.limit, l.least()) }

func (l *laneLimit) fewer() int { return max(l.get()*2/3, l.least()) }

func (l *laneLimit) lower() { l.limit, l.before, l.rest = l.fewer(), 0, max(l.rest, minLaneRest) }

// count takes reads that have been answered, and the time that they took in all. most
// bounds the limit.
func (l *laneLimit) count(reads int, took time.Duration, most int, now time.Duration) {
	l.reads, l.took = l.reads+reads, l.took+took
	elapsed := now - l.began
	if elapsed < laneWindow {
		return
	}
	// Clients that are kept waiting send less, unless they have a pace of their own. Then
	// only the latency shows it.
	score := float64(l.reads) / elapsed.Seconds() / math.Sqrt(max(l.took, 1).Seconds()/float64(l.reads))
	l.began, l.reads, l.took = now, 0, 0
	switch {
	case elapsed > 2*laneWindow: // reads were rare, which says nothing of the server
		l.before = 0
		return
	case l.before == 0 && l.rest > 0:
		l.rest--
		return
	case l.before == 0:
	case l.down && score*laneGain < l.scoreBefore, !l.down && score < l.scoreBefore*laneGain:
		l.limit = l.before
		l.turn()
		return
	default:
		l.lastRest = 0
	}
	next := min(l.get()*3/2, max(most, l.least()))
	if l.down {
		next = l.fewer()
	}
	if next == l.get() {
		l.turn()
		return
	}
	l.before, l.scoreBefore, l.limit = l.get(), score, next
}

func (l *laneLimit) turn() {
	l.lastRest = min(max(2*l.lastRest, minLaneRest), maxLaneRest)
	l.before, l.rest, l.down = 0, l.lastRest, !l.down
}
