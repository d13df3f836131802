package session

import (
	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// Defaults is what a transaction gets unless it says otherwise.
type Defaults struct {
	Isolation   classify.Isolation
	ReadOnly    bool
	AsyncCommit bool
	SearchPath  string
}

// DefaultNames are the settings that Defaults is made of.
var DefaultNames = []string{"default_transaction_isolation", "default_transaction_read_only", "synchronous_commit", "search_path"}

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
	Notices    []byte            // its NoticeResponse messages
}
