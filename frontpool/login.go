package frontpool

import (
	"bufio"
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/pipeline"
	"pgtandem/pipeline/fleet"
	"pgtandem/pipeline/wire"
)

var errTimeout = wire.Errorf("57014", "canceling authentication due to timeout").WithHint("The limit is pgtandem's front.login_timeout.")

// buffers are lent to one login at a time.
type buffers struct {
	in  *bufio.Reader
	out []byte // messages that go with the next flush
}

var loginBuffers = sync.Pool{New: func() any {
	return &buffers{in: bufio.NewReaderSize(nil, 1024), out: make([]byte, 0, 1024)}
}}

// A login takes one connection from accept to its greeting. Nothing refers to
// it afterwards.
type login struct {
	*client
	*buffers
	policy      *policy
	socket      net.Conn           // under Conn
	deadline    time.Time          // zero without a limit
	place       *list.Element      // in the roster
	stop        context.CancelFunc // ends what it waits for, other than its client
	interrupted atomic.Pointer[wire.Error]
	spoke       atomic.Bool // a byte has arrived, other than of a PROXY header
	started     bool        // the startup packet has arrived
	opened      bool        // the gate has admitted the client
	sibling     bool        // it came to the listener for siblings
	proxied     bool        // it began with a PROXY header
	shed        bool        // it has a descriptor of the reserve
	maybeCheck  bool        // so far it has behaved like a health check
}

// welcome starts the login of a new connection.
func (f *Front) welcome(ctx context.Context, socket net.Conn, sibling bool) {
	conn, err := pipeline.NewConn(socket)
	if err != nil {
		f.log.Error("cannot use a connection", "error", err)
		_ = socket.Close()
		return
	}
	l := &login{client: &client{Session: pipeline.Session{Addr: socket.RemoteAddr(), Conn: conn}, front: f}, policy: f.policy.Load(), socket: socket}
	l.sibling, l.shed = sibling, !f.reserve.fill()
	if l.Addr == nil { // an unnamed Unix peer, on some systems
		l.Addr = socket.LocalAddr()
	}
	timeout := l.policy.LoginTimeout
	if l.shed {
		timeout = shedTimeout
	}
	if timeout > 0 {
		l.deadline = time.Now().Add(timeout)
		_ = conn.SetReadDeadline(l.deadline) // fails only on a closed connection; writes never block
	}
	ctx, l.stop = context.WithCancel(ctx)
	f.roster.arrive(l, l.policy.MaxClients+spareLogins)
	f.running.Add(1)
	go func() {
		c := l.client
		if early, greeted := l.run(ctx); greeted {
			c.serve(early)
		} else {
			f.running.Done()
		}
	}()
}

// interrupt stops the login from another goroutine.
func (l *login) interrupt(reason *wire.Error) {
	l.interrupted.Store(reason)
	l.stop()
	l.Conn.Hangup()
}

// run carries out the login. If it has greeted the client, it returns the bytes that came behind the last login message.
func (l *login) run(ctx context.Context) (early []byte, greeted bool) {
	f := l.front
	defer l.stop()
	defer func() {
		if !greeted {
			l.abort()
		}
	}()
	defer f.confine(l.client)

	l.buffers, _ = loginBuffers.Get().(*buffers)
	l.in.Reset(l.Conn)
	defer func() {
		l.in.Reset(nil)
		l.out = l.out[:0]
		loginBuffers.Put(l.buffers)
	}()

	code, body, err := l.negotiate()
	if err == nil && (code == cancelCode || code == forwardedCode) {
		l.cancel(ctx, body, code == forwardedCode)
		return nil, false
	}
	if err == nil && code == fleet.Code {
		l.serveMember(ctx)
		return nil, false
	}
	if l.sibling { // it cannot log in, and can only offer a client
		return nil, err == nil && code == moveCode && l.adopt(ctx, body)
	}
	if err == nil {
		l.started = true
		err = l.logIn(ctx, code, body)
	}
	if err != nil {
		l.fail(ctx, err)
		return nil, false
	}
	f.stats.ok.Inc()
	if f.log.Enabled(ctx, slog.LevelDebug) {
		l.report(ctx, slog.LevelDebug, "client logged in")
	}
	if closing := f.roster.activate(l.client); closing {
		f.dismiss(l.client)
	}
	return l.takeBuffered(), true
}

