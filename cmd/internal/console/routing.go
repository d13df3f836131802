package console

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline/wire"
	"pgtandem/router"
)

// This file answers the questions about nodes, and about what runs where.

const defaultShapes = 20

var (
	poolNodeColumns = texts(`node_id hostname port status pg_status lb_weight role pg_role select_cnt load_balance_node
		replication_delay replication_state replication_sync_state last_status_change`)
	nodeColumns = slices.Concat(texts("cluster node address role takes_reads drained"), numerics("lag_ms"),
		ints("weight sv_active sv_idle sv_login max_connections queued"), bigints("turns"), texts("role_since problem"))
	pinColumns = slices.Concat(bigints("id"), texts("database user addr"), ints("port"),
		texts("application_name reasons pinned_since node"), ints("server_pid"), texts("cause"))
	shapeColumns = slices.Concat(numerics("calls replica_calls total_ms mean_ms"), texts("route reason shape"), numerics("prepared_calls"), texts("auto_prepare"))
)

// readShare returns the weight with which n now competes for reads.
func readShare(n router.NodeReport) int {
	if !n.Readable || n.Drained || n.Role != "replica" {
		return 0
	}
	return n.Weight
}

func showPoolNodes(c *Console) []row { return poolNodeRows(c.router.Nodes()) }

// PoolNodes returns the RowDescription and the DataRows of SHOW POOL_NODES, for the clients of other databases.
func PoolNodes(nodes []router.NodeReport) []byte {
	out := wire.Append(nil, &pgproto3.RowDescription{Fields: call{command: &command{columns: poolNodeColumns}}.describe()})
	for _, r := range poolNodeRows(nodes) {
		out = wire.Append(out, &pgproto3.DataRow{Values: r})
	}
	return out
}

func poolNodeRows(nodes []router.NodeReport) (rows []row) {
	weights := map[string]int{}
	for _, n := range nodes {
		weights[n.Cluster] += readShare(n)
	}
	for i, n := range nodes {
		up, share := n.Role == "primary" || n.Role == "replica", float64(readShare(n))/float64(max(weights[n.Cluster], 1))
		if n.Role == "primary" && weights[n.Cluster] == 0 {
			share = 1
		}
		role := either(n.Role == "primary", "primary", "standby")
		serverRole, delay := role, text("")
		switch {
		case !up:
			serverRole = text("unknown")
		case n.Role == "primary":
			delay = zero
		case n.LagKnown:
			delay = fmt.Appendf(nil, "%.6f second", n.Lag.Seconds())
		}
		rows = append(rows, slices.Concat(row{number(i)}, hostPort(n.Address), row{
			either(n.Role == "primary" || up && !n.Drained, "up", "down"), either(n.Role != "down", "up", "down"),
			fmt.Appendf(nil, "%.6f", share), role, serverRole, number(n.Turns), either(share > 0, "true", "false"),
			delay, text(""), text(""), text(n.Changed.Format(time.DateTime)),
		}))
	}
	return rows
}

func showNodes(c *Console) (rows []row) {
	for _, n := range c.router.Nodes() {
		var lag []byte
		if n.LagKnown {
			lag = milliseconds(n.Lag)
		}
		rows = append(rows, row{
			text(n.Cluster), text(n.Name), text(n.Address), text(n.Role), yesNo(n.Role == "primary" || readShare(n) > 0), yesNo(n.Drained), lag,
			number(n.Weight), number(n.Active), number(n.Idle), number(n.Opening), number(n.MaxConnections), number(n.Queued),
			number(n.Turns), moment(n.Changed), optional(n.Problem),
		})
	}
	return rows
}

func showPins(c *Console) (rows []row) {
	for _, p := range c.router.Clients() {
		if len(p.Pins) > 0 {
			rows = append(rows, slices.Concat(row{number(p.ID), text(p.Database), text(p.User)}, endpoint(p.Remote),
				row{text(p.Application), text(strings.Join(p.Pins, ", ")), moment(p.PinnedSince), text(p.Node), number(p.Backend), optional(p.PinCause)}))
		}
	}
	return rows
}

func showShapes(_ context.Context, d *dialogue, arguments []string) (rows []row, err error) {
	limit := defaultShapes
	if len(arguments) > 0 {
		if limit, err = strconv.Atoi(arguments[0]); err != nil || limit < 1 {
			return nil, wire.Errorf("22023", "%.40q is not a positive number of shapes", arguments[0])
		}
	}
	for _, s := range d.console.router.Shapes(limit) {
		rows = append(rows, row{
			number(s.Calls), number(s.OnReplicas), milliseconds(s.Time), milliseconds(s.Time / time.Duration(max(s.Calls, 1))),
			either(s.Reason == "read", "replica", "primary"), text(s.Reason), text(s.Shape), number(s.Prepared), text(s.Preparing),
		})
	}
	return rows, nil
}
