package relay

import (
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// answerLocally answers a request that needs no server, and reports whether it
// has: a BEGIN that can wait, or the end of a transaction that no server has.
func (c *Client) answerLocally(primaryPool *pool, reason classify.Reason) bool {
	if p := &c.req.plan; !p.sequences || p.readsData || c.group.rules().PoolMode != conf.PoolTransaction {
		return false
	}
	l, ok := c.lone()
	if !ok || len(l.types) > 2 || l.bound != nil && len(l.bound.types) > 0 || l.values != nil && !isEmptyBind(l.values) {
		return false
	}
	st, shape := &l.query.Statements[0], strings.ToLower(l.query.Shape)
	switch {
	case c.status == wire.Idle:
		if st.Kind != classify.Begin || !c.deferBegin(&l, primaryPool, reason) {
			return false
		}
		if strings.Contains(shape, "start") {
			c.answer(&l, "START TRANSACTION", wire.InTransaction)
		} else {
			c.answer(&l, "BEGIN", wire.InTransaction)
		}
	case st.Reason != classify.Read || st.Effects.Flags != 0 || len(c.turn.reported) > 0:
		return false
	case st.Kind == classify.Commit && c.status == wire.InTransaction:
		c.answer(&l, "COMMIT", wire.Idle)
	case st.Kind == classify.Commit || st.Kind == classify.Rollback:
		c.answer(&l, "ROLLBACK", wire.Idle)
	default:
		return false
	}
	return true
}

// deferBegin keeps a BEGIN for the server that gets the first statement. That
// lets the statement choose the replica. On the primary it saves a round trip,
// but makes now() later, so it is done only when the BEGIN would have had to wait.
func (c *Client) deferBegin(l *lone, primaryPool *pool, reason classify.Reason) bool {
	begun := transaction{deferred: true}
	begun.mode.follow(&l.query.Statements[0], c.profile.Defaults.With(c.settings))
	if reason != classify.Read {
		// At a higher isolation level a Parse takes the snapshot, so it could not
		// go past a full pool.
		if begun.isolation != classify.ReadCommitted || primaryPool != nil && primaryPool.Load() < c.group.rules().PoolSize {
			return false
		}
	}
	if l.bound != nil {
		begun.record(l.bound.text, nil, noValues)
	} else {
		begun.record(string(l.sql), nil, noValues)
	}
	if begun.anchored {
		return false
	}
	c.txn = begun
	return true
}

// answer says what a server would to a statement without rows.
func (c *Client) answer(l *lone, tag string, status byte) {
	c.takeUnnamed(l)
	c.out.grab()
	if l.types != nil {
		c.out.b = wire.Append(c.out.b, &pgproto3.ParseComplete{})
	}
	if l.values != nil {
		c.out.b = wire.Append(c.out.b, &pgproto3.BindComplete{})
	}
	if l.described {
		c.out.b = wire.Append(c.out.b, &pgproto3.NoData{})
	}
	c.out.b = wire.Append(c.out.b, &pgproto3.CommandComplete{CommandTag: []byte(tag)})
	c.in.skip(c.req.size)
	c.ready(status)
}
