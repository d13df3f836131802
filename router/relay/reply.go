package relay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// A script follows the statements of a Query or an Execute as they complete.
type script struct {
	done     int          // statements of the client's that have completed
	hidden   int          // statements that we spliced in and that come next
	splices  map[int]int  // how many we spliced in behind each of the client's
	prepares []*statement // what its PREPAREs will define
}

var errUnasked = errors.New("the server spoke while it was idle")

// fromServer takes what s sent, and reports whether it has nothing more to say.
func (c *Client) fromServer(s *server, p []byte) (settled bool) {
	defer c.contain()
	var err error
	if s != c.server {
		err = errUnasked
	}
	for len(p) > 0 && err == nil && s == c.server && s.fatal == nil {
		var kind byte
		var piece []byte
		d := c.ledger.Oldest()
		bulk := d != nil && d.Note.origin == fromClient && c.req.script.hidden == 0
		if kind, piece, p, err = s.framer.Next(p, bulk); piece != nil {
			err = c.reply(kind, piece)
		}
	}
	if err != nil {
		if s == c.server {
			c.env.Log.Warn("closing a server connection that broke the protocol", "node", s.pool.node.Config().Name, "error", err)
		}
		s.fatal = wire.ErrServerProtocol.AppendFatal(nil)
	}
	if s.fatal != nil {
		s.link.Conn.Hangup()
	}
	return c.ledger.Owed() == 0
}

// passOn queues a message of the server's for the client.
func (c *Client) passOn(msg []byte) {
	if !c.req.refused {
		c.req.answered += len(msg)
		c.out.add(msg)
	}
}

// reply handles one piece of the server's output.
func (c *Client) reply(kind byte, msg []byte) error {
	if kind == wire.Bulk {
		c.passOn(msg)
		return nil
	}
	body := msg[wire.HeaderSize:]
	var failure *wire.Error
	switch kind {
	case wire.NoticeResponse:
		c.notice(msg)
		return nil
	case wire.ParameterStatus:
		c.parameterStatus(msg)
		return nil
	case wire.NotificationResponse:
		c.nativeNotification(msg)
		return nil
	case wire.ErrorResponse:
		var fatal bool
		if failure, fatal = wire.ParseError(body); fatal {
			c.server.fatal = bytes.Clone(msg)
			return nil
		}
	}
	d, paid, err := c.ledger.Received(kind, body)
	if err != nil {
		return err
	}
	n := &d.Note
	if n.describes != nil && failure == nil {
		c.described(n, kind, body)
	}
	switch {
	case failure != nil:
		c.failed(&d, failure, msg)
	case n.origin != fromClient:
		if kind == wire.DataRow && n.origin == private {
			c.req.rows = append(c.req.rows, firstColumn(body))
		}
	case kind == wire.ReadyForQuery:
		c.answered(n)
	case c.req.script.hidden > 0:
		if kind == wire.CommandComplete {
			c.req.script.hidden--
		}
	default:
		if kind == wire.CommandComplete {
			c.completed(&d, body)
		}
		if paid && n.changes {
			c.settleChange()
		}
		c.passOn(msg)
	}
	return nil
}

// firstColumn returns a copy of the first value of a DataRow, or nil for NULL.
func firstColumn(row []byte) []byte {
	const start = 6
	if len(row) < start || int32(binary.BigEndian.Uint32(row[2:])) < 0 {
		return nil
	}
	return append([]byte{}, row[start:]...)
}

// ours reports whether the server is working on a message of our own.
func (c *Client) ours() bool {
	d := c.ledger.Oldest()
	return d != nil && d.Note.origin != fromClient || c.req.script.hidden > 0
}

// noticePatience is how long a notice is held back with the rest of an answer.
const noticePatience = 20 * time.Millisecond

func (c *Client) notice(msg []byte) {
	// A server that is going down warns of that first, which is not for a client
	// that we may yet carry through.
	e, _ := wire.ParseError(msg[wire.HeaderSize:])
	if c.ours() || strings.HasPrefix(e.Code, "57P") {
		return
	}
	if c.req.timedOut && e.Code == errStatementTimeout.Code {
		// We have cut short a commit's wait for a standby. The server goes on to
		// report success, which a failover could take back.
		c.server.fatal = errOutcomeUnknown.AppendFatal(nil)
		return
	}
	if c.req.repeatable && c.req.noticeDue == 0 {
		c.req.noticeDue = pipeline.Now() + noticePatience
	}
	c.passOn(msg)
}

