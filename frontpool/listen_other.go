//go:build !linux

package frontpool

import "net"

func tcpConfig() net.ListenConfig { return net.ListenConfig{KeepAliveConfig: keepAlive} }
