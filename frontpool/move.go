package frontpool

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
)

// This file moves one client to a sibling, over a connection of its own:
//
//	old: a startup packet with moveCode and the format   new: a stance
//	old: one byte with the client's socket, and an offer  new: a verdict
//	old: a pipeline.Remainder                             new: acknowledged
//
// The new process serves the client only if it has written that last byte. The old one goes on with
// it only if it has read to the end of the connection without finding the byte. So they never both do.
const (
	moveCode     = 1234<<16 | 0x706d
	acknowledged = 'A'

	// moveTimeout is the longest that a client stands still for a process that does not answer.
	moveTimeout = 3 * time.Second
)

// A stance is what a sibling says to a hand-over.
type stance byte

const (
	willing     stance = 'Y'
	stopping    stance = 'S'
	otherFormat stance = 'F'
	tooOld      stance = 0 // it has closed the connection
)

// An offer is a client. If no socket comes with it, it is a rehearsal, which only asks whether clients of
// that user and database are welcome.
type offer struct {
	User, Database string
	Credential     pipeline.Credential
	Settings       []pipeline.Setting
	Addr           *net.TCPAddr // nil for a Unix socket
	ProcessID      uint32
	Key            []byte
	State          []byte
}

type verdict struct {
	Refusal string // empty if there is none
	Lasting bool
}

func verdictOf(err error) verdict {
	if err == nil {
		return verdict{}
	}
	return verdict{err.Error(), errors.Is(err, pipeline.ErrNotServed)}
}

func (v verdict) err() error {
	switch {
	case v.Lasting:
		return pipeline.ErrNotServed
	case v.Refusal != "":
		return errors.New(v.Refusal)
	}
	return nil
}

// A moveConn is the old process's end.
type moveConn struct {
	*net.UnixConn
	in  *bufio.Reader
	out *gob.Encoder
}

// dialMove returns a connection that the caller must close, unless there is an error.
func (f *Front) dialMove(ctx context.Context, address string) (*moveConn, stance, error) {
	conn, err := fleet.DialSibling(ctx, address)
	if err != nil {
		return nil, 0, err
	}
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // fails only on a closed connection
	m := &moveConn{conn, bufio.NewReader(conn), gob.NewEncoder(conn)}
	var said byte
	if _, err = conn.Write(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{0, 0, 0, 12}, moveCode), f.moveFormat)); err == nil {
		said, err = m.in.ReadByte()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		conn.Close()
		return nil, 0, err
	}
	return m, stance(said), nil
}

// offer returns a connection on which the sibling has accepted the client. With no state, it is a rehearsal.
func (c *client) offer(ctx context.Context, address string, state []byte) (*moveConn, error) {
	m, said, err := c.front.dialMove(ctx, address)
	if err != nil {
		return nil, err
	}
	o := offer{User: c.User, Database: c.Database, Credential: c.Credential}
	var v verdict
	switch {
	case said != willing:
		err = errors.New("it takes no more clients")
	case state == nil:
		_, err = m.Write([]byte{0})
	default:
		o.Settings, o.ProcessID, o.Key, o.State = c.Settings, c.ProcessID, c.key[:c.keySize], state
		o.Addr, _ = c.Addr.(*net.TCPAddr)
		var failure error
		err = c.Conn.Control(func(fd uintptr) { _, _, failure = m.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(fd)), nil) })
		err = errors.Join(err, failure)
	}
	if err == nil {
		err = m.out.Encode(o)
	}
	if err == nil {
		err = gob.NewDecoder(m.in).Decode(&v)
	}
	if err = errors.Join(err, v.err()); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// move is for the reader of a client that has halted. It reports whether the client has gone.
func (c *client) move() (moved bool) {
	f := c.front
	mover, _ := c.Handler.(pipeline.Mover) // no other is asked to halt
	next := notHalting
	f.roster.beginMove(c)
	defer func() { f.roster.endMove(c, !moved, next) }()
	d, began := mover.Depart(), time.Now()
	err := errCalledOff
	if address := f.handOver.address(); address != "" {
		err = c.send(address, d)
	}
	f.noteMove(time.Since(began), err)
	if err != nil {
		if errors.Is(err, pipeline.ErrNotServed) {
			next = unwelcome
		}
		d.Stay()
		return false
	}
	if ended := d.Moved(); ended {
		_ = c.Conn.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) }) // the client may be gone
	}
	return true
}

