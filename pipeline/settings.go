package pipeline

import (
	"slices"
	"strings"
)

// A Setting is a run-time parameter and its value.
type Setting struct{ Name, Value string }

// Settings is a list in which the order can matter.
type Settings []Setting

// Lookup returns the first value of the name.
func (list Settings) Lookup(name string) (value string, ok bool) {
	for _, s := range list {
		if s.Name == name {
			return s.Value, true
		}
	}
	return "", false
}

// Set changes the name's value in its place, or else appends it.
func (list *Settings) Set(name, value string) {
	if i := slices.IndexFunc(*list, func(s Setting) bool { return s.Name == name }); i >= 0 {
		(*list)[i].Value = value
	} else {
		*list = append(*list, Setting{name, value})
	}
}

// Key returns a string that is equal for equal lists.
func (list Settings) Key() string {
	var key strings.Builder
	for _, s := range list {
		key.WriteString(s.Name + "\x00" + s.Value + "\x00")
	}
	return key.String()
}
