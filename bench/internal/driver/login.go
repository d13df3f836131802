package driver

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"
	"golang.org/x/sys/unix"
)

// Values of Conn.Auth.
const (
	Trust = "trust"
	SCRAM = "scram-sha-256"
)

// Target is a server and a login. It derives SCRAM's keys once, where pgconn
// would spend more on each login than the server does.
type Target struct {
	config *pgconn.Config
	scram  *scram.Client
}

// NewTarget takes a libpq connection string. Of several hosts it uses the first.
func NewTarget(dsn string) (*Target, error) {
	config, err := pgconn.ParseConfig(dsn)
	if err != nil {
		return nil, errors.New("not a valid connection string") // the parser's error may quote a password
	}
	client, err := scram.SHA256.NewClient("", config.Password, "")
	if err != nil { // PostgreSQL takes such a password as it is
		client, err = scram.SHA256.NewClientUnprepped("", config.Password, "")
	}
	return &Target{config, client}, err
}

// Connect logs a client in. The context bounds only that.
func (t *Target) Connect(ctx context.Context) (*Conn, error) { return t.connect(ctx, 0, Script{}) }

// clientsPerAddress stays below half of the ephemeral ports, past which Linux
// takes long to find a free one.
const clientsPerAddress = 10000

func (t *Target) connect(ctx context.Context, client int, s Script) (*Conn, error) {
	var dialer net.Dialer
	if t.config.Host == "127.0.0.1" && client >= clientsPerAddress {
		dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(1+client/clientsPerAddress))}
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) // only saves time
			})
		}
	}
	network, address := pgconn.NetworkAddress(t.config.Host, t.config.Port)
	socket, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			<-ctx.Done() // the dialer may see the deadline before the context does
		}
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // only spares the next run thousands of ports in TIME_WAIT
	}
	c := &Conn{Auth: Trust, target: t, client: client, socket: socket, in: make([]byte, 1024), random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))}
	c.step = c.writeThenRead
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	if err = t.secure(c); err == nil {
		err = t.login(c, s)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("logging in: %w", err)
	}
	return c, nil
}

// secure starts TLS as sslmode says.
func (t *Target) secure(c *Conn) (err error) {
	if t.config.TLSConfig != nil {
		request, err := (&pgproto3.SSLRequest{}).Encode(nil)
		if err != nil {
			return err
		}
		if _, err := c.socket.Write(request); err != nil {
			return err
		}
		if _, err := io.ReadFull(c.socket, c.in[:1]); err != nil {
			return err
		}
		if c.in[0] == 'S' {
			c.socket = tls.Client(c.socket, t.config.TLSConfig)
			return nil
		}
		plain := func(f *pgconn.FallbackConfig) bool { return f.Host == t.config.Host && f.TLSConfig == nil }
		if !slices.ContainsFunc(t.config.Fallbacks, plain) {
			return errors.New("the server refused TLS")
		}
	}
	if socket, ok := c.socket.(syscall.Conn); ok {
		c.raw, err = socket.SyscallConn()
	}
	return err
}

func (t *Target) login(c *Conn, s Script) error {
	parameters := map[string]string{"user": t.config.User, "database": t.config.Database}
	maps.Copy(parameters, t.config.RuntimeParams)
	if s.tenants {
		parameters["application_name"] = tenantName(c.client)
	}
	if err := c.sendMessage(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: parameters}); err != nil {
		return err
	}
	conversation := t.scram.NewConversation()
	for {
		kind, body, _, err := c.receive()
		if err != nil || kind == 'Z' {
			return err
		}
		if kind != 'R' || len(body) < 4 {
			continue
		}
		var reply pgproto3.FrontendMessage
		var text string
		switch method, data := binary.BigEndian.Uint32(body), body[4:]; method {
		case pgproto3.AuthTypeOk:
			if c.Auth == SCRAM && !conversation.Valid() {
				err = errors.New("the server did not prove that it knows the password")
			}
		case pgproto3.AuthTypeCleartextPassword:
			c.Auth, reply = "password", &pgproto3.PasswordMessage{Password: t.config.Password}
		case pgproto3.AuthTypeMD5Password:
			secret := fmt.Appendf(nil, "%x%s", md5.Sum([]byte(t.config.Password+t.config.User)), data)
			c.Auth, reply = "md5", &pgproto3.PasswordMessage{Password: fmt.Sprintf("md5%x", md5.Sum(secret))}
		case pgproto3.AuthTypeSASL:
			text, err = conversation.Step("")
			c.Auth, reply = SCRAM, &pgproto3.SASLInitialResponse{AuthMechanism: "SCRAM-SHA-256", Data: []byte(text)}
		case pgproto3.AuthTypeSASLContinue:
			text, err = conversation.Step(string(data))
			reply = &pgproto3.SASLResponse{Data: []byte(text)}
		case pgproto3.AuthTypeSASLFinal:
			_, err = conversation.Step(string(data))
		default:
			err = fmt.Errorf("authentication method %d is not supported", method)
		}
		if err == nil && reply != nil {
			err = c.sendMessage(reply)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Conn) sendMessage(message pgproto3.FrontendMessage) (err error) {
	if c.out, err = message.Encode(c.out); err != nil {
		return err
	}
	return c.send()
}
