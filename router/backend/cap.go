package backend

// A Cap limits the connections of all the pools on a node that have a Cap of its name in the same
// place of their Limits. Unlike the node's limit, it leaves no room for a spare connection.
//
// A pool may be under two caps, which seldom have a free place at the same moment. So a pool that waits
// without any connection takes its places in a fixed order. A place under its user's cap is kept for it
// first, and only then do the other pools of its database owe it one.
type Cap struct {
	Name string
	Size int // 0 means no limit
}

// The places in Limits.Caps.
const (
	databaseCap = iota
	userCap
)

// unlimited is the room under a cap that has no size.
const unlimited = 1 << 30

// capUse is how a cap is used, as one pool sees it.
type capUse[S Server, W Waiter] struct {
	room        int         // places that the pool may take now; negative if too many are taken or kept
	yielding    int         // connections that are being closed
	exceeded    bool        // even without those
	longestIdle *Pool[S, W] // which has the connection that has been idle longest, or nil
}

func (p *Pool[S, W]) cappedLocked() bool {
	return p.limits.Caps[databaseCap].Size > 0 || p.limits.Caps[userCap].Size > 0
}

func (p *Pool[S, W]) sharesCapLocked(other *Pool[S, W], which int) bool {
	return other.limits.Caps[which].Name == p.limits.Caps[which].Name
}

// starvingLocked reports whether p has requests, and no connection for them.
func (p *Pool[S, W]) starvingLocked() bool { return p.shareLocked() == 0 && p.needsLocked() > 0 }

func (p *Pool[S, W]) capUseLocked(which int) (use capUse[S, W]) {
	size := p.limits.Caps[which].Size
	if size == 0 {
		use.room = unlimited
		return use
	}
	open, kept := 0, 0
	for _, other := range p.node.pools {
		if !p.sharesCapLocked(other, which) {
			continue
		}
		open, use.yielding = open+other.open, use.yielding+len(other.yielded)
		if other.hasSpare {
			open++
		}
		if which == userCap && other.starvingLocked() && other.needierLocked(p) {
			kept++
		}
		if other.idleLongerLocked(use.longestIdle) {
			use.longestIdle = other
		}
	}
	use.room, use.exceeded = size-open-kept, open-use.yielding > size
	return use
}

// withinCapsLocked returns how many of so many more connections the caps allow p.
func (p *Pool[S, W]) withinCapsLocked(more int) int {
	if more == 0 || !p.cappedLocked() {
		return more
	}
	return max(0, min(more, p.capUseLocked(databaseCap).room, p.capUseLocked(userCap).room))
}

// usableLocked returns how many places under one of its caps p could use, given its other cap.
func (p *Pool[S, W]) usableLocked(which int) int {
	needs := p.needsLocked()
	if needs == 0 {
		return 0
	}
	least := 0
	if which == userCap && p.starvingLocked() {
		least = 1
	}
	return max(least, min(needs, p.capUseLocked(userCap-which).room))
}

// makeRoomUnderCapsLocked closes an idle connection under a cap that is exceeded, or that keeps p from
// opening one. It reports whether it has.
func (p *Pool[S, W]) makeRoomUnderCapsLocked() (closed bool) {
	for which := range p.limits.Caps {
		use := p.capUseLocked(which)
		if use.longestIdle == nil {
			continue
		}
		if usable := p.usableLocked(which); use.exceeded || usable > 0 && usable > use.room+use.yielding {
			use.longestIdle.yieldIdleLocked()
			return true
		}
	}
	return false
}

// owesUnderCapsLocked is Node.owesLocked for p's caps.
func (p *Pool[S, W]) owesUnderCapsLocked() bool {
	for which, c := range p.limits.Caps {
		if c.Size == 0 {
			continue
		}
		own := p.capUseLocked(which)
		if own.exceeded {
			return true
		}
		if own.yielding > 0 {
			continue // one at a time
		}
		for _, needy := range p.node.pools {
			if p.sharesCapLocked(needy, which) && p.owesLocked(needy) && needy.usableLocked(which) > 0 && needy.capUseLocked(which).room <= 0 {
				return true
			}
		}
	}
	return false
}
