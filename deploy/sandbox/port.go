package sandbox

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
)

// claims keeps the sockets that mark ports as taken from being collected.
var claims struct {
	sync.Mutex
	sockets []*net.UDPConn
}

// FreePort returns a TCP port that is free on 127.0.0.1 and stays free for the
// caller. It lies outside the range that outgoing connections draw from, and no
// other call, in any process, returns it while this process lives: the UDP port
// of the same number is held as the claim, at the cost of one descriptor.
func FreePort() (int, error) {
	const lowest, highest = 10000, 65535
	first, last := ephemeralPorts()
	var err error
	for range 10000 {
		port := lowest + rand.IntN(highest-lowest+1)
		if first <= port && port <= last && (first > lowest || last < highest) {
			continue
		}
		if err = claim(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no free port: %w", err)
}

func claim(port int) error {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return err
	}
	if err := probe(port); err != nil {
		return errors.Join(err, socket.Close())
	}
	claims.Lock()
	defer claims.Unlock()
	claims.sockets = append(claims.sockets, socket)
	return nil
}

// probe binds the TCP port and lets it go. Forks wait meanwhile, or a child
// would hold the socket, and the port, until its exec.
func probe(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), syscall.Close(fd))
}

func ephemeralPorts() (first, last int) {
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		if _, err := fmt.Sscan(string(text), &first, &last); err == nil {
			return first, last
		}
	}
	return 32768, 65535
}
