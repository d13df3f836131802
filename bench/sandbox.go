package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"pgtandem/bench/internal/driver"
	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

const (
	// spareConnections leaves room for monitors, bystanders and the benchmark's own queries.
	spareConnections = 50
	// maxUnpooled is the most clients that get a server process each.
	maxUnpooled = 1000
)

// localSite is a throwaway cluster, in front of which it starts the proxies.
type localSite struct {
	*options
	releases map[string]string // by program
	cluster  *sandbox.Cluster
	account  *sandbox.Account
	tables   tables
	verifier string // of the user that logs in with SCRAM
	// Runs share their ports, since each claim to one costs a descriptor for good.
	ports struct{ pgbouncer, pgpool, rival, pgtandem, admin int }
}

// newLocalSite checks that the contenders' programs are there.
func newLocalSite(ctx context.Context, o *options) (*localSite, error) {
	l := &localSite{options: o, releases: map[string]string{}}
	postgres, err := sandbox.Bin("postgres")
	if err != nil {
		return nil, err
	}
	if l.releases["postgres"], err = version(ctx, postgres, "--version"); err != nil {
		return nil, err
	}
	for _, w := range o.workloads {
		for _, c := range o.entrants(w) {
			for _, p := range c.chain {
				if l.releases[p.program] != "" {
					continue
				}
				if l.releases[p.program], err = p.version(ctx, o); err != nil {
					return nil, fmt.Errorf("contender %s: %w", c.name, err)
				}
			}
		}
	}
	return l, nil
}

func (l *localSite) obstacle(w workload, c contender) string {
	switch {
	case c.unpooled && w.clients > maxUnpooled:
		return "it needs a server process for each client"
	case w.localOnly && c.chain == nil:
		return "it has no proxy to measure"
	case w.protocol == driver.Prepared && c.uses(pgbouncer) && !tracksPreparedStatements(l.releases[pgbouncer]):
		return "prepared statements need PgBouncer 1.21 or later; see -pgbouncer"
	case w.auth == driver.SCRAM && c.uses(pgpool):
		return "Pgpool-II is not set up for SCRAM here"
	case w.tls && c.uses(pgpool):
		return "Pgpool-II is not set up for TLS here"
	}
	return ""
}

func (l *localSite) open(ctx context.Context, plan []contest) (_ tables, err error) {
	connections := max(2*l.poolSize, slices.Max(directCounts()))
	for _, contest := range plan {
		if slices.ContainsFunc(contest.contenders, func(c contender) bool { return c.unpooled }) {
			connections = max(connections, contest.clients)
		}
	}
	for _, port := range []*int{&l.ports.pgbouncer, &l.ports.pgpool, &l.ports.rival, &l.ports.pgtandem, &l.ports.admin} {
		if *port, err = sandbox.FreePort(); err != nil {
			return tables{}, err
		}
	}
	if l.account, err = sandbox.ServerAccount(); err != nil {
		return tables{}, err
	}
	tls := slices.ContainsFunc(plan, func(c contest) bool { return c.tls })
	if l.cluster, err = startCluster(ctx, 2, connections, tls); err != nil {
		return tables{}, err
	}
	rows, err := l.primary().Query(ctx, sandbox.Database, "create extension pg_prewarm; grant "+sandbox.AppUser+" to "+sandbox.OtherUser+
		"; select rolpassword from pg_authid where rolname = '"+sandbox.OtherUser+"'")
	if err != nil {
		return tables{}, err
	}
	l.verifier, l.tables = rows[0][0], tables{rig.DSN(l.primary().Port)}
	return l.tables, l.tables.create(ctx)
}

func startCluster(ctx context.Context, replicas, connections int, tls bool) (*sandbox.Cluster, error) {
	return sandbox.Start(ctx, sandbox.Options{
		Replicas: replicas,
		TLS:      tls,
		// Workloads that measure SCRAM log in as the other user.
		HBA: []string{"host all " + sandbox.AppUser + " 127.0.0.1/32 trust"},
		Settings: map[string]string{
			"max_connections":            strconv.Itoa(connections + spareConnections),
			"shared_buffers":             "512MB",
			"dynamic_shared_memory_type": "posix",
			// Vacuums and checkpoints happen between runs, not by chance in one.
			"autovacuum":         "off",
			"checkpoint_timeout": "1h",
			"max_wal_size":       "8GB",
		},
	})
}

