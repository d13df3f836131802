package appliance

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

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
		  monitor { user = "postgres" }
		}
		database "app" { cluster = "main" }
		user "app" { password = %q }`, listen, admin, node, sandbox.AppPassword))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := sandbox.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return "127.0.0.1:" + strconv.Itoa(port)
}

func get(t *testing.T, a *Appliance, path string) (int, string) {
	t.Helper()
	resp, err := http.Get("http://" + a.AdminAddr().String() + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(body)
}

// eventually waits until check has no complaint.
func eventually(t *testing.T, check func() (complaint string)) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		complaint := check()
		if complaint == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(complaint)
		}
	}
}

// leftovers returns the stacks of the goroutines that are in the appliance's code.
func leftovers() string {
	var dump bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&dump, 2); err != nil {
		return err.Error()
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
	return found
}

func TestStartsBeforeItsServerAndLeavesNothingBehind(t *testing.T) {
	ctx := t.Context()
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	node := cluster.Nodes[0]
	if err := node.Stop(ctx); err != nil {
		t.Fatal(err)
	}

	a, err := Start(ctx, Options{Config: config(t, "127.0.0.1:0", "127.0.0.1:0", node.Address()), Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	if status, _ := get(t, a, "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz: %d", status)
	}
	if status, body := get(t, a, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "main") {
		t.Errorf("/readyz without a server: %d %s", status, body)
	}

	if err := node.Start(ctx); err != nil {
		t.Fatal(err)
	}
	eventually(t, func() string {
		if status, body := get(t, a, "/readyz"); status != http.StatusOK {
			return body
		}
		return ""
	})
	conn, err := pgconn.Connect(ctx, fmt.Sprintf("postgres://app:%s@%s/app", sandbox.AppPassword, a.Addrs()[0]))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	results, err := conn.Exec(ctx, "BEGIN; SELECT inet_server_port()").ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	if got := string(results[1].Rows[0][0]); got != strconv.Itoa(node.Port) {
		t.Errorf("answered by port %s", got)
	}
	_, figures := get(t, a, "/metrics")
	for line := range strings.Lines(figures) {
		if !strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, "pgtandem_") {
			t.Errorf("no prefix: %s", line)
		}
	}
	if leftovers() == "" {
		t.Error("the goroutines of a running appliance are not recognized")
	}

	a.Close() // with the transaction still open
	if a.Ready() == nil {
		t.Error("still ready")
	}
	if _, err := conn.Exec(ctx, "COMMIT").ReadAll(); err == nil {
		t.Error("the client is still served")
	}
	eventually(t, leftovers) // a goroutine outlives its last statement by a moment
	eventually(t, func() string {
		rows, err := node.Query(ctx, "postgres",
			"SELECT usename, query FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
		if err != nil || len(rows) > 0 {
			return fmt.Sprint("server connections: ", rows, err)
		}
		return ""
	})
}

func TestAFailedStartFreesItsPorts(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	busy, free, node := taken.Addr().String(), freeAddress(t), freeAddress(t)
	for _, cfg := range []*conf.Config{config(t, busy, free, node), config(t, free, busy, node)} {
		if _, err := Start(t.Context(), Options{Config: cfg, Logger: quiet}); err == nil || !strings.Contains(err.Error(), busy) {
			t.Fatalf("got %v; want an error that names %s", err, busy)
		}
		listener, err := net.Listen("tcp", free)
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
		eventually(t, leftovers)
	}
}

func TestNoAdminListenerUnlessConfigured(t *testing.T) {
	a, err := Start(t.Context(), Options{Config: config(t, "127.0.0.1:0", "", freeAddress(t)), Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	if a.AdminAddr() != nil {
		t.Errorf("listening on %s", a.AdminAddr())
	}
}
