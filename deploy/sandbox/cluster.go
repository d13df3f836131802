// Package sandbox runs a throwaway cluster of real PostgreSQL processes on
// loopback, for the demo, the tests and the benchmark.
//
// The superuser postgres is trusted. The logins app and other use
// SCRAM-SHA-256; app owns the UTF8 database app. Nothing is synced to disk.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// The logins and the database that every cluster starts with.
const (
	Superuser     = "postgres"
	Database      = "app"
	AppUser       = "app"
	AppPassword   = "app-secret"
	OtherUser     = "other"
	OtherPassword = "other-secret"
)

const maxReplicas = 25 // nodes are named by letter

// Options describes a cluster. The zero value is a lone primary.
type Options struct {
	// Replicas is the number of streaming standbys, at most 25.
	Replicas int
	// Settings overrides postgresql.conf on every node. Values are unquoted.
	Settings map[string]string
	// Synchronous makes a commit wait until any one standby has it. That holds
	// for a promoted node too, whose commits wait until a node follows it.
	Synchronous bool
	// TLS lets servers accept TLS, and client certificates of the cluster's CA.
	TLS bool
	// HBA holds pg_hba.conf lines that go before the default ones. They do not
	// affect Exec and Query, which use a Unix socket.
	HBA []string
}

// Cluster is a primary and its standbys. Its methods, and those of its nodes,
// are safe for concurrent use.
type Cluster struct {
	// Nodes are named a, b, c and so on. The first starts as the primary.
	Nodes []*Node
	// Dir holds all of the cluster's files and the servers' Unix sockets.
	Dir string
	// Version is the servers' major version.
	Version int
	// Certificates is set when Options.TLS is.
	Certificates

	options Options
	account *Account
	janitor *janitor

	closeOnce sync.Once
	closeErr  error
}

// Start creates a cluster and returns once every node serves queries. The
// context bounds only the start. The cluster lasts until Close, or until this
// process ends in any way.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.Replicas < 0 || options.Replicas > maxReplicas {
		return nil, fmt.Errorf("sandbox: %d replicas: want 0 to %d", options.Replicas, maxReplicas)
	}
	if options.Synchronous && options.Replicas == 0 {
		return nil, errors.New("sandbox: synchronous replication needs a replica")
	}
	account, err := ServerAccount()
	if err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	dir, err := account.tempDir()
	if err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	janitor, err := startJanitor(dir, account)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: %w", err), os.RemoveAll(dir))
	}
	c := &Cluster{Dir: dir, options: options, account: account, janitor: janitor}
	if err := c.build(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("sandbox: %w", err), c.Close())
	}
	return c, nil
}

func (c *Cluster) build(ctx context.Context) error {
	for i := range c.options.Replicas + 1 {
		port, err := FreePort()
		if err != nil {
			return err
		}
		name := string(rune('a' + i))
		c.Nodes = append(c.Nodes, &Node{
			Name:    name,
			Port:    port,
			DataDir: filepath.Join(c.Dir, name),
			LogFile: filepath.Join(c.Dir, name+".log"),
			cluster: c,
		})
	}
	if c.options.TLS {
		var err error
		if c.Certificates, err = WriteCertificates(c.Dir, Superuser, AppUser, OtherUser); err != nil {
			return err
		}
		if err := c.account.Own(c.CAFile, c.CertFile, c.KeyFile); err != nil {
			return err
		}
	}
	primary := c.Nodes[0]
	if err := primary.initialize(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, replica := range c.Nodes[1:] {
		group.Go(func() error { return replica.Follow(ctx, primary) })
	}
	return group.Wait()
}

// CatchUp waits until the standbys have replayed everything that their primary
// wrote before the call. It leaves out standbys that cannot: those that are
// stopped, frozen or paused, or whose primary is stopped or frozen.
func (c *Cluster) CatchUp(ctx context.Context) error {
	targets := map[*Node]string{}
	for _, n := range c.Nodes {
		primary := n.following()
		if primary == nil || !n.responsive() || !primary.responsive() {
			continue
		}
		if targets[primary] == "" {
			position, err := primary.flushWAL(ctx)
			if err != nil {
				return err
			}
			targets[primary] = position
		}
		err := n.await(ctx, "select pg_is_wal_replay_paused() or pg_last_wal_replay_lsn() >= '"+targets[primary]+"'")
		if err != nil {
			return err
		}
	}
	return nil
}

// Close ends every server, frozen ones too, and removes Dir. Closing twice is
// harmless.
func (c *Cluster) Close() error {
	c.closeOnce.Do(func() {
		var errs []error
		for _, n := range slices.Backward(c.Nodes) {
			errs = append(errs, n.abort())
		}
		c.closeErr = errors.Join(append(errs, os.RemoveAll(c.Dir), c.janitor.finish())...)
	})
	return c.closeErr
}

// patience bounds every wait, so that a mistake ends in an error, not a hang.
const patience = 2 * time.Minute

// poll calls done until it reports true or fails.
func poll(ctx context.Context, done func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if ok, err := done(ctx); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}