func (l *localSite) primary() *sandbox.Node { return l.cluster.Nodes[0] }

// settle leaves no dead rows, no dirty pages, no lag, and the accounts in every
// node's buffers.
func (l *localSite) settle(ctx context.Context) error {
	if err := l.tables.tidy(ctx); err != nil {
		return err
	}
	if err := l.primary().Exec(ctx, sandbox.Database, "checkpoint"); err != nil {
		return err
	}
	if err := l.cluster.CatchUp(ctx); err != nil {
		return err
	}
	_, err := l.onEveryNode(ctx, "checkpoint; select pg_prewarm('pgbench_accounts') + pg_prewarm('pgbench_accounts_pkey')")
	return err
}

// countReads ends the workload's sessions, which makes them publish their
// statistics, and returns each node's reads of accounts. An update looks its row
// up too, and is no read.
func (l *localSite) countReads(ctx context.Context) ([]float64, error) {
	return l.onEveryNode(ctx, `set statement_timeout = '1min'; set client_min_messages = error;
		do $$ begin loop
			perform pg_terminate_backend(pid) from pg_stat_activity where usename in ('`+sandbox.AppUser+`', '`+sandbox.OtherUser+`');
			exit when not found;
			perform pg_sleep(0.01), pg_stat_clear_snapshot();
		end loop; end $$;
		select pg_stat_get_numscans('pgbench_accounts_pkey'::regclass) - pg_stat_get_tuples_updated('pgbench_accounts'::regclass)`)
}

// onEveryNode returns the number that the last statement gives on each.
func (l *localSite) onEveryNode(ctx context.Context, sql string) ([]float64, error) {
	numbers := make([]float64, len(l.cluster.Nodes))
	var group errgroup.Group
	for i, node := range l.cluster.Nodes {
		group.Go(func() error {
			rows, err := node.Query(ctx, sandbox.Database, sql)
			if err == nil {
				numbers[i], err = strconv.ParseFloat(rows[0][0], 64)
			}
			return err
		})
	}
	return numbers, group.Wait()
}

func (l *localSite) visit(ctx context.Context, w workload, c contender, run func(*endpoint) (sample, error)) (sample, error) {
	before, err := l.countReads(ctx)
	if err != nil {
		return nil, err
	}
	site, removeFixture, err := l.prepare(ctx, w)
	if err != nil {
		return nil, err
	}
	d := &deployment{localSite: site}
	s, err := d.serve(ctx, w, c, run)
	err = errors.Join(err, d.crashes(), d.catalogFailure(w))
	d.stop()
	after, countErr := l.countReads(ctx)
	if err := errors.Join(err, countErr, removeFixture()); err != nil {
		return nil, err
	}
	var reads float64
	for i := range after {
		reads += after[i] - before[i]
	}
	if w.protocol != "" && reads > 0 {
		s[onReplicas] = 100 * (1 - (after[0]-before[0])/reads)
	}
	return s, nil
}

func (d *deployment) serve(ctx context.Context, w workload, c contender, run func(*endpoint) (sample, error)) (sample, error) {
	if err := d.openLink(w); err != nil {
		return nil, err
	}
	for _, p := range c.chain {
		if err := p.start(ctx, d, w); err != nil {
			return nil, err
		}
	}
	user, password := w.login()
	dsn := strings.Replace(rig.UserDSN(d.port, user, password), "sslmode=disable", "sslmode="+w.sslMode(), 1)
	e, err := newEndpoint(dsn)
	if err != nil {
		return nil, err
	}
	e.groups, e.adminPort, e.primary, e.relay = d.groups(), d.adminPort, d.primary(), d.relay
	s, err := run(e)
	if err == nil && w.delay > 0 {
		err = d.addDelays(ctx, s)
	}
	return s, err
}

func (l *localSite) describe(s *setup) {
	s.Versions = slices.Sorted(maps.Values(l.releases))
	s.Settings += fmt.Sprintf("; pools of %d; clients, proxies, a primary and two replicas on one machine, with fsync off", l.poolSize)
}

func (l *localSite) close() error {
	if l.cluster == nil {
		return nil
	}
	return l.cluster.Close()
}
