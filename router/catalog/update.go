package catalog

import (
	"context"

	"pgtandem/pipeline"
)

// This file drops the facts that DDL has made out of date. Only Run calls it.

// catchUp forgets what DDL has changed. Without scan, it relies on what is known of
// the DDL that passed through this process, if that is enough.
func (c *Catalog) catchUp(ctx context.Context, scan bool) error {
	c.mu.Lock()
	c.changes.reading.Add(c.changes.unread)
	c.changes.unread = Reach{}
	reach := c.changes.reading
	c.mu.Unlock()

	if reach != (Reach{}) && !reach.meets(anyDDL) {
		c.forgetInGraph(new(bucketSet), reach)
		c.forgetEntries(func(e *entry) bool { return e.Proof.reach.meets(reach) })
	}
	if scan || reach.meets(anyDDL) {
		if err := c.scanForChanges(ctx); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.reading = Reach{}
	return nil
}

func (c *Catalog) scanForChanges(ctx context.Context) error {
	began := pipeline.Now()
	c.used.Store(false)
	now, changed, err := c.scan(ctx, c.fingerprint)
	if err == nil && changed != nil {
		err = c.followChanges(ctx, changed)
	}
	if err != nil {
		c.used.Store(true)
		return err
	}
	c.fingerprint, c.scannedAt, c.evicted = now, began, false
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkedUntil = max(began+c.period()*5/2, pipeline.Now()+c.period())
	return nil
}

// followChanges forgets what rests on the changed buckets, and reads again what is
// known of the database as a whole.
func (c *Catalog) followChanges(ctx context.Context, changed *bucketSet) error {
	c.forgetInGraph(changed, Reach{})
	forgot := c.forgetEntries(func(e *entry) bool { return changed.hasAny(e.buckets) })
	if forgot || c.evicted { // an evicted verdict may have rested on those buckets too
		c.correct()
	}
	old, first := c.general, c.fingerprint.buckets == nil
	g := old
	g.harmlessPlans = g.harmlessPlans || first
	if err := c.readCode(ctx, changed, &g, &c.settings); err != nil {
		return err
	}
	untraced, culprit, err := c.readUntraced(ctx, &g)
	if err != nil {
		return err
	}
	if g.eventTriggers, err = c.hasEventTriggers(ctx); err != nil {
		return err
	}
	if g.usesBackendID, err = c.callsBackendPID(ctx); err != nil {
		return err
	}
	g.untraced, g.culprit, g.scannedEventTriggers = untraced, culprit, g.eventTriggers
	c.mu.Lock()
	c.general = g
	c.mu.Unlock()

	worse := untraced.Effects.Flags&^old.untraced.Effects.Flags != 0
	if worse && culprit != "" {
		c.o.Logger.Warn("any statement may reach a function through a cast, an operator, a type or an index, and it may change the session; "+
			"every turn is checked afterwards, unless it writes nothing and is listed in harmless_functions", "function", culprit)
	}
	if len(g.unary) > len(old.unary) { // a name in some source that was taken for a column may now be a call
		c.forgetEntries(func(e *entry) bool { return e.UserCode })
	}
	if (worse || g.eventTriggers && !old.scannedEventTriggers) && !first {
		c.correct()
	}
	return nil
}

// correct records that verdicts have turned out to be out of date. No earlier proof holds afterwards.
func (c *Catalog) correct() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.mark(Everything, 0)
	c.corrections.Add(1)
	c.version.Add(1)
}

// forgetEntries drops the outdated entries, and reports whether there were any.
func (c *Catalog) forgetEntries(outdated func(*entry) bool) (forgot bool) {
	type key struct {
		scope Scope
		nameKey
	}
	var keys []key
	for scope, entries := range c.entries { // nobody else writes, so this needs no lock
		for k, e := range entries {
			if outdated(e) {
				keys = append(keys, key{scope, k})
				c.entryBytes -= e.size(k)
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range keys {
		delete(c.entries[k.scope], k.nameKey)
		if len(c.entries[k.scope]) == 0 {
			delete(c.entries, k.scope)
			c.entryBytes -= k.scope.size()
		}
	}
	return len(keys) > 0
}
