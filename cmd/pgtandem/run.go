package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/internal/console"
	"pgtandem/conf"
)

var runCommand = command{
	name:     "run",
	synopsis: configSynopsis,
	summary:  "serve clients in the foreground",
	details: `Serves clients in the foreground and logs to standard error. It starts even when
no server can be reached.

SIGHUP reads the files again. If they have a mistake, nothing changes.
SIGTERM drains: /readyz fails for front.drain_delay, the listeners close, and
transactions get front.drain_timeout to finish. With front.drain_linger, clients
first get that long to leave by themselves. SIGINT drains without the delay.
A second SIGTERM or SIGINT ends the process at once.

To replace a running process, use "pgtandem upgrade". Or start the new one on the
same ports, as the same user, and then send SIGTERM to the old one, which hands
its clients over.`,
	setup: func(flags *flag.FlagSet) action {
		files := configFlag(flags)
		return func(ctx context.Context, _, stderr io.Writer) error {
			// From the very start, so that a hangup never kills the process.
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			defer signal.Stop(hangups)

			cfg, err := files.load(stderr)
			if err != nil {
				return err
			}
			level := new(slog.LevelVar)
			level.Set(cfg.Log.Level)
			return serve(ctx, hangups, *files, appliance.Options{
				Config: cfg, Logger: newLogger(stderr, level, cfg.Log.JSON), Level: level, Version: buildVersion(), AwaitServer: os.Getenv(awaitServer) != "",
				Load: func() (*conf.Config, error) { return conf.Load(*files...) },
			})
		}
	},
}

func serve(ctx context.Context, hangups <-chan os.Signal, files configFiles, o appliance.Options) error {
	logger := o.Logger
	limitHeap(o.Config.Router.MemoryLimit)
	tuning, stopTuning := context.WithCancel(context.WithoutCancel(ctx))
	var tuners sync.WaitGroup
	defer tuners.Wait()
	defer stopTuning()
	tuners.Go(func() { fitCores(tuning) })
	tuners.Go(func() { returnMemory(tuning) })

	app, err := appliance.Start(ctx, o)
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
	if len(o.Config.Users) == 0 && !o.Config.UsesAuthQuery() && !o.Config.UsesLDAP() {
		logger.Warn("nobody can log in; add a user block to the configuration")
	}
	upgrades := listenForUpgrades(logger, files)
	defer upgrades.close()
	logger.Info("started", "version", buildVersion(), "pid", os.Getpid())
	notify(logger, "READY=1")
	stop := func(how console.Shutdown, cause string) error {
		logger.Info("stopping", "cause", cause)
		upgrades.close()
		notify(logger, stoppingState(app.Config().Front))
		reloadDuring(app, hangups, func() { app.Stop(context.WithoutCancel(ctx), how) })
		logger.Info("stopped")
		return nil
	}
	for {
		select {
		case <-hangups:
			notify(logger, reloadingState())
			_, _ = app.Reload() // it logs the outcome
			notify(logger, "READY=1")
		case asker := <-upgrades.requests:
			if upgrades.run(ctx, app, asker) {
				logger.Info("stopping", "cause", "an upgrade")
				upgrades.close()
				reloadDuring(app, hangups, func() { app.Retire(ctx) })
				logger.Info("stopped")
				return nil
			}
		case how := <-app.Shutdowns():
			return stop(how, "SHUTDOWN in the console")
		case <-ctx.Done():
			cause := context.Cause(ctx)
			if errors.Is(cause, signalError{syscall.SIGTERM}) {
				return stop(console.DrainLater, cause.Error())
			}
			return stop(console.DrainNow, cause.Error())
		}
	}
}

// reloadDuring runs stop. A drain can linger for hours, so SIGHUP still reloads while it does.
func reloadDuring(app *appliance.Appliance, hangups <-chan os.Signal, stop func()) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop()
	}()
	for {
		select {
		case <-stopped:
			return
		case <-hangups:
			if app.Lingers() {
				_, _ = app.Reload() // it logs the outcome
			}
		}
	}
}

func newLogger(w io.Writer, level slog.Leveler, json bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if json {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
