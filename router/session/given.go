package session

import "slices"

// Given are the settings that a login was given. ALTER ROLE and ALTER DATABASE change them only
// for later logins, so a client keeps its own on a connection that has others. It never changes.
type Given struct {
	Values     map[string]string // of those that any user can set
	Configured []string          // the names that the role or the database has a value for
}

// keepGiven makes startup settings of those in which a server's login differed from the client's,
// and reports whether there were any. A reload's changes are for all sessions, and do not count.
func (s *State) keepGiven(theirs *Given) (kept bool) {
	ours := s.given
	if s.given = theirs; ours == theirs || ours == nil || theirs == nil {
		return false
	}
	for _, name := range slices.Concat(ours.Configured, theirs.Configured) {
		value := ours.Values[name]
		if _, has := s.startup.Lookup(name); has || value == theirs.Values[name] {
			continue
		}
		s.startup, kept = s.startup.With(name, value), true
		if _, has := s.Settings.Lookup(name); !has {
			s.Settings = s.Settings.With(name, value)
		}
	}
	return kept
}
