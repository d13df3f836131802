package session

import (
	"strconv"
	"strings"

	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// Defaults is what a transaction gets unless it says otherwise.
type Defaults struct {
	Isolation   classify.Isolation
	ReadOnly    bool
	AsyncCommit bool
	Timed       bool  // it has a transaction_timeout
	IdleMillis  int32 // idle_in_transaction_session_timeout
	SearchPath  string
}

// DefaultNames are the settings that Defaults is made of. Only the last can have a line break in its value.
var DefaultNames = []string{"default_transaction_isolation", "default_transaction_read_only", "synchronous_commit", idleTimeoutSetting, TimeoutSetting, "search_path"}

const (
	idleTimeoutSetting = "idle_in_transaction_session_timeout"
	// TimeoutSetting exists from PostgreSQL 17 on.
	TimeoutSetting = "transaction_timeout"
)

// millis reads a time as a server shows it.
func millis(value string) int32 {
	digits := strings.TrimRight(value, "dhimns")
	n, _ := strconv.ParseInt(digits, 10, 32) // the server has written it
	return int32(n) * map[string]int32{"ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}[value[len(digits):]]
}

// Set takes a setting's value as the server shows it, and ignores names that
// are not in DefaultNames.
func (d *Defaults) Set(name, value string) {
	switch name {
	case "default_transaction_isolation":
		switch value {
		case "serializable":
			d.Isolation = classify.Serializable
		case "repeatable read":
			d.Isolation = classify.RepeatableRead
		default:
			d.Isolation = classify.ReadCommitted
		}
	case "default_transaction_read_only":
		d.ReadOnly = value == "on"
	case "synchronous_commit":
		d.AsyncCommit = value == "off"
	case "search_path":
		d.SearchPath = value
	case idleTimeoutSetting:
		d.IdleMillis = millis(value)
	case TimeoutSetting:
		d.Timed = millis(value) > 0
	}
}

// With returns the defaults of a session that has the settings.
func (d Defaults) With(s *Settings) Defaults {
	if s.hasDefaults {
		for _, setting := range s.list {
			d.Set(setting.Name, setting.Value)
		}
	}
	return d
}

// A Profile is what a server says to a login with certain startup settings.
// Many sessions share one, so it never changes.
type Profile struct {
	Parameters pipeline.Settings // from its ParameterStatus messages
	Settings   *Settings         // the startup settings, as the server shows them
	Defaults   Defaults          // of a login without those
	Given      *Given            // likewise; nil if unknown
	Notices    []byte            // its NoticeResponse messages
}
