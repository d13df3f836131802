package fleet

import (
	"encoding/csv"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

// A balancer is a running HAProxy.
type balancer struct {
	t       *testing.T
	address string // where clients connect
	*testkit.HAProxy
}

// startBalancer runs deploy/haproxy.cfg until the test ends. It overrides every
// address in that file.
func startBalancer(f *fleet, o options) *balancer {
	t := f.t
	t.Helper()
	b := &balancer{t: t, address: "127.0.0.1:" + freePort(t)}
	env := []string{
		"LB_BIND=" + b.address, "LB_CHECK_INTERVAL=200ms",
		"PGTANDEM_A=" + f.a.host, "PGTANDEM_B=" + f.b.host, "PGTANDEM_PORT=" + f.port, "PGTANDEM_HTTP_PORT=" + f.httpPort,
	}
	if o.check != "" {
		env = append(env, "LB_CHECK="+o.check)
	}
	if o.proxy != "" {
		env = append(env, "LB_PROXY="+o.proxy)
	}
	b.HAProxy = testkit.StartHAProxy(t, filepath.Join(deployDir, "haproxy.cfg"), env...)
	testkit.Eventually(t, func() error {
		_, err := b.ask("show info")
		return err
	})
	return b
}

func (b *balancer) ask(command string) (string, error) {
	conn, err := net.Dial("unix", b.Socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(testkit.Patience)); err != nil {
		return "", err
	}
	fmt.Fprintln(conn, command) // a failure shows in the read
	answer, err := io.ReadAll(conn)
	return strings.TrimSpace(string(answer)), err
}

// stat returns a column of "show stat" for a member.
func (b *balancer) stat(m *member, column string) string {
	b.t.Helper()
	answer, err := b.ask("show stat")
	testkit.Must(b.t, err)
	rows, err := csv.NewReader(strings.NewReader(answer)).ReadAll()
	testkit.Must(b.t, err)
	i := slices.IndexFunc(rows, func(row []string) bool { return row[1] == m.name })
	if i < 0 {
		b.t.Fatalf("no server %s in:\n%s", m.name, answer)
	}
	return strings.TrimPrefix(rows[i][slices.Index(rows[0], column)], "* ") // the star marks a check in progress
}

func (b *balancer) await(m *member, column, want string) {
	b.t.Helper()
	testkit.Eventually(b.t, func() error { return testkit.Equal(column+" of "+m.name, b.stat(m, column), want) })
}

// setWeight with 0 keeps new connections from a member.
func (b *balancer) setWeight(m *member, weight int) {
	b.t.Helper()
	answer, err := b.ask(fmt.Sprintf("set weight pgtandem/%s %d", m.name, weight))
	testkit.Must(b.t, err)
	testkit.MustEqual(b.t, "answer to set weight", answer, "")
}

// awaitFreshCheck waits for a check that begins after the call to pass: it marks
// the member down, and only checks bring it back.
func (b *balancer) awaitFreshCheck(m *member) {
	b.t.Helper()
	answer, err := b.ask("set server pgtandem/" + m.name + " health down")
	testkit.Must(b.t, err)
	testkit.MustEqual(b.t, "answer to set server", answer, "")
	b.await(m, "status", "UP")
}
