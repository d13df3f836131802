package catalog

import (
	"sync"
	"time"

	"pgtandem/router/classify"
)

// patience is how long statements wait for one look-up. When it has passed, they
// and all that follow go on unproved, until that look-up has ended.
const patience = 2 * time.Second

// manyObjects take longer to read than statements should wait, as the partitions of a
// large table do. The statements go on unproved at once.
const manyObjects = 200

// A Question is a statement whose names have to be looked up.
type Question struct {
	Scope     Scope
	Statement *classify.Statement
	Layouts   *LayoutRequest // takes the place of Statement, unless nil
	Rights    *RightsRequest // likewise
}

// learners are the callers of Learn who have yet to be answered.
type learners struct {
	mu        sync.Mutex
	questions []Question // that no look-up has taken yet
	waiting   []func()   // for those
	served    []func()   // for the look-up that is running
	overdue   bool       // that look-up has used up the patience, or Run has ended
}

// Learn looks up the names in statements, and reports whether to wait for that. If
// so, it calls done once from another goroutine, also after a failure, after a
// timeout and when Run ends. It never blocks, and nor may done.
func (c *Catalog) Learn(questions []Question, done func()) (wait bool) {
	l := &c.learners
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.overdue {
		return false
	}
	l.questions, l.waiting = append(l.questions, questions...), append(l.waiting, done)
	c.signal()
	return true
}

// begin takes the questions for a look-up, and reports whether anyone waits for it.
func (l *learners) begin() (questions []Question, awaited bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	questions, l.served = l.questions, l.waiting
	l.questions, l.waiting = nil, nil
	return questions, len(l.served) > 0
}

// giveUp answers everyone, and lets nobody wait until end.
func (l *learners) giveUp() {
	l.mu.Lock()
	all := append(l.served, l.waiting...) //nolint:gocritic // l.served is dropped
	l.served, l.waiting, l.overdue = nil, nil, true
	l.mu.Unlock()
	for _, done := range all {
		done()
	}
}

// end answers those whose look-up has ended.
func (l *learners) end() {
	l.mu.Lock()
	served := l.served
	l.served, l.overdue = nil, false
	l.mu.Unlock()
	for _, done := range served {
		done()
	}
}
