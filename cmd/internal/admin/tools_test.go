//go:build programs

package admin_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
	}
}

func TestToolPromtool(t *testing.T) {
	body, _ := busy(t).await("/metrics")
	promtool(t, body, "check", "metrics")
	promtool(t, "", "check", "rules", alertsFile)

	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, q := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "1m"))
	}
	path := filepath.Join(t.TempDir(), "dashboard.yml")
	testkit.Must(t, os.WriteFile(path, []byte(rules), 0o600))
	promtool(t, "", "check", "rules", path)
}

// browse returns the page at address as Chromium holds it after a few refreshes.
// Chromium can resolve no name, so its own services reach nothing.
func browse(t *testing.T, address string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log strings.Builder
	cmd := exec.CommandContext(ctx, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
		"--user-data-dir="+t.TempDir(), "--no-proxy-server", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--enable-logging=stderr", "--virtual-time-budget=7000", "--dump-dom", address)
	cmd.Stderr = &log
	dom, err := cmd.Output()
	// The policy forbids every other origin, and the console reports each attempt, and each error of the script.
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	return string(dom)
}

func TestToolChromium(t *testing.T) {
	target, err := url.Parse(busy(t).url(""))
	testkit.Must(t, err)
	const banner = `<p id="lost" role="alert"`
	for _, c := range []struct {
		name    string
		answers int // requests for the page that get through
		want    string
	}{
		{"live", 100, banner + ` hidden="">`},
		{"lost", 2, banner + ">"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var mu sync.Mutex
			requests := map[string]int{}
			forward := http.StripPrefix("/prefix", httputil.NewSingleHostReverseProxy(target))
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				if requests[r.URL.Path]++; requests[r.URL.Path] > c.answers {
					panic(http.ErrAbortHandler)
				}
				forward.ServeHTTP(w, r)
			}))
			dom := browse(t, proxy.URL+"/prefix/")
			proxy.Close()
			if len(requests) != 3 || requests["/prefix/"] < 3 || requests["/prefix/assets/status.css"] == 0 {
				t.Errorf("the requests were %v", requests)
			}
			if !strings.Contains(dom, c.want) {
				t.Errorf("no %s", c.want)
			}
			checkBusyPage(t, dom)
		})
	}
}
