package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// Promote makes a standby a primary and waits until it accepts writes. The
// other nodes are not told: see Follow.
func (n *Node) Promote(ctx context.Context) error {
	if err := n.Exec(ctx, "postgres", "select pg_promote(wait => false)"); err != nil {
		return err
	}
	n.setUpstream(nil)
	if err := n.await(ctx, "select not pg_is_in_recovery()"); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.promoted = time.Now()
	return nil
}

// Follow makes the node a standby of primary and waits until it streams. A
// running standby is repointed, with its replay resumed, and keeps its
// connections. Any other node, and a standby that is ahead of the point where
// primary was promoted, starts again from a new copy of primary.
func (n *Node) Follow(ctx context.Context, primary *Node) error {
	if primary == n {
		return n.wrap(errors.New("cannot follow itself"))
	}
	rows, err := primary.Query(ctx, "postgres", "select ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int")
	if err != nil {
		return err
	}
	streaming := fmt.Sprintf(`select exists (select from pg_stat_wal_receiver
		where status = 'streaming' and sender_port = %d and received_tli = %s)`, primary.Port, rows[0][0])
	if n.following() != nil && n.responsive() {
		if err := n.repoint(ctx, primary, streaming); !errors.Is(err, errDiverged) {
			return err
		}
	}
	if err := n.clone(ctx, primary); err != nil {
		return err
	}
	return n.await(ctx, streaming)
}

var errDiverged = errors.New("ahead of the new primary")

func (n *Node) repoint(ctx context.Context, primary *Node, streaming string) error {
	before, err := os.Stat(n.LogFile)
	if err != nil {
		return n.wrap(err)
	}
	if err := n.StreamFrom(ctx, primary); err != nil {
		return err
	}
	return poll(ctx, func(ctx context.Context) (bool, error) {
		// Only the log tells a standby that never will stream from a slow one.
		log, err := os.ReadFile(n.LogFile)
		if err != nil {
			return false, n.wrap(err)
		}
		if bytes.Contains(log[min(int(before.Size()), len(log)):], []byte("forked off current database system timeline")) {
			return false, errDiverged
		}
		rows, err := n.Query(ctx, "postgres", streaming)
		return err == nil && rows[0][0] == "t", err
	})
}

func (n *Node) clone(ctx context.Context, primary *Node) error {
	if err := n.abort(); err != nil {
		return err
	}
	if err := os.RemoveAll(n.DataDir); err != nil {
		return n.wrap(err)
	}
	args := []string{
		"--pgdata", n.DataDir, "--host", n.cluster.Dir, "--port", strconv.Itoa(primary.Port), "--username", Superuser,
		"--checkpoint=fast", "--wal-method=none", "--no-sync", "--no-verify-checksums",
	}
	if n.cluster.Version >= 13 {
		args = append(args, "--no-manifest")
	}
	if err := n.cluster.account.run(ctx, "pg_basebackup", args...); err != nil {
		return n.wrap(err)
	}
	if err := n.cluster.account.WriteFile(filepath.Join(n.DataDir, "standby.signal"), ""); err != nil {
		return n.wrap(err)
	}
	if err := n.configure(primary); err != nil {
		return err
	}
	return n.Start(ctx)
}

// PauseReplay returns once the standby has stopped applying WAL. It goes on
// receiving it.
func (n *Node) PauseReplay(ctx context.Context) error {
	if err := n.Exec(ctx, "postgres", "select pg_wal_replay_pause()"); err != nil {
		return err
	}
	if n.cluster.Version >= 14 {
		return n.await(ctx, "select pg_get_wal_replay_pause_state() = 'paused'")
	}
	// An older standby that is waiting for WAL pauses before it applies the next record.
	return n.await(ctx, `select exists (select from pg_stat_activity where backend_type = 'startup'
		and wait_event in ('RecoveryPause', 'RecoveryWalAll', 'RecoveryWalStream', 'RecoveryRetrieveRetryInterval'))`)
}

// ResumeReplay undoes PauseReplay. It does not wait: see Cluster.CatchUp.
func (n *Node) ResumeReplay(ctx context.Context) error {
	return n.Exec(ctx, "postgres", "select pg_wal_replay_resume()")
}

// flushWAL returns a position that covers all WAL written so far and that a
// standby can reach. If some is unflushed, a small commit pushes it out.
func (n *Node) flushWAL(ctx context.Context) (string, error) {
	rows, err := n.Query(ctx, "postgres", `
		begin read write;
		set local synchronous_commit = local;
		select pg_logical_emit_message(true, 'sandbox', '') where pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn();
		commit;
		select pg_current_wal_flush_lsn()`)
	if err != nil {
		return "", err
	}
	return rows[0][0], nil
}

// await repeats a query of one boolean until it is true.
func (n *Node) await(ctx context.Context, sql string) error {
	conn, err := n.connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	err = poll(ctx, func(ctx context.Context) (bool, error) {
		rows, err := query(ctx, conn, sql)
		return err == nil && rows[0][0] == "t", err
	})
	if err != nil {
		return n.wrap(fmt.Errorf("waiting for %q: %w", sql, err))
	}
	return nil
}

func (n *Node) following() *Node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.upstream
}

func (n *Node) setUpstream(primary *Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.upstream = primary
}
