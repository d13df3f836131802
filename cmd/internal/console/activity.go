package console

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"pgtandem/pipeline/wire"
)

var activityColumns = slices.Concat(bigints("id"), texts("state waiting_for"), numerics("seconds transaction_seconds"),
	texts("blocked_by"), ints("blocks"), texts("database user addr"), ints("port"), texts("application_name node"),
	ints("server_pid"), bigints("pid"), texts("shape"))

func showActivity(ctx context.Context, d *dialogue, arguments []string) (rows []row, err error) {
	filter, err := parseFilter(arguments, activityColumns)
	if err != nil {
		return nil, err
	}
	clients, err := d.console.router.Activity(ctx)
	if err != nil {
		d.notice("WARNING", "08006", err.Error())
	}
	for _, c := range clients {
		var blockers []string
		for _, b := range c.BlockedBy {
			if b.Client != 0 {
				blockers = append(blockers, fmt.Sprint(b.Client))
			} else {
				blockers = append(blockers, fmt.Sprint("server_pid ", b.Backend))
			}
		}
		var backend []byte
		if c.Holding > 0 {
			backend = number(c.Backend)
		}
		r := slices.Concat(row{
			number(c.ID), text(c.State), optional(c.WaitingFor), seconds(c.For), seconds(c.Transaction),
			optional(strings.Join(blockers, ", ")), number(c.Blocks), text(c.Database), text(c.User),
		}, endpoint(c.Remote), row{text(c.Application), optional(c.Node), backend, number(c.ProcessID), optional(c.Shape)})
		if filter.accepts(r) {
			rows = append(rows, r)
		}
	}
	return rows, nil
}

func seconds(d time.Duration) []byte {
	if d == 0 {
		return nil
	}
	return fmt.Appendf(nil, "%.3f", d.Seconds())
}

// A filter accepts the rows that meet all its conditions.
type filter []func(row) bool

func (f filter) accepts(r row) bool {
	return !slices.ContainsFunc(f, func(meets func(row) bool) bool { return !meets(r) })
}

// condition matches the start of words that are joined with zero bytes, which no word has.
var condition = regexp.MustCompile(`^(\w+)\x00?(!=|<>|=)\x00?([^\x00]+)\x00?|^([^\x00]+)\x00?`)

// parseFilter takes conditions of the forms column=value and column!=value, and words that any column may contain.
func parseFilter(words []string, columns []column) (f filter, err error) {
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "" })
	for rest := strings.Join(words, "\x00"); rest != ""; {
		match := condition.FindStringSubmatch(rest)
		name, equal, value, word := strings.ToLower(match[1]), match[2] == "=", match[3], strings.ToLower(match[4])
		rest = rest[len(match[0]):]
		switch i := slices.IndexFunc(columns, func(c column) bool { return c.name == name }); {
		case word == "where" || word == "and":
		case word != "":
			f = append(f, func(r row) bool {
				return slices.ContainsFunc(r, func(v []byte) bool { return strings.Contains(strings.ToLower(string(v)), word) })
			})
		case i < 0:
			return nil, wire.Errorf("42703", "there is no column %.40q", name).WithHint("Write conditions such as user=app or state!=idle.")
		default:
			f = append(f, func(r row) bool { return (string(r[i]) == value) == equal })
		}
	}
	return f, nil
}
