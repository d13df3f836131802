package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/deploy/sandbox"
)

// An observer watches a server's processes over a connection of its own.
type observer struct {
	conn       *pgconn.PgConn
	postmaster int
}

func observe(ctx context.Context, node *sandbox.Node) (*observer, error) {
	text, err := os.ReadFile(filepath.Join(node.DataDir, "postmaster.pid"))
	if err != nil {
		return nil, err
	}
	o := &observer{}
	if _, err := fmt.Sscan(string(text), &o.postmaster); err != nil {
		return nil, err
	}
	o.conn, err = pgconn.Connect(ctx, node.DSN(sandbox.Superuser, "postgres"))
	return o, err
}

func (o *observer) close() {
	_ = o.conn.Close(context.Background()) // the socket is closed whatever it says
}

// sessions returns the ids of the processes whose row of pg_stat_activity meets a condition.
func (o *observer) sessions(ctx context.Context, condition string) (map[int]bool, error) {
	result := o.conn.ExecParams(ctx, "select pid from pg_stat_activity where "+condition, nil, nil, nil, nil).Read()
	pids := map[int]bool{}
	for _, row := range result.Rows {
		pid, _ := strconv.Atoi(string(row[0])) // the server has written it
		pids[pid] = true
	}
	return pids, result.Err
}

// peakConnections returns the most connections that it saw before done was closed, without its own.
func (o *observer) peakConnections(ctx context.Context, done <-chan struct{}) (peak int, err error) {
	for {
		pids, err := o.sessions(ctx, "backend_type = 'client backend' and pid <> pg_backend_pid()")
		if err != nil {
			return 0, err
		}
		peak = max(peak, len(pids))
		select {
		case <-done:
			return peak, nil
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// lookUpCPUDuring returns the time that the catalog's connections used while f ran,
// and how long that was. They come and go, and a process that has ended has no name,
// so it counts everything but the processes that still serve another purpose at the end.
func (o *observer) lookUpCPUDuring(ctx context.Context, f func() error) (used, elapsed time.Duration, err error) {
	before, err := childrenOf(o.postmaster)
	if err != nil {
		return 0, 0, err
	}
	start := time.Now()
	if err := f(); err != nil {
		return 0, 0, err
	}
	others, err := o.sessions(ctx, "application_name is distinct from 'pgtandem catalog'")
	if err != nil {
		return 0, 0, err
	}
	after, err := childrenOf(o.postmaster)
	for pid := range others {
		if _, alive := after.living[pid]; !alive {
			delete(others, pid)
		}
	}
	return max(0, after.cpuWithout(others)-before.cpuWithout(others)), time.Since(start), err
}

// children is the CPU time that a process's children have used so far.
type children struct {
	ended  time.Duration // in steps of 10 ms
	living map[int]time.Duration
}

func (c children) cpuWithout(pids map[int]bool) time.Duration {
	used := c.ended
	for pid, own := range c.living {
		if !pids[pid] {
			used += own
		}
	}
	return used
}

// childrenOf counts each child once, by starting again if one ends meanwhile.
func childrenOf(parent int) (children, error) {
	for range 100 {
		_, ended, err := readStat(parent)
		if err != nil {
			return children{}, err
		}
		entries, err := os.ReadDir("/proc")
		if err != nil {
			return children{}, err
		}
		c := children{ended, map[int]time.Duration{}}
		for _, entry := range entries {
			pid, _ := strconv.Atoi(entry.Name()) // no process has the id 0
			if itsParent, _, err := readStat(pid); err == nil && itsParent == parent {
				c.living[pid], _ = processes{pid}.cpu() // if it is gone, its time is among the ended
			}
		}
		if _, ended, err = readStat(parent); err != nil || ended == c.ended {
			return c, err
		}
	}
	return children{}, errors.New("the server's processes end too often to be measured")
}

// readStat returns a process's parent, and the CPU time of the children that it has waited for.
func readStat(pid int) (parent int, ended time.Duration, err error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])) // from the third of proc(5)
	if len(fields) < 15 {
		return 0, 0, fmt.Errorf("process %d has the status %q", pid, text)
	}
	var user, system int64
	_, err = fmt.Sscan(fields[1]+" "+fields[13]+" "+fields[14], &parent, &user, &system)
	return parent, time.Duration(user+system) * 10 * time.Millisecond, err
}
