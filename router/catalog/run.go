package catalog

import (
	"context"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

const (
	lookUpTimeout = 15 * time.Second
	failFast      = 500 * time.Millisecond // no look-up is tried for this long after a failure
	idleTimeout   = 5 * time.Second        // of the connection
)

// progress is Run's own part of a Catalog.
type progress struct {
	scannedAt  time.Duration // when the last scan began
	failedAt   time.Duration // 0 after a success
	evicted    bool          // verdicts have been dropped for room since that scan
	entryBytes int
	accounted  int64 // in the Memory
}

// Run owns the connection, and does all look-ups until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	c.o.Memory.catalogs.Add(1)
	defer func() {
		c.closeConnection()
		c.learners.giveUp()
		c.o.Memory.catalogs.Add(-1)
		c.o.Memory.bytes.Add(-c.accounted)
	}()
	timer := time.NewTimer(idleTimeout)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-timer.C:
		}
		disconnect := c.disconnect.Swap(false)
		questions, awaited := c.learners.begin()
		wantsScan := c.used.Load() && c.scanDue() && !disconnect
		if awaited || len(questions) > 0 || wantsScan {
			c.serve(ctx, questions)
		}
		if disconnect {
			c.used.Store(false)
		}
		if disconnect || pipeline.Now()-c.lastUsed >= idleTimeout || c.o.Crowded != nil && c.o.Crowded() {
			c.closeConnection()
		}
		switch now := pipeline.Now(); {
		case c.used.Load():
			timer.Reset(min(max(c.scannedAt+c.period(), c.failedAt+failFast)-now, crowdCheck))
		case c.conn != nil:
			timer.Reset(crowdCheck)
		}
	}
}

// crowdCheck is how often an idle connection asks whether its place is needed.
const crowdCheck = 250 * time.Millisecond

func (c *Catalog) period() time.Duration {
	return max(c.o.Refresh, time.Duration(c.fingerprint.rows)*timePerRow)
}

func (c *Catalog) scanDue() bool { return c.scannedAt == 0 || pipeline.Now() >= c.scannedAt+c.period() }

// serve brings the facts up to date, looks up the questions, and answers those who wait.
func (c *Catalog) serve(ctx context.Context, questions []Question) {
	defer c.learners.end()
	if c.failedAt != 0 && pipeline.Now() < c.failedAt+failFast {
		return
	}
	gaveUp := make(chan struct{})
	overdue := time.AfterFunc(patience, func() {
		defer close(gaveUp)
		c.setFailing(true)
		c.learners.giveUp()
	})
	err := c.lookUpOnAnyConnection(ctx, questions)
	if !overdue.Stop() {
		<-gaveUp
	}
	c.setFailing(err != nil)
	switch {
	case err != nil && c.failedAt == 0 && ctx.Err() == nil:
		c.o.Logger.Warn("cannot read the catalog: statements with new names go to the primary, and every turn is checked afterwards", "error", err)
	case err == nil && c.failedAt != 0:
		c.o.Logger.Info("the catalog can be read again")
	}
	c.failedAt = 0
	if err != nil {
		c.failedAt = pipeline.Now()
	}
}

func (c *Catalog) setFailing(failing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = failing
	c.version.Add(1)
}

func (c *Catalog) lookUpOnAnyConnection(ctx context.Context, questions []Question) error {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if c.onStandby() && pipeline.Now()-c.opened > c.o.Refresh {
		c.closeConnection() // a replica's catalog may lag, so we keep asking for the primary
	}
	for {
		reused := c.conn != nil
		err := c.lookUp(ctx, questions)
		if err == nil {
			return nil
		}
		c.closeConnection()
		if !reused || ctx.Err() != nil { // or else it may have died while it was idle
			return err
		}
	}
}

func (c *Catalog) lookUp(ctx context.Context, questions []Question) error {
	c.limitMemory()
	for _, q := range questions {
		var err error
		if q.Layouts != nil {
			err = c.readLayouts(ctx, q.Scope, q.Layouts)
		} else if q.Rights != nil {
			err = c.readRights(ctx, q.Rights)
		}
		if err != nil {
			return err
		}
	}
	questions = slices.DeleteFunc(slices.Clone(questions), func(q Question) bool { return q.Statement == nil })
	scan := c.scanDue()
	if slices.ContainsFunc(questions, func(q Question) bool { return q.Statement.DDL }) {
		found, err := c.lookUpEventTriggers(ctx)
		if err != nil {
			return err
		}
		scan = scan || found
	}
	// A migration need not wait for a scan at each step.
	questions = slices.DeleteFunc(questions, func(q Question) bool { return q.Statement.DDL && !hasNames(q.Statement) })
	if !scan && len(questions) == 0 {
		return nil
	}
	if err := c.catchUp(ctx, scan || c.fingerprint.rows <= fewRows); err != nil {
		return err
	}
	return c.answer(ctx, questions)
}

// lookUpEventTriggers runs before a client's DDL. An event trigger may just have been created
// without passing through this process, and may change the client's session. After a burst
// of DDL, as in a long migration, Judge asks for this only once in each gap.
func (c *Catalog) lookUpEventTriggers(ctx context.Context) (found bool, err error) {
	const gap, burst = 50 * time.Millisecond, 20
	if found, err = c.hasEventTriggers(ctx); err != nil {
		return false, err
	}
	c.ddlAsksAt.Store(int64(max(time.Duration(c.ddlAsksAt.Load()), pipeline.Now()-burst*gap) + gap))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.general.eventTriggers = c.general.eventTriggers || found // a scan finds out that they have gone
	return found, nil
}

// answer makes an entry for each name in the questions.
func (c *Catalog) answer(ctx context.Context, questions []Question) error {
	found := map[Scope]map[nameKey]*entry{}
	for _, q := range questions {
		c.general.eachName(&q.Statement.Names, func(k nameKey, _ bool) {
			if c.entries[q.Scope][k] == nil {
				put(found, q.Scope, k, nil)
			}
		})
	}
	err := c.complete(ctx, func(wanted wanted) {
		for scope, entries := range found {
			for k := range entries {
				entries[k] = c.walkFrom(scope, &c.general, wanted, func(w *walk) { w.absent = !w.name(k, step{}) })
			}
		}
		if len(wanted.objects) > manyObjects {
			c.learners.giveUp()
		}
	})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for scope, entries := range found {
		if c.entries[scope] == nil {
			c.entryBytes += scope.size()
		}
		for k, e := range entries {
			put(c.entries, scope, k, e)
			c.entryBytes += e.size(k)
		}
	}
	return nil
}

func put(entries map[Scope]map[nameKey]*entry, scope Scope, k nameKey, e *entry) {
	if entries[scope] == nil {
		entries[scope] = map[nameKey]*entry{}
	}
	entries[scope][k] = e
}

func hasNames(s *classify.Statement) bool {
	return len(s.Names.Reads)+len(s.Names.Writes)+len(s.Names.Functions) > 0
}
