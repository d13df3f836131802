package relay

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

const (
	// stallTime is how long a batch may take. It leaves time to run its reads
	// again within 50 ms.
	stallTime = 40 * time.Millisecond
	// stallGrace is how much longer the server gets for the read that it is stuck
	// on. On a saturated machine most stalls are not locks, and replacing the
	// connection each time causes more of them.
	stallGrace = 100 * time.Millisecond
	// batchBudget limits the expected time of a batch, far enough below stallTime
	// for a busy server.
	batchBudget = 10 * time.Millisecond

	maxBatchedRequest = 4 << 10
	maxQuickAnswer    = 16 << 10 // a shape with a larger answer is not batched
	maxBatchedAnswer  = 64 << 10 // and a larger one than this ends its batch

	// severalClients is a server's lastClient after a batch.
	severalClients = math.MaxUint64
)

var (
	errAnswerTooLarge = errors.New("an answer is too large for a batch")
	errNotARead       = errors.New("a batched read may have changed the session")
	errUnasked        = errors.New("the server has sent more than it was asked for")
)

// A batch is reads of different clients that were written to a server at once,
// which saves both sides most of their system calls and wake-ups. The batch owns
// the server. Each client's exchange encodes its own read and takes its own
// replies, as it does for a single request, and the batch only says whose turn it is.
//
// Each read is a whole autocommit request that leaves nothing behind and is unable to
// write, so it can be run again. That settles everything unusual. A read that fails is run again by
// itself, and so are all the unanswered ones when the batch stalls or loses its
// server. A client that is cancelled or leaves lets its ticket lapse, and its
// answer is dropped.
type batch struct {
	mu      sync.Mutex // taken before a client's
	reads   []ticket
	next    int           // the first of reads that has not been answered in full
	size    int           // of that one's answer so far
	guarded bool          // the answer to forbidWrites comes first
	stalled bool          // only the read that was running is still wanted
	proof   catalog.Proof // of all the reads
	began   time.Duration
	timer   *time.Timer

	answered []ticket // storage for the server's reader alone
}

// A batchKey decides which batch a queued request can join. None of it changes,
// so the pool can read it without the client's lock.
type batchKey struct {
	query    *classify.Query // nil if the request is not for a batch
	settings *session.Settings
	asSent   bool // so it cannot share its transaction with the setting of labels
	// These are of the named statement that the request binds, and zero if it binds none.
	statement   session.StatementKey
	description session.Description
}

// batchKey returns the key of a planned request.
func (c *Client) batchKey() batchKey {
	single, s := &c.req.plan.Single, &c.ex.session
	if !single.PlainRead || s.Status != wire.Idle && !c.req.outsideBlock || c.req.attempts.single || c.req.size > maxBatchedRequest || s.Channels != nil ||
		len(c.ex.in.unread()) > c.req.size ||
		c.ex.limits.MaxBatch < 2 || c.group.rules().ResetBetweenClients || c.group.rules().PoolMode == conf.PoolSession {
		return batchKey{}
	}
	key := batchKey{query: single.Query, settings: s.Settings, asSent: c.req.plan.AsSent}
	if st := single.Bound; st != nil {
		if st.Name == "" || st.BySQL || !st.Description.Known() {
			return batchKey{}
		}
		key.statement, key.description = s.KeyOf(st), st.Description
	}
	return key
}

// runsUnprepared reports whether s can run the request with at most its labels sent before it.
func (s *server) runsUnprepared(key *batchKey) bool {
	return key.query != nil && (key.settings.Equal(s.state.settings) || !key.asSent && key.settings.Relabels(s.state.settings)) && isQuick(&key.query.Usage) &&
		(!key.description.Known() || s.state.prepared.matching(key.statement, key.description) != nil)
}

// takesBatch reports whether s can run a batch that begins with such a read.
func (s *server) takesBatch(key *batchKey) bool {
	return s.runsUnprepared(key) && len(s.state.prepared.aliases) == 0 && s.leftoversFor(severalClients) == 0 && !s.lacksDDL()
}

// prefersBatch reports whether even one read is cheaper as a batch. The server has last run
// one, and would have to be changed for a single client.
func (s *server) prefersBatch(key *batchKey) bool {
	return s.state.lastClient == severalClients && (s.state.readOnly || !key.settings.Equal(s.state.settings))
}

