package cluster

import (
	"context"
	"strconv"
	"strings"
)

// Blockers asks the node which processes hold up each of the given ones, through locks.
func (n *Node) Blockers(ctx context.Context, processes []uint32) (map[uint32][]uint32, error) {
	l, err := n.Dial(ctx, n.cluster.MonitorIdentity(), n.cluster.Config().Monitor.Database)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	ids := make([]string, len(processes))
	for i, id := range processes {
		ids[i] = strconv.FormatUint(uint64(id), 10)
	}
	rows, err := l.Query(ctx, "SELECT DISTINCT p, pg_catalog.unnest(pg_catalog.pg_blocking_pids(p)) FROM pg_catalog.unnest(ARRAY["+strings.Join(ids, ",")+"]) p")
	blockers := map[uint32][]uint32{}
	for _, row := range rows {
		blocked, _ := strconv.ParseUint(row[0], 10, 32) // the server has written both
		blocker, _ := strconv.ParseUint(row[1], 10, 32)
		blockers[uint32(blocked)] = append(blockers[uint32(blocked)], uint32(blocker))
	}
	return blockers, err
}
