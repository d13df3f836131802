package appliance

import (
	"log/slog"
	"syscall"

	"pgtandem/conf"
)

// spareDescriptors covers listeners, cancel requests, scrapes and logs.
const spareDescriptors = 64

// checkDescriptors warns if the limit on open files is too low for cfg. By
// now the Go runtime has raised the soft limit as far as the hard one allows.
func checkDescriptors(cfg *conf.Config, logger *slog.Logger) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		logger.Warn("cannot read the limit on open files", "error", err)
		return
	}
	needed := cfg.Front.MaxClients + spareDescriptors
	for _, cluster := range cfg.Clusters {
		for _, node := range cluster.Nodes {
			needed += node.MaxConnections + 1 // and the monitor's
		}
	}
	if limit.Cur < uint64(needed) {
		logger.Warn("max_clients does not fit in the limit on open files; lower it, or raise the limit (ulimit -n, or LimitNOFILE under systemd)",
			"max_clients", cfg.Front.MaxClients, "limit", limit.Cur, "needed", needed)
	}
}