// serveMember answers another process of the fleet. That can take as long as a PAUSE does,
// so the connection stops counting as a login first.
func (l *login) serveMember(ctx context.Context) {
	serve, err := l.front.fleet.Accept(l.socket, l.sibling)
	if err != nil {
		l.report(ctx, slog.LevelDebug, "refused a question from outside the fleet", slog.String("error", err.Error()))
		return
	}
	l.front.roster.depart(l)
	serve(ctx)
}

func (l *login) abort() {
	l.front.roster.depart(l)
	if l.opened {
		l.leave()
	} else {
		l.close()
	}
	if l.shed {
		l.front.reserve.fill()
	}
}

// logIn goes from the StartupMessage to the greeting.
func (l *login) logIn(ctx context.Context, version uint32, params []byte) error {
	if major := version >> 16; major != 3 {
		refusal := wire.Errorf("0A000", "unsupported frontend protocol %d.%d: server supports 3.0 to 3.2", major, version&0xffff)
		if major < 3 {
			return oldProtocolError{refusal}
		}
		return refusal
	}
	s, err := parseStartup(version, string(params))
	if err != nil {
		return err
	}
	l.User, l.Database, l.Settings, l.keySize = s.user, s.database, s.settings, shortKeySize
	l.Replication = s.replication
	if s.version == pgproto3.ProtocolVersion32 && l.front.hasOldServers(l.Database) {
		s.version = pgproto3.ProtocolVersion30
	}
	if s.version == pgproto3.ProtocolVersion32 {
		l.keySize = longKeySize
	}
	if s.version != version || len(s.unknownOptions) > 0 {
		// Despite the field's name, PostgreSQL sends the whole version and libpq expects it.
		l.out = wire.Append(l.out, &pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: s.version, UnrecognizedOptions: s.unknownOptions})
	}
	l.maybeCheck = s.version == version && looksLikeCheck(params)
	if err := l.refuseEarly(); err != nil {
		return err
	}
	if err := l.authenticate(ctx); err != nil {
		return err
	}
	l.out = wire.Append(l.out, &pgproto3.AuthenticationOk{})
	if err := l.checkAllowed(); err != nil {
		return err
	}
	if err := l.front.roster.admit(l, l.policy.MaxClients); err != nil {
		return err
	}
	status, err := l.open(ctx)
	if err != nil {
		return err
	}
	return l.greet(status)
}

// refuseEarly says why the login fails whatever the client's password is, or returns nil.
func (l *login) refuseEarly() error {
	console := l.policy.config.IsConsole(l.Database)
	switch {
	case l.Replication != "" && console: // the rules for replication must not give access to the console
		return wire.Errorf("0A000", "pgtandem's console takes no replication connections")
	case l.front.refusing.Load() && !console, l.maybeCheck && l.front.failsChecks.Load():
		return errClosing
	case l.shed:
		return errNoDescriptors
	}
	if clients, _ := l.front.roster.count(); clients >= l.policy.MaxClients {
		return errTooManyClients // this only spares the work of authentication: roster.admit enforces the limit
	}
	return nil
}

// hasOldServers reports whether a database's servers are known not to speak protocol 3.2.
func (f *Front) hasOldServers(database string) bool {
	if f.serverVersion == nil {
		return false
	}
	version := f.serverVersion(database)
	return version != 0 && version < 18
}

// limit gives ctx the login's deadline.
func (l *login) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if l.deadline.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, l.deadline)
}

func (l *login) open(ctx context.Context) ([]pipeline.Setting, error) {
	limited, stop := l.limit(ctx)
	defer stop()
	status, err := l.front.gate.Open(limited, &l.Session)
	if err != nil {
		return nil, explain(ctx, limited, err)
	}
	l.opened = true
	return status, nil
}

