package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// tables are the workloads' tables in the database of a connection string.
type tables struct{ dsn string }

var tableNames = []string{"pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers", "pgbench_copy"}

// mark is the comment on the tables that this program made.
const mark = "Made by the pgtandem load test, which may drop it."

// query returns the rows of all statements.
func (t tables) query(ctx context.Context, statements ...string) (rows [][][]byte, err error) {
	conn, err := pgconn.Connect(ctx, t.dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	for _, sql := range statements {
		results, err := conn.Exec(ctx, sql).ReadAll()
		if err != nil {
			return nil, err
		}
		for _, result := range results {
			rows = append(rows, result.Rows...)
		}
	}
	return rows, nil
}

// onPrimary keeps a read away from the replicas, whatever a proxy's consistency.
func onPrimary(sql string) string { return "select from txid_current() where false; " + sql }

// checkOwnership fails if another's table has the name of one of ours.
func (t tables) checkOwnership(ctx context.Context) error {
	rows, err := t.query(ctx, onPrimary(`select string_agg(name, ', ') from unnest('{`+strings.Join(tableNames, ",")+`}'::text[]) name
		where to_regclass(name) is not null and obj_description(to_regclass(name), 'pg_class') is distinct from '`+mark+`'`))
	if err == nil && len(rows[0][0]) > 0 {
		err = fmt.Errorf("the database already has %s, which this program did not make; "+
			"use another database, or give -drop-existing-tables to lose them", rows[0][0])
	}
	return err
}

// create replaces any tables of the same names with empty ones. It makes
// and marks them in one transaction, so that an interrupted run leaves none
// unmarked.
func (t tables) create(ctx context.Context) error {
	sql := "drop table if exists " + strings.Join(tableNames, ", ") + `;
		create table pgbench_accounts (aid int not null, bid int, abalance int, filler char(84));
		create table pgbench_branches (bid int not null, bbalance int, filler char(88));
		create table pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
		create table pgbench_tellers (tid int not null, bid int, tbalance int, filler char(84));
		create unlogged table pgbench_copy (line text);`
	for _, name := range tableNames {
		sql += "comment on table " + name + " is '" + mark + "';"
	}
	_, err := t.query(ctx, sql)
	return err
}

func (b *bench) fillTables(ctx context.Context) error {
	cmd := b.pgbenchCommand(ctx, b.tables.dsn, "--initialize", "--init-steps", "gvp", "--quiet", "--scale", strconv.Itoa(b.scale))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("pgbench -i: %w\n%s", err, output)
	}
	return nil
}

func (t tables) drop(ctx context.Context) error {
	if err := t.checkOwnership(ctx); err != nil {
		return err
	}
	_, err := t.query(ctx, "drop table if exists "+strings.Join(tableNames, ", "))
	return err
}

// tidy removes what a run has added, and its dead rows.
func (t tables) tidy(ctx context.Context) error {
	_, err := t.query(ctx, "truncate pgbench_history, pgbench_copy", "vacuum pgbench_accounts, pgbench_tellers, pgbench_branches")
	return err
}

// A stock is the state of pgbench's tables between runs.
type stock struct {
	accounts, tellers, branches, history int64 // sums of money
	transfers                            int64 // rows of history
}

func (t tables) takeStock(ctx context.Context) (s stock, err error) {
	rows, err := t.query(ctx, onPrimary(`select concat_ws(' ',
		(select coalesce(sum(abalance), 0) from pgbench_accounts where abalance <> 0), (select sum(tbalance) from pgbench_tellers),
		(select sum(bbalance) from pgbench_branches), coalesce(sum(delta), 0), count(*)) from pgbench_history`))
	if err == nil {
		_, err = fmt.Sscan(string(rows[0][0]), &s.accounts, &s.tellers, &s.branches, &s.history, &s.transfers)
	}
	return s, err
}

// checkTransfersSince fails unless each acknowledged transfer was booked once,
// and in full.
func (s stock) checkTransfersSince(before stock, acknowledged int) error {
	if booked := s.transfers - before.transfers; booked != int64(acknowledged) {
		return fmt.Errorf("%d transfers were acknowledged but %d booked", acknowledged, booked)
	}
	accounts, tellers := s.accounts-before.accounts, s.tellers-before.tellers
	branches, history := s.branches-before.branches, s.history-before.history
	if accounts != history || tellers != history || branches != history {
		return fmt.Errorf("the balances do not add up: accounts %d, tellers %d, branches %d, history %d",
			accounts, tellers, branches, history)
	}
	return nil
}
