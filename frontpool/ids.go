package frontpool

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	"pgtandem/pipeline/fleet"
)

// This file keeps the process ids of clients apart from real ones, and from those of the fleet's other processes.

// maxRealProcessID is the highest that Linux gives out. A client's id is above it, so that SQL can name both kinds.
const maxRealProcessID = 1 << 22

// processIDs are the ids that this process may give to clients. The zero value allows all above maxRealProcessID.
type processIDs struct {
	member, members int             // its place among the peers, each of which has a range; both 0 if that is unknown
	taken           map[uint32]bool // the ids of siblings' clients, which may move here
}

func (p *processIDs) draw() uint32 {
	size := (math.MaxInt32 - maxRealProcessID) / max(p.members, 1)
	for {
		if id := uint32(maxRealProcessID + 1 + p.member*size + rand.IntN(size)); !p.taken[id] {
			return id
		}
	}
}

var idsInUse = fleet.Topic[bool, []uint32]("process ids")

func (r *roster) idsInUse(context.Context, bool) []uint32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.clients))
}

func (r *roster) setTaken(taken map[uint32]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ids.taken = taken
}

// avoidSiblingsIDs asks the siblings for their clients' ids, so that no new client gets one of them. It runs once, at the start.
func (f *Front) avoidSiblingsIDs(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, peerLookupTimeout)
	defer stop()
	taken := map[uint32]bool{}
	for _, a := range idsInUse.Ask(ctx, f.fleet, fleet.Siblings, true) {
		for _, id := range a.Value {
			taken[id] = true
		}
	}
	f.roster.setTaken(taken)
}

// takeRange finds this appliance's place among the peers, which decides its range of process ids.
func (f *Front) takeRange(ctx context.Context, peers []string) {
	ctx, stop := context.WithTimeout(ctx, peerLookupTimeout)
	defer stop()
	peers = slices.Compact(slices.Sorted(slices.Values(peers)))
	member := slices.IndexFunc(peers, func(peer string) bool { return f.listensOn(ctx, peer) })
	if member < 0 {
		member, peers = 0, nil
	}
	f.roster.mu.Lock()
	defer f.roster.mu.Unlock()
	f.roster.ids.member, f.roster.ids.members = member, len(peers)
}

func (f *Front) listensOn(ctx context.Context, address string) bool {
	host, port, _ := net.SplitHostPort(address)             // conf has checked it
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // in doubt it is another machine
	return slices.ContainsFunc(f.Addrs(), func(own net.Addr) bool {
		tcp, ok := own.(*net.TCPAddr)
		return ok && strconv.Itoa(tcp.Port) == port &&
			(slices.ContainsFunc(ips, tcp.IP.Equal) || tcp.IP.IsUnspecified() && slices.ContainsFunc(ips, isOwnIP))
	})
}

func isOwnIP(ip net.IP) bool {
	addrs, _ := net.InterfaceAddrs() // in doubt it is another machine's
	return slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
