package relay

import (
	"pgtandem/router/classify"
	"pgtandem/router/plan"
)

// maxLookedUpInline is how much SQL is looked up in the cache of shapes with the
// client locked. That takes one lexical pass, of some microseconds for this much.
const maxLookedUpInline = 4 << 10

// Route implements pipeline.Handler. It is the only way to the SQL parser.
func (c *Client) Route() {
	c.mu.Lock()
	if c.wait == forWorker {
		c.stopWaiting()
		c.advance()
	}
	if c.wait == forParser {
		c.parse()
		c.advance()
	}
	c.atWorker = false
	c.unlockAndDispatch()
}

// classifyOrWait gives messages the facts of their SQL from the cache. If one is
// not there, it reports that the client now waits for a worker to parse it.
func (c *Client) classifyOrWait(messages ...plan.Message) (waiting bool) {
	if c.classifyFromCache(messages...) {
		return false
	}
	if c.reserveParsing() {
		c.await(forParser)
	}
	return true
}

// classifyFromCache reports whether the cache has the facts of all the messages.
func (c *Client) classifyFromCache(messages ...plan.Message) bool {
	size := 0
	for _, m := range messages {
		if !needsParsing(m) {
			continue
		}
		size += m.Size
		if size <= maxLookedUpInline {
			m.Judgement.Query = c.env.Classifier.Cached(m.SQL(), c.ex.session.Dialect)
		}
		if m.Judgement.Query == nil {
			return false
		}
	}
	return true
}

func needsParsing(m plan.Message) bool { return m.HasSQL() && !m.TooLarge && m.Judgement.Query == nil }

// A text is the SQL of the message at an offset of the inbox.
type text struct {
	offset int
	sql    []byte
	parsed plan.Judgement
}

// parse parses all the SQL that the inbox has of the request. The client is
// unlocked meanwhile, so it can be cancelled, closed and reported on.
func (c *Client) parse() {
	defer c.contain()
	in, dialect, wait := &c.ex.in, c.ex.session.Dialect, c.ticket()
	var texts []text
	offset, size := in.next, 0
	for _, m := range in.appendMessages(nil, in.measure()) {
		if needsParsing(m) {
			texts, size = append(texts, text{offset: offset, sql: m.SQL()}), size+m.Size
		}
		offset += m.Size
	}
	large := size > maxLookedUpInline
	if large && !c.affordParsing(texts, size) {
		return
	}

	facts := 0
	c.whileReading(func() {
		for i, t := range texts {
			if t.parsed.Query != nil {
				continue
			}
			q := c.env.Classifier.ClassifyWhile(t.sql, dialect, wait.Live)
			if q == nil {
				return
			}
			texts[i].parsed = plan.Parsed(q, t.sql, dialect)
			if large {
				facts += 2 * q.Size() // the verdicts take about as much again
			}
		}
	})

	if wait.Live() {
		for _, t := range texts {
			*in.judgement(t.offset) = t.parsed
		}
		if facts >= uncountedBytes {
			in.store.facts += facts
		}
		if m := c.memory; m != nil {
			m.parseCost, m.parseHeld = 0, 0
		}
		c.stopWaiting()
	}
}

// affordParsing looks texts up in the cache, and reserves the memory to parse the
// others. If it reports false, the client's wait for the parser has ended.
func (c *Client) affordParsing(texts []text, size int) bool {
	dialect, wait := c.ex.session.Dialect, c.ticket()
	var cost classify.Cost
	c.whileReading(func() {
		for i, t := range texts {
			if len(t.sql) <= window { // even the key of a longer one has to be reserved for
				if q := c.env.Classifier.Cached(t.sql, dialect); q != nil {
					texts[i].parsed = plan.Parsed(q, t.sql, dialect)
					continue
				}
			}
			one := classify.EstimateCost(t.sql, dialect)
			cost = classify.Cost{Text: cost.Text + one.Text, Tree: max(cost.Tree, one.Tree)}
		}
	})
	limit := c.env.Memory.Parsing.Limit()
	switch {
	case !wait.Live():
		return false
	case cost.Text == 0:
		return true
	case cost.Text > limit:
		c.refuseForMemory(errNeverFits(size))
		return false
	}
	m := c.claims()
	m.parseCost = min(cost.Text+cost.Tree, max(cost.Text, limit-m.parsing.Held()+m.parseHeld))
	return c.reserveParsing()
}

// whileReading runs work, which reads the inbox's bytes, with the client unlocked.
func (c *Client) whileReading(work func()) {
	store, m := c.ex.in.store, c.memory
	store.lent = true
	if m != nil {
		m.inParser = true
		defer func() { m.inParser = false }()
	}
	c.whileUnlocked(work)
	store.lent = false
}

// whileUnlocked runs work with the client unlocked, and locks it again even after a panic.
func (c *Client) whileUnlocked(work func()) {
	c.unlockAndLend()
	defer c.mu.Lock()
	work()
}
