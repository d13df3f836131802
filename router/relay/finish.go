package relay

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A closing is how far the work at the end of a request has come.
type closing struct {
	restoring bool
	asked     bool
	names     []string // the settings that were asked for
	probes    pins     // and the pins, behind them
	learned   bool
	synced    bool
}

// finish does what must be done before the client hears ReadyForQuery. At the
// end of a turn it asks the server what became of the session, which is simpler
// and surer than to imitate its rules for rollbacks and savepoints.
func (c *Client) finish() bool {
	status := c.ledger.Status()
	switch {
	case c.req.refused:
		c.env.Stats.retries.Inc()
		c.rewind()
		c.req.attempts.alone = true // it may be a write after all, which must run only once
		c.move(classify.Retried)
	case c.req.outside:
		if status = wire.InTransaction; c.req.failed {
			status, c.txn = wire.Failed, transaction{}
		}
		c.ready(status)
		c.freeServer()
	case status != wire.Idle && c.group.rules().PoolMode == conf.PoolStatement:
		c.tell(errStatementPooling)
		c.turn.undone = true
		c.listenerRollsBack()
		c.ask("ROLLBACK")
	case c.req.failure != nil && !c.req.closing.asked && c.req.closing.restoring:
		c.close(errNotRestored(c.req.failure))
	case len(c.turn.restore) > 0 && status != wire.Failed:
		c.req.closing.restoring, c.req.failure = true, nil
		c.ask(strings.Join(c.takeRestores(), ";"))
	case status != wire.Idle:
		c.turn.restore = nil
		c.ready(status)
	case !c.req.closing.asked:
		c.readBack()
	case !c.req.closing.learned:
		c.learn()
	case c.syncFeed():
	default:
		c.endTurn()
	}
	return true
}

// readBack asks for whatever the turn may have changed.
func (c *Client) readBack() {
	end := &c.req.closing
	end.asked, c.req.rows, c.req.failure = true, nil, nil
	c.settleListens()
	if len(c.turn.touched) == 0 && c.turn.flags&^sequenceEffects == 0 && !c.turn.discarded && c.turn.described == nil && !c.listensOnServer() {
		end.learned = true
		return
	}
	c.req.repeatable = false
	for _, st := range c.turn.described {
		if c.server.prepared.aliases[st.name] == st {
			inject(c, &pgproto3.Describe{ObjectType: 'S', Name: st.name}, note{origin: ignored, describes: st})
			inject(c, &pgproto3.Sync{}, note{origin: ignored})
			c.paused = true
		}
	}
	sql := c.unlistenSQL()
	for _, s := range c.turn.touched {
		// A custom setting stays defined after a reset, so that too is a value.
		if s.how != byReset || c.turn.undone || strings.Contains(s.name, ".") {
			end.names = append(end.names, s.name)
			sql = append(sql, session.ReadSettingSQL(s.name))
		}
	}
	end.probes = pinsFor(c.turn.flags)
	if c.turn.flags&classify.ChangesCatalog != 0 {
		end.probes |= pinTemp // search_path can make any CREATE temporary
	}
	if c.turn.flags&classify.Releases != 0 || c.turn.discarded {
		end.probes |= c.pins
	}
	end.probes &^= pinOpaque | pinSession
	for _, kind := range pinKinds {
		if end.probes&kind.pin != 0 {
			sql = append(sql, kind.probe)
		}
	}
	if len(sql) > 0 {
		c.ask("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;" + strings.Join(sql, ";")) // whatever its default is now
	}
}

// learn takes in the answer to readBack.
func (c *Client) learn() {
	end := &c.req.closing
	end.learned = true
	now := c.pins&^end.probes | pinsFor(c.turn.flags)&pinOpaque
	if c.turn.discarded && c.turn.flags&classify.Opaque == 0 {
		// DISCARD ALL does not undo everything, so this server is not lent again.
		c.server.doubted = c.server.doubted || now&pinOpaque != 0
		now &^= pinOpaque
	}
	rows := c.req.rows
	if c.req.failure != nil || len(rows) != len(end.names)+end.probes.count() {
		// The state is safe where it is, and that server is never lent again.
		c.env.Log.Debug("cannot read a session back", "client", c.session.Addr, "error", c.req.failure)
		c.setPins(c.pins | pinOpaque)
		return
	}
	if len(c.turn.touched) > 0 {
		c.learnSettings(end.names, rows)
	}
	rows = rows[len(end.names):]
	for _, kind := range pinKinds {
		if end.probes&kind.pin != 0 {
			if string(rows[0]) == "t" {
				now |= kind.pin
			}
			rows = rows[1:]
		}
	}
	c.setPins(now)
}

func (c *Client) learnSettings(names []string, values [][]byte) {
	list := c.settings.List()
	for _, s := range c.turn.touched {
		value, defined := c.startup.Lookup(s.name)
		if i := slices.Index(names, s.name); i >= 0 {
			value, defined = session.DecodeSetting(values[i]), values[i] != nil
		}
		if list = withSetting(list, s.name, value, defined); defined {
			c.checkOwnSetting(s.name, value)
		}
	}
	c.settings = session.NewSettings(list)
	c.server.settings = c.settings
}

// endTurn tells the client that it is idle, and gives up the server unless the
// client has state there.
func (c *Client) endTurn() {
	flags := c.turn.flags
	c.markSequences()
	switch {
	case c.listener != nil && len(c.listener.channels) > 0 && c.listener.feed.Encoding != c.serverEncoding():
		c.close(errListenerEncoding)
	case c.pins == 0:
		c.ready(wire.Idle)
		if flags&classify.AdvancesSequence == 0 || !c.hold() {
			c.freeServer()
		}
	case c.server.role != primary:
		c.close(errCannotMove(classify.SessionState))
	case c.overPinLimit():
		c.close(c.errPinLimit())
	default:
		c.ready(wire.Idle)
	}
}

// rewind takes back a repeatable request, as if it had just arrived.
func (c *Client) rewind() {
	c.undoChanges(0)
	c.in.rewind()
	c.out.release()
	c.txn = c.req.saved
	c.turn.portals = nil
	old := c.req
	c.req = request{arrived: pipeline.Now(), size: old.size, whole: old.whole, routed: true, attempts: old.attempts}
	c.stage = between
}

// checkOwnSetting warns of a bad value, which the server has accepted already.
func (c *Client) checkOwnSetting(name, value string) {
	if e := session.CheckOwnSetting(name, value); e != nil {
		c.out.grab()
		c.out.b = wire.Append(c.out.b, &pgproto3.NoticeResponse{
			Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: e.Code, Message: e.Message, Hint: e.Hint,
			Detail: "The safest value is used instead.",
		})
	}
}

func isRole(name string) bool { return name == "role" || name == "session_authorization" }

// withSetting changes list to have the value, or to be without the setting.
func withSetting(list []pipeline.Setting, name, value string, defined bool) []pipeline.Setting {
	i := slices.IndexFunc(list, func(s pipeline.Setting) bool { return s.Name == name })
	if i >= 0 {
		if defined && list[i].Value == value && !isRole(name) {
			return list
		}
		list = slices.Delete(list, i, i+1)
	}
	if defined {
		list = append(list, pipeline.Setting{Name: name, Value: value})
	}
	return list
}
