package relay

import (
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
	size := 0
	for _, m := range messages {
		if !needsParsing(m) {
			continue
		}
		if size += m.Size; size <= maxLookedUpInline {
			m.Judgement.Query = c.env.Classifier.Cached(m.SQL(), c.ex.session.Dialect)
		}
		if m.Judgement.Query == nil {
			c.await(forParser)
			return true
		}
	}
	return false
}

func needsParsing(m plan.Message) bool { return m.HasSQL() && !m.TooLarge && m.Judgement.Query == nil }

// parse parses all the SQL that the inbox has of the request. The client is
// unlocked meanwhile, so it can be cancelled, closed and reported on.
func (c *Client) parse() {
	defer c.contain()
	type text struct {
		offset int
		sql    []byte
		parsed plan.Judgement
	}
	in, dialect, wait := &c.ex.in, c.ex.session.Dialect, c.ticket()
	var texts []text
	offset := in.next
	for _, m := range in.appendMessages(nil, in.measure()) {
		if needsParsing(m) {
			texts = append(texts, text{offset: offset, sql: m.SQL()})
		}
		offset += m.Size
	}

	store := in.store
	store.lent = true
	c.whileUnlocked(func() {
		for i, t := range texts {
			q := c.env.Classifier.ClassifyWhile(t.sql, dialect, wait.Live)
			if q == nil {
				return
			}
			texts[i].parsed = plan.Parsed(q, t.sql, dialect)
		}
	})
	store.lent = false

	if wait.Live() {
		for _, t := range texts {
			*in.judgement(t.offset) = t.parsed
		}
		c.stopWaiting()
	}
}

// whileUnlocked has the client locked again afterwards, also after a panic.
func (c *Client) whileUnlocked(work func()) {
	c.unlockAndLend()
	defer c.mu.Lock()
	work()
}
