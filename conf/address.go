package conf

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultPort = "6432"
	// maxSocketPath is what fits in Linux's sockaddr_un.
	maxSocketPath = 107
)

// listeners reads the addresses that clients connect to.
func (b *block) listeners(key string, def ...string) []string {
	entries := b.list(key, def...)
	if len(entries) == 0 {
		b.fail(key, "is empty; write, for example, %s = %q", key, def)
	}
	socketPort := defaultPort
	if i := slices.IndexFunc(entries, func(e string) bool { return !isSocket(e) }); i >= 0 {
		if _, port, ok := splitAddress(entries[i]); ok && port != "0" {
			socketPort = port
		}
	}
	var addrs []string
	for _, entry := range entries {
		if !isSocket(entry) {
			addrs = append(addrs, b.tcpListener(key, entry, def[0], addrs))
			continue
		}
		path := b.socketPath(key, entry, socketPort)
		if slices.Contains(addrs, path) {
			b.fail(key, "has %s twice; remove one", b.quote(key, path))
		}
		addrs = append(addrs, path)
	}
	return addrs
}

// tcpListener checks an address to bind, given those already taken.
func (b *block) tcpListener(key, entry, example string, taken []string) string {
	host, port, ok := splitAddress(entry)
	if !ok {
		b.badAddress(key, entry, example)
		return entry
	}
	if host == "*" {
		host = ""
	}
	for _, other := range taken {
		h, p, _ := splitAddress(other)
		if p == port && port != "0" && (strings.EqualFold(h, host) || h == "" || host == "") {
			b.fail(key, "%s overlaps an earlier listener; remove one, or use another port", b.quote(key, entry))
		}
	}
	return net.JoinHostPort(host, port)
}

// serverAddress reads the address of a node.
func (b *block) serverAddress(key string) string {
	const example = "10.0.0.1:5432"
	entry := b.required(key, example)
	if isSocket(entry) {
		return b.socketPath(key, entry, "5432")
	}
	return b.remoteAddress(key, entry, example)
}

// remoteAddress checks a host:port to dial.
func (b *block) remoteAddress(key, entry, example string) string {
	host, port, ok := splitAddress(entry)
	if !ok || host == "" || host == "*" || port == "0" {
		b.badAddress(key, entry, example)
		return entry
	}
	return net.JoinHostPort(host, port)
}

// peers reads the addresses of appliances.
func (b *block) peers(key string) (addrs []string) {
	for _, entry := range b.list(key) {
		addrs = append(addrs, b.remoteAddress(key, entry, "10.0.0.11:"+defaultPort))
	}
	return addrs
}

// networks reads IP addresses and CIDR ranges.
func (b *block) networks(key string) (prefixes []netip.Prefix) {
	for _, entry := range b.list(key) {
		prefix, err := netip.ParsePrefix(entry)
		if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			b.fail(key, `cannot hold %s; write an IP address or a range, such as "10.0.0.0/24"`, b.quote(key, entry))
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes
}

func (b *block) badAddress(key, entry, example string) {
	b.fail(key, `cannot be %s; write host:port, such as %q, with an IPv6 address in brackets`, b.quote(key, entry), example)
}

// socketPath turns a directory into the socket that libpq looks for in it.
func (b *block) socketPath(key, entry, port string) string {
	path := filepath.Clean(entry)
	if info, err := os.Stat(path); strings.HasSuffix(entry, "/") || err == nil && info.IsDir() {
		path = filepath.Join(path, ".s.PGSQL."+port)
	}
	if len(path) > maxSocketPath {
		b.fail(key, "makes a socket path of %d bytes, and the limit is %d; use a shorter directory", len(path), maxSocketPath)
	}
	return path
}

func isSocket(addr string) bool { return strings.HasPrefix(addr, "/") }

func sameAddress(a, b string) bool { return a == b || !isSocket(a) && strings.EqualFold(a, b) }

// splitAddress takes host:port apart and drops the port's leading zeros.
func splitAddress(addr string) (host, port string, ok bool) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || strings.ContainsAny(host, "/@=, \t\n") {
		return "", "", false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return host, strconv.FormatUint(n, 10), err == nil
}
