package catalog

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

const (
	lookupTimeout = 2 * time.Second
	failFast      = 500 * time.Millisecond // no look-up is tried for this long after a failure
	idleTimeout   = time.Minute
	maxEntries    = 20_000
	refreshBatch  = 200 // names; those who wait to learn are served between batches
	refreshShare  = 10  // refreshing may take one part in this many of the time
)

// Run owns the connection, and does all look-ups until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	defer c.stop()
	timer := time.NewTimer(idleTimeout)
	defer timer.Stop()
	var nextRefresh time.Duration
	for active := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
			active = true
		case <-timer.C:
		}
		c.serve(ctx)
		if now := pipeline.Now(); active && now >= nextRefresh {
			active = c.refreshUsed(ctx)
			nextRefresh = now + time.Duration(c.period.Load())
		}
		idle := time.Since(c.source.lastUsed)
		if idle >= idleTimeout {
			c.source.close()
		}
		switch {
		case active:
			timer.Reset(nextRefresh - pipeline.Now())
		case c.source.conn != nil:
			timer.Reset(idleTimeout - idle)
		}
	}
}

func (c *Catalog) stop() {
	c.source.close()
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	for _, l := range c.take() {
		l.done()
	}
}

func (c *Catalog) take() (learners []learner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	learners, c.learners = c.learners, nil
	return learners
}

// serve answers all who wait, with one look-up. It reports whether it disconnected.
func (c *Catalog) serve(ctx context.Context) bool {
	learners, disconnect := c.take(), c.disconnect.Swap(false)
	wanted, at := map[key]bool{}, c.standard()
	at.oldest = pipeline.Now() - time.Duration(c.period.Load()) // so that nothing expires before the caller judges
	for k, s := range keysOf(learners) {
		if e := c.entry(k); e == nil || !at.accepts(e, k, s) {
			wanted[k] = true
		}
	}
	if len(wanted) > 0 {
		c.makeRoom(len(wanted), learners)
		c.update(ctx, slices.Collect(maps.Keys(wanted)))
	}
	for _, l := range learners {
		l.done()
	}
	if !disconnect {
		return false
	}
	c.source.close()
	c.each(func(_ key, e *entry) { e.used.Store(false) })
	return true
}

// refreshUsed looks up again what was used, and reports whether there was any.
func (c *Catalog) refreshUsed(ctx context.Context) (active bool) {
	var due []key
	recent := pipeline.Now() - c.refresh/2
	c.each(func(k key, e *entry) {
		if !e.used.Load() {
			return
		}
		if active = true; e.begun < recent {
			e.used.Store(false)
			due = append(due, k)
		}
	})
	var spent time.Duration
	for batch := range slices.Chunk(due, refreshBatch) {
		begun := pipeline.Now()
		if !c.update(ctx, batch) {
			return active
		}
		spent += pipeline.Now() - begun
		if c.serve(ctx) {
			return active
		}
	}
	if len(due) > 0 {
		c.period.Store(int64(max(c.refresh, spent*refreshShare)))
	}
	return active
}

// update looks the keys up, and reports whether it could.
func (c *Catalog) update(ctx context.Context, keys []key) bool {
	generation, begun := c.generation.Load(), pipeline.Now()
	if c.failedAt != 0 && begun < c.failedAt+failFast {
		return false
	}
	g, err := c.source.lookUp(ctx, keys)
	defer c.updates.Add(1)
	if err != nil {
		if c.failedAt == 0 && ctx.Err() == nil {
			c.logger.Warn("cannot read the catalog: statements with new names go to the primary", "error", err)
		}
		c.failedAt = pipeline.Now()
		// Long enough for the next attempt to fail as well.
		c.excused.Store(int64(c.failedAt+failFast+lookupTimeout) + 2*c.period.Load())
		return false
	}
	if c.failedAt != 0 {
		c.logger.Info("the catalog can be read again")
	}
	for _, k := range keys {
		e := &entry{Verdict: g.verdict(k), absent: g[k].absent, generation: generation, begun: begun}
		if _, had := c.entries[k.kind].Swap(k.name, e); !had {
			c.size++
		}
	}
	c.failedAt = 0
	c.excused.Store(0)
	return true
}

// makeRoom forgets a quarter of a full cache, the least recently looked up
// first, but nothing that is about to be judged.
func (c *Catalog) makeRoom(more int, learners []learner) {
	if c.size+more <= maxEntries {
		return
	}
	begun := make(map[key]time.Duration, c.size)
	c.each(func(k key, e *entry) { begun[k] = e.begun })
	for k := range keysOf(learners) {
		delete(begun, k)
	}
	for _, k := range slices.SortedFunc(maps.Keys(begun), func(a, b key) int { return cmp.Compare(begun[a], begun[b]) }) {
		if c.size+more <= maxEntries*3/4 {
			return
		}
		c.entries[k.kind].Delete(k.name)
		c.size--
	}
}

// keysOf yields each name that the learners ask about, with its statement.
func keysOf(learners []learner) iter.Seq2[key, *classify.Statement] {
	return func(yield func(key, *classify.Statement) bool) {
		for _, l := range learners {
			for _, s := range l.statements {
				names := namesOf(s)
				for kind := range kinds {
					for _, name := range names[kind] {
						if !yield(key{kind, name}, s) {
							return
						}
					}
				}
			}
		}
	}
}

func (c *Catalog) each(visit func(key, *entry)) {
	for kind := range kinds {
		for name, value := range c.entries[kind].Range {
			k := key{kind: kind}
			k.name, _ = name.(string)
			e, _ := value.(*entry)
			visit(k, e)
		}
	}
}
