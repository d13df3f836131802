package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
	"pgtandem/router/session"
)

// Names that we use on servers. Clients cannot use names with ownPrefix.
const (
	ownPrefix        = "pgtandem_"
	missingStatement = ownPrefix + "error"
	helperName       = ownPrefix + "helper"
)

// A note is what the ledger remembers about a message until it is answered.
type note struct {
	origin     origin
	changes    bool            // its answer confirms the oldest change to the client's statements
	query      *classify.Query // whose statements its CommandCompletes stand for
	binds      *session.Statement
	text       *identity.Text // that was sent in place of the client's
	describes  *session.Statement
	shared     *sharedStatement // what the server calls the described statement
	substitute *wire.Error      // takes the place of the error that the message is meant to cause
}

// An origin says who sent a message. The answers to ours are swallowed, and the
// origin says what becomes of an error.
type origin uint8

const (
	fromClient   origin = iota
	inline              // ours, among the client's messages: the client gets the error
	precondition        // ours, under its own Sync: the error fails the client's next message
	ownQuery            // ours, between requests: the error is left in serverState.result
	ignored             // ours, and the error does not matter
	mustSucceed         // ours, and the request was sent trusting it: the error ends the client
	inPreamble          // ours, ahead of the request: the error ends the client, unless the request can still run elsewhere
)

// A result is the answer to a query of our own.
type result struct {
	rows [][]byte // the first column of each, with nil for NULL
	err  *wire.Error
}

// send queues a message for the server.
func (ex *exchange) send(msg []byte, n note) {
	ex.server.out = append(ex.server.out, msg...)
	ex.ledger.Sent(msg[0], n)
}

// inject queues a message that we build.
func inject[M pgproto3.FrontendMessage](ex *exchange, m M, n note) {
	s := ex.server
	start := len(s.out)
	s.out = wire.Append(s.out, m)
	ex.ledger.Sent(s.out[start], n)
}

// closeStatement queues a Close of the prepared statement with that name on the server.
func (ex *exchange) closeStatement(name string, o origin) {
	inject(ex, &pgproto3.Close{ObjectType: 'S', Name: name}, note{origin: o})
}

// awaitReplies stops forwarding until the server has answered everything.
func (ex *exchange) awaitReplies() {
	if ex.ledger.Unsynced() {
		inject(ex, &pgproto3.Flush{}, note{})
	}
	ex.awaitingReplies = true
}

// ask runs a query of our own between the client's requests. Its answer is in
// ex.server.result when forwarding goes on.
func (ex *exchange) ask(sql string) {
	inject(ex, &pgproto3.Query{String: sql}, note{origin: ownQuery})
	ex.server.prepared.unnamed = nil
	ex.awaitResult()
}

// awaitResult stops forwarding until the queries of our own that have been queued are answered.
// They must end with a Sync or a Query.
func (ex *exchange) awaitResult() { ex.server.result, ex.awaitingReplies = result{}, true }

// injectStatements runs statements in the middle of a request, where the client's
// unnamed statement and portal must survive.
func (ex *exchange) injectStatements(o origin, statements ...string) {
	n := note{origin: o}
	for _, sql := range statements {
		ex.closeStatement(helperName, o) // an error may have left it
		inject(ex, &pgproto3.Parse{Name: helperName, Query: sql}, n)
		inject(ex, &pgproto3.Bind{DestinationPortal: helperName, PreparedStatement: helperName}, n)
		inject(ex, &pgproto3.Execute{Portal: helperName}, n)
		inject(ex, &pgproto3.Close{ObjectType: 'P', Name: helperName}, n)
		ex.closeStatement(helperName, o)
	}
}

// injectFailure sends a message that is sure to fail.
func (ex *exchange) injectFailure(n note) {
	inject(ex, &pgproto3.Describe{ObjectType: 'S', Name: missingStatement}, n)
}

// fail answers m with e. It causes a real error in m's place, so that the server
// aborts the transaction and skips to the Sync as it would have.
func (ex *exchange) fail(m plan.Message, e *wire.Error) {
	if m.EndsRequest() && m.Kind != wire.Sync && ex.ledger.Owed() > 0 {
		ex.req.refusal = e // an earlier error may yet make the server skip m
		ex.awaitReplies()
		return
	}
	ex.req.refusal = nil
	ex.req.retry.giveUp()
	ex.injectFailure(note{origin: inline, substitute: e})
	ex.consume(m, false)
	if m.EndsRequest() {
		inject(ex, &pgproto3.Sync{}, note{})
		ex.req.sent = true
	}
	ex.awaitReplies()
}
