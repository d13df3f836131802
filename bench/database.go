package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"

	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

func (b *bench) primary() *sandbox.Node { return b.cluster.Nodes[0] }

func (b *bench) loadTables(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, b.pgbench, "-i", "-q", "-s", strconv.Itoa(b.scale), rig.DSN(b.primary().Port))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("pgbench -i: %w\n%s", err, output)
	}
	return nil
}

// settle gives every run the same start: no sessions, no dead rows, no dirty
// pages, no lag, and the accounts in every node's buffers.
func (b *bench) settle(ctx context.Context) error {
	if err := b.disconnectAll(ctx); err != nil {
		return err
	}
	for _, sql := range []string{
		"create extension if not exists pg_prewarm",
		"truncate pgbench_history",
		"vacuum pgbench_accounts, pgbench_tellers, pgbench_branches",
		"checkpoint",
	} {
		if err := b.primary().Exec(ctx, sandbox.Database, sql); err != nil {
			return err
		}
	}
	if err := b.cluster.CatchUp(ctx); err != nil {
		return err
	}
	return b.onEveryNode(ctx, "checkpoint; select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')")
}

// disconnectAll returns once the workload's sessions have ended, and so have
// published their statistics.
func (b *bench) disconnectAll(ctx context.Context) error {
	return b.onEveryNode(ctx, `set statement_timeout = '1min'; set client_min_messages = error;
		do $$ begin loop
			perform pg_terminate_backend(pid) from pg_stat_activity where usename = '`+sandbox.AppUser+`';
			exit when not found;
			perform pg_sleep(0.05), pg_stat_clear_snapshot();
		end loop; end $$`)
}

func (b *bench) onEveryNode(ctx context.Context, sql string) error {
	for _, node := range b.cluster.Nodes {
		if err := node.Exec(ctx, sandbox.Database, sql); err != nil {
			return err
		}
	}
	return nil
}

// A stock is the state of pgbench's tables between runs.
type stock struct {
	accounts, tellers, branches, history int64 // sums of money
	transfers                            int64 // rows of history
	primaryLookups, replicaLookups       int64
}

func (b *bench) takeStock(ctx context.Context) (stock, error) {
	var s stock
	err := scan(ctx, b.primary(), `select
		(select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
		(select sum(bbalance) from pgbench_branches), coalesce(sum(delta), 0), count(*) from pgbench_history`,
		&s.accounts, &s.tellers, &s.branches, &s.history, &s.transfers)
	if err != nil {
		return s, err
	}
	for _, node := range b.cluster.Nodes {
		var lookups int64
		// An update looks its row up too, and is no read.
		const sql = `select pg_stat_get_numscans('pgbench_accounts_pkey'::regclass) - pg_stat_get_tuples_updated('pgbench_accounts'::regclass)`
		if err := scan(ctx, node, sql, &lookups); err != nil {
			return s, err
		}
		if node == b.primary() {
			s.primaryLookups = lookups
		} else {
			s.replicaLookups += lookups
		}
	}
	return s, nil
}

func scan(ctx context.Context, node *sandbox.Node, sql string, into ...*int64) error {
	rows, err := node.Query(ctx, sandbox.Database, sql)
	if err != nil {
		return err
	}
	for i, value := range rows[0] {
		if *into[i], err = strconv.ParseInt(value, 10, 64); err != nil {
			return err
		}
	}
	return nil
}

func (s stock) replicaShareSince(before stock) float64 {
	replicas := s.replicaLookups - before.replicaLookups
	return float64(replicas) / float64(max(1, replicas+s.primaryLookups-before.primaryLookups))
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
