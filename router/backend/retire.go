package backend

import "math"

// RetireLongestIdle closes the connection that has been idle longest, and reports
// whether there was one.
func (p *Pool[S, W]) RetireLongestIdle() bool {
	p.lock()
	defer p.unlock()
	if len(p.idle) == 0 {
		return false
	}
	p.retireIdleLocked(p.idle[0].since+1, math.MinInt64)
	return true
}
