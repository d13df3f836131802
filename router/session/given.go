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

// Follow notes the server's own values of the configured settings, from the Given before this one. It
// is the last change to g.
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

// keepGiven makes startup settings of those in which a server's login differed from the client's,
// and reports whether there were any. A reload's changes are for all sessions, and do not count.
func (s *State) keepGiven(theirs *Given) (kept bool) {
	ours := s.given
	if s.given = theirs; ours == theirs || ours == nil || theirs == nil {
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