// failed handles an error that leaves the connection open.
func (c *Client) failed(d *wire.Debt[note], e *wire.Error, msg []byte) {
	n := &d.Note
	c.server.prepared.doubt()
	c.server.doubted = c.server.doubted || c.server.prepared.cleared // it may have skipped some of that
	switch n.origin {
	case ignored:
		return
	case private:
		c.req.failure = e
		return
	case vital:
		c.dropServer()
		c.close(errNotRestored(e))
		return
	case fromClient, inline:
	}
	if d.Kind == wire.Query {
		c.settleChange() // the unnamed statement is gone even so
		n.changes = false
	}
	unnamedParse := d.Kind == wire.Parse && n.changes && c.req.changes[c.req.settled].name == ""
	c.undoChanges(c.req.settled)
	if unnamedParse {
		c.change("", nil)
		c.settleChange()
	}
	c.req.script, c.req.failure, c.req.failed = script{}, nil, true
	c.turn.undone = true
	c.cutJournal()
	switch {
	case n.substitute != nil:
		c.tell(n.substitute)
	case c.req.timedOut && e.Code == errStatementTimeout.Code:
		c.req.repeatable = false
		c.tell(errStatementTimeout)
	case c.req.repeatable && c.server.role != primary && !c.req.cancelled && refusedByReplica(e):
		c.req.refused = true
		c.out.release()
		if e.Code == "25006" {
			c.turn.wrote = true // the catalog took it for a read
		}
	default:
		c.req.repeatable = false
		c.passOn(withClientName(msg, n.binds))
	}
}

var sharedName = regexp.MustCompile(`\b` + ownPrefix + `\d+\b`)

// withClientName puts the client's name for st, which may be nil, into an error
// that has ours.
func withClientName(msg []byte, st *statement) []byte {
	var e pgproto3.ErrorResponse
	if st == nil || !sharedName.Match(msg) || e.Decode(msg[wire.HeaderSize:]) != nil || e.Code != "08P01" {
		return msg
	}
	e.Message = sharedName.ReplaceAllLiteralString(e.Message, st.name)
	return wire.Append(nil, &e)
}

// refusedByReplica reports whether the primary might not raise e.
func refusedByReplica(e *wire.Error) bool {
	switch e.Code {
	case "25006", "0A000", "55000": // not during recovery
		return true
	case "40001", "40P01": // a conflict with recovery
		return true
	}
	return false
}

// completed handles a CommandComplete for the client.
func (c *Client) completed(d *wire.Debt[note], tag []byte) {
	c.req.completed++
	c.req.runningSince = 0
	committed := string(tag) == "COMMIT\x00"
	if c.turn.committed = c.turn.committed || committed; committed || c.req.mayCommit {
		c.countWrite()
	}
	q, index := d.Note.query, 0
	if d.Kind == wire.Query {
		index = c.req.script.done
		c.req.script.done++
		c.req.script.hidden = c.req.script.splices[index]
	}
	if q == nil || index >= len(q.Statements) {
		return
	}
	switch st := &q.Statements[index]; st.Kind {
	case classify.Other:
	case classify.Set, classify.Reset, classify.ResetAll:
		c.settingChanged(st)
	case classify.DiscardAll:
		c.settingChanged(st)
		c.deallocated(st)
		c.listenerFollows(st, committed)
		c.turn.discarded, c.server.sequences, c.sequences = true, 0, 0
	case classify.Prepare, classify.Deallocate, classify.DeallocateAll:
		c.deallocated(st)
	default:
		c.turn.undone = c.turn.undone || st.Kind == classify.RollbackTo || string(tag) == "ROLLBACK\x00" || string(tag) == "PREPARE TRANSACTION\x00"
		c.listenerFollows(st, committed)
	}
}

// answered handles the ReadyForQuery that ends the client's request.
func (c *Client) answered(n *note) {
	if n.changes && c.req.settled < len(c.req.changes) {
		c.settleChange()
	}
	if c.ledger.Status() == wire.Idle {
		c.countWrite()
	}
	c.settleStatements()
	if q := c.req.plan.read.query; q != nil && c.req.started != 0 {
		measured(q, pipeline.Now()-c.req.started, c.req.answered)
	}
	if !c.closed {
		c.stage = finishing
	}
}
