//go:build programs

package appliance

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestToolDebianExporter(t *testing.T) {
	d := openConsole(t)
	d.reader()
	address := freeAddress(t)
	_, own, _ := net.SplitHostPort(address)
	host, port, _ := net.SplitHostPort(d.app.Addrs()[0].String())
	exporter := exec.CommandContext(d.ctx, "prometheus-pgbouncer-exporter", "--host", "127.0.0.1", "--port", own,
		"--pgbouncer-host", host, "--pgbouncer-port", port, "--pgbouncer-user", "watcher")
	exporter.Env, exporter.Stderr = append(os.Environ(), "PGPASSWORD="+consolePassword), t.Output()
	testkit.Must(t, exporter.Start())
	defer func() {
		_ = exporter.Process.Kill() // it may have failed by itself
		_ = exporter.Wait()
	}()

	var page testkit.Page
	testkit.Eventually(t, func() (err error) {
		page, err = testkit.Fetch(http.MethodGet, "http://"+address+"/metrics")
		return err
	})
	for _, want := range []string{
		`pgbouncer_requests_total{database="app"} ` + d.show("STATS", "total_query_count") + ".0",
		`pgbouncer_active_clients{database="app",user="app"} 1.0`,
		`pgbouncer_pool_size{database="app"} 2.0`,
		`pgbouncer_used_clients 3.0`,
	} {
		if !strings.Contains(page.Body, want+"\n") {
			t.Errorf("no %s in\n%s", want, page.Body)
		}
	}
}
