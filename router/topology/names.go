package topology

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// resolveInterval is how often a node's host name is looked up.
const resolveInterval = time.Second

var errMoved = errors.New("its host name now leads to another server")

// followName looks up the node's host name until ctx ends. Every dial does so
// too, but open connections would stay with a server that the name has left,
// which is how managed databases fail over. It runs beside the probes, so that
// a slow name server delays none.
func (w *watcher) followName(ctx context.Context) {
	host, _, err := net.SplitHostPort(w.node.Address)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP == nil || strings.HasPrefix(host, "/") {
		return
	}
	ticker := time.NewTicker(resolveInterval)
	defer ticker.Stop()
	for !w.removed() {
		limited, cancel := w.withTimeout(ctx)
		if addrs, err := w.cluster.opts.Resolve(limited, "ip", host); err == nil && len(addrs) > 0 {
			w.resolved.Store(&addrs)
		}
		cancel()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// moved reports that the name no longer leads to the server that the
// monitor first reached. The node then counts as down for one probe, which closes
// all connections to it.
func (w *watcher) moved() bool {
	if w.monitor != nil && !w.server.IsValid() {
		if tcp, ok := w.monitor.conn.Conn().RemoteAddr().(*net.TCPAddr); ok {
			w.server = tcp.AddrPort().Addr().Unmap()
		}
	}
	addrs := w.resolved.Swap(nil)
	return addrs != nil && w.server.IsValid() && !slices.ContainsFunc(*addrs, func(a netip.Addr) bool { return a.Unmap() == w.server })
}
