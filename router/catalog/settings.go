package catalog

import (
	"slices"
	"strings"
	"sync"

	"pgtandem/router/classify"
)

// maxSettingNames is how many names are kept from the database's code, and how
// many more from clients' SQL.
const maxSettingNames = 500

// settingNames are the settings that code which has not been read might change.
type settingNames struct {
	mu         sync.RWMutex
	list       []string // only appended to
	listed     map[string]bool
	prefixes   []string // such as "app.", to which code appends the rest of a name
	fromClient int
	builtIn    map[string]bool // those that a session can set, with false if only a superuser's can
}

// Settings returns the settings that the database's code or its clients have
// mentioned, and those of words that could be settings. It leaves out the ones that
// a session may not set.
func (c *Catalog) Settings(words []string, superuser bool) (names []string) {
	s := &c.settings
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := slices.Concat(s.list, words)
	for _, prefix := range s.prefixes {
		for _, word := range words {
			all = append(all, prefix+word)
		}
	}
	for i, name := range all {
		repeatsList := i >= len(s.list) && s.listed[name]
		if !repeatsList && s.maySetLocked(name, superuser) {
			names = append(names, name)
		}
	}
	return names
}

func (s *settingNames) maySetLocked(name string, superuser bool) bool {
	if anyoneMay, builtIn := s.builtIn[name]; builtIn {
		return anyoneMay || superuser
	}
	return isCustom(name)
}

// isCustom reports whether name has the form of a custom setting. It leaves out names that
// are not plain ASCII, which would need quoting and converting.
func isCustom(name string) bool {
	return strings.Contains(name, ".") && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
}

func (s *settingNames) addFromClient(names []string) {
	for _, name := range names {
		s.mu.RLock()
		wanted := !s.listed[name] && s.fromClient < maxSettingNames && isCustom(name)
		s.mu.RUnlock()
		if wanted {
			s.mu.Lock()
			if s.addLocked(name) {
				s.fromClient++
			}
			s.mu.Unlock()
		}
	}
}

// addFromCode takes the sources of functions.
func (s *settingNames) addFromCode(sources []string, builtIn map[string]bool) {
	var names []string
	for _, source := range sources {
		for name := range classify.MentionedSettings([]byte(source), false) {
			if _, ok := builtIn[name]; ok || isCustom(name) {
				names = append(names, name)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builtIn = builtIn
	for _, name := range names {
		const maxPrefixes = 8
		if strings.HasSuffix(name, ".") {
			if len(s.prefixes) < maxPrefixes && !slices.Contains(s.prefixes, name) {
				s.prefixes = append(s.prefixes, name)
			}
		} else if len(s.list)-s.fromClient < maxSettingNames {
			s.addLocked(name)
		}
	}
}

func (s *settingNames) addLocked(name string) (added bool) {
	if s.listed[name] {
		return false
	}
	if s.listed == nil {
		s.listed = map[string]bool{}
	}
	s.list, s.listed[name] = append(s.list, name), true
	return true
}
