package main

import (
	"context"
	"errors"
	"fmt"

	"pgtandem/bench/internal/driver"
	"pgtandem/bench/internal/relay"
	"pgtandem/deploy/sandbox"
)

// A site is where the contenders run: a sandbox, or an operator's appliance.
type site interface {
	// open readies the site for the contests, and returns a way to the primary.
	open(ctx context.Context, plan []contest) (tables, error)
	// obstacle says why a contender cannot be measured on a workload, if so.
	obstacle(w workload, c contender) string
	// settle undoes what loading or writing has done to the servers' state.
	settle(ctx context.Context) error
	// visit makes a contender available to one run, to whose figures it may add.
	visit(ctx context.Context, w workload, c contender, run func(*endpoint) (sample, error)) (sample, error)
	// describe fills in the versions and the settings.
	describe(*setup)
	close() error
}

// An endpoint is a contender that is ready for clients.
type endpoint struct {
	dsn       string
	target    *driver.Target
	groups    []int         // of the proxies' processes, where those can be measured
	adminPort int           // pgtandem's on loopback, or 0
	primary   *sandbox.Node // nil with -target
	relay     *relay.Relay  // before the servers, or nil
}

func newEndpoint(dsn string) (*endpoint, error) {
	target, err := driver.NewTarget(dsn)
	return &endpoint{dsn: dsn, target: target}, err
}

// remoteSite is an appliance that someone else runs.
type remoteSite struct {
	*options
	endpoints map[string]*endpoint // by contender
	methods   map[string]string    // of login, by contender
	tables    tables
	release   string
	created   bool
}

func newRemoteSite(ctx context.Context, o *options) (*remoteSite, error) {
	ctx, cancel := within(ctx, o.deadline)
	defer cancel()
	r := &remoteSite{options: o, endpoints: map[string]*endpoint{}, methods: map[string]string{}, tables: tables{o.target}}
	if err := r.add(ctx, o.target, subject); err != nil {
		return nil, fmt.Errorf("-target: %w", err)
	}
	if o.direct != "" {
		if err := r.add(ctx, o.direct, direct, directBest); err != nil {
			return nil, fmt.Errorf("-direct: %w", err)
		}
	}
	return r, nil
}

func (r *remoteSite) add(ctx context.Context, dsn string, names ...string) error {
	e, err := newEndpoint(dsn)
	if err != nil {
		return err
	}
	conn, err := e.target.Connect(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		r.endpoints[name], r.methods[name] = e, conn.Auth
	}
	return conn.Close()
}

func (r *remoteSite) obstacle(w workload, c contender) string {
	switch {
	case r.endpoints[c.name] == nil:
		return notHere
	case w.localOnly:
		return "it measures the proxy's process, which -target does not show"
	case w.relayed() || w.tls:
		return "it sets up the way to the servers, which with -target is the appliance's own"
	case w.fixture != nil:
		return "it makes schemas or databases, which -target is spared"
	case w.auth != "" && w.auth != r.methods[c.name]:
		return "its login method is " + r.methods[c.name]
	}
	return ""
}

func (r *remoteSite) open(ctx context.Context, _ []contest) (tables, error) {
	rows, err := r.tables.query(ctx, "show server_version")
	if err != nil {
		return tables{}, err
	}
	r.release = "PostgreSQL " + string(rows[0][0])
	if !r.overwrite {
		if err := r.tables.checkOwnership(ctx); err != nil {
			return tables{}, err
		}
	}
	if err := r.tables.create(ctx); err != nil {
		return tables{}, err
	}
	r.created = true
	if r.direct == "" {
		return r.tables, nil
	}
	// If it led elsewhere, the workloads could write to tables that are not ours.
	const identity = "select concat_ws(' ', extract(epoch from pg_postmaster_start_time()), to_regclass('pgbench_accounts')::oid)"
	ours, err := r.tables.query(ctx, onPrimary(identity))
	if err != nil {
		return tables{}, err
	}
	theirs, err := tables{r.direct}.query(ctx, identity)
	if err == nil && string(ours[0][0]) != string(theirs[0][0]) {
		err = errors.New("-direct must lead to the primary behind -target, and to the same database and schema")
	}
	return r.tables, err
}

func (r *remoteSite) settle(ctx context.Context) error { return r.tables.tidy(ctx) }

func (r *remoteSite) visit(_ context.Context, _ workload, c contender, run func(*endpoint) (sample, error)) (sample, error) {
	return run(r.endpoints[c.name])
}

func (r *remoteSite) describe(s *setup) {
	s.Versions = []string{r.release}
	s.Settings += "; a running appliance, and the hardware is that of the clients"
}

func (r *remoteSite) close() error {
	if !r.created {
		return nil
	}
	ctx, cancel := within(context.Background(), r.deadline)
	defer cancel()
	if err := r.tables.drop(ctx); err != nil {
		return fmt.Errorf("dropping the pgbench_* tables: %w", err)
	}
	return nil
}
