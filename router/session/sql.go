package session

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// quotedLists would take a whole value for one item if it were given to SET.
var quotedLists = []string{"search_path", "temp_tablespaces", "local_preload_libraries", "session_preload_libraries", "oauth_validator_libraries"}

// ReplaySQL turns a server with one client's settings into one with another's.
// It is one implicit transaction, so it changes all or nothing.
func ReplaySQL(from, to *Settings) string {
	var sql []string
	if from.hasRole() {
		sql = append(sql, "RESET SESSION AUTHORIZATION", "RESET ROLE") // RESET ALL leaves these
	}
	missing := func(s pipeline.Setting) bool {
		_, ok := to.Lookup(s.Name)
		return !ok
	}
	if from.hasRole() || slices.ContainsFunc(from.list, missing) {
		sql, from = append(sql, "RESET ALL"), NoSettings
	}
	for _, s := range to.list {
		if value, ok := from.Lookup(s.Name); !ok || value != s.Value {
			sql = append(sql, setSQL(s, false))
		}
	}
	return strings.Join(sql, ";")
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
	plain := len(s.Name) <= wire.MaxName && strings.Trim(s.Name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
	if !plain || slices.Contains(quotedLists, s.Name) {
		return fmt.Sprintf("SELECT pg_catalog.set_config(%s, %s, %t)", wire.Literal(s.Name), wire.Literal(s.Value), local)
	}
	if local {
		return `SET LOCAL "` + s.Name + `" TO ` + wire.Literal(s.Value)
	}
	return `SET "` + s.Name + `" TO ` + wire.Literal(s.Value)
}

// ReadSettingSQL selects a setting, or NULL, for DecodeSetting. Hexadecimal gets
// the value past client_encoding unchanged.
func ReadSettingSQL(name string) string {
	return "SELECT pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(" + wire.Literal(name) +
		", true), pg_catalog.getdatabaseencoding()), 'hex')"
}

// DecodeSetting returns the value in the answer to ReadSettingSQL.
func DecodeSetting(column []byte) string {
	value, _ := hex.AppendDecode(nil, column) // the server encoded it
	return string(value)
}
