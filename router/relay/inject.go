package relay

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// Names that we use on servers. Clients cannot use names with ownPrefix.
const (
	ownPrefix        = "pgtandem_"
	missingStatement = ownPrefix + "error"
	helperName       = ownPrefix + "helper"
)

// A note is what the ledger remembers about a message.
type note struct {
	origin     origin
	changes    bool            // it confirms the oldest unsettled change of names
	query      *classify.Query // whose statements its CommandCompletes stand for
	binds      *statement
	describes  *statement
	shared     *sharedStatement // what the server calls the described statement
	substitute *wire.Error      // for the error that it is meant to cause
}

// An origin says who sent a message. The answers to ours are swallowed, and the
// origin says what an error means.
type origin uint8

const (
	fromClient origin = iota
	inline            // among the client's messages: the error is the client's
	private           // under its own Sync: the error is left in request.failure
	ignored           // likewise, and the error does not matter
	vital             // the request was sent in the trust that this works: the error ends the client
)

// send queues a whole message for the server.
func (c *Client) send(msg []byte, n note) {
	c.server.out = append(c.server.out, msg...)
	c.ledger.Sent(msg[0], n)
}

// inject queues a message that we build.
func inject[M pgproto3.FrontendMessage](c *Client, m M, n note) {
	s := c.server
	start := len(s.out)
	s.out = wire.Append(s.out, m)
	c.ledger.Sent(s.out[start], n)
}

// pause stops forwarding until the server has answered everything.
func (c *Client) pause() {
	if c.ledger.Unsynced() {
		inject(c, &pgproto3.Flush{}, note{})
	}
	c.paused = true
}

// ask runs a query of our own between the client's requests, and pauses. The
// outcome is in request.rows and request.failure.
func (c *Client) ask(sql string) {
	c.injectQuery(sql, private)
	c.req.rows = nil
	c.paused = true
}

func (c *Client) injectQuery(sql string, o origin) {
	inject(c, &pgproto3.Query{String: sql}, note{origin: o})
	c.server.prepared.unnamed = nil
}

// injectStatement runs one statement in the middle of a request, where the
// client's unnamed statement and portal must survive.
func (c *Client) injectStatement(sql string, o origin) {
	n := note{origin: o}
	inject(c, &pgproto3.Close{ObjectType: 'S', Name: helperName}, n) // an error may have left it
	inject(c, &pgproto3.Parse{Name: helperName, Query: sql}, n)
	inject(c, &pgproto3.Bind{DestinationPortal: helperName, PreparedStatement: helperName}, n)
	inject(c, &pgproto3.Execute{Portal: helperName}, n)
	inject(c, &pgproto3.Close{ObjectType: 'P', Name: helperName}, n)
	inject(c, &pgproto3.Close{ObjectType: 'S', Name: helperName}, n)
}

// fail answers m with e. It causes a real error in m's place, so that the server
// aborts the transaction and skips to the Sync as it would have.
func (c *Client) fail(m message, e *wire.Error) {
	if m.endsRequest() && m.kind != wire.Sync && c.ledger.Owed() > 0 {
		c.req.failure = e // an earlier error may yet make the server skip it
		c.pause()
		return
	}
	c.req.failure, c.req.repeatable = nil, false
	inject(c, &pgproto3.Describe{ObjectType: 'S', Name: missingStatement}, note{origin: inline, substitute: e})
	c.consume(m, false)
	if m.endsRequest() {
		inject(c, &pgproto3.Sync{}, note{})
		c.req.sent = true
	}
	c.pause()
}
