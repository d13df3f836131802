package relay

import (
	"cmp"
	"net"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/identity"
	"pgtandem/router/plan"
)

// maxShownText is as much as a server shows of a statement by default.
const maxShownText = 1023

// An activity is what pg_stat_activity shows of a client, besides what follows from its state.
type activity struct {
	text      []byte        // the start of its last statement
	began     time.Duration // its last request
	ended     time.Duration
	blockFrom time.Duration // when the first request of its turn began
}

// show notes the statement of a message, if that has one.
func (c *Client) show(m plan.Message) {
	a := &c.shown
	switch m.Kind {
	case wire.Query, wire.Parse:
		sql := m.SQL()
		a.text = append(a.text[:0], sql[:min(len(sql), maxShownText)]...)
	case wire.Bind:
		_, name, _, _ := m.Bind()
		if st := c.ex.session.Statements.Lookup(name); st != nil {
			a.text = append(a.text[:0], st.Text[:min(len(st.Text), maxShownText)]...)
		}
	}
}

// activity locks the client and describes it.
func (c *Client) activity() (application string, d *identity.Session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, a := &c.ex.session, &c.shown
	timeOf := func(t time.Duration) time.Time {
		if t == 0 {
			return time.Time{}
		}
		return pipeline.TimeOf(t)
	}
	d = &identity.Session{
		Connected: timeOf(c.connected), Statement: timeOf(a.began), Changed: timeOf(cmp.Or(a.ended, c.connected)),
		Query: s.Dialect.UTF8(a.text), State: "idle",
	}
	if tcp, ok := c.front.Addr.(*net.TCPAddr); ok {
		d.Addr = tcp.AddrPort()
	}
	switch {
	case c.req.arrived != 0:
		d.State, d.Changed, d.Transaction = "active", d.Statement, timeOf(a.blockFrom)
	case s.Status == wire.InTransaction:
		d.State, d.Transaction = "idle in transaction", timeOf(a.blockFrom)
	case s.Status == wire.Failed:
		d.State = "idle in transaction (aborted)"
	}
	return s.Parameter("application_name"), d
}
