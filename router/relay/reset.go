package relay

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/router/classify"
	"pgtandem/router/session"
)

// A reset must return to the values of the client's startup packet, but a pooled
// server returns to its own. So we set the client's again behind each reset,
// before anything can see the difference.

// resets reports whether st resets the setting.
func resets(st *classify.Statement, name string) bool {
	switch st.Kind {
	case classify.Reset:
		return st.Name == name || slices.Contains(st.Effects.Settings, name)
	case classify.ResetAll:
		return !isRole(name)
	case classify.DiscardAll:
		return true
	default:
		return false
	}
}

// startupResetBy returns the client's startup settings that st resets.
func (c *Client) startupResetBy(st *classify.Statement) (list []restore) {
	for _, s := range c.startup.List() {
		if resets(st, s.Name) {
			list = append(list, restore{s, st.Kind == classify.Reset && len(st.Effects.Settings) == 0, st.Kind == classify.DiscardAll})
		}
	}
	return list
}

// settingChanged records a SET or a reset that has completed.
func (c *Client) settingChanged(st *classify.Statement) {
	how := byReset
	if st.Kind == classify.Set {
		how = bySet
	}
	names := slices.Clone(st.Effects.Settings)
	if st.Kind == classify.ResetAll || st.Kind == classify.DiscardAll {
		for _, s := range slices.Concat(c.startup.List(), c.settings.List()) {
			names = append(names, s.Name)
		}
		for _, s := range c.turn.touched {
			names = append(names, s.name)
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !resets(st, name) })
	}
	for _, name := range names {
		c.turn.touch(name, how)
	}
	if c.req.script.hidden == 0 {
		c.turn.restore = append(c.turn.restore, c.startupResetBy(st)...)
	}
}

// takeRestores returns the statements that restore what has been reset.
func (c *Client) takeRestores() (sql []string) {
	for _, r := range c.turn.restore {
		sql = append(sql, session.SetSQL(r.Setting, r.local))
	}
	c.turn.restore = nil
	return sql
}

// injectRestores restores in the middle of a request.
func (c *Client) injectRestores() {
	committed := c.turn.restore[0].committed
	for _, sql := range c.takeRestores() {
		c.injectStatement(sql, vital)
	}
	if committed {
		inject(c, &pgproto3.Sync{}, note{origin: vital})
	}
}

// spliceRestores returns a query string with the restoring statements inside it,
// or "" if it needs none. After its last statement there is time for them later.
func (c *Client) spliceRestores(sql []byte, q *classify.Query) string {
	var spliced strings.Builder
	var spans []classify.Span
	copied := 0
	for i := range len(q.Statements) - 1 {
		list := c.startupResetBy(&q.Statements[i])
		if len(list) == 0 {
			continue
		}
		if spans == nil {
			spans, c.req.script.splices = classify.Split(sql, c.dialect), map[int]int{}
		}
		spliced.Write(sql[copied:spans[i].End])
		copied = spans[i].End
		for _, r := range list {
			spliced.WriteString("\n;" + session.SetSQL(r.Setting, r.local))
		}
		c.req.script.splices[i] = len(list)
	}
	if spans != nil {
		spliced.Write(sql[copied:])
	}
	return spliced.String()
}
