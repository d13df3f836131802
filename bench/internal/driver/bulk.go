package driver

import (
	"fmt"
	"strings"
)

const (
	lineSize  = 1000 // with its line feed
	chunkSize = 64 * lineSize
)

// CopyIn copies about so many bytes into pgbench_copy, a table of one text column.
func CopyIn(bytes int) Script {
	return Script{run: func(c *Conn) error {
		c.query("COPY pgbench_copy FROM STDIN")
		err := c.send()
		for kind := byte(0); err == nil && kind != 'G'; {
			kind, _, _, err = c.receive()
		}
		start := c.open('d')
		c.text(strings.Repeat(strings.Repeat("x", lineSize-1)+"\n", chunkSize/lineSize))
		c.seal(start)
		chunks := bytes / chunkSize
		for i := 0; err == nil && i < chunks; i++ {
			_, err = c.socket.Write(c.out)
		}
		c.out = c.out[:0]
		if err != nil {
			return err
		}
		c.seal(c.open('c'))
		if err := c.send(); err != nil {
			return err
		}
		return c.expect(fmt.Sprint("COPY ", chunks*chunkSize/lineSize), noRow)
	}}
}

// CopyOut copies about so many bytes out of a query.
func CopyOut(bytes int) Script {
	lines := bytes / lineSize
	sql := fmt.Sprintf("COPY (SELECT repeat('x', %d) FROM (SELECT generate_series(1, %d)) lines) TO STDOUT", lineSize-1, lines)
	return download(sql, 'd', lines*lineSize)
}

// Row selects one value of so many bytes.
func Row(bytes int) Script {
	const counts = 2 + 4 // of columns, and of the value's bytes
	// Long pieces and a subquery spare the server a slow repeat and a planner's copies.
	sql := fmt.Sprintf("SELECT repeat(repeat('x', %d), (SELECT %d))", lineSize, bytes/lineSize)
	return download(sql, 'D', bytes/lineSize*lineSize+counts)
}

// download checks that the answer's messages of one kind hold so many bytes.
func download(sql string, data byte, want int) Script {
	return Script{run: func(c *Conn) error {
		c.in = append(c.in, make([]byte, max(0, 256<<10-len(c.in)))...)
		c.query(sql)
		if err := c.send(); err != nil {
			return err
		}
		for got := 0; ; {
			switch kind, _, size, err := c.receive(); {
			case err != nil:
				return err
			case kind == data:
				got += size
			case kind == 'Z' && got != want:
				return fmt.Errorf("wrong answer: %d bytes in place of %d", got, want)
			case kind == 'Z':
				return nil
			}
		}
	}}
}
