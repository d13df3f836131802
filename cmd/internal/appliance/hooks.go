package appliance

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/cluster"
)

const (
	hookQueue   = 1000
	hookTimeout = time.Minute
	hookGrace   = 5 * time.Second // for all that is left at shutdown
	hookOutput  = 2 << 10         // bytes of a failed program's output that are logged
)

// hooks runs on_node_event: in the order of the events, and one at a time.
type hooks struct {
	config  func() *conf.Config
	log     *slog.Logger
	failed  *metrics.Counter
	timeout time.Duration
	queue   chan hook
}

type hook struct {
	cluster.Event
	command []string
}

func newHooks(config func() *conf.Config, logger *slog.Logger, set *metrics.Set) *hooks {
	return &hooks{
		config: config, log: logger, timeout: hookTimeout, queue: make(chan hook, hookQueue),
		failed: set.NewCounter("pgtandem_node_event_failures_total"),
	}
}

// enqueue never blocks.
func (h *hooks) enqueue(e cluster.Event) {
	cluster := h.config().Clusters[e.Cluster]
	if cluster == nil || len(cluster.OnNodeEvent) == 0 {
		return
	}
	k := hook{e, slices.Concat(cluster.OnNodeEvent, []string{e.Cluster, e.Node, e.Address, e.Was, e.Is})}
	select {
	case h.queue <- k:
	default:
		h.fail(k, errors.New("too many events are waiting; this one is dropped"), nil)
	}
}

// run serves the queue until ctx ends, and then what is left of it.
func (h *hooks) run(ctx context.Context) {
	alive, kill := context.WithCancelCause(context.WithoutCancel(ctx))
	defer kill(nil)
	// Once ctx has ended, the hooks that are left get hookGrace in all.
	stop := launch(ctx, func(running context.Context) {
		select {
		case <-ctx.Done():
		case <-running.Done():
		}
		select {
		case <-time.After(hookGrace):
			kill(errClosing)
		case <-running.Done():
		}
	})
	defer stop()
	for ctx.Err() == nil || len(h.queue) > 0 {
		select {
		case k := <-h.queue:
			h.execute(alive, k)
		case <-ctx.Done():
		}
	}
}

func (h *hooks) execute(ctx context.Context, k hook) {
	ctx, cancel := context.WithTimeoutCause(ctx, h.timeout, errors.New("killed after "+h.timeout.String()))
	defer cancel()
	var output head
	switch err := pipeline.RunProgram(ctx, k.command, nil, &output, &output); {
	case err == nil:
	case ctx.Err() != nil:
		h.fail(k, context.Cause(ctx), output)
	default:
		h.fail(k, err, output)
	}
}

// fail leaves out the configured arguments, which may hold a secret.
func (h *hooks) fail(k hook, err error, output head) {
	h.failed.Inc()
	h.log.Error("on_node_event failed", "program", k.command[0], "cluster", k.Cluster, "node", k.Node, "was", k.Was, "is", k.Is,
		"error", err, "output", strings.TrimSpace(string(output)))
}

// A head keeps the first hookOutput bytes that are written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), hookOutput-len(*h))]...)
	return len(p), nil
}
