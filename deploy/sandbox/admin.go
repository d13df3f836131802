package sandbox

import (
	"context"
	"strings"
)

// This file has the commands whose SQL depends on the servers' version.

// CreateDatabase creates a database without copying its template into the WAL.
func (n *Node) CreateDatabase(ctx context.Context, name, owner string) error {
	sql := "create database " + name + " owner " + owner
	if n.cluster.Version >= 15 {
		sql += " strategy file_copy"
	}
	return n.Exec(ctx, "postgres", sql)
}

// DropDatabase drops a database, and ends the sessions that are in it.
func (n *Node) DropDatabase(ctx context.Context, name string) error {
	if n.cluster.Version >= 13 {
		return n.Exec(ctx, "postgres", "drop database "+name+" with (force)")
	}
	if err := n.Terminate(ctx, "datname = '"+name+"'"); err != nil {
		return err
	}
	return n.Exec(ctx, "postgres", "drop database "+name)
}

// Terminate ends the sessions whose rows in pg_stat_activity meet a condition, and
// waits until those rows are gone.
func (n *Node) Terminate(ctx context.Context, condition string) error {
	rows, err := n.Query(ctx, "postgres", "select pid, pg_terminate_backend(pid) from pg_stat_activity where pid <> pg_backend_pid() and ("+condition+")")
	if err != nil || len(rows) == 0 {
		return err
	}
	var pids []string
	for _, row := range rows {
		pids = append(pids, row[0])
	}
	return n.await(ctx, "select not exists (select from pg_stat_activity where pid in ("+strings.Join(pids, ", ")+"))")
}
