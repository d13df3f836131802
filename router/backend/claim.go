package backend

import "slices"

// Margin is how many connections outside the pools may exceed a node's limit, so
// that logins and look-ups go on while transactions hold all of it. One of them
// may be a lasting one.
const Margin = 3

// A Claim is the place of one connection that belongs to no pool. Claims go ahead
// of the pools' queues, but take no more than half of the limit from them.
type Claim struct {
	// Lasting means that the connection may stay open for as long as clients do.
	Lasting bool
	// Granted is closed when the connection may be opened.
	Granted chan struct{}
}

// claims are those of one node.
type claims struct {
	waiting        []*Claim // in order of arrival
	brief, lasting []*Claim // granted
}

func (cs *claims) granted() int { return len(cs.brief) + len(cs.lasting) }

func (cs *claims) lastingWanted() int {
	count := len(cs.lasting)
	for _, c := range cs.waiting {
		if c.Lasting {
			count++
		}
	}
	return count
}

// Claim asks for a place, which the caller must Release whether or not it was
// granted. It returns nil if lasting connections have all the places that they may.
func (n *Node[S, W]) Claim(lasting bool) *Claim {
	n.mu.Lock()
	defer n.mu.Unlock()
	if lasting && n.claims.lastingWanted() > n.limit/2 {
		return nil
	}
	c := &Claim{Lasting: lasting, Granted: make(chan struct{})}
	n.claims.waiting = append(n.claims.waiting, c)
	n.balanceLocked()
	return c
}

// Release gives up a claim. Doing so twice is harmless.
func (n *Node[S, W]) Release(c *Claim) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, list := range []*[]*Claim{&n.claims.waiting, &n.claims.brief, &n.claims.lasting} {
		*list = slices.DeleteFunc(*list, func(other *Claim) bool { return other == c })
	}
	n.balanceLocked()
}

// Crowded reports whether a connection outside the pools should give up its place
// as soon as it is idle: none is free, or someone waits for one.
func (n *Node[S, W]) Crowded() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	granted := n.claims.granted()
	return len(n.claims.waiting) > 0 || n.open+granted >= n.limit || granted > n.limit/2
}

// roomLocked is how much of the limit the claims leave to the pools.
func (n *Node[S, W]) roomLocked() int {
	return n.limit - min(n.claims.granted()+len(n.claims.waiting), n.limit/2)
}

// grantLocked grants the waiting claims that fit, the oldest first.
func (n *Node[S, W]) grantLocked() {
	cs := &n.claims
	cs.waiting = slices.DeleteFunc(cs.waiting, func(c *Claim) bool {
		if !n.fitsLocked(c) {
			return false
		}
		if c.Lasting {
			cs.lasting = append(cs.lasting, c)
		} else {
			cs.brief = append(cs.brief, c)
		}
		close(c.Granted)
		return true
	})
}

func (n *Node[S, W]) fitsLocked(c *Claim) bool {
	cs, pooled := &n.claims, n.open-min(n.spares, 1)
	fits := cs.granted() < n.limit/2+Margin && pooled+cs.granted() < n.limit+Margin
	if c.Lasting {
		return fits && pooled+len(cs.lasting) <= n.limit
	}
	return fits || len(cs.brief) < Margin-1 // also after the limit has been lowered
}
