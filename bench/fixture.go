package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"pgtandem/deploy/sandbox"
)

// A fixture is what a workload needs beside pgbench's tables. It is made directly
// on the primary before each run, and is gone afterwards.
type fixture struct {
	create func(ctx context.Context, primary *sandbox.Node, size int) error
	// alone asks for a new primary without replicas, which spares them a large
	// fixture and us its removal. Any other must keep to the schema fixture.
	alone bool
}

// prepare returns the site that holds a workload's fixture, and a function that removes it.
func (l *localSite) prepare(ctx context.Context, w workload) (_ *localSite, remove func() error, err error) {
	if w.fixture == nil {
		return l, func() error { return nil }, nil
	}
	site := *l
	remove = func() error { return l.primary().Exec(ctx, sandbox.Database, "drop schema if exists fixture cascade") }
	if w.fixture.alone {
		if site.cluster, err = startCluster(ctx, 0, max(2*l.poolSize, w.nodeLimit), false); err != nil {
			return nil, nil, err
		}
		remove = site.cluster.Close
	}
	if err = w.fixture.create(ctx, site.primary(), w.size); err == nil {
		err = site.cluster.CatchUp(ctx)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("setting up: %w", err), remove())
	}
	return &site, remove, nil
}

const asOwner = "set role " + sandbox.AppUser + ";"

// auditSQL has a trigger whose statement no analysis can read.
const auditSQL = `create schema fixture;
create table fixture.orders (id bigserial primary key, amount int);
create table fixture.orders_audit (at timestamptz, operation text, new_row jsonb);
create function fixture.audit() returns trigger language plpgsql as $$ begin
	execute format('insert into %I.%I values (now(), $1, $2)', tg_table_schema, tg_table_name || '_audit') using tg_op, to_jsonb(new);
	return null;
end $$;
create trigger audit after insert on fixture.orders for each row execute function fixture.audit()`

const parentSQL = "create schema fixture; create table fixture.events (id int, amount int) partition by list (id)"

func fixtureOf(sql string) *fixture {
	return &fixture{create: func(ctx context.Context, primary *sandbox.Node, _ int) error {
		return primary.Exec(ctx, sandbox.Database, asOwner+sql)
	}}
}

const tablesPerTenant = 10

// tenantSQL makes the schema of tenant %[1]d, whose trigger marks rows with that number.
const tenantSQL = `create schema tenant%[1]d;
create function tenant%[1]d.stamp() returns trigger language plpgsql as 'begin new.tenant = %[1]d; new.at = now(); return new; end';`

// tenantTableSQL takes a tenant's number, a table's, and any further clause.
const tenantTableSQL = `create table tenant%[1]d.t%[2]d (id int, tenant int, at timestamptz) %[3]s;
create trigger stamp before insert on tenant%[1]d.t%[2]d for each row execute function tenant%[1]d.stamp();`

// commonSQL makes a table of no tenant, and does what autovacuum would have done by now.
const commonSQL = "create table common (id int); alter table common owner to " + sandbox.AppUser + "; analyze "

const grownCatalogs = "pg_namespace, pg_class, pg_attribute, pg_type, pg_proc, pg_trigger, pg_depend, pg_inherits"

func createSchemas(ctx context.Context, primary *sandbox.Node, schemas int) error {
	const perTransaction = 50 // whose locks must fit the server's table
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(2)
	for first := 0; first < schemas; first += perTransaction {
		sql := []byte(asOwner)
		for tenant := first; tenant < min(schemas, first+perTransaction); tenant++ {
			sql = fmt.Appendf(sql, tenantSQL, tenant)
			for table := range tablesPerTenant {
				sql = fmt.Appendf(sql, tenantTableSQL, tenant, table, "")
			}
		}
		group.Go(func() error { return primary.Exec(groupCtx, sandbox.Database, string(sql)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return primary.Exec(ctx, sandbox.Database, commonSQL+grownCatalogs)
}

// createPartitions makes one tenant with one table.
func createPartitions(ctx context.Context, primary *sandbox.Node, partitions int) error {
	sql := fmt.Appendf([]byte(asOwner), tenantSQL, 0)
	sql = fmt.Appendf(sql, tenantTableSQL, 0, 0, "partition by list (id)")
	for i := range partitions {
		sql = fmt.Appendf(sql, "create table tenant0.part%[1]d partition of tenant0.t0 for values in (%[1]d);", i)
	}
	return primary.Exec(ctx, sandbox.Database, string(sql)+"reset role;"+commonSQL+grownCatalogs)
}

func databaseName(i int) string { return "db" + strconv.Itoa(i) }

// createDatabases copies the sandbox's database, with one table in it.
func createDatabases(ctx context.Context, primary *sandbox.Node, databases int) error {
	rows, err := primary.Query(ctx, sandbox.Database, asOwner+`create table visits (id int);
		select case when current_setting('server_version_num')::int >= 150000 then 'strategy file_copy' end`)
	if err != nil {
		return err
	}
	statements := make([]string, databases)
	for i := range statements {
		statements[i] = fmt.Sprintf("create database %s template %s %s", databaseName(i), sandbox.Database, rows[0][0])
	}
	_, err = tables{primary.DSN(sandbox.Superuser, "postgres")}.query(ctx, statements...)
	return err
}
