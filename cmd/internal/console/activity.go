package console

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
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
