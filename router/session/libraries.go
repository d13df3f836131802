package session

import (
	"slices"
	"strings"
)

// A library that LOAD has brought in stays for the life of a connection. It counts as a setting
// that no reset removes, under a name that no real one can have.

const libraryPrefix = "LOAD "

func isLibrary(name string) bool { return strings.HasPrefix(name, libraryPrefix) }

// WithLibrary returns the settings after a LOAD.
func (s *Settings) WithLibrary(file string) *Settings { return s.With(libraryPrefix+file, "") }

// WithPreloaded adds a LOAD for each library in session_preload_libraries and local_preload_libraries.
// A server reads those only when a session starts, so setting them on a pooled connection loads nothing.
func (s *Settings) WithPreloaded() *Settings {
	for _, from := range [][2]string{{"session_preload_libraries", ""}, {"local_preload_libraries", "$libdir/plugins/"}} {
		list, _ := s.Lookup(from[0])
		for file := range strings.SplitSeq(list, ",") {
			if file = strings.Trim(file, ` "`); strings.Contains(file, "/") {
				s = s.WithLibrary(file)
			} else if file != "" {
				s = s.WithLibrary(from[1] + file)
			}
		}
	}
	return s
}

// Loaded records that the server has all the libraries in s.
func (c *Compiled) Loaded(s *Settings) {
	if !s.hasLibrary {
		return
	}
	for _, setting := range s.list {
		if isLibrary(setting.Name) && !slices.Contains(c.libraries, setting.Name) {
			c.libraries = append(c.libraries, setting.Name)
		}
	}
}

// hasOthersLibrary reports whether the server has one that a client with these settings has not loaded.
func (c *Compiled) hasOthersLibrary(s *Settings) bool {
	return slices.ContainsFunc(c.libraries, func(name string) bool {
		_, has := s.Lookup(name)
		return !has
	})
}
