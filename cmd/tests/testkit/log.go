package testkit

import (
	"strings"
	"sync"
)

// A Log collects text that a test reads while other goroutines write it. The
// zero value is empty and ready for use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Write appends p, and never fails.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns all that has been written.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Count returns how often text has been written.
func (l *Log) Count(text string) int { return strings.Count(l.String(), text) }
