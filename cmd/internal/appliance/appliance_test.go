package appliance

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

var quiet = slog.New(slog.DiscardHandler)

func config(t *testing.T, listen, admin, node string) *conf.Config {
	t.Helper()
	cfg, err := conf.Parse("test.hcl", fmt.Appendf(nil, `
		front { listen = %q }
		admin { listen = %q }
		cluster "main" {
		  node "a" { address = %q }
		  connect_timeout = "30s"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		database "app" { cluster = "main" }
		user "app" { password = %q }`, listen, admin, node, sandbox.AppPassword))
	testkit.Must(t, err)
	return cfg
}

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	return "127.0.0.1:" + strconv.Itoa(port)
}

func get(t *testing.T, a *Appliance, path string) testkit.Page {
	t.Helper()
	return testkit.Get(t, "http://"+a.AdminAddr().String()+path)
}

// leftovers returns as an error the stacks of the goroutines that are in the appliance's code.
func leftovers() error {
	var dump bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&dump, 2); err != nil {
		return err
	}
	var found string
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		for _, pkg := range []string{"pgtandem/router", "pgtandem/frontpool", "pgtandem/pipeline", "pgtandem/cmd/internal/admin", "pgtandem/cmd/internal/console"} {
			if strings.Contains(stack, "\n"+pkg) {
				found += stack + "\n\n"
				break
			}
		}
	}
	if found != "" {
		return errors.New(found)
	}
	return nil
}

func TestStartsBeforeItsServerAndLeavesNothingBehind(t *testing.T) {
	ctx := t.Context()
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	node := cluster.Nodes[0]
	testkit.Must(t, node.Stop(ctx))

	a, err := Start(ctx, Options{Config: config(t, "127.0.0.1:0", "127.0.0.1:0", node.Address()), Logger: quiet})
	testkit.Must(t, err)
	defer a.Close()
	if status := get(t, a, "/healthz").Status; status != http.StatusOK {
		t.Errorf("/healthz: %d", status)
	}
	if page := get(t, a, "/readyz"); page.Status != http.StatusServiceUnavailable || !strings.Contains(page.Body, "main") {
		t.Errorf("/readyz without a server: %d %s", page.Status, page.Body)
	}

	testkit.Must(t, node.Start(ctx))
	testkit.Eventually(t, func() error {
		page := get(t, a, "/readyz")
		return testkit.Equal("/readyz says "+page.Body, page.Status, http.StatusOK)
	})
	conn, err := pgconn.Connect(ctx, fmt.Sprintf("postgres://app:%s@%s/app", sandbox.AppPassword, a.Addrs()[0]))
	testkit.Must(t, err)
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, "BEGIN; SELECT inet_server_port()").ReadAll()
	testkit.Must(t, err)
	if got := string(results[1].Rows[0][0]); got != strconv.Itoa(node.Port) {
		t.Errorf("answered by port %s", got)
	}
	for line := range strings.Lines(get(t, a, "/metrics").Body) {
		if !strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, "pgtandem_") {
			t.Errorf("no prefix: %s", line)
		}
	}
	if leftovers() == nil {
		t.Error("the goroutines of a running appliance are not recognized")
	}

	a.Close() // with the transaction still open
	if a.Ready() == nil {
		t.Error("still ready")
	}
	if _, err := conn.Exec(ctx, "COMMIT").ReadAll(); err == nil {
		t.Error("the client is still served")
	}
	testkit.Eventually(t, leftovers) // a goroutine outlives its last statement by a moment
	testkit.Eventually(t, func() error {
		rows, err := node.Query(ctx, "postgres",
			"SELECT usename, query FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
		return errors.Join(err, testkit.Equal("server connections", fmt.Sprint(rows), "[]"))
	})
}

func TestAFailedStartFreesItsPorts(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer taken.Close()
	busy, free, node := taken.Addr().String(), freeAddress(t), freeAddress(t)
	for _, cfg := range []*conf.Config{config(t, busy, free, node), config(t, free, busy, node)} {
		if _, err := Start(t.Context(), Options{Config: cfg, Logger: quiet}); err == nil || !strings.Contains(err.Error(), busy) {
			t.Fatalf("got %v; want an error that names %s", err, busy)
		}
		listener, err := net.Listen("tcp", free)
		testkit.Must(t, err)
		listener.Close()
		testkit.Eventually(t, leftovers)
	}
}

func TestNoAdminListenerUnlessConfigured(t *testing.T) {
	a, err := Start(t.Context(), Options{Config: config(t, "127.0.0.1:0", "", freeAddress(t)), Logger: quiet})
	testkit.Must(t, err)
	defer a.Close()
	if a.AdminAddr() != nil {
		t.Errorf("listening on %s", a.AdminAddr())
	}
}
