//go:build !linux

package frontpool

import (
	"context"
	"net"
)

// Only Linux shares a TCP port, or forwards cancels to a predecessor.

func listenTCP(ctx context.Context, address string) (*listener, error) {
	return bindTCP(ctx, net.ListenConfig{KeepAliveConfig: keepAlive}, address)
}

func dropPackets(int, bool) error { return nil }

func siblingNames(net.Addr) []string { return nil }
