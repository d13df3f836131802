package driver

import (
	"context"
	"encoding/binary"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Protocol is a way to send statements, named as pgbench's -M names it.
type Protocol string

// The protocols.
const (
	Simple   Protocol = "simple"
	Extended Protocol = "extended"
	Prepared Protocol = "prepared"
)

// A Script is the transaction that clients repeat.
type Script struct {
	prepare []*statement
	run     func(*Conn) error
	tenants bool
}

// A statement has integer parameters, and a command tag that it must earn.
type statement struct {
	name, tag string
	sql       string   // with $1 and so on
	pieces    []string // around the parameters
	rows      int      // of an answer that has any
}

// newStatement takes SQL with a ? for each parameter.
func newStatement(name, tag, sql string) *statement {
	s := &statement{name: name, tag: tag, rows: 1, pieces: strings.Split(sql, "?")}
	s.sql = s.pieces[0]
	for i, piece := range s.pieces[1:] {
		s.sql += "$" + strconv.Itoa(i+1) + piece
	}
	return s
}

// These are pgbench's statements, except that the read returns its key too.
var (
	readAccount   = newStatement("read", "SELECT 1", "SELECT aid, abalance FROM pgbench_accounts WHERE aid = ?")
	begin         = newStatement("begin", "BEGIN", "BEGIN")
	updateAccount = newStatement("account", "UPDATE 1", "UPDATE pgbench_accounts SET abalance = abalance + ? WHERE aid = ?")
	updateTeller  = newStatement("teller", "UPDATE 1", "UPDATE pgbench_tellers SET tbalance = tbalance + ? WHERE tid = ?")
	updateBranch  = newStatement("branch", "UPDATE 1", "UPDATE pgbench_branches SET bbalance = bbalance + ? WHERE bid = ?")
	addHistory    = newStatement("history", "INSERT 0 1",
		"INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (?, ?, ?, ?, CURRENT_TIMESTAMP)")
	commit = newStatement("end", "COMMIT", "END")
)

const accountsPerBranch, tellersPerBranch = 100000, 10

func newScript(p Protocol, run func(*Conn) error, statements ...*statement) Script {
	if p != Prepared {
		statements = nil
	}
	return Script{prepare: statements, run: run}
}

// Select is pgbench's -S.
func Select(p Protocol, scale int) Script {
	return newScript(p, func(c *Conn) error {
		account := c.pick(accountsPerBranch * scale)
		return c.execute(p, readAccount, account, account)
	}, readAccount)
}

// Mixed is Select, with an update of one account in place of every tenth read.
func Mixed(p Protocol, scale int) Script {
	read := Select(p, scale).run
	return newScript(p, func(c *Conn) error {
		if c.pick(10) > 1 {
			return read(c)
		}
		return c.execute(p, updateAccount, noRow, 1, c.pick(accountsPerBranch*scale))
	}, readAccount, updateAccount)
}

// Transfer is pgbench's TPC-B.
func Transfer(p Protocol, scale int) Script {
	return newScript(p, func(c *Conn) error { return c.transfer(p, scale, true) },
		begin, updateAccount, readAccount, updateTeller, updateBranch, addHistory, commit)
}

// transfer leaves tellers and branches alone unless it is full.
func (c *Conn) transfer(p Protocol, scale int, full bool) (err error) {
	do := func(s *statement, key int, values ...int) {
		if err == nil {
			err = c.execute(p, s, key, values...)
		}
	}
	account, teller, branch := c.pick(accountsPerBranch*scale), c.pick(tellersPerBranch*scale), c.pick(scale)
	delta := c.pick(10001) - 5001
	do(begin, noRow)
	do(updateAccount, noRow, delta, account)
	do(readAccount, account, account)
	if full {
		do(updateTeller, noRow, delta, teller)
		do(updateBranch, noRow, delta, branch)
	}
	do(addHistory, noRow, teller, branch, account, delta)
	do(commit, noRow)
	return err
}

// Reconnect is pgbench's -C -N: each transaction has a connection of its own.
// Closing the crowd does not reach that one, so it gives up after 30 seconds.
func Reconnect(scale int) Script {
	return Script{run: func(first *Conn) error {
		first.Close()
		deadline := time.Now().Add(30 * time.Second)
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		c, err := first.target.Connect(ctx)
		if err != nil {
			return err
		}
		defer c.Close()
		if tcp, ok := c.socket.(*net.TCPConn); ok {
			_ = tcp.SetLinger(-1) // only ends the connection as libpq would, without a reset
		}
		if err := c.socket.SetDeadline(deadline); err != nil {
			return err
		}
		if err := c.transfer(Simple, scale, false); err != nil {
			return err
		}
		c.seal(c.open('X'))
		_, err = c.socket.Write(c.out)
		return err
	}}
}

// Pipeline sends so many requests in one write, each with a Sync of its own, and
// then reads their answers. They read an account or, with writes, update one.
func Pipeline(requests int, writes bool, scale int) Script {
	s := readAccount
	if writes {
		s = updateAccount
	}
	return Script{run: func(c *Conn) error {
		keys := make([]int, requests)
		for i := range keys {
			account := c.pick(accountsPerBranch * scale)
			c.parse("", s.sql)
			if writes {
				keys[i] = noRow
				c.bindAndRun("", []int{1, account})
			} else {
				keys[i] = account
				c.bindAndRun("", []int{account})
			}
		}
		err := c.send()
		for i := 0; err == nil && i < requests; i++ {
			err = c.expect(s.tag, keys[i])
		}
		return err
	}}
}

// Shapes pipelines so many small statements, none of which has the shape of an
// earlier one.
func Shapes(statements int) Script {
	var serial atomic.Int64
	return Script{run: func(c *Conn) error {
		first := int(serial.Add(int64(statements))) - statements
		for i := range statements {
			start := c.openDistinct(first + i)
			c.text("\x00")
			c.seal(start)
		}
		err := c.send()
		for i := 0; err == nil && i < statements; i++ {
			err = c.expect("SELECT 1", first+i)
		}
		return err
	}}
}

// InList sends statements with an IN list of so many tuples, none of which has
// the shape of an earlier one. They read no table.
func InList(tuples int) Script {
	var serial atomic.Int64
	return Script{run: func(c *Conn) error {
		key := int(serial.Add(1))
		start := c.openDistinct(key)
		c.text(" FROM (VALUES (0, 0)) v (a, b) WHERE (a, b) IN (")
		for range tuples - 1 {
			c.text("(")
			c.number(c.pick(1e6))
			c.text(", ")
			c.number(c.pick(1e6))
			c.text("), ")
		}
		c.text("(0, 0))\x00")
		c.seal(start)
		if err := c.send(); err != nil {
			return err
		}
		return c.expect("SELECT 1", key)
	}}
}

// openDistinct begins a Query that selects key under a name made from it.
func (c *Conn) openDistinct(key int) int {
	start := c.open('Q')
	c.text("SELECT ")
	c.number(key)
	c.text(" AS c")
	c.number(key)
	return start
}

// pick returns a random number from 1 to n.
func (c *Conn) pick(n int) int { return 1 + c.random.IntN(n) }

func (c *Conn) prepare(s Script) error {
	for _, statement := range s.prepare {
		c.parse(statement.name, statement.sql)
	}
	c.seal(c.open('S'))
	if err := c.send(); err != nil {
		return err
	}
	return c.expect("", noRow)
}

func (c *Conn) parse(name, sql string) {
	start := c.open('P')
	c.text(name)
	c.text("\x00")
	c.text(sql)
	c.text("\x00\x00\x00")
	c.seal(start)
}

// execute runs a statement with the messages that libpq would send.
func (c *Conn) execute(p Protocol, s *statement, key int, values ...int) error {
	switch p {
	case Simple:
		start := c.open('Q')
		for i, value := range values {
			c.text(s.pieces[i])
			c.number(value)
		}
		c.text(s.pieces[len(values)])
		c.text("\x00")
		c.seal(start)
	case Extended:
		c.parse("", s.sql)
		c.bindAndRun("", values)
	case Prepared:
		c.bindAndRun(s.name, values)
	}
	if err := c.send(); err != nil {
		return err
	}
	return c.expectRows(s.tag, key, s.rows)
}

func (c *Conn) bindAndRun(name string, values []int) {
	const describeExecuteSync = "D\x00\x00\x00\x06P\x00" + "E\x00\x00\x00\x09\x00\x00\x00\x00\x00" + "S\x00\x00\x00\x04"
	start := c.open('B')
	c.text("\x00")
	c.text(name)
	c.text("\x00\x00\x00") // parameters are text
	c.out = binary.BigEndian.AppendUint16(c.out, uint16(len(values)))
	for _, value := range values {
		c.scratch = strconv.AppendInt(c.scratch[:0], int64(value), 10)
		c.out = append(binary.BigEndian.AppendUint32(c.out, uint32(len(c.scratch))), c.scratch...)
	}
	c.text("\x00\x01\x00\x00") // and so are results
	c.seal(start)
	c.text(describeExecuteSync)
}
