// Package fleet tests the files in deploy: above all, two appliances behind a
// real HAProxy that runs deploy/haproxy.cfg.
package fleet

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"pgtandem/deploy/sandbox"
)

const (
	deployDir = "../../../deploy"
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second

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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bounded returns a context that ends with the test or its patience.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// eventually waits until check returns nil, or fails with its last error.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// equal returns an error unless got is want.
func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := sandbox.FreePort()
	must(t, err)
	return fmt.Sprint(port)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}
