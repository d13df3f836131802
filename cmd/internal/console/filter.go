package console

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"pgtandem/pipeline/wire"
	"pgtandem/router/relay"
)

// A filter accepts the rows that meet all its conditions.
type filter []func(row) bool

func (f filter) accepts(r row) bool {
	return !slices.ContainsFunc(f, func(meets func(row) bool) bool { return !meets(r) })
}

// condition matches the start of words that are joined with zero bytes, which no word has.
var condition = regexp.MustCompile(`^(\w+)\x00?(!=|<>|=|<|>)\x00?([^\x00]+)\x00?|^([^\x00]+)\x00?`)

var states = []string{string(relay.Idle), string(relay.InTransaction), string(relay.Aborted), string(relay.Waiting), string(relay.Running), string(relay.Blocked)}

// parseFilter takes comparisons of a column with a value, and words that any column may contain.
func parseFilter(words []string, columns []column) (f filter, err error) {
	rest := strings.Join(slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "" }), "\x00")
	rest = strings.ReplaceAll(rest, "idle\x00in\x00transaction", string(relay.InTransaction)) // which people do not quote
	for rest != "" {
		match := condition.FindStringSubmatch(rest)
		rest = rest[len(match[0]):]
		switch word := strings.ToLower(match[4]); word {
		case "where", "and":
		case "":
			meets, err := comparison(columns, strings.ToLower(match[1]), match[2], match[3])
			if err != nil {
				return nil, err
			}
			f = append(f, meets)
		default:
			f = append(f, func(r row) bool {
				return slices.ContainsFunc(r, func(v []byte) bool { return strings.Contains(strings.ToLower(string(v)), word) })
			})
		}
	}
	return f, nil
}

func comparison(columns []column, name, operator, value string) (func(row) bool, error) {
	i := slices.IndexFunc(columns, func(c column) bool { return c.name == name })
	switch {
	case i < 0:
		return nil, wire.Errorf("42703", "there is no column %.40q", name).WithHint("Write conditions such as user=app, state!=idle or seconds>5.")
	case name == "state" && !slices.Contains(states, value):
		return nil, wire.Errorf("22023", "there is no state %.40q", value).WithHint("The states are: " + strings.Join(states, ", ") + ".")
	case operator != "<" && operator != ">":
		return func(r row) bool { return (string(r[i]) == value) == (operator == "=") }, nil
	}
	bound, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return nil, wire.Errorf("22023", "%.40q is not a number", value)
	}
	return func(r row) bool {
		n, err := strconv.ParseFloat(string(r[i]), 64)
		return err == nil && (operator == "<" && n < bound || operator == ">" && n > bound)
	}, nil
}