// explain makes sure that an error of the back stage has words for the client.
func explain(ctx, limited context.Context, err error) error {
	var refusal *wire.Error
	switch {
	case errors.As(err, &refusal):
		return err
	case ctx.Err() != nil:
		refusal = errClosing
	case limited.Err() != nil:
		refusal = errTimeout
	default:
		refusal = wire.Errorf("08006", "pgtandem could not open the session").WithHint("Its log has the cause.")
	}
	return fmt.Errorf("%w: %w", refusal, err)
}

func (l *login) greet(status []pipeline.Setting) error {
	for _, s := range status {
		m := pgproto3.ParameterStatus{Name: s.Name, Value: s.Value}
		l.out, _ = m.Encode(l.out) // not by wire.Append, where each would escape to the heap
	}
	l.out = wire.Append(l.out, &pgproto3.BackendKeyData{ProcessID: l.ProcessID, SecretKey: l.key[:l.keySize]})
	l.out = append(l.out, l.Notices...)
	l.out = wire.Append(l.out, &pgproto3.ReadyForQuery{TxStatus: 'I'})
	return l.flush()
}

func (l *login) flush() error {
	_, err := l.Conn.Write(l.out)
	l.out = l.out[:0]
	return err
}

// takeBuffered returns what has been read from the connection and not used.
func (l *login) takeBuffered() []byte {
	unread := make([]byte, l.in.Buffered())
	_, _ = io.ReadFull(l.in, unread) // served from the buffer
	return unread
}

// An oldProtocolError goes to a client that cannot read an ErrorResponse's fields.
type oldProtocolError struct{ error }

func (e oldProtocolError) Unwrap() error { return e.error }

// fail tells the client and the log why the login ends.
func (l *login) fail(ctx context.Context, err error) {
	refusal := l.interrupted.Load()
	switch {
	case refusal != nil:
		err = refusal
	case errors.As(err, &refusal):
	case l.started && errors.Is(err, os.ErrDeadlineExceeded):
		refusal, err = errTimeout, errTimeout
	default:
		l.lose(ctx, err)
		return
	}
	// A health check should fail where any client would.
	refusesAnyone := refusal.Code == errTooManyClients.Code || refusal == errClosing || refusal == errTimeout
	if l.maybeCheck && !refusesAnyone && l.passCheck() {
		l.report(ctx, slog.LevelDebug, "health check passed")
		return
	}
	level := slog.LevelWarn
	if refusal == errClosing || refusal == errNoDescriptors { // the latter is logged at a limited rate
		level = slog.LevelDebug
	}
	if refusal != errClosing || l.started && !l.maybeCheck { // a shutdown may catch a health check
		l.front.stats.failure(refusal.Code).Inc()
	}
	l.report(ctx, level, "login refused", slog.String("error", err.Error()))
	if errors.As(err, new(oldProtocolError)) {
		l.out = fmt.Appendf(l.out, "EFATAL:  %s\n\x00", refusal.Message)
	} else {
		l.out = refusal.AppendFatal(l.out)
	}
	_ = l.flush() // the client may be gone
}

// lose records a connection that ended with nothing to tell it. Health checks
// do that, and so does libpq before it prompts for a password.
func (l *login) lose(ctx context.Context, err error) {
	level := slog.LevelDebug
	if errors.Is(err, errHandshake) && !hasLeft(err) {
		level = slog.LevelWarn
		l.front.stats.refused.Inc()
	} else if l.started && !l.maybeCheck {
		l.front.stats.abandoned.Inc()
	}
	l.report(ctx, level, "connection ended before login", slog.String("error", err.Error()))
}

func hasLeft(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func (l *login) report(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	attrs = append(attrs, slog.String("client", l.Addr.String()))
	if l.User != "" {
		attrs = append(attrs, slog.String("user", l.User), slog.String("database", l.Database))
	}
	l.front.log.LogAttrs(ctx, level, message, attrs...)
}
