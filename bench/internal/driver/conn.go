// Package driver is a PostgreSQL client for load tests. It spends two system
// calls and no allocation on a query, and checks that each answer belongs to
// its question.
package driver

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/jackc/pgx/v5/pgproto3"
)

const headerSize = 5

// Conn is a client. Only Close may be called while another method runs.
type Conn struct {
	// Auth is the method that the server asked for, as pg_hba.conf names it.
	Auth string

	target *Target
	client int // its place in its crowd
	socket net.Conn
	raw    syscall.RawConn       // nil under TLS
	step   func(fd uintptr) bool // writeThenRead, bound once

	out    []byte // the request that is being built
	unsent []byte
	in     []byte // in[r:w] is received and not yet consumed
	r, w   int

	statements int64 // that were answered

	random  *rand.Rand
	scratch []byte
}

// Close hangs up.
func (c *Conn) Close() error { return c.socket.Close() }

// open starts a message in c.out, and returns what seal needs to end it.
func (c *Conn) open(kind byte) int {
	c.out = append(c.out, kind, 0, 0, 0, 0)
	return len(c.out) - 4
}

func (c *Conn) seal(start int) {
	binary.BigEndian.PutUint32(c.out[start:], uint32(len(c.out)-start))
}

func (c *Conn) text(s string) { c.out = append(c.out, s...) }
func (c *Conn) number(n int)  { c.out = strconv.AppendInt(c.out, int64(n), 10) }

func (c *Conn) query(sql string) {
	start := c.open('Q')
	c.text(sql)
	c.text("\x00")
	c.seal(start)
}

// send writes the request, and may wait for the start of its answer. All
// earlier answers must have been consumed.
func (c *Conn) send() error {
	c.unsent, c.out = c.out, c.out[:0]
	if c.raw != nil && c.r == c.w {
		c.r, c.w = 0, 0
		if err := c.raw.Read(c.step); err != nil {
			return err
		}
	}
	if len(c.unsent) == 0 {
		return nil
	}
	_, err := c.socket.Write(c.unsent)
	return err
}

// writeThenRead writes once the poller is armed, which saves the read that would
// find nothing yet. It leaves short writes and errors for the net.Conn to meet.
func (c *Conn) writeThenRead(fd uintptr) (done bool) {
	if len(c.unsent) > 0 {
		n, _, errno := syscall.RawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(&c.unsent[0])), uintptr(len(c.unsent)))
		if errno == 0 {
			c.unsent = c.unsent[n:]
		}
		return len(c.unsent) > 0
	}
	n, _, errno := syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&c.in[0])), uintptr(len(c.in)))
	if errno == 0 {
		c.w = int(n)
	}
	return errno != syscall.EAGAIN
}

// fill makes n bytes available, where n fits the buffer.
func (c *Conn) fill(n int) error {
	if c.w-c.r >= n {
		return nil
	}
	c.r, c.w = 0, copy(c.in, c.in[c.r:c.w])
	got, err := io.ReadAtLeast(c.socket, c.in[c.w:], n-c.w)
	c.w += got
	return err
}

// receive consumes a message. The body lasts until the next call, and is nil if
// it was larger than the buffer. An ErrorResponse comes as an error.
func (c *Conn) receive() (kind byte, body []byte, size int, err error) {
	if err := c.fill(headerSize); err != nil {
		return 0, nil, 0, err
	}
	kind, size = c.in[c.r], int(binary.BigEndian.Uint32(c.in[c.r+1:]))-4
	c.r += headerSize
	if size < 0 {
		return 0, nil, 0, errors.New("a message is shorter than its header")
	}
	for left := size; left > 0; {
		n := min(left, len(c.in))
		if err := c.fill(n); err != nil {
			return 0, nil, 0, err
		}
		if n == size {
			body = c.in[c.r : c.r+n]
		}
		c.r, left = c.r+n, left-n
	}
	if kind == 'E' {
		return 0, nil, 0, serverError(body)
	}
	return kind, body, size, nil
}

func serverError(body []byte) error {
	var e pgproto3.ErrorResponse
	if e.Decode(body) != nil {
		return errors.New("the server sent an error that is too long or malformed")
	}
	return fmt.Errorf("%s: %s (SQLSTATE %s)", e.Severity, e.Message, e.Code)
}

// noRow is the key of an answer that has no rows.
const noRow = -1

// expect consumes an answer, which must have the command tag and, unless key is
// noRow, one row whose first value is key.
func (c *Conn) expect(tag string, key int) error { return c.expectRows(tag, key, 1) }

// expectRows is expect for so many rows, each of which begins with key.
func (c *Conn) expectRows(tag string, key, want int) error {
	if key == noRow {
		want = 0
	}
	got, rows, tagged := key, 0, tag == ""
	for {
		kind, body, _, err := c.receive()
		if err != nil {
			return err
		}
		switch kind {
		case 'D':
			rows++
			if got == key {
				got = firstValue(body)
			}
		case 'C':
			c.statements++
			tagged = len(body) > 0 && string(body[:len(body)-1]) == tag
			if !tagged {
				return fmt.Errorf("wrong answer: command tag %q in place of %q", body, tag)
			}
		case 'Z':
			if !tagged || got != key || rows != want {
				return fmt.Errorf("wrong answer: asked for %q with key %d, and got %d rows with key %d", tag, key, rows, got)
			}
			return nil
		}
	}
}

// firstValue returns the natural number that begins a DataRow, or noRow.
func firstValue(row []byte) int {
	if len(row) < 6 {
		return noRow
	}
	size, n := binary.BigEndian.Uint32(row[2:]), 0
	if size == 0 || uint64(size) > uint64(len(row)-6) {
		return noRow
	}
	for _, digit := range row[6 : 6+size] {
		if digit < '0' || digit > '9' {
			return noRow
		}
		n = n*10 + int(digit-'0')
	}
	return n
}
