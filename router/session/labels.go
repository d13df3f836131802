package session

import (
	"slices"
	"strings"
	"unicode/utf8"

	"pgtandem/pipeline"
)

// isLabel tells the settings in which clients commonly differ, and which have no bearing on
// how a request is read: application_name and the custom ones. A read can get those for
// its own transaction. A value must be ASCII, since it is sent in the client's encoding.
func isLabel(s pipeline.Setting) bool {
	return (s.Name == "application_name" || strings.Contains(s.Name, ".")) && isPlain(s.Name) &&
		!strings.ContainsFunc(s.Value, func(r rune) bool { return r >= utf8.RuneSelf })
}

// LabelSQL sets one label, or two, until the transaction ends.
var LabelSQL = [2]string{
	"SELECT pg_catalog.set_config($1, $2, true)",
	"SELECT pg_catalog.set_config($1, $2, true), pg_catalog.set_config($3, $4, true)",
}

// Relabels reports whether setting labels is enough to give s to a server that has other settings.
func (s *Settings) Relabels(other *Settings) bool {
	return s.Equal(other) || s.base == other.base && !slices.ContainsFunc(other.list, func(theirs pipeline.Setting) bool {
		_, ok := s.Lookup(theirs.Name)
		return !ok
	})
}

// AppendLabels appends the name and the value of each of those.
func (s *Settings) AppendLabels(dst []string, other *Settings) []string {
	for _, ours := range s.list {
		if theirs, ok := other.Lookup(ours.Name); !ok || theirs != ours.Value {
			dst = append(dst, ours.Name, ours.Value)
		}
	}
	return dst
}
