package backend

import "time"

const (
	minLanes   = 2 // so that the server works on one batch while we deal out another
	laneWindow = 100 * time.Millisecond
	// laneGain is how much faster more lanes must be, to tell that from noise.
	laneGain = 1.2
	// The windows between a failed trial and the next double from one to the other.
	minLaneRest, maxLaneRest = 2, 32
)

// lanes finds out how many batches to run at once. More than the server has
// free cores only make each batch slower: on two cores, 2 per replica served
// twice the reads that 20 did. We cannot know that number, so we try more and
// fewer in turn, and keep the fewer unless more are clearly faster.
type lanes struct {
	limit int

	began time.Duration // the present window
	reads int

	before     int     // the limit before the present trial; 0 outside one
	rateBefore float64 // reads per second
	down       bool    // the direction of the present or next trial
	rest       int     // windows left until that
	lastRest   int
}

func fewer(limit int) int { return max(limit*2/3, minLanes) }

// count takes a batch that has ended, and was slow if it came close to a stall.
// most bounds the limit.
func (l *lanes) count(reads int, slow bool, most int, now time.Duration) {
	l.reads += reads
	if slow {
		l.limit, l.before, l.rest = fewer(l.limit), 0, max(l.rest, minLaneRest)
	}
	elapsed := now - l.began
	if elapsed < laneWindow {
		return
	}
	rate := float64(l.reads) / elapsed.Seconds()
	l.began, l.reads = now, 0
	switch {
	case elapsed > 2*laneWindow: // batches were rare, which says nothing of the server
		l.before = 0
		return
	case l.before == 0 && l.rest > 0:
		l.rest--
		return
	case l.before == 0:
	case l.down && rate*laneGain < l.rateBefore, !l.down && rate < l.rateBefore*laneGain:
		l.limit = l.before
		l.turn()
		return
	default:
		l.lastRest = 0
	}
	next := min(l.limit*3/2, max(most, minLanes))
	if l.down {
		next = fewer(l.limit)
	}
	if next == l.limit {
		l.turn()
		return
	}
	l.before, l.rateBefore, l.limit = l.limit, rate, next
}

func (l *lanes) turn() {
	l.lastRest = min(max(2*l.lastRest, minLaneRest), maxLaneRest)
	l.before, l.rest, l.down = 0, l.lastRest, !l.down
}
