package session

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

// quotedLists need set_config. SET would take the whole of a quoted value for one item of the list.
var quotedLists = []string{"search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries", "oauth_validator_libraries"}

// Leftovers is what a server may have from its last client, besides that client's
// Settings. The same client may go on with it, and no other may.
type Leftovers uint8

// The leftovers.
const (
	LeftSettings Leftovers = 1 << iota // under names that nobody has told us
	LeftPlans                          // that hold the client's values
	LeftRole                           // that a later transaction can bring back; see MayLeaveRole
	LeftAnything                       // since the server has not been asked
)

// MayLeaveRole reports whether a statement with these effects causes LeftRole. In the minor
// releases before November 2024, a change of the session's user, and its undoing too, ends
// the role but keeps it in the setting. The end of any later SET LOCAL ROLE revives it.
func MayLeaveRole(st *classify.Statement, e *classify.Effects) bool {
	return st.Kind == classify.DiscardAll || e.Changes("session_authorization")
}

// ReplayStatements returns the statements that turn a server with one client's settings,
// and with left, into one with another's. Run them in one transaction.
func ReplayStatements(from, to *Settings, left Leftovers) (sql []string) {
	if left&LeftAnything != 0 {
		sql = append(sql, "CLOSE ALL", "UNLISTEN *", "DEALLOCATE ALL", "DISCARD TEMP", "DISCARD SEQUENCES")
	}
	if left&(LeftPlans|LeftAnything) != 0 {
		sql = append(sql, "DISCARD PLANS")
	}
	resets := ReplayResets(from, to, left)
	if resets && from.HasRole() || left&(LeftRole|LeftAnything) != 0 {
		sql = append(sql, "RESET SESSION AUTHORIZATION", "RESET ROLE") // RESET ALL leaves these
	}
	if resets {
		sql, from = append(sql, "RESET ALL"), NoSettings
	}
	if left&LeftAnything != 0 {
		sql = append(sql, "SELECT pg_catalog.pg_advisory_unlock_all()")
	}
	for _, s := range to.list {
		if value, ok := from.Lookup(s.Name); !ok || value != s.Value {
			sql = append(sql, setSQL(s, false))
		}
	}
	return sql
}

// ReplayResets reports whether ReplayStatements has a reset of all settings.
func ReplayResets(from, to *Settings, left Leftovers) bool {
	return left&(LeftSettings|LeftAnything) != 0 || left&LeftRole != 0 && from.HasRole() ||
		!from.Equal(to) && (from.HasRole() || !to.hasAllNamesOf(from))
}

// ReadOnlySetting is the one that ForbidWritesSQL sets.
const ReadOnlySetting = "default_transaction_read_only"

// ForbidWritesSQL makes a session read-only.
const ForbidWritesSQL = "SET " + ReadOnlySetting + " TO on"

// AllowWritesSQL undoes ForbidWritesSQL in a session that has the settings.
func AllowWritesSQL(s *Settings) string {
	if value, ok := s.Lookup(ReadOnlySetting); ok {
		return setSQL(pipeline.Setting{Name: ReadOnlySetting, Value: value}, false)
	}
	return "RESET " + ReadOnlySetting
}

// switchLiteralsSQL returns the statements that make a server with the settings
// from read literals as under the settings to, until its transaction ends.
func switchLiteralsSQL(from, to *Settings) (sql []string) {
	for _, name := range literalSettings {
		value, set := to.Lookup(name)
		if old, wasSet := from.Lookup(name); set && (!wasSet || value != old) {
			sql = append(sql, setSQL(pipeline.Setting{Name: name, Value: value}, true))
		} else if !set && wasSet {
			sql = append(sql, "SET LOCAL "+name+" TO DEFAULT")
		}
	}
	return sql
}

// setSQL prefers SET, which is cheaper than set_config and takes no snapshot.
func setSQL(s pipeline.Setting, local bool) string {
	if file, ok := strings.CutPrefix(s.Name, libraryPrefix); ok {
		return "LOAD " + wire.Literal(file)
	}
	if len(s.Name) > wire.MaxName || !isPlain(s.Name) || slices.Contains(quotedLists, s.Name) {
		return fmt.Sprintf("SELECT pg_catalog.set_config(%s, %s, %t)", wire.Literal(s.Name), wire.Literal(s.Value), local)
	}
	if local {
		return `SET LOCAL "` + s.Name + `" TO ` + wire.Literal(s.Value)
	}
	return `SET "` + s.Name + `" TO ` + wire.Literal(s.Value)
}

// isPlain reports whether a setting's name needs neither escaping nor converting.
func isPlain(name string) bool {
	return strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
}

// ReadSettingSQL selects a setting, or NULL, for DecodeSetting.
func ReadSettingSQL(name string) string {
	return "SELECT " + SettingInHex(wire.Literal(name))
}

// SettingInHex is an expression for the setting that the expression name gives, cut short
// beyond maxValue. Hexadecimal gets the value past client_encoding unchanged.
func SettingInHex(name string) string {
	return "pg_catalog.encode(pg_catalog.convert_to(pg_catalog.left(pg_catalog.current_setting(" + name + ", true), " +
		strconv.Itoa(maxValue+1) + "), pg_catalog.getdatabaseencoding()), 'hex')"
}

// DecodeSetting returns the value in the answer to ReadSettingSQL.
func DecodeSetting(column []byte) string {
	value, _ := hex.AppendDecode(nil, column) // the server encoded it
	return string(value)
}