// startBatch gives s a batch of first and the reads like it in the queue. It
// reports false if first is to run by itself, and never waits for more.
func (s *server) startBatch(first ticket) bool {
	if !s.takesBatch(&first.batch) {
		return false
	}
	b := &s.batch
	b.mu.Lock()
	budget := batchBudget - costOf(first.batch.query)
	reads := s.pool.Gather(s, append(b.reads[:0], first), s.pool.env.Config().Router.MaxBatch, func(t ticket) bool {
		if budget <= 0 || !s.runsUnprepared(&t.batch) {
			return false
		}
		budget -= costOf(t.batch.query)
		return true
	})
	b.reads = reads[:0]
	if len(reads) == 1 && !s.prefersBatch(&first.batch) {
		b.mu.Unlock()
		return false
	}
	var passedOver []ticket
	if s.owner.take(ownedByBatch, nil) {
		passedOver = s.sendBatch(reads)
	} else {
		passedOver = slices.Clone(reads)
	}
	empty := len(b.reads) == 0
	if empty {
		s.owner.release()
	}
	b.mu.Unlock()

	for _, t := range passedOver {
		t.resume()
	}
	if empty {
		s.lendToNext()
	}
	return true
}

// sendBatch sends the reads that are still wanted, and keeps them in the batch.
// It returns those that have to be placed again.
func (s *server) sendBatch(reads []ticket) (passedOver []ticket) {
	b, now, queued := &s.batch, pipeline.Now(), len(s.state.out)
	b.proof, b.guarded = catalog.Proof{}, s.state.forbidWrites()
	for _, t := range reads {
		if !t.lock() {
			continue
		}
		sent := len(s.state.out)
		c := t.client
		if !c.group.catalog.Holds(c.req.plan.Proof) {
			c.req.progress = measured // to be planned again
		}
		if c.req.progress == planned && (c.req.outsideBlock || c.ex.session.Status == wire.Idle) && c.mayRunOn(s) && c.followDefaults(s) && c.appendToBatch(s, now) {
			t.waitID = c.waitID.Load()
			b.reads = append(b.reads, t)
			b.proof.Add(c.req.plan.Proof)
		} else {
			s.state.out, passedOver = s.state.out[:sent], append(passedOver, t)
		}
		t.client.mu.Unlock()
	}
	s.state.prepared.unnamed = nil // the reply that would confirm it may be dropped
	if len(b.reads) == 0 {
		if b.guarded {
			s.state.out, s.state.readOnly = s.state.out[:queued], false
		}
		return passedOver
	}
	b.next, b.size, b.began, b.stalled = 0, 0, now, false
	s.state.lastClient = severalClients
	s.pool.env.Stats.batchSize.Update(float64(len(b.reads)))
	s.flush()
	if b.timer == nil {
		b.timer = time.AfterFunc(stallTime, s.checkStall)
	} else {
		b.timer.Reset(stallTime)
	}
	return passedOver
}

// appendToBatch queues the client's request on s. It reports false after a panic.
func (c *Client) appendToBatch(s *server, now time.Duration) (ok bool) {
	defer c.contain()
	ex := &c.ex
	ex.attach(&s.state)
	ex.start(retryIfFailed, c.req.outsideBlock)
	c.stopWaiting() // its ticket may stand in a second queue
	c.await(forBatch)
	c.countAssignment(s, now)
	relabelled := ex.setLabels()
	first := ex.nextMessage()
	c.autoPrepare(first)
	if relabelled && first.Kind == wire.Query {
		ex.req.rewrite.of = wire.Query // a Query must not follow extended messages without their Sync
	}
	for !ex.awaitingReplies {
		ex.forward(ex.nextMessage())
	}
	if !ex.req.sent || ex.req.retry != retryIfFailed {
		panic("a batched read could not be sent as it is")
	}
	return true
}

// receiveBatch hands the server's replies to the clients whose they are.
func (s *server) receiveBatch(p []byte) {
	b := &s.batch
	b.mu.Lock()
	if !s.owner.is(ownedByBatch) {
		b.mu.Unlock()
		return
	}
	first := b.next
	var err error
	if !s.pool.group.catalog.Holds(b.proof) {
		err = errNotARead // one of them may have changed the session under the next
	}
	for len(p) > 0 && err == nil {
		if b.guarded {
			p, err = s.receiveGuard(p)
		} else {
			p, err = s.receiveAnswer(p)
		}
	}
	b.answered = append(b.answered[:0], b.reads[first:b.next]...)
	ended := err == nil && b.next == len(b.reads)
	switch {
	case err != nil:
		b.answered = append(b.answered, s.breakBatch(errors.Is(err, errAnswerTooLarge))...)
	case ended:
		learnCost(&b.reads[0].batch.query.Usage, s.endBatch()/time.Duration(len(b.reads)))
		clear(b.reads)
		s.owner.release()
	}
	b.mu.Unlock()

	if ended {
		s.lend() // first, so that the server works while we write to the clients
	}
	for _, t := range b.answered {
		t.finishBatchedRead()
	}
	clear(b.answered)
}

