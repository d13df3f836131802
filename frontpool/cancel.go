package frontpool

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"pgtandem/pipeline"
)

// A cancel can reach a process that does not have its client: another appliance
// behind the load balancer (a peer), or the one that has taken over the port (a
// sibling). That process sends it on as a packet with forwardedCode, which the
// owner answers with cancelLanded if it knows the sender. That spares the sender
// the wait for the others. A peer passes such a packet to its siblings only, and
// a sibling only after its client has just moved, so it cannot loop.
const (
	forwardedCode = 1234<<16 | 0x7074
	cancelLanded  = 'Y'

	cancelTimeout     = 10 * time.Second
	peerDialTimeout   = 3 * time.Second
	peerLookupTimeout = time.Second
	maxForwards       = 128 // cancels on their way to the peers
)

// listenForSiblings takes the first free name, if any, and notes the others.
func (f *Front) listenForSiblings() {
	if len(f.listeners) == 0 {
		return
	}
	for _, name := range siblingNames(f.listeners[0].Addr()) {
		if f.fromSiblings == nil {
			if l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name}); err == nil {
				f.fromSiblings = &listener{socketListener: l, addr: l.Addr()}
				continue
			}
		}
		f.siblings = append(f.siblings, name)
	}
}

// cancel serves a CancelRequest. Its sender is told nothing, and takes the
// close that follows to mean that the request has landed.
func (l *login) cancel(ctx context.Context, key []byte, forwarded bool) {
	f := l.front
	ctx, stop := context.WithTimeout(ctx, cancelTimeout)
	defer stop()
	landed, moved := false, false
	size := len(key) - 4
	wellFormed := size == shortKeySize || size == longKeySize
	if wellFormed {
		landed, moved = f.cancelOwn(ctx, key)
	}
	bySibling := wellFormed && !landed && (!l.sibling || moved) && f.forward(ctx, "unix", f.siblings, key)
	if wellFormed && !landed && !bySibling && !l.sibling {
		landed, _ = f.cancelOwn(ctx, key) // the client may have moved here before its sibling was asked
	}
	switch {
	case landed:
	case bySibling, wellFormed && !forwarded && f.forwardToPeers(ctx, l.policy.Peers, key):
		f.stats.forwardedCancels.Inc()
	case forwarded: // all but one of those asked end here
		return
	default:
		f.stats.unknownCancels.Inc()
		f.log.Debug("cancel request matches no client", "client", l.Addr.String())
		return
	}
	if forwarded && l.isFromAppliance(ctx) {
		_, _ = l.Conn.Write([]byte{cancelLanded}) // the sender may be gone
	}
}

// cancelOwn cancels the statement of the key's client, if this process has that client.
// moved says that the client was on its way here or away.
func (f *Front) cancelOwn(ctx context.Context, key []byte) (landed, moved bool) {
	processID := binary.BigEndian.Uint32(key)
	moved = f.roster.awaitMove(ctx, processID)
	target := f.roster.find(processID, key[4:])
	if target == nil {
		return false, moved
	}
	f.stats.cancels.Inc()
	landed = target.cancelHere(ctx)
	return landed, !landed
}

func (c *client) cancelHere(ctx context.Context) bool {
	if mover, ok := c.Handler.(pipeline.Mover); ok {
		return mover.CancelHere(ctx)
	}
	c.Handler.Cancel(ctx)
	return true
}

// isFromAppliance reports whether the connection comes from a sibling, or
// straight from the address of a peer. Nobody else may learn that a key matched.
func (l *login) isFromAppliance(ctx context.Context) bool {
	if local, ok := l.socket.(*net.UnixConn); ok {
		return l.sibling && pipeline.IsOurUser(local)
	}
	remote, ok := l.socket.RemoteAddr().(*net.TCPAddr)
	if !ok || l.proxied {
		return false
	}
	ctx, stop := context.WithTimeout(ctx, peerLookupTimeout)
	defer stop()
	return slices.ContainsFunc(l.policy.Peers, func(peer string) bool {
		host, _, _ := net.SplitHostPort(peer)                   // conf has checked it
		ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // in doubt there is no answer
		return slices.ContainsFunc(ips, remote.IP.Equal)
	})
}

func (f *Front) forwardToPeers(ctx context.Context, peers []string, key []byte) (landed bool) {
	select {
	case f.forwards <- struct{}{}:
		defer func() { <-f.forwards }()
		// A second copy could land on the client's next statement.
		return f.forward(ctx, "tcp", slices.Compact(slices.Sorted(slices.Values(peers))), key)
	case <-ctx.Done():
		return false
	}
}

// forward asks all addresses at once, until one has the client.
func (f *Front) forward(ctx context.Context, network string, addresses []string, key []byte) bool {
	request := binary.BigEndian.AppendUint32(nil, uint32(8+len(key)))
	request = append(binary.BigEndian.AppendUint32(request, forwardedCode), key...)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var landed atomic.Bool
	var asking sync.WaitGroup
	for _, address := range addresses {
		asking.Go(func() {
			owner, err := askOwner(ctx, network, address, request)
			if owner {
				landed.Store(true)
				stop()
			} else if err != nil && network == "tcp" && !landed.Load() { // a missing sibling is the rule
				f.stats.peerErrors.Inc()
				f.log.Debug("cannot forward a cancel request", "peer", address, "error", err)
			}
		})
	}
	asking.Wait()
	return landed.Load()
}

func askOwner(ctx context.Context, network, address string, request []byte) (owner bool, err error) {
	conn, err := (&net.Dialer{Timeout: peerDialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	if local, ok := conn.(*net.UnixConn); ok && !pipeline.IsOurUser(local) {
		return false, nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	if _, err := conn.Write(request); err != nil {
		return false, err
	}
	var answer [1]byte
	_, _ = conn.Read(answer[:]) // the others just close
	return answer[0] == cancelLanded, ctx.Err()
}
