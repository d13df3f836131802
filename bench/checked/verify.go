package checked

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// An outcome is what a client was told of a write.
type outcome uint8

const (
	unknown outcome = iota
	acknowledged
	rolledBack
)

type write struct {
	outcome     outcome
	transaction bool // it has the parts 0 and 1, not just 0
}

func writeID(client, sequence int) int64 { return int64(client)<<32 | int64(sequence) }

// violations keeps the first few of its errors, and counts them all.
type violations struct {
	first []error
	count int
}

func (v *violations) add(err error) {
	v.count++
	if v.count <= 10 {
		v.first = append(v.first, err)
	}
}

func (v *violations) err() error {
	if v.count == 0 {
		return nil
	}
	return fmt.Errorf("checked: %d violations, beginning with:\n%w", v.count, errors.Join(v.first...))
}

// Err reports the wrong, stale and missing answers that clients have had so far.
func (l *Load) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.violations.err()
}

// Verify stops the load. It reports what Err does, and every write that the
// primary has lost, doubled, kept in part, or kept although it was reported
// rolled back.
func (l *Load) Verify(ctx context.Context, primaryDSN string) error {
	l.Stop()
	var wrong violations
	found, err := l.countRows(ctx, primaryDSN, &wrong)
	if err != nil {
		return errors.Join(l.Err(), fmt.Errorf("checked: %w", err))
	}
	for i, c := range l.clients {
		for sequence, w := range c.writes {
			if problem := w.judge(found[i][sequence]); problem != "" {
				wrong.add(fmt.Errorf("write %d of client %d %s", writeID(i, sequence), i, problem))
			}
		}
	}
	return errors.Join(l.Err(), wrong.err())
}

// parts counts the rows of each part of a write.
type parts [2]int32

func (w write) judge(got parts) string {
	whole := parts{1, 0}
	if w.transaction {
		whole[1] = 1
	}
	switch {
	case slices.Max(got[:]) > 1:
		return "was doubled"
	case got == parts{} && w.outcome == acknowledged:
		return "was acknowledged and is lost"
	case got == parts{}:
		return ""
	case w.outcome == rolledBack:
		return "was reported rolled back and is present"
	case got != whole:
		return "is present in part"
	}
	return ""
}

// countRows returns what the table holds, by client and sequence number.
func (l *Load) countRows(ctx context.Context, dsn string, wrong *violations) ([][]parts, error) {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	rows, err := conn.Query(ctx, "select id >> 32, id & 4294967295, part from checked_writes where run = $1", l.run)
	if err != nil {
		return nil, err
	}
	found := make([][]parts, len(l.clients))
	for i, c := range l.clients {
		found[i] = make([]parts, len(c.writes))
	}
	var client, sequence, part uint
	_, err = pgx.ForEachRow(rows, []any{&client, &sequence, &part}, func() error {
		if client < uint(len(found)) && sequence < uint(len(found[client])) && part < 2 {
			found[client][sequence][part]++
		} else {
			wrong.add(fmt.Errorf("part %d of write %d of client %d was never sent", part, sequence, client))
		}
		return nil
	})
	return found, err
}
