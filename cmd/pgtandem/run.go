package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/conf"
)

var runCommand = command{
	name:     "run",
	synopsis: configSynopsis,
	summary:  "serve clients in the foreground",
	details: `Serves clients in the foreground and logs to standard error. It starts even when
no server can be reached. SIGINT or SIGTERM disconnects the clients and stops it;
a second signal ends it at once.`,
	setup: func(flags *flag.FlagSet) action {
		files := configFlag(flags)
		return func(ctx context.Context, _, stderr io.Writer) error {
			cfg, err := files.load(stderr)
			if err != nil {
				return err
			}
			return serve(ctx, cfg, newLogger(stderr, cfg.Log))
		}
	},
}

func serve(ctx context.Context, cfg *conf.Config, logger *slog.Logger) error {
	// Operators and logrotate send SIGHUP out of habit, and it must not kill a proxy.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	tuning, stopTuning := context.WithCancel(context.WithoutCancel(ctx))
	var tuners sync.WaitGroup
	defer tuners.Wait()
	defer stopTuning()
	tuners.Go(func() { fitCores(tuning) })
	tuners.Go(func() { returnMemory(tuning) })

	app, err := appliance.Start(ctx, cfg, logger)
	if err != nil {
		logger.Error("cannot start", "error", err)
		return errReported
	}
	for _, addr := range app.Addrs() {
		logger.Info("listening for clients", "address", addr.String())
	}
	if addr := app.AdminAddr(); addr != nil {
		logger.Info("listening for HTTP", "address", addr.String())
	}
	if len(cfg.Users) == 0 {
		logger.Warn("nobody can log in; add a user block to the configuration")
	}
	logger.Info("started", "version", buildVersion(), "pid", os.Getpid())
	for {
		select {
		case <-hangups:
			logger.Warn("SIGHUP ignored; restart to apply a changed configuration")
		case <-ctx.Done():
			logger.Info("stopping", "cause", fmt.Sprint(context.Cause(ctx)))
			app.Close()
			logger.Info("stopped")
			return nil
		}
	}
}

func newLogger(w io.Writer, cfg conf.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: cfg.Level}
	if cfg.JSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