// send returns nil if and only if the sibling has the client.
func (c *client) send(address string, d pipeline.Departure) error {
	ctx, stop := context.WithTimeout(context.Background(), moveTimeout)
	defer stop()
	state, err := d.State()
	if err != nil {
		return err
	}
	m, err := c.offer(ctx, address, state)
	if err != nil {
		return err
	}
	defer m.Close()
	rest, err := d.Cut(ctx)
	if err != nil {
		return err
	}
	if err = m.out.Encode(rest); err == nil {
		_, err = m.in.Peek(1)
	}
	// From here on the sibling can write nothing, and what it has written can still be read.
	_ = m.CloseRead() // this cannot fail on an open Unix socket
	_ = m.SetDeadline(time.Time{})
	if last, _ := m.in.ReadByte(); last == acknowledged {
		return nil
	}
	return fmt.Errorf("it has not acknowledged the client: %w", err)
}

// adopt is the new process's side. It reports whether the login has become the client that was offered.
func (l *login) adopt(ctx context.Context, format []byte) bool {
	f := l.front
	conn, ok := l.socket.(*net.UnixConn)
	if !ok || !pipeline.IsOurUser(conn) {
		return false
	}
	ctx, stop := context.WithTimeout(ctx, moveTimeout)
	defer stop()
	_ = conn.SetDeadline(time.Now().Add(moveTimeout)) // fails only on a closed connection
	said := f.stance(format)
	if _, err := conn.Write([]byte{byte(said)}); err != nil || said != willing {
		return false
	}
	socket, err := receiveSocket(conn)
	if errors.Is(err, io.EOF) { // it has only asked for our stance
		return false
	}
	var o offer
	in, out := gob.NewDecoder(conn), gob.NewEncoder(conn)
	err = errors.Join(err, in.Decode(&o))
	if socket == nil {
		if err == nil {
			err = f.adopter.Expect(ctx, &pipeline.Session{User: o.User, Database: o.Database, Credential: o.Credential})
		}
		_ = out.Encode(verdictOf(err)) // the sibling finds out
		return false
	}

	defer conn.Close()
	if !l.become(socket, &o) || err != nil {
		return false
	}
	if err := f.roster.adopt(l); err != nil {
		_ = out.Encode(verdictOf(err)) // the sibling finds out
		return false
	}
	started := false
	defer func() { f.roster.endMove(l.client, started, notHalting) }()
	arrival, err := f.adopter.Adopt(ctx, &l.Session, o.State)
	l.opened = err == nil
	var rest pipeline.Remainder
	if errors.Join(err, out.Encode(verdictOf(err))) != nil || in.Decode(&rest) != nil || arrival.Await(ctx) != nil {
		return false
	}
	if _, err := conn.Write([]byte{acknowledged}); err != nil {
		return false
	}
	started = true
	f.stats.adopted.Inc()
	arrival.Start(rest)
	return true
}

func (f *Front) stance(format []byte) stance {
	switch {
	case f.adopter == nil || f.leaving.Load():
		return stopping
	case len(format) != 4 || binary.BigEndian.Uint32(format) != f.moveFormat:
		return otherFormat
	}
	return willing
}

// become turns a sibling's connection into the client that it offers. The login then owns the socket, or has closed it.
func (l *login) become(socket net.Conn, o *offer) bool {
	conn, err := pipeline.NewConn(socket)
	if err != nil {
		socket.Close()
		return false
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetKeepAliveConfig(keepAlive) // net.FileConn has put its own in place; the client may be gone
	}
	addr := cmp.Or(socket.RemoteAddr(), socket.LocalAddr())
	if o.Addr != nil {
		addr = o.Addr
	}
	l.front.roster.mu.Lock() // under which a login is interrupted
	defer l.front.roster.mu.Unlock()
	l.Session = pipeline.Session{ProcessID: o.ProcessID, User: o.User, Database: o.Database, Settings: o.Settings, Addr: addr, Credential: o.Credential, Conn: conn}
	l.keySize, l.since = uint8(copy(l.key[:], o.Key)), pipeline.Now()
	return true
}

// receiveSocket reads one byte, and returns the socket that came with it, if any.
func receiveSocket(conn *net.UnixConn) (net.Conn, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	} else if flags&syscall.MSG_CTRUNC != 0 {
		return nil, errNoDescriptors
	}
	messages, err := syscall.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fds[0]), "client")
	defer file.Close()
	return net.FileConn(file)
}
