package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// Failover promotes the most advanced standby of old, and returns it once the
// others follow it. The old primary may be dead, frozen or running, and is left
// as it is: see Follow. For a switchover, Stop it first.
//
// Under synchronous replication no acknowledged commit is lost, and old
// acknowledges no more. So every standby must then be running, and the new
// primary's commits wait if none is left to follow it.
func (c *Cluster) Failover(ctx context.Context, old *Node) (*Node, error) {
	var standbys []*Node
	for _, n := range c.Nodes {
		switch {
		case n.following() != old:
		case n.responsive():
			standbys = append(standbys, n)
		case c.options.Synchronous:
			return nil, n.wrap(errors.New("does not answer, and may have the only copy of a commit"))
		}
	}
	if len(standbys) == 0 {
		return nil, old.wrap(errors.New("has no running standby"))
	}
	var best *Node
	var furthest uint64
	for _, n := range standbys {
		position, err := n.detach(ctx)
		if err != nil {
			return nil, err
		}
		if best == nil || position > furthest {
			best, furthest = n, position
		}
	}
	// The others connect first, so that commits need not wait for them.
	for _, n := range standbys {
		if n != best {
			if err := n.StreamFrom(ctx, best); err != nil {
				return nil, err
			}
		}
	}
	if err := best.Promote(ctx); err != nil {
		return nil, err
	}
	for _, n := range standbys {
		if n != best {
			if err := n.Follow(ctx, best); err != nil {
				return nil, err
			}
		}
	}
	return best, nil
}

// detach makes a standby stop receiving WAL, and returns how much it has.
func (n *Node) detach(ctx context.Context) (uint64, error) {
	if err := n.StreamFrom(ctx, nil); err != nil {
		return 0, err
	}
	if err := n.await(ctx, "select current_setting('primary_conninfo') !~ 'port=' and not exists (select from pg_stat_wal_receiver)"); err != nil {
		return 0, err
	}
	rows, err := n.Query(ctx, "postgres", "select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'")
	if err != nil {
		return 0, err
	}
	position, err := strconv.ParseUint(rows[0][0], 10, 64)
	if err != nil {
		return 0, n.wrap(fmt.Errorf("WAL position: %w", err))
	}
	return position, nil
}

// Promoted returns when the node's latest promotion was seen to be complete, or
// the zero time.
func (n *Node) Promoted() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.promoted
}