// receiveAnswer takes from p what belongs to the batch's next read, and returns the rest.
func (s *server) receiveAnswer(p []byte) (rest []byte, err error) {
	b := &s.batch
	if b.next == len(b.reads) {
		return nil, errUnasked
	}
	t := b.reads[b.next]
	wanted := t.lock()
	if wanted {
		defer t.client.mu.Unlock()
	}
	for len(p) > 0 {
		var kind byte
		var piece []byte
		if kind, piece, p, err = s.state.framer.Next(p, !wanted || t.client.ex.answersClient()); piece == nil {
			return nil, err
		}
		if b.size += len(piece); kind == wire.ErrorResponse {
			s.state.prepared.doubtOwn()
		}
		switch {
		case b.size > maxBatchedAnswer:
			return nil, errAnswerTooLarge
		case s.state.showsSessionChange(kind, piece):
			return nil, errNotARead // code that we cannot see into has done that
		case wanted && !t.client.takeBatchedReply(kind, piece):
			return nil, wire.ErrServerProtocol
		case kind == wire.ReadyForQuery:
			b.next, b.size = b.next+1, 0
			return p, nil
		}
	}
	return nil, nil
}

// takeBatchedReply reports whether the server can go on.
func (c *Client) takeBatchedReply(kind byte, piece []byte) (ok bool) {
	defer c.contain()
	return c.ex.reply(kind, piece) == nil && c.ex.server.fatal == nil
}

// finishBatchedRead takes a client out of its batch. It gets its answer if that
// is whole and good, and otherwise its read runs again by itself.
func (t ticket) finishBatchedRead() {
	if !t.lock() {
		return
	}
	c, ex := t.client, &t.client.ex
	defer c.advanceAndUnlock()
	defer c.contain()
	if ex.stage != finishing || ex.req.retry == retryDue {
		c.leaveBatch()
		return
	}
	if ex.req.answerSize > maxQuickAnswer {
		demote(&t.batch.query.Usage)
	}
	c.stopWaiting()
	ex.detach()
	ex.proof = catalog.Proof{}
	c.ready(ex.session.Status)
}

// leaveBatch takes back the client's request if that is in a batch.
func (c *Client) leaveBatch() {
	if c.wait == forBatch {
		c.stopWaiting()
		c.ex.detach()
		c.ex.rewind()
		c.req.attempts.single, c.req.started = true, 0
	}
}

// endBatch returns how long the batch took. Its lane ends when the server is returned or
// closed, unless it was slow.
func (s *server) endBatch() time.Duration {
	b, now := &s.batch, pipeline.Now()
	b.timer.Stop()
	if !b.stalled && now-b.began > stallTime/2 {
		s.pool.EndSlowBatch(s, now)
	}
	return now - b.began
}

// breakBatch closes the server, and returns the reads that are still unanswered.
// With blame, the shape of the first of them is not batched for a while.
func (s *server) breakBatch(blame bool) []ticket {
	b := &s.batch
	unanswered := b.reads[b.next:]
	b.reads = nil
	s.endBatch()
	s.drop()
	if blame && len(unanswered) > 0 {
		demote(&unanswered[0].batch.query.Usage)
	}
	return unanswered
}

// checkStall lets the reads behind a slow one run elsewhere.
func (s *server) checkStall() {
	b := &s.batch
	b.mu.Lock()
	if !s.owner.is(ownedByBatch) || pipeline.Now()-b.began < stallTime {
		b.mu.Unlock()
		return
	}
	if !b.stalled {
		s.pool.env.Stats.stalls.Inc()
	}
	var leaving []ticket
	if stats := s.pool.Stats(); b.stalled || stats.Open-stats.Idle > s.pool.size()-2 {
		leaving = s.breakBatch(true) // they may need its place in the pool
	} else {
		s.endBatch()
		b.stalled = true
		suspect(&b.reads[b.next].batch.query.Usage) // or it would hold up the next batches too
		b.timer.Reset(stallGrace)
		leaving = slices.Clone(b.reads[b.next+1:])
	}
	b.mu.Unlock()
	s.runSingly(leaving)
}

// abandonBatch is for a server whose connection has ended.
func (s *server) abandonBatch() {
	var unanswered []ticket
	s.batch.mu.Lock()
	if s.owner.is(ownedByBatch) {
		unanswered = s.breakBatch(false)
	}
	s.batch.mu.Unlock()
	s.runSingly(unanswered)
}

func (s *server) runSingly(reads []ticket) {
	for _, t := range reads {
		t.finishBatchedRead()
	}
	s.pool.wakeIdle()
}
