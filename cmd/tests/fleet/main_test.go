// Package fleet tests the files in deploy: above all, two appliances behind a
// real HAProxy that runs deploy/haproxy.cfg.
package fleet

import (
	"context"
	"fmt"
	"os"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	deployDir = "../../../deploy"

	monitorPassword = "monitor-secret"
)

// cluster is a primary and two replicas, as in prod.hcl. A test that disturbs a node is not
// parallel, and restores it.
var cluster *sandbox.Cluster

func TestMain(m *testing.M) {
	var err error
	cluster, err = sandbox.Start(context.Background(), sandbox.Options{Replicas: 2, TLS: true})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := 1
	if err := createMonitor(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	if err := cluster.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// createMonitor does what base.hcl asks for.
func createMonitor(ctx context.Context) error {
	err := cluster.Nodes[0].Exec(ctx, "postgres", "CREATE ROLE pgtandem_monitor LOGIN PASSWORD '"+monitorPassword+"' IN ROLE pg_monitor")
	if err != nil {
		return err
	}
	return cluster.CatchUp(ctx)
}

// bounded returns a context that ends with the test or its patience.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	t.Cleanup(cancel)
	return ctx
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	return fmt.Sprint(port)
}
