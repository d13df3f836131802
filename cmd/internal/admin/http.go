// Package admin is the HTTP listener: health checks, metrics, the status page and profiles.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/url"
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
	// Version is the program's; empty means "devel".
	Version string
}

// A Server answers on the admin listener. No request changes the appliance.
type Server struct {
	o        Options
	listener net.Listener
	http     *http.Server
	conns    sync.WaitGroup
	cache    snapshotCache
	history  history
}

// Listen binds the address, or takes it over from another process. The caller
// must go on to Serve or Close.
func Listen(ctx context.Context, o Options) (*Server, error) {
	listener, err := frontpool.ListenShared(ctx, o.Address)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	o.Version = cmp.Or(o.Version, "devel")
	s := &Server{o: o, listener: optionalTLSListener{listener, o.Config}}
	s.http = &http.Server{
		Handler:        s.guard(s.routes()),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(o.Logger.Handler(), slog.LevelWarn),
		ConnState:      s.track,
		ConnContext:    withConn,
	}
	return s, nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.servePage)
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	mux.HandleFunc("GET /metrics", s.serveMetrics)
	// HAProxy's httpchk sends OPTIONS by default, so the checks take any method.
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/readyz", s.serveReady)
	mux.HandleFunc("GET /debug/pprof/", s.serveProfile)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// serveReady answers 200 without a primary, since no other appliance has one either.
// The parameter cluster, which may be repeated, names those that must be usable.
func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	err = s.o.Ready()
	for _, name := range query["cluster"] {
		err = cmp.Or(err, s.o.Router.ClusterReady(name))
	}
	if err != nil {
		http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ready")
	for _, cluster := range withoutPrimary(s.o.Config(), s.o.Router.Nodes()) {
		fmt.Fprintf(w, "cluster %q has no primary\n", cluster)
	}
}

// serveProfile leaves out the command line. The handlers extend the server's
// write timeout by the seconds that they are asked to record.
func (s *Server) serveProfile(w http.ResponseWriter, r *http.Request) {
	switch {
	case !s.o.Config().Admin.Profiling:
		http.NotFound(w, r)
	case r.URL.Path == "/debug/pprof/profile":
		pprof.Profile(w, r)
	case r.URL.Path == "/debug/pprof/trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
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
	var recorder sync.WaitGroup
	defer recorder.Wait()
	recorder.Go(func() { s.record(ctx) })
	if err := s.http.Serve(s.listener); ctx.Err() == nil {
		s.o.Logger.Error("the admin listener failed", "error", err)
	}
	// Shutdown would drop a request that is accepted and not yet read, and so fail a health check.
	s.http.SetKeepAlivesEnabled(false)
	overdue := time.AfterFunc(closeGrace, func() { s.http.Close() })
	defer overdue.Stop()
	s.conns.Wait()
}

// Close frees the address of a server that will never Serve.
func (s *Server) Close() { s.listener.Close() }
