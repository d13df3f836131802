package checked

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// noSQLState stands for the SQLSTATE of an error that has none, such as a
// connection that ended without a word.
const noSQLState = "none"

// Stats counts operations. A transaction is one operation.
type Stats struct {
	// Reads were answered, and Writes acknowledged.
	Reads, Writes int
	// ReadErrors and WriteErrors count failed operations by SQLSTATE, also those
	// that ended the connection.
	ReadErrors, WriteErrors map[string]int
	// Disconnects counts lost connections, and ConnectErrors failed attempts to
	// replace them.
	Disconnects, ConnectErrors int
	// LongestRead and LongestWrite include operations that failed.
	LongestRead, LongestWrite time.Duration
	// LastError is the text of the latest error of any kind.
	LastError string
}

func newStats() Stats {
	return Stats{ReadErrors: map[string]int{}, WriteErrors: map[string]int{}}
}

// Errors is the number of failed operations.
func (s Stats) Errors() (n int) {
	for _, byCode := range []map[string]int{s.ReadErrors, s.WriteErrors} {
		for _, count := range byCode {
			n += count
		}
	}
	return n
}

func (s Stats) String() string {
	return fmt.Sprintf("%d reads (errors %v, longest %v), %d writes (errors %v, longest %v), %d disconnects, %d failed connects, last error %q",
		s.Reads, s.ReadErrors, s.LongestRead.Round(time.Millisecond), s.Writes, s.WriteErrors, s.LongestWrite.Round(time.Millisecond),
		s.Disconnects, s.ConnectErrors, s.LastError)
}

// Stats returns the figures since Start.
func (l *Load) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.total
	s.ReadErrors, s.WriteErrors = maps.Clone(s.ReadErrors), maps.Clone(s.WriteErrors)
	return s
}

// Lap returns the figures since the previous Lap, or else since Start.
func (l *Load) Lap() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.lap
	l.lap = newStats()
	return s
}

func (l *Load) count(change func(*Stats)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.total)
	change(&l.lap)
}

func (s *Stats) add(write bool, took time.Duration, err error) {
	succeeded, failed, longest := &s.Reads, s.ReadErrors, &s.LongestRead
	if write {
		succeeded, failed, longest = &s.Writes, s.WriteErrors, &s.LongestWrite
	}
	*longest = max(*longest, took)
	if err == nil {
		*succeeded++
		return
	}
	code := noSQLState
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		code = e.Code
	}
	failed[code]++
	s.LastError = err.Error()
}
