package router

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// A client steers us with these. To the servers they are custom settings.
const (
	routeSetting       = "pgtandem.route"
	consistencySetting = "pgtandem.consistency"
)

var (
	// literalSettings decide how a statement's text is read when it is parsed.
	literalSettings = []string{
		"array_nulls", "backslash_quote", "client_encoding", "datestyle", "intervalstyle", "lc_monetary",
		"standard_conforming_strings", "timezone", "timezone_abbreviations", "transform_null_equals", "xmloption",
	}
	// formerNames still work, as aliases.
	formerNames = map[string]string{"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}
	// quotedLists would take a whole value for one item if given to SET.
	quotedLists = []string{"search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries", "oauth_validator_libraries"}
)

// A settings is how a session differs from a new connection of its user. It is
// immutable. Values are in the server's encoding.
type settings struct {
	list     []pipeline.Setting // in the order in which they were set, since a role can be what allows a later one
	key      unique.Handle[string]
	literals unique.Handle[string] // key of the literalSettings alone
	path     unique.Handle[string]

	route       conf.Route
	consistency conf.Consistency
	overrides   bool // it has one of the defaults
}

var noSettings = newSettings(nil)

func newSettings(list []pipeline.Setting) *settings {
	s := &settings{list: list}
	var all, literals strings.Builder
	for _, setting := range list {
		all.WriteString(setting.Name + "\x00" + setting.Value + "\x00")
		s.overrides = s.overrides || slices.Contains(defaultSettings[:], setting.Name)
	}
	for _, name := range literalSettings {
		if value, ok := s.lookup(name); ok {
			literals.WriteString(name + "\x00" + value + "\x00")
		}
	}
	path, _ := s.lookup("search_path")
	s.key, s.literals, s.path = unique.Make(all.String()), unique.Make(literals.String()), unique.Make(path)
	// A misspelt wish gets the safest reading.
	if value, _ := s.lookup(routeSetting); value != "" {
		if s.route = conf.Route(strings.ToLower(value)); ownSettingError(routeSetting, value) != nil {
			s.route = conf.RoutePrimary
		}
	}
	if value, _ := s.lookup(consistencySetting); value != "" {
		if s.consistency = conf.Consistency(strings.ToLower(value)); ownSettingError(consistencySetting, value) != nil {
			s.consistency = conf.ConsistencyGlobal
		}
	}
	return s
}

func (s *settings) lookup(name string) (value string, ok bool) { return lookup(s.list, name) }

func lookup(list []pipeline.Setting, name string) (value string, ok bool) {
	for _, setting := range list {
		if setting.Name == name {
			return setting.Value, true
		}
	}
	return "", false
}

func (s *settings) hasRole() bool {
	return slices.ContainsFunc(s.list, func(s pipeline.Setting) bool { return isRole(s.Name) })
}

// sameEncoding reports whether the two cut a text into the same tokens.
func (s *settings) sameEncoding(other *settings) bool {
	return !slices.ContainsFunc([]string{"client_encoding", "standard_conforming_strings"}, func(name string) bool {
		a, _ := s.lookup(name)
		b, _ := other.lookup(name)
		return a != b
	})
}

func isRole(name string) bool { return name == "role" || name == "session_authorization" }

func (s *settings) routeOf(g *group) conf.Route {
	if g.config().PoolMode == conf.PoolSession {
		return conf.RoutePrimary
	}
	return cmp.Or(s.route, g.config().Route)
}

func (s *settings) consistencyOf(g *group) conf.Consistency {
	return cmp.Or(s.consistency, g.config().Consistency)
}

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

// settingName folds a name as the server does: ASCII only.
func settingName(name string) string {
	folded := []byte(name)
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// ownSettingError says what is wrong with a value of one of our settings.
func ownSettingError(name, value string) *wire.Error {
	var allowed []string
	switch name {
	case routeSetting:
		allowed = []string{string(conf.RouteAuto), string(conf.RoutePrimary)}
	case consistencySetting:
		allowed = []string{string(conf.ConsistencyAuto), string(conf.ConsistencyEventual), string(conf.ConsistencySession),
			string(conf.ConsistencyAppliance), string(conf.ConsistencyGlobal)}
	}
	if allowed == nil || value == "" || slices.Contains(allowed, strings.ToLower(value)) {
		return nil
	}
	return wire.Errorf("22023", "invalid value for parameter %q: %q", name, value).WithHint("Available values: " + strings.Join(allowed, ", ") + ".")
}

// checkOwnSetting warns of a bad value, which the server has accepted already.
func (c *client) checkOwnSetting(name, value string) {
	if e := ownSettingError(name, value); e != nil {
		c.out.grab()
		c.out.b = wire.Append(c.out.b, &pgproto3.NoticeResponse{
			Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: e.Code, Message: e.Message, Hint: e.Hint,
			Detail: "The safest value is used instead.",
		})
	}
}

// defaults is what a transaction gets unless it says otherwise.
type defaults struct {
	isolation classify.Isolation
	readOnly  bool
	async     bool
}

var defaultSettings = [...]string{"default_transaction_isolation", "default_transaction_read_only", "synchronous_commit"}

// set takes a value of one of defaultSettings, as the server shows it.
func (d *defaults) set(name, value string) {
	switch name {
	case defaultSettings[0]:
		switch value {
		case "serializable":
			d.isolation = classify.Serializable
		case "repeatable read":
			d.isolation = classify.RepeatableRead
		default:
			d.isolation = classify.ReadCommitted
		}
	case defaultSettings[1]:
		d.readOnly = value == "on"
	case defaultSettings[2]:
		d.async = value == "off"
	}
}

func (s *settings) defaults(p *profile) defaults {
	d := p.defaults
	if s.overrides {
		for _, setting := range s.list {
			d.set(setting.Name, setting.Value)
		}
	}
	return d
}

// replaySQL turns a server with one client's settings into one with another's.
// It is one implicit transaction, so it changes all or nothing.
func replaySQL(from, to *settings) string {
	var sql []string
	if from.hasRole() {
		sql = append(sql, "RESET SESSION AUTHORIZATION", "RESET ROLE") // RESET ALL leaves these
	}
	missing := func(s pipeline.Setting) bool {
		_, ok := to.lookup(s.Name)
		return !ok
	}
	if from.hasRole() || slices.ContainsFunc(from.list, missing) {
		sql, from = append(sql, "RESET ALL"), noSettings
	}
	for _, s := range to.list {
		if value, ok := from.lookup(s.Name); !ok || value != s.Value {
			sql = append(sql, setSQL(s, false))
		}
	}
	return strings.Join(sql, ";")
}

// setSQL prefers SET, which is cheaper than set_config and takes no snapshot.
func setSQL(s pipeline.Setting, local bool) string {
	plain := len(s.Name) <= wire.MaxName && strings.Trim(s.Name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
	if !plain || slices.Contains(quotedLists, s.Name) {
		return fmt.Sprintf("SELECT pg_catalog.set_config(%s, %s, %t)", wire.Literal(s.Name), wire.Literal(s.Value), local)
	}
	if local {
		return `SET LOCAL "` + s.Name + `" TO ` + wire.Literal(s.Value)
	}
	return `SET "` + s.Name + `" TO ` + wire.Literal(s.Value)
}

// readSettingSQL selects a setting, or NULL, for decodeSetting. Hexadecimal gets
// the value past client_encoding unchanged.
func readSettingSQL(name string) string {
	return "SELECT pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(" + wire.Literal(name) +
		", true), pg_catalog.getdatabaseencoding()), 'hex')"
}

func decodeSetting(column []byte) string {
	value, _ := hex.AppendDecode(nil, column) // the server encoded it
	return string(value)
}
