package session

import "slices"

// Given are the settings that a login was given. ALTER ROLE and ALTER DATABASE change them only
// for later logins, so a client keeps its own on a connection that has others. It never changes.
type Given struct {
	Values     map[string]string // of those that any user can set
	Configured []string          // the names that the role or the database has a value for
	// Before has, for some of those, the server's own value when it was last seen.
	Before map[string]string
}

// Follow fills in Before from last, which is the previous login's Given. g must not change afterwards.
func (g *Given) Follow(last *Given) {
	g.Before = map[string]string{}
	for _, name := range g.Configured {
		if !slices.Contains(last.Configured, name) {
			g.Before[name] = last.Values[name]
		} else if value, ok := last.Before[name]; ok {
			g.Before[name] = value
		}
	}
}

// keepGiven compares what the client's login was given with what a server's was. Where they differ,
// the client's value becomes one of its startup settings. It reports whether there was any such
// value. A change by a reload does not count, since that applies to all sessions.
func (s *State) keepGiven(theirs *Given) (kept bool) {
	ours := s.given
	s.given = theirs
	if ours == theirs || ours == nil || theirs == nil {
		return false
	}
	for _, name := range slices.Concat(ours.Configured, theirs.Configured) {
		value, wasConfigured := ours.Values[name], slices.Contains(ours.Configured, name)
		if before, ok := theirs.Before[name]; ok && !wasConfigured {
			value = before // a reload may have changed it since the client's last turn
		}
		same := value == theirs.Values[name] && wasConfigured == slices.Contains(theirs.Configured, name)
		if _, has := s.startup.Lookup(name); has || same {
			continue
		}
		s.startup, kept = s.startup.With(name, value), true
		if _, has := s.Settings.Lookup(name); !has {
			s.Settings = s.Settings.With(name, value)
		}
	}
	return kept
}
