package session

import (
	"encoding/hex"
	"math/bits"
	"slices"
	"strings"

	"pgtandem/conf"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// A ReadBack asks a server what a turn has left in the session. That is simpler
// and surer than to imitate its rules for rollbacks and savepoints.
type ReadBack struct {
	// SQL gives one row for each setting and each pin. It is empty if there is
	// nothing to ask.
	SQL string

	settings []string
	pins     Pins
}

// NeedsReadBack reports whether the turn may have changed the session at all.
func (s *State) NeedsReadBack() bool {
	const notAskedAbout = classify.SequenceEffects | classify.Unproved | classify.FreezesValues | classify.BindsSession | classify.WritesUnflushed | classify.ChangesLogins
	return s.TurnChanged() || s.Turn.Effects&^notAskedAbout != 0 || len(s.Turn.Prepared()) > 0
}

// ReadBack returns the question for the end of the turn. Its SQL also undoes the
// turn's LISTENs on the server.
func (s *State) ReadBack() (r ReadBack) {
	t := &s.Turn
	sql := s.Channels.takeUnlistens()
	for _, setting := range t.noted().touched {
		// A custom setting stays defined after a reset, so that too is a value.
		if setting.how != byReset || t.Undone || strings.Contains(setting.name, ".") {
			r.settings = append(r.settings, setting.name)
			sql = append(sql, ReadSettingSQL(setting.name))
		}
	}
	r.pins = PinsFor(t.Effects)
	if t.Effects&classify.ChangesCatalog != 0 && !t.checked && (t.pathChanged || strings.Contains(FoldName(s.Defaults().SearchPath), "pg_temp")) {
		r.pins |= PinTemp // search_path can make any CREATE temporary
	}
	if t.Effects&classify.Releases != 0 || t.Discarded {
		r.pins |= s.Pins
	}
	r.pins &^= PinOpaque | PinProcessID | PinSession
	for _, kind := range pinKinds {
		if r.pins&kind.pin != 0 {
			sql = append(sql, "SELECT EXISTS (SELECT FROM "+kind.rows+")")
		}
	}
	if len(sql) > 0 {
		r.SQL = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;" + strings.Join(sql, ";") // whatever its default is now
	}
	return r
}

// Learn takes the first column of each row of the answer, with nil for NULL. It
// updates the settings, and returns the pins that the session now has, with a
// warning for each bad value that the turn gave to one of pgtandem's settings.
// If the answer does not fit the question, or is too large, it changes nothing and ok is false.
func (s *State) Learn(r ReadBack, rows [][]byte) (pins Pins, warnings []*wire.Error, ok bool) {
	added := 0
	for _, name := range r.settings {
		if _, has := s.Settings.Lookup(name); !has {
			added++
		}
	}
	asked := len(r.settings) + bits.OnesCount8(uint8(r.pins))
	tooLong := slices.ContainsFunc(rows, func(value []byte) bool { return len(value) > hex.EncodedLen(maxValue) })
	if len(rows) != asked || tooLong || len(s.Settings.list)+added > maxSettings {
		return 0, nil, false
	}
	if s.Turn.ChangedSettings() {
		warnings = s.learnSettings(r.settings, rows)
	}
	pins = s.Pins&^r.pins | PinsFor(s.Turn.Effects)&PinOpaque
	if s.Turn.Discarded && s.Turn.Effects&classify.Opaque == 0 {
		pins &^= PinOpaque
	}
	rows = rows[len(r.settings):]
	for _, kind := range pinKinds {
		if r.pins&kind.pin != 0 {
			if string(rows[0]) == "t" {
				pins |= kind.pin
			}
			rows = rows[1:]
		}
	}
	return pins, warnings, true
}

var errLateReadOnly = wire.Errorf("55P02", "%s = 'replica' counts as 'auto' after the start of a connection", RouteSetting).
	WithHint("Connect with options='-c " + RouteSetting + "=replica'.")

func (s *State) learnSettings(asked []string, values [][]byte) (warnings []*wire.Error) {
	list := slices.Clone(s.Settings.list)
	for _, setting := range s.Turn.noted().touched {
		value, defined := s.startup.Lookup(setting.name)
		if i := slices.Index(asked, setting.name); i >= 0 {
			value, defined = DecodeSetting(values[i]), values[i] != nil
		}
		list = withSetting(list, setting.name, value, defined)
		if e := CheckOwnSetting(setting.name, value); e != nil {
			warnings = append(warnings, e)
		}
	}
	learned := newSettings(list)
	learned.madeBy = s.madeBy()
	if learned.route == conf.RouteReplica && s.Settings.route != conf.RouteReplica && s.Parameter("in_hot_standby") != "on" {
		warnings = append(warnings, errLateReadOnly)
	}
	s.Settings = learned
	return warnings
}
