package relay

import (
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// An exchange is the protocol between one client and, at times, one server. It
// reads the inbox and the server's replies, and writes to two buffers. It has no
// lock, socket or clock, and does not decide where a request runs. Its methods are
// in the files whose names begin with "exchange".
//
// What follows a Sync or a Query stays in the inbox until that is answered, so each
// request starts from a known transaction status and known prepared statements, and is
// routed by itself. The exception is an overlap.
type exchange struct {
	session session.State
	in      inbox
	out     buffer // for the client
	stage   stage
	req     request
	portals []portal // that the turn has bound and not yet executed, unless they hold plain queries

	proof catalog.Proof // of the turn's verdicts

	inquiry *inquiry // nil unless the turn has asked about sessions

	limits *conf.Router
	tally  *Tally

	// The rest is about the server, and is zero while there is none.
	server *serverState
	ledger wire.Ledger[note]
	debts  *fewDebts // the ledger's first storage
	// awaitingReplies stops all forwarding until the server owes nothing.
	awaitingReplies bool
}

// A stage is how far a request has come.
type stage uint8

const (
	between    stage = iota // no request has begun on a server
	preparing               // the server is being given the client's settings
	forwarding              // the request's messages go to the server
	finishing               // the server has answered, and ReadyForQuery is held back
	moving                  // the transaction is being rolled back, to begin again elsewhere
	discarding              // the request was refused, and is dropped up to its end
	cleaning                // the client has left, and its server is being reset
)

// A request is how far the messages up to a Sync, Query or FunctionCall have got
// on their server.
type request struct {
	retry       retry
	before      session.Transaction // as it was when the request started
	interrupted *wire.Error         // why a cancel or a timeout has struck it
	// refusal is an error that the client gets in place of its next message.
	refusal  *wire.Error
	preamble preamble
	rewrite  rewrite
	overlap  overlap

	extended    bool // messages have been forwarded ahead of its end
	sent        bool // its end has been forwarded
	inBlock     bool // a transaction block is open after the statements sent so far
	outside     bool // the client has such a block, and the server does not
	beyondBegin bool // it has a statement other than BEGIN
	hasEffects  bool // on the session, other than on its sequences
	followed    bool // it has a statement of another kind than classify.Other
	mayCommit   bool // it has a COMMIT, or a statement outside a transaction block
	failed      bool // the client has been given an error
	unasked     bool // there is none, and only a streak is being finished
	// heldNotice means that a notice is among what is held back for a retry.
	heldNotice bool
	uncounted  uncounted
	finish     finishStep
	sequences  sequenceStep

	serial       uint64          // tells it from the server's other requests
	shape        *classify.Query // the statement that its time is counted for
	answerSize   int
	completed    int    // statements
	journalSizes []int  // the journal's size before each statement
	fewSizes     [1]int // storage for journalSizes
	script       script

	check *check // once that has been sent
}

// uncounted is what the replies so far tell of writes. Those must be counted
// before the client gets the replies, or it could read from a replica without them.
type uncounted struct{ commit, notification bool }

// maxPortals bounds exchange.portals.
const maxPortals = 1000

// A portal is a bound statement.
type portal struct {
	name      string
	statement *session.Statement
}

// A serverState is what is known of the session on a server connection. It belongs
// to whoever owns the connection.
type serverState struct {
	primary bool
	// unrestricted means that it may be sent anything, and may keep its client's state. That holds
	// on the primary, and for every server of a read-only endpoint.
	unrestricted bool
	out          []byte // for the server
	framer       wire.Framer
	heldBack     []byte // a message of its answer to a rewritten Query
	fatal        []byte // the ErrorResponse that it has ended with
	doubted      bool   // it is to be closed when its owner is done
	readOnly     bool   // see forbidWrites
	// needsDiscard means that a client has left state on it that settings does not describe.
	needsDiscard bool
	// unchecked means that it has run unproved statements, and nobody has asked what they left.
	unchecked      bool
	needsFullCheck bool              // since another has not sufficed; it lasts if the server has a temporary schema
	leftovers      session.Leftovers // of lastClient
	// corrections is the catalog's count of those, when the server was last known to be clean.
	corrections uint64
	rolePeriod  uint64 // in which we last set its role
	// loginTrigger means that its login may have set what no reset brings back, so it
	// is replaced instead of being reset.
	loginTrigger bool

	compiled        session.Compiled
	lastClient      uint64 // 0 until it has had one
	settings        *session.Settings
	parameters      parameters
	sequences       uint64 // see session.State.Sequences
	missesSequences bool   // a turn there has not drawn from a sequence that it could reach
	prepared        preparedSet

	transactionEnded time.Duration // the time of its last COMMIT or ROLLBACK, or of the last answer within an overlap

	suspect  *classify.Statement // the one of this turn that is most likely to pin its client
	pinCause string              // the catalog's Cause of that client's latest pin, if it has one

	result    result           // of the last query of our own
	locked    lockedTables     // by its present transaction
	described string           // the parameters of the Describe that it is answering
	readBack  session.ReadBack // that it was last asked
}

// setLimits takes the limits that are in force.
func (ex *exchange) setLimits(limits *conf.Router) {
	ex.limits, ex.in.maxSQL = limits, limits.MaxStatementSize
}

type fewDebts [16]wire.Debt[note]

var debtStores = sync.Pool{New: func() any { return new(fewDebts) }}

// attach gives the exchange an idle server.
func (ex *exchange) attach(s *serverState) {
	ex.server, s.locked, s.result, s.suspect, s.pinCause = s, lockedTables{}, result{}, nil, ""
	ex.debts, _ = debtStores.Get().(*fewDebts)
	ex.ledger.Reset(ex.debts[:])
}

// detach forgets the server, whatever it still owes.
func (ex *exchange) detach() {
	ex.server, ex.awaitingReplies, ex.req.refusal = nil, false, nil
	ex.req.preamble = preamble{}
	if ex.ledger.Reset(nil); ex.debts != nil {
		debtStores.Put(ex.debts)
		ex.debts = nil
	}
}

// serverReusable reports whether another client could have the server now.
func (ex *exchange) serverReusable() bool {
	return ex.ledger.Reusable() && !ex.server.doubted && !ex.server.unchecked && ex.server.fatal == nil
}

// stillAwaitsReplies reports whether forwarding has to stay stopped.
func (ex *exchange) stillAwaitsReplies() bool {
	if ex.awaitingReplies && ex.ledger.Owed() == 0 {
		ex.awaitingReplies = false
		ex.server.prepared.confirm()
	}
	return ex.awaitingReplies
}

// start begins to forward the request. outside says that the server has not begun the client's transaction.
func (ex *exchange) start(r retry, outside bool) {
	ex.stage = forwarding
	ex.in.forget() // a rewind must go back to here and no further
	ex.req.retry, ex.req.before = r, ex.session.Transaction
	ex.req.serial = ex.server.prepared.nextSerial()
	ex.req.outside = outside
	if ex.req.inBlock = ex.session.Status != wire.Idle && !outside; !ex.req.inBlock {
		ex.server.locked = lockedTables{}
	}
	ex.req.journalSizes = ex.req.fewSizes[:0]
	ex.session.Channels.DropEarly()
}

// rewind takes back a request whose retry is possible, as if it had just arrived.
func (ex *exchange) rewind() {
	ex.in.rewind()
	ex.out.keep(int(ex.req.overlap.answered))
	ex.session.Statements.Rewind()
	ex.session.Transaction, ex.portals = ex.req.before, nil
	ex.resetRequest()
}

func (ex *exchange) resetRequest() {
	if ex.req, ex.stage = (request{}), between; ex.server != nil {
		ex.server.result = result{}
	}
}

// tell queues an error for the client.
func (ex *exchange) tell(e *wire.Error) {
	ex.req.retry.giveUp()
	out := ex.out.open()
	*out = e.Append(*out)
}

// ready ends the request with a ReadyForQuery.
func (ex *exchange) ready(status byte) {
	out := ex.out.open()
	if ex.server != nil {
		*out = ex.session.AppendParameters(*out, ex.server.parameters.Settings)
	}
	if status == wire.Idle {
		*out, ex.portals, ex.proof, ex.inquiry = ex.session.EndTurn(*out), nil, catalog.Proof{}, nil
	}
	if !ex.req.unasked {
		ex.out.addReady(status)
	}
	ex.session.Status = status
	ex.session.Statements.EndRequest()
	ex.resetRequest()
	ex.in.forget()
}

// takeOutput returns what the client may be sent now. The caller must then drop that from ex.out.
func (ex *exchange) takeOutput() []byte {
	out := ex.out.bytes()
	readySoon := ex.stage == finishing && ex.awaitingReplies // which saves the client a read
	answered := int(ex.req.overlap.answered)
	ex.req.overlap.answered = 0
	if len(out) == 0 || (ex.req.retry.possible() || readySoon) && len(out)-answered < maxHeldBack {
		return out[:answered]
	}
	ex.req.retry.giveUp()
	return out
}

// releaseInput lets go of the messages that will not be needed again.
func (ex *exchange) releaseInput() {
	p := &ex.req.preamble
	if p.holdsRequest = p.holdsRequest && ex.inPreamble(); !p.holdsRequest && !ex.req.retry.possible() && !ex.req.overlap.holdsRequests() && ex.req.rewrite.of == 0 {
		ex.in.forget()
	}
}

// reject fails a request that no server has seen, and reports whether that was
// all of it. If not, discard drops the rest.
func (ex *exchange) reject(e *wire.Error) (ended bool) {
	ex.tell(e)
	if ex.session.Status == wire.InTransaction {
		ex.session.Status = wire.Failed
		ex.session.Transaction.Abort()
	}
	return ex.beginDiscarding()
}

// beginDiscarding is for a request that has failed before its end was forwarded.
// It reports whether the next message was all that was left of it.
func (ex *exchange) beginDiscarding() (ended bool) {
	ex.stage = discarding
	m, ok, _ := ex.in.peek() // the next peek meets the same error
	if ok && m.EndsRequest() && !ex.req.extended {
		ex.in.consume(m, false)
		return true
	}
	return false
}

// failLostRequest is reject for a request whose server was lost. synced says that
// the server had all of it.
func (ex *exchange) failLostRequest(e *wire.Error, synced bool) (ended bool) {
	req, s := &ex.req, &ex.session
	// A driver sends no ROLLBACK after a BEGIN that has failed, so no block may stay
	// open then. But if more has been sent behind the BEGIN, the client counts on the
	// block, and what follows must not run outside it.
	countsOnBlock := s.Status != wire.Idle || req.completed > 0 || req.beyondBegin || !synced || len(ex.in.unread()) > 0
	s.Transaction, s.Status = session.Transaction{}, wire.Idle
	if (req.inBlock || req.outside) && countsOnBlock {
		s.Status = wire.Failed
		ex.tellOfBegin()
	}
	for ; req.overlap.behind > 0; req.overlap.behind-- {
		if !req.failed {
			ex.tell(e)
		}
		req.failed = false
		ex.out.addReady(s.Status)
	}
	if !req.failed {
		ex.tell(e)
	}
	return synced || ex.beginDiscarding()
}

// tellOfBegin completes a BEGIN at the start of a Query whose server was lost
// before it sent anything. A server holds tags back until the Query ends.
func (ex *exchange) tellOfBegin() {
	req := &ex.req
	if q := req.script.query; q != nil && req.answerSize == 0 && !req.failed && len(q.Statements) > 1 && q.Statements[0].Kind == classify.Begin {
		out := ex.out.open()
		*out = wire.Append(*out, &pgproto3.CommandComplete{CommandTag: []byte(beginTag(q))})
	}
}

// beginTag returns the command tag of the BEGIN that q starts with.
func beginTag(q *classify.Query) string {
	if strings.HasPrefix(strings.TrimLeft(q.Shape, "; "), "start") {
		return "START TRANSACTION"
	}
	return "BEGIN"
}

// discard drops a message as a server does after an error, and reports whether
// that has ended the request.
func (ex *exchange) discard(m plan.Message) (ended bool) {
	ex.in.consume(m, false)
	return m.Kind == wire.Sync
}

// nextMessage returns the next message of a request that is known to be whole.
func (ex *exchange) nextMessage() plan.Message {
	m, _, _ := ex.in.peek()
	return m
}

// answer takes a request of that size out of the inbox, and says what a server
// says to a statement that has no parameters and returns no rows.
func (ex *exchange) answer(single plan.Single, size int, tag string) {
	out := ex.out.open()
	if single.Parses {
		ex.session.Statements.Define("", ex.session.NewStatement("", ex.nextMessage().SQL(), nil, single.Query))
		*out = wire.Append(*out, &pgproto3.ParseComplete{})
	}
	if single.Binds {
		*out = wire.Append(*out, &pgproto3.BindComplete{})
	} else {
		ex.session.Statements.Define("", nil) // as after any Query
	}
	if single.Describes {
		*out = wire.Append(*out, &pgproto3.NoData{})
	}
	*out = wire.Append(*out, &pgproto3.CommandComplete{CommandTag: []byte(tag)})
	ex.in.skip(size)
}
