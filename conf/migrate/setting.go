package migrate

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A fate is what became of a setting.
type fate int

const (
	undecided fate = iota
	translated
	notNeeded
	unsupported
	unknown
)

// A setting is one assignment in a source file. Its value may be a secret, and
// is never shown in a comment or a message. A nil *setting is one that is
// absent, and every method accepts it.
type setting struct {
	key   string // in lower case, and under its newest name
	label string // how the user knows it
	at    string // file:line
	value string
	table []group // decides its fate if the translation does not
	fate  fate
	why   string
}

// A section holds the settings that are in force, by key.
type section map[string]*setting

func (s *setting) text(def string) string {
	if s == nil {
		return def
	}
	return s.value
}

func (s *setting) word(def string) string { return strings.ToLower(s.text(def)) }

// orNil treats an empty value as an absent one.
func (s *setting) orNil() *setting {
	if s.text("") == "" {
		return nil
	}
	return s
}

// list splits the value at commas.
func (s *setting) list(def string) (items []string) {
	for item := range strings.SplitSeq(s.text(def), ",") {
		if item = unquote(strings.TrimSpace(item)); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (s *setting) decide(f fate, why string) {
	if s != nil {
		s.fate, s.why = f, why
	}
}

// settle gives a fate to a setting that the translation has passed over.
func (s *setting) settle() {
	if s.fate != undecided {
		return
	}
	s.decide(unknown, "the import knows no such setting; it is misspelt, or from a version that the import does not cover")
	for _, g := range s.table {
		keys := strings.Fields(g.keys)
		if slices.Contains(keys, s.key) || slices.Contains(keys, strings.TrimRight(s.key, digits)+"N") {
			s.decide(g.fate, g.why)
		}
	}
	if s.fate == unsupported && slices.Contains([]string{"", "0", "off", "false", "no"}, s.word("")) {
		s.decide(notNeeded, "it is empty or off")
	}
}

const digits = "0123456789"

// add puts a setting in force, in place of any earlier one.
func (im *importer) add(to section, s *setting) {
	to[s.key].decide(notNeeded, "a later line sets it again")
	to[s.key] = s
	im.settings = append(im.settings, s)
}

func (im *importer) invalid(s *setting, want string) {
	if err := fmt.Errorf("%s: %s must be %s", s.at, s.label, want); !slices.ContainsFunc(im.mistakes, func(e error) bool { return e.Error() == err.Error() }) {
		im.mistakes = append(im.mistakes, err)
	}
}

func (im *importer) count(s *setting, def int) int {
	n, err := strconv.ParseUint(s.text(strconv.Itoa(def)), 10, 31)
	if err != nil {
		im.invalid(s, "a whole number")
		return def
	}
	return int(n)
}

func (im *importer) flag(s *setting, def bool) bool {
	switch s.word(strconv.FormatBool(def)) {
	case "on", "true", "t", "yes", "y", "1":
		return true
	case "off", "false", "f", "no", "n", "0":
		return false
	}
	im.invalid(s, "on or off")
	return def
}

// choice returns the first of choices for an absent setting.
func (im *importer) choice(s *setting, choices ...string) string {
	got := cmp.Or(s.word(""), choices[0])
	if !slices.Contains(choices, got) {
		im.invalid(s, "one of "+strings.Join(choices, ", "))
		return choices[0]
	}
	return got
}

var (
	quantity  = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*([a-z]*)$`)
	timeUnits = map[string]time.Duration{
		"us": time.Microsecond, "ms": time.Millisecond, "s": time.Second, "m": time.Minute, "min": time.Minute,
		"h": time.Hour, "d": 24 * time.Hour,
	}
)

// duration reads a time. unit is that of a bare number.
func (im *importer) duration(s *setting, unit string, def time.Duration) time.Duration {
	if s == nil {
		return def
	}
	m := quantity.FindStringSubmatch(s.word(""))
	if m == nil || timeUnits[cmp.Or(m[2], unit)] == 0 {
		im.invalid(s, "a time, such as 30 or 5min")
		return def
	}
	n, _ := strconv.ParseFloat(m[1], 64) // too large a number is +Inf, which is capped
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(math.Round(n*float64(timeUnits[cmp.Or(m[2], unit)])), float64(century)))
}
