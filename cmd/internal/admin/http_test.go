package admin

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/VictoriaMetrics/metrics"
)

func start(t *testing.T, set *metrics.Set, ready func() error) (addr string, stop func()) {
	t.Helper()
	s, err := Listen(t.Context(), Options{Address: "127.0.0.1:0", Metrics: set, Ready: ready, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.Serve(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return s.Addr().String(), stop
}

func expect(t *testing.T, method, url string, status int, text string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+url, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("%s %s: %d %q, %v; want %d %q", method, url, resp.StatusCode, body, err, status, text)
	}
	return string(body)
}

func TestChecks(t *testing.T) {
	var up atomic.Bool
	addr, _ := start(t, metrics.NewSet(), func() error {
		if up.Load() {
			return nil
		}
		return errors.New("no node")
	})
	expect(t, "GET", addr+"/healthz", 200, "ok")
	expect(t, "GET", addr+"/readyz", 503, "no node")
	up.Store(true)
	expect(t, "GET", addr+"/readyz", 200, "ready")
	expect(t, "OPTIONS", addr+"/readyz", 200, "")
	expect(t, "POST", addr+"/metrics", 405, "")
	expect(t, "GET", addr+"/debug/pprof/", 404, "")
}

func TestMetricsArePrefixedAndTyped(t *testing.T) {
	set := metrics.NewSet()
	set.NewCounter(`pgtandem_turns_total{node="a"}`).Add(3)
	addr, _ := start(t, set, nil)
	body := expect(t, "GET", addr+"/metrics", 200, "# TYPE pgtandem_turns_total counter\npgtandem_turns_total{node=\"a\"} 3\n")
	for line := range strings.Lines(body) {
		name := line[:strings.IndexAny(line, "{ ")]
		if name != "#" && (!strings.HasPrefix(name, "pgtandem_") || strings.Count(body, "# TYPE "+name+" ") != 1) {
			t.Errorf("no prefix, or not one TYPE line: %s", line)
		}
	}
	for name := range processFigures {
		if (runtime.GOOS == "linux" || strings.HasPrefix(name, "go_")) && !strings.Contains(body, "\npgtandem_"+name+" ") {
			t.Errorf("%s is missing", name)
		}
	}
}

func TestStoppingDoesNotWaitForAStalledClient(t *testing.T) {
	addr, stop := start(t, metrics.NewSet(), nil)
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	expect(t, "GET", addr+"/healthz", 200, "ok") // so conn has been accepted
	stop()
	if n, err := conn.Read(make([]byte, 1)); n != 0 || err == nil {
		t.Errorf("the connection is still served: %d, %v", n, err)
	}
}
