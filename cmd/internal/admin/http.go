// Package admin is what operators and their tools talk to.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/frontpool"
	"pgtandem/router"
)

// closeGrace is how long requests have to finish at the end.
const closeGrace = time.Second

// Options configures the HTTP listener.
type Options struct {
	Address string
	Metrics *metrics.Set
	// Ready says why clients should go elsewhere, or returns nil. It must not block.
	Ready  func() error
	Logger *slog.Logger
	Router *router.Router
	// Config returns the configuration in force.
	Config func() *conf.Config
}

// A Server answers /metrics, /healthz and /readyz.
type Server struct {
	listener net.Listener
	http     *http.Server
	logger   *slog.Logger
	conns    sync.WaitGroup
}

// Listen binds the address, or takes it over from another process. The caller
// must go on to Serve or Close.
func Listen(ctx context.Context, o Options) (*Server, error) {
	listener, err := frontpool.ListenShared(ctx, o.Address)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metricsHandler(o.Metrics))
	// HAProxy's httpchk sends OPTIONS by default, so the checks take any method.
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := o.Ready(); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	s := &Server{listener: listener, logger: o.Logger}
	s.http = &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn),
		ConnState:      s.track,
	}
	return s, nil
}

// track counts connections, since http.Server.Close does not wait for them.
func (s *Server) track(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.conns.Add(1)
	case http.StateClosed, http.StateHijacked:
		s.conns.Done()
	}
}

// Addr returns the bound address.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Serve answers requests until ctx ends, and returns when every connection is gone.
func (s *Server) Serve(ctx context.Context) {
	stop := context.AfterFunc(ctx, func() { s.listener.Close() })
	defer stop()
	if err := s.http.Serve(s.listener); ctx.Err() == nil {
		s.logger.Error("the admin listener failed", "error", err)
	}
	// Shutdown would drop a request that is accepted and not yet read, and so fail a health check.
	s.http.SetKeepAlivesEnabled(false)
	overdue := time.AfterFunc(closeGrace, func() { s.http.Close() })
	defer overdue.Stop()
	s.conns.Wait()
}

// Close frees the address of a server that will never Serve.
func (s *Server) Close() { s.listener.Close() }
