package admin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/router"
)

// start serves for a router without clusters.
func start(t *testing.T, config *atomic.Pointer[conf.Config], ready func() error, tweaks ...func(*http.Server)) (addr string, stop func()) {
	t.Helper()
	config.Store(&conf.Config{Router: conf.Router{ShapeCacheSize: 1 << 16}})
	set, logger := metrics.NewSet(), slog.New(slog.DiscardHandler)
	back := router.New(router.Options{Config: config.Load(), Logger: logger, Metrics: set})
	s, err := Listen(t.Context(), Options{Address: "127.0.0.1:0", Metrics: set, Ready: ready, Logger: logger, Router: back, Config: config.Load})
	testkit.Must(t, err)
	for _, tweak := range tweaks {
		tweak(s.http)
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

func expect(t *testing.T, method, url string, status int, text string) {
	t.Helper()
	page, err := testkit.Fetch(method, "http://"+url)
	if err != nil || page.Status != status || !strings.Contains(page.Body, text) {
		t.Errorf("%s %s: %d %q, %v; want %d %q", method, url, page.Status, page.Body, err, status, text)
	}
}

func TestChecks(t *testing.T) {
	var up atomic.Bool
	addr, _ := start(t, new(atomic.Pointer[conf.Config]), func() error {
		if up.Load() {
			return nil
		}
		return errors.New("no node")
	})
	expect(t, "GET", addr+"/healthz", 200, "ok")
	expect(t, "GET", addr+"/readyz", 503, "no node")
	expect(t, "GET", addr+"/metrics", 200, "\npgtandem_ready 0\n")
	expect(t, "GET", addr+"/", 200, "Not ready: no node")
	up.Store(true)
	expect(t, "GET", addr+"/readyz", 200, "ready")
	expect(t, "OPTIONS", addr+"/readyz", 200, "")
	expect(t, "POST", addr+"/metrics", 405, "")
	expect(t, "POST", addr+"/", 405, "")
	expect(t, "GET", addr+"/other", 404, "")
	expect(t, "GET", addr+"/assets/status.js", 200, "refresh")
}

func TestProfilesFollowTheConfiguration(t *testing.T) {
	t.Parallel()
	var config atomic.Pointer[conf.Config]
	addr, _ := start(t, &config, nil)
	off := config.Load()
	expect(t, "GET", addr+"/debug/pprof/", 404, "")
	config.Store(&conf.Config{Admin: conf.Admin{Profiling: true}})
	expect(t, "GET", addr+"/debug/pprof/", 200, "heap")
	expect(t, "GET", addr+"/debug/pprof/goroutine?debug=1", 200, "serveProfile")
	expect(t, "GET", addr+"/debug/pprof/cmdline", 404, "")
	config.Store(off)
	for _, name := range []string{"", "heap", "profile", "trace"} {
		expect(t, "GET", addr+"/debug/pprof/"+name, 404, "")
	}
}

func TestAProfileOutlastsTheTimeouts(t *testing.T) {
	t.Parallel()
	var config atomic.Pointer[conf.Config]
	addr, _ := start(t, &config, nil, func(s *http.Server) { s.ReadTimeout, s.WriteTimeout = time.Second, time.Second })
	config.Store(&conf.Config{Admin: conf.Admin{Profiling: true}})

	// On a busy machine any request may run into timeouts so short.
	testkit.Eventually(t, func() error {
		page, err := testkit.Fetch(http.MethodGet, "http://"+addr+"/debug/pprof/profile?seconds=2")
		return errors.Join(err, testkit.Equal("status", page.Status, http.StatusOK), testkit.Equal("gzip", strings.HasPrefix(page.Body, "\x1f\x8b"), true))
	})
}

func TestStoppingDoesNotWaitForAStalledClient(t *testing.T) {
	addr, stop := start(t, new(atomic.Pointer[conf.Config]), nil)
	conn, err := net.Dial("tcp", addr)
	testkit.Must(t, err)
	defer conn.Close()
	expect(t, "GET", addr+"/healthz", 200, "ok") // so conn has been accepted
	stop()
	if n, err := conn.Read(make([]byte, 1)); n != 0 || err == nil {
		t.Errorf("the connection is still served: %d, %v", n, err)
	}
}
