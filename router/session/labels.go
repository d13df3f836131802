package session

import (
	"strings"
	"unicode/utf8"

	"pgtandem/pipeline"
)

// isLabel reports whether s is application_name or a custom setting. Clients commonly differ in
// those, and they have no bearing on how a request is read, so a read can get them for its
// own transaction. The value must be ASCII, since it is sent in the client's encoding.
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
	return s.Equal(other) || s.base == other.base && s.hasAllNamesOf(other)
}

// AppendLabels appends the name and the value of each setting that s has, and that other lacks or has with another value.
func (s *Settings) AppendLabels(dst []string, other *Settings) []string {
	for _, ours := range s.list {
		if theirs, ok := other.Lookup(ours.Name); !ok || theirs != ours.Value {
			dst = append(dst, ours.Name, ours.Value)
		}
	}
	return dst
}
