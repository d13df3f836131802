package diagnose

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router/backend"
	"pgtandem/router/link"
	"pgtandem/router/topology"
)

// beyondLimit is how many connections may exceed a node's max_connections: the
// monitor's, a spare one, and some for logins and look-ups.
const beyondLimit = 2 + backend.Margin

const (
	versionSQL = `SET search_path = pg_catalog, pg_temp; ` + topology.VersionSQL

	// These are the functions that the monitor calls and that hardening guides revoke.
	// The last one depends on the version.
	revokedSQL = `SELECT f FROM unnest(ARRAY['pg_control_system()', 'pg_control_init()', 'pg_control_checkpoint()',
		'pg_control_recovery()', 'pg_postmaster_start_time()', 'pg_is_in_recovery()', 'pg_current_wal_lsn()',
		'pg_current_wal_flush_lsn()', 'pg_current_wal_insert_lsn()', 'pg_last_wal_replay_lsn()', 'pg_last_wal_receive_lsn()',
		'pg_is_wal_replay_paused()', 'pg_walfile_name(pg_lsn)', 'pg_stat_get_activity(integer)', 'pg_stat_get_wal_receiver()',
		'%s']) f WHERE NOT has_function_privilege(f, 'execute')`

	stateSQL = `SELECT system_identifier, pg_is_in_recovery(), pg_has_role('pg_read_all_stats', 'usage'),
		CASE WHEN pg_is_in_recovery() THEN greatest((SELECT received_tli FROM pg_stat_wal_receiver),
			(pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline)
			ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END,
		EXISTS (SELECT FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming'),
		CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END,
		current_setting('max_connections'),
		current_setting('superuser_reserved_connections')::int + coalesce(current_setting('reserved_connections', true)::int, 0)
		FROM pg_control_system()`

	rolesSQL     = `SELECT rolname, rolvaliduntil < now() FROM pg_roles`
	databasesSQL = `SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate ORDER BY datname = 'postgres', datname`
)

// A node is a server as its monitor sees it.
type node struct {
	*conf.Node
	fault *fault // nil if the monitor has learned all that follows

	version                                topology.Version
	timeline                               int
	system                                 string
	replica, privileged, streaming, paused bool
	maxConnections, reserved               int
	expired                                map[string]bool // has every role as a key
	databases                              []string
}

func (s *survey) probeNodes(ctx context.Context) {
	var group sync.WaitGroup
	monitor := account{s.cluster.Monitor.User, s.cluster.Monitor.Database, pipeline.MonitorCredential(s.cluster.Monitor)}
	for _, config := range s.cluster.Nodes {
		n := &node{Node: config}
		s.nodes = append(s.nodes, n)
		read := func(ctx context.Context, l *link.Link) error { return n.read(ctx, l, monitor) }
		group.Go(func() { n.fault = explain(s.visit(ctx, n, monitor, read), monitor, n) })
	}
	group.Wait()
}

func (n *node) read(ctx context.Context, l *link.Link, monitor account) error {
	row, err := queryRow(ctx, l, versionSQL, 1)
	if err != nil {
		return err
	}
	if n.version, err = topology.ParseVersion(row[0]); errors.Is(err, topology.ErrTooOld) {
		return &fault{causeNode, fmt.Sprintf("%v; upgrade it from %d", err, n.version)}
	} else if err != nil {
		return err
	}
	if err := n.checkFunctions(ctx, l, monitor); err != nil {
		return err
	}
	if row, err = queryRow(ctx, l, stateSQL, 8); err != nil {
		return err
	}
	n.system, n.replica, n.privileged, n.timeline = row[0], row[1] == "t", row[2] == "t", number(row[3])
	n.streaming, n.paused, n.maxConnections, n.reserved = row[4] == "t", row[5] == "t", number(row[6]), number(row[7])

	roles, err := l.Query(ctx, rolesSQL)
	if err != nil {
		return err
	}
	n.expired = make(map[string]bool, len(roles))
	for _, role := range roles {
		n.expired[role[0]] = role[1] == "t"
	}
	databases, err := l.Query(ctx, databasesSQL)
	n.databases = slices.Concat(databases...)
	return err
}

func (n *node) checkFunctions(ctx context.Context, l *link.Link, monitor account) error {
	revoked, err := l.Query(ctx, fmt.Sprintf(revokedSQL, n.version.NewTransactionID()))
	if err != nil || len(revoked) == 0 {
		return err
	}
	return &fault{causeAccess, fmt.Sprintf("lacks functions that it needs; in database %q on the primary, run GRANT EXECUTE ON FUNCTION %s TO %s",
		monitor.database, strings.Join(slices.Concat(revoked...), ", "), wire.Identifier(monitor.user))}
}

