// Package e2e tests the whole appliance as its users see it, in front of real
// PostgreSQL servers.
package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// shared is a primary (a) and two replicas (b, c). A test that stops or pauses
// a node starts a cluster of its own with ownCluster.
var shared *sandbox.Cluster

func TestMain(m *testing.M) {
	var err error
	shared, err = sandbox.Start(context.Background(), sandbox.Options{Replicas: 2, TLS: true})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	// Goroutines started by timers carry no test's label.
	if err := testkit.Poll(func() error { return goroutines("\tpgtandem/router", "\tpgtandem/frontpool", "\tpgtandem/pipeline") }); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// ownCluster starts a cluster that ends with the test.
func ownCluster(t *testing.T, options sandbox.Options) *sandbox.Cluster {
	t.Helper()
	cluster, err := sandbox.Start(t.Context(), options)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })
	return cluster
}

// sqlBody is the body of a function that returns an expression. It is in the standard's
// syntax, which a server stores as a tree, if the servers have that.
func sqlBody(expression string) string {
	if shared.Version < 14 {
		return "LANGUAGE sql AS $$SELECT " + expression + "$$"
	}
	return "BEGIN ATOMIC SELECT " + expression + "; END"
}

// goroutines returns as an error the goroutines whose labels or stacks hold one of marks.
func goroutines(marks ...string) error {
	var dump bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&dump, 1); err != nil {
		return err
	}
	var found []string
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		for _, mark := range marks {
			if strings.Contains(stack, mark) {
				found = append(found, stack)
				break
			}
		}
	}
	if len(found) > 0 {
		return fmt.Errorf("goroutines left behind:\n%s", strings.Join(found, "\n\n"))
	}
	return nil
}
