package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"pgtandem/bench/internal/driver"
)

// transactionLog gathers pgbench's logs of transactions.
type transactionLog struct {
	from, to  time.Time
	latencies driver.Histogram // of those that ended in [from, to)
	total     int
	clients   map[int64]bool // that completed any
}

func (l *transactionLog) readDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(l.read(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// read takes lines of: client, number, latency in µs, script, and the time of
// the end in s and µs. It ignores a last line that is still being written.
func (l *transactionLog) read(r io.Reader) error {
	if l.clients == nil {
		l.clients = map[int64]bool{}
	}
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		var numbers [6]int64
		fields := strings.Fields(line)
		if len(fields) < len(numbers) {
			return fmt.Errorf("pgbench logged %q", line)
		}
		for i := range numbers {
			// A transaction that failed has a word for its latency.
			if numbers[i], err = strconv.ParseInt(fields[i], 10, 64); err != nil {
				return fmt.Errorf("pgbench logged %q", line)
			}
		}
		client, latency, seconds, micros := numbers[0], numbers[2], numbers[4], numbers[5]
		l.total++
		l.clients[client] = true
		if end := time.Unix(seconds, micros*1000); !end.Before(l.from) && end.Before(l.to) {
			l.latencies.Add(time.Duration(max(0, latency)) * time.Microsecond)
		}
	}
}
