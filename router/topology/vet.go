package topology

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const startedAtSQL = `pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex')`

// VetSQL is what every new pooled connection runs. It depends on no setting of the session.
const VetSQL = `BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT ` + startedAtSQL + `, pg_catalog.pg_is_in_recovery(), pg_catalog.pg_last_wal_replay_lsn(),
	CASE WHEN NOT pg_catalog.pg_is_in_recovery()
		THEN pg_catalog.left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8) END;
COMMIT`

// systemSQL is only for a server that the monitor has not seen since it started,
// because the function is often revoked from PUBLIC.
const systemSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT system_identifier FROM pg_catalog.pg_control_system(); COMMIT`

// Vet checks that a new connection to node leads to a server of this cluster
// that has the given role and, if a replica, has replayed as much as is known
// of it. Otherwise it drops that knowledge, has the node probed, and fails.
//
// query runs a string of statements on that connection and returns their rows
// as text, with NULL as the empty string.
func (c *Cluster) Vet(ctx context.Context, node int, role Role, query func(ctx context.Context, sql string) ([][]string, error)) error {
	if err := c.vet(ctx, node, role, query); err != nil {
		c.Recheck(node, nil)
		return fmt.Errorf("node %s: %w", c.watchers()[node].node.Name, err)
	}
	return nil
}

func (c *Cluster) vet(ctx context.Context, node int, role Role, query func(context.Context, string) ([][]string, error)) error {
	c.mu.Lock()
	evidence, known := c.state.evidence(node, time.Now()), c.state.nodes[node].last
	c.mu.Unlock()

	ask := func(sql string) *row {
		rows, err := query(ctx, sql)
		return &row{values: slices.Concat(rows...), err: err}
	}
	row := ask(VetSQL)
	r := reading{system: known.system, startedAt: row.text(), standby: row.flag(), replay: row.lsn(), timeline: row.number(16)}
	if row.err == nil && r.startedAt != known.startedAt {
		row = ask(systemSQL)
		r.system = row.text()
	}
	if row.err != nil {
		return fmt.Errorf("check its role: %w", row.err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	r.ended = time.Now()
	err := c.state.vet(node, role, evidence, r)
	c.publishLocked(r.ended)
	return err
}