func queryRow(ctx context.Context, l *link.Link, sql string, columns int) ([]string, error) {
	rows, err := l.Query(ctx, sql)
	row := slices.Concat(rows...)
	if err == nil && len(row) != columns {
		err = errors.New("the server's answer has the wrong shape")
	}
	return row, err
}

// number reads a column that the query has made an integer.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// lacksRole is false when the roles are unknown.
func (n *node) lacksRole(name string) bool {
	_, exists := n.expired[name]
	return n.expired != nil && !exists
}

// poolTotal returns how many connections the pools can open to a node, or
// math.MaxInt if only the servers know the users or databases.
func (s *survey) poolTotal() (total int) {
	for _, db := range s.cfg.Databases {
		switch {
		case db.Cluster != s.cluster.Name:
		case db.Name == "*", db.AuthUser != "" && db.ServerUser == "":
			return math.MaxInt
		case db.ServerUser != "":
			total += db.PoolSize
		default:
			total += db.PoolSize * len(s.cfg.Users)
		}
	}
	return total
}

// judgeNodes returns a finding for each thing that is wrong with a node, or one that says
// that the node is well. It adds one for a cluster that has several primaries, or lacks one.
func judgeNodes(cluster *conf.Cluster, nodes []*node, pools, appliances int) []Finding {
	system, timeline := prevailing(nodes)
	var findings []Finding
	var primaries []string
	for _, n := range nodes {
		before := len(findings)
		add := func(level Level, format string, args ...any) {
			subject := fmt.Sprintf("node %s/%s (%s)", cluster.Name, n.Name, n.Address)
			findings = append(findings, Finding{level, subject, fmt.Sprintf(format, args...)})
		}
		switch {
		case n.fault != nil && n.fault.cause == causeNode:
			add(Fix, "%s", n.fault)
			continue
		case n.fault != nil:
			add(Fix, "the monitor %q: %s", cluster.Monitor.User, n.fault)
			continue
		case n.system != system:
			add(Fix, "belongs to another cluster (system identifier %s, not %s); correct its address, or rebuild it as a replica", n.system, system)
		case n.timeline < timeline && !n.replica:
			add(Fix, "is a primary on the old timeline %d, and another node is on %d; stop it, and rewind or rebuild it as a replica", n.timeline, timeline)
		case n.timeline < timeline:
			add(Fix, "is a replica on the old timeline %d, and another node is on %d; point its primary_conninfo at the new primary", n.timeline, timeline)
		case !n.replica:
			primaries = append(primaries, n.Name)
		case !n.streaming:
			add(Fix, "is a replica that is not streaming; check its primary_conninfo and its log")
		case n.paused:
			add(Fix, "is a replica whose replay is paused; run SELECT pg_wal_replay_resume() on it")
		}
		if !n.privileged {
			add(Fix, "the monitor cannot see the state of replication; on the primary, run GRANT pg_monitor TO %s", wire.Identifier(cluster.Monitor.User))
		}
		if len(findings) == before {
			role := "primary"
			if n.replica {
				role = "streaming replica"
			}
			add(OK, "%s, PostgreSQL %d, timeline %d", role, n.version, n.timeline)
		}
		most := min(n.MaxConnections, pools)
		room, need := n.maxConnections-n.reserved, (most+beyondLimit)*appliances
		if n.maxConnections < most {
			add(Fix, "the server's max_connections is %d, below the %d configured here; raise the one or lower the other", n.maxConnections, most)
		} else if room < need {
			add(Note, "the server has room for %d connections, and pgtandem may open %d; lower max_connections here, or raise the server's", room, need)
		}
	}
	switch subject := "cluster " + cluster.Name; {
	case len(primaries) > 1:
		findings = append(findings, Finding{Fix, subject, "has several primaries (" + strings.Join(primaries, ", ") +
			"), so it takes no writes; stop all but one, or remove a node that is listed twice"})
	case len(primaries) == 0 && system != "" && !cluster.ReadOnly:
		findings = append(findings, Finding{Fix, subject, "no primary was found, so it takes no writes; start it, list it as a node, or promote a replica; " +
			`if its clients only read, give its databases route = "replica"`})
	}
	return findings
}

// prevailing returns the system identifier of the most nodes, with a primary
// and then the order breaking ties, and that system's latest timeline.
func prevailing(nodes []*node) (system string, timeline int) {
	scores, timelines := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		if n.fault != nil {
			continue
		}
		scores[n.system] += 2
		if !n.replica {
			scores[n.system] |= 1
		}
		timelines[n.system] = max(timelines[n.system], n.timeline)
		if scores[n.system] > scores[system] {
			system = n.system
		}
	}
	return system, timelines[system]
}
