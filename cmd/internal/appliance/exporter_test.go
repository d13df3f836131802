//go:build programs

package appliance

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestToolDebianExporter(t *testing.T) {
	d := openDesk(t)
	d.reader()
	address := freeAddress(t)
	_, own, _ := net.SplitHostPort(address)
	host, port, _ := net.SplitHostPort(d.app.Addrs()[0].String())
	exporter := exec.CommandContext(d.ctx, "prometheus-pgbouncer-exporter", "--host", "127.0.0.1", "--port", own,
		"--pgbouncer-host", host, "--pgbouncer-port", port, "--pgbouncer-user", "watcher")
	exporter.Env, exporter.Stderr = append(os.Environ(), "PGPASSWORD="+consolePassword), t.Output()
	d.must(exporter.Start())
	defer func() {
		_ = exporter.Process.Kill() // it may have failed by itself
		_ = exporter.Wait()
	}()

	var page []byte
	eventually(t, func() string {
		resp, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		page, err = io.ReadAll(resp.Body)
		d.must(err)
		return ""
	})
	for _, want := range []string{
		`pgbouncer_requests_total{database="app"} ` + d.show("STATS", "total_query_count") + ".0",
		`pgbouncer_active_clients{database="app",user="app"} 1.0`,
		`pgbouncer_pool_size{database="app"} 2.0`,
		`pgbouncer_used_clients 3.0`,
	} {
		if !strings.Contains(string(page), want+"\n") {
			t.Errorf("no %s in\n%s", want, page)
		}
	}
}
