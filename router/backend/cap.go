package backend

// A Cap limits the connections of all the pools on a node that have a Cap of its name in the same
// place of their Limits. Unlike the node's limit, it leaves no room for a spare connection.
type Cap struct {
	Name string
	Size int // 0 means no limit
}

// capUse is how the pools under one cap use it.
type capUse[S Server, W Waiter] struct {
	open, yielding int
	neediest       *Pool[S, W] // of those that would open a connection without the cap, or nil
	longestIdle    *Pool[S, W] // which has the connection that has been idle longest, or nil
}

func (p *Pool[S, W]) cappedLocked() bool {
	return p.limits.Caps[0].Size > 0 || p.limits.Caps[1].Size > 0
}

// capsLocked yields the size and the use of each cap that p is under.
func (p *Pool[S, W]) capsLocked(yield func(size int, use capUse[S, W]) bool) {
	for i, c := range p.limits.Caps {
		if c.Size == 0 {
			continue
		}
		var use capUse[S, W]
		for _, other := range p.node.pools {
			if other.limits.Caps[i].Name == c.Name {
				use.add(other)
			}
		}
		if !yield(c.Size, use) {
			return
		}
	}
}

func (u *capUse[S, W]) add(p *Pool[S, W]) {
	needs := p.needsLocked()
	u.open, u.yielding = u.open+p.open, u.yielding+len(p.yielded)
	if p.hasSpare {
		u.open++
	}
	if needs > 0 && p.needierLocked(u.neediest) {
		u.neediest = p
	}
	if p.idleLongerLocked(u.longestIdle) {
		u.longestIdle = p
	}
}

// withinCapsLocked returns how many of so many more connections the caps allow p.
func (p *Pool[S, W]) withinCapsLocked(more int) int {
	if more > 0 {
		for size, use := range p.capsLocked {
			more = min(more, max(0, size-use.open))
		}
	}
	return more
}

// makeRoomUnderCapsLocked closes an idle connection under a cap that is exceeded, or that keeps p from
// opening one. It reports whether it has.
func (p *Pool[S, W]) makeRoomUnderCapsLocked() (closed bool) {
	needs := p.needsLocked()
	for size, use := range p.capsLocked {
		if use.longestIdle != nil && use.open-use.yielding+min(needs, size) > size {
			use.longestIdle.yieldIdleLocked()
			return true
		}
	}
	return false
}

// owesUnderCapsLocked is Node.owesLocked for p's caps.
func (p *Pool[S, W]) owesUnderCapsLocked() bool {
	for size, use := range p.capsLocked {
		if use.open-use.yielding > size || use.open >= size && use.yielding == 0 && p.owesLocked(use.neediest) {
			return true
		}
	}
	return false
}
