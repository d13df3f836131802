package session

import (
	"cmp"
	"slices"
	"strings"
	"unique"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// A client steers pgtandem with these. To the servers they are custom settings.
const (
	RouteSetting        = "pgtandem.route"
	ConsistencySetting  = "pgtandem.consistency"
	TransactionsSetting = "pgtandem.replica_transactions"
	ProcessIDsSetting   = "pgtandem.process_ids"
)

// A session with more settings than these stays on its server.
const (
	maxSettings = 500
	maxValue    = 32 << 10 // bytes
)

// literalSettings decide how a statement's text is read when it is parsed, or what its
// constants are folded to when it is planned.
var literalSettings = []string{
	"array_nulls", "backslash_quote", "client_encoding", "datestyle", "intervalstyle", "lc_monetary",
	"standard_conforming_strings", "timezone", "timezone_abbreviations", "transform_null_equals", "xmloption",
	"bytea_output", "extra_float_digits", "quote_all_identifiers", "xmlbinary",
}

// AffectsLiterals reports whether a setting decides how a statement's text is read.
func AffectsLiterals(name string) bool { return slices.Contains(literalSettings, name) }

// Settings is how a session differs from a new connection of its user. It never
// changes. Names are folded, and values are in the server's encoding.
type Settings struct {
	list     pipeline.Settings // in the order in which they were set, since a role can be what allows a later one
	key      unique.Handle[string]
	literals unique.Handle[string] // the key of the literalSettings alone
	path     unique.Handle[string]
	base     unique.Handle[string] // the key of those that are no labels

	route        conf.Route
	consistency  conf.Consistency
	transactions conf.ReplicaTransactions
	processIDs   conf.ProcessIDs
	// madeBy has, for some settings, a SET that is known to give them their present value.
	madeBy      pipeline.Settings
	hasDefaults bool // it has one of DefaultNames
	hasRole     bool
	hasLibrary  bool
	size        int // in memory, with the key
}

// NoSettings are those of a new connection.
var NoSettings = newSettings(nil)

func newSettings(list pipeline.Settings) *Settings {
	s := &Settings{list: list}
	s.hasDefaults = slices.ContainsFunc(list, func(s pipeline.Setting) bool { return slices.Contains(DefaultNames, s.Name) })
	s.hasRole = slices.ContainsFunc(list, func(s pipeline.Setting) bool { return isRole(s.Name) })
	s.hasLibrary = slices.ContainsFunc(list, func(s pipeline.Setting) bool { return isLibrary(s.Name) })
	var literals pipeline.Settings
	for _, name := range literalSettings {
		if value, ok := list.Lookup(name); ok {
			literals.Set(name, value)
		}
	}
	path, _ := list.Lookup("search_path")
	s.key, s.literals, s.path = unique.Make(list.Key()), unique.Make(literals.Key()), unique.Make(path)
	s.base = unique.Make(slices.DeleteFunc(slices.Clone(list), isLabel).Key())
	s.size = 2 * len(s.key.Value())
	s.route = ownValue(list, RouteSetting, conf.RoutePrimary)
	s.consistency = ownValue(list, ConsistencySetting, conf.ConsistencyGlobal)
	s.transactions = ownValue(list, TransactionsSetting, conf.TransactionsNone)
	s.processIDs = ownValue(list, ProcessIDsSetting, conf.ClientIDs)
	return s
}

// ownValue reads one of pgtandem's settings. A misspelt value counts as the safest.
func ownValue[T ~string](list pipeline.Settings, name string, safest T) T {
	value, _ := list.Lookup(name)
	if CheckOwnSetting(name, value) != nil {
		return safest
	}
	return T(strings.ToLower(value))
}

// StartupSettings returns the settings of a session that began with list, in
// which a later value replaces an earlier one.
func StartupSettings(list pipeline.Settings) *Settings {
	var distinct pipeline.Settings
	for _, s := range list {
		distinct = withSetting(distinct, s.Name, s.Value, true)
	}
	// Drivers send them in any order, and equal settings should compare equal.
	// A role comes last, because the server checks the others against the login.
	slices.SortStableFunc(distinct, func(a, b pipeline.Setting) int {
		switch {
		case isRole(a.Name) && isRole(b.Name):
			return 0
		case isRole(a.Name):
			return 1
		case isRole(b.Name):
			return -1
		}
		return strings.Compare(a.Name, b.Name)
	})
	return newSettings(distinct)
}

// With returns the settings after one more SET.
func (s *Settings) With(name, value string) *Settings {
	return newSettings(withSetting(slices.Clone(s.list), name, value, true))
}

// withSetting changes list to have the value last, or to be without the setting.
// A value that does not change keeps its place, unless it is a role.
func withSetting(list pipeline.Settings, name, value string, defined bool) pipeline.Settings {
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

// Lookup returns a setting's value, if the session has one of its own.
func (s *Settings) Lookup(name string) (value string, ok bool) { return s.list.Lookup(name) }

// hasAllNamesOf reports whether s has a value for every setting that other has one for.
func (s *Settings) hasAllNamesOf(other *Settings) bool {
	return !slices.ContainsFunc(other.list, func(theirs pipeline.Setting) bool {
		_, ok := s.Lookup(theirs.Name)
		return !ok
	})
}

// Equal reports whether a server with one of the two needs nothing to get the other.
func (s *Settings) Equal(other *Settings) bool { return s.key == other.key }

// Route returns where the client's statements may run under the given rules and its application's
// block, which may be nil. Only the rules can make that a replica, since that is decided at the login.
func (s *Settings) Route(rules *conf.Database, app *conf.Application) conf.Route {
	route := s.route
	if route == "" && app != nil {
		route = app.Route
	}
	switch {
	case rules.Route == conf.RouteReplica:
		return conf.RouteReplica
	case rules.PoolMode == conf.PoolSession:
		return conf.RoutePrimary
	case route == conf.RouteReplica:
		return conf.RouteAuto
	}
	return cmp.Or(route, rules.Route)
}

// Consistency returns the client's level under the given rules. It may be auto.
func (s *Settings) Consistency(rules *conf.Database) conf.Consistency {
	if rules.Route == conf.RouteReplica {
		return conf.ConsistencyEventual
	}
	return cmp.Or(s.consistency, rules.Consistency)
}

// ReplicaTransactions returns the client's policy under the given rules.
func (s *Settings) ReplicaTransactions(rules *conf.Database) conf.ReplicaTransactions {
	return cmp.Or(s.transactions, rules.ReplicaTransactions)
}

// ProcessIDs returns which ids the client's SQL is to see under the given rules.
func (s *Settings) ProcessIDs(rules *conf.Database) conf.ProcessIDs {
	if rules.PoolMode == conf.PoolSession {
		return conf.ServerIDs
	}
	return cmp.Or(s.processIDs, rules.ProcessIDs)
}

// HasRoom reports whether so many more settings stay well within the limit.
func (s *Settings) HasRoom(more int) bool { return len(s.list)+more < maxSettings/2 }

// SameLiterals reports whether a plan that was made under one of the two is right under the other.
func (s *Settings) SameLiterals(other *Settings) bool { return s.literals == other.literals }

// HasRole reports whether the session has set its role or its authorization.
func (s *Settings) HasRole() bool { return s.hasRole }

// sameTokens reports whether the two cut a text into the same tokens.
func (s *Settings) sameTokens(other *Settings) bool {
	return !slices.ContainsFunc([]string{"client_encoding", "standard_conforming_strings"}, func(name string) bool {
		a, _ := s.Lookup(name)
		b, _ := other.Lookup(name)
		return a != b
	})
}

func isRole(name string) bool { return name == "role" || name == "session_authorization" }

// FoldName folds a setting's name as the server does, which changes ASCII letters only.
func FoldName(name string) string {
	folded := []byte(name)
	for i, b := range folded {
		if 'A' <= b && b <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// CheckOwnSetting says what is wrong with a value, if name is one of pgtandem's settings.
func CheckOwnSetting(name, value string) *wire.Error {
	var allowed []string
	switch name {
	case RouteSetting:
		allowed = []string{string(conf.RouteAuto), string(conf.RoutePrimary), string(conf.RouteReplica)}
	case ConsistencySetting:
		allowed = []string{string(conf.ConsistencyAuto), string(conf.ConsistencyEventual), string(conf.ConsistencySession),
			string(conf.ConsistencyAppliance), string(conf.ConsistencyGlobal)}
	case TransactionsSetting:
		allowed = []string{string(conf.TransactionsNone), string(conf.TransactionsReadOnly), string(conf.TransactionsUntilWrite), string(conf.TransactionsEachRead)}
	case ProcessIDsSetting:
		allowed = []string{string(conf.ClientIDs), string(conf.ServerIDs)}
	}
	if allowed == nil || value == "" || slices.Contains(allowed, strings.ToLower(value)) {
		return nil
	}
	return wire.Errorf("22023", "invalid value for parameter %q: %q", name, value).WithHint("Available values: " + strings.Join(allowed, ", ") + ".")
}
