package console

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

const (
	maxMessage = 64 << 10
	// maxUnanswered bounds what a client may send ahead. The console never stops
	// reading, or it would not notice that the client of a waiting PAUSE has left.
	maxUnanswered = 1 << 20
)

var (
	errLongMessage = wire.Errorf("54000", "the console takes messages of at most %d kB", maxMessage>>10)
	errFarAhead    = wire.Errorf("54000", "the console holds at most %d kB of unanswered input", maxUnanswered>>10)
	errInternal    = wire.Errorf("XX000", "internal error in the console").WithHint("pgtandem's log has the cause.")
)

// A session is one client's pipeline.Handler. Its own goroutine answers, since
// commands may wait.
type session struct {
	console *Console
	client  *pipeline.Session
	end     context.CancelCauseFunc // a *wire.Error as the cause is told to the client
	arrived chan struct{}
	done    chan struct{}

	mu        sync.Mutex
	input     []byte
	interrupt context.CancelFunc // of the latest message
}

func startSession(c *Console, client *pipeline.Session) *session {
	ctx, end := context.WithCancelCause(context.Background())
	s := &session{
		console: c, client: client, end: end, interrupt: func() {},
		arrived: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go s.run(ctx)
	return s
}

func (s *session) run(ctx context.Context) {
	conn := s.client.Conn
	defer close(s.done)
	defer func() {
		if cause := recover(); cause != nil {
			s.console.log.Error("panic in the console", "panic", cause, "stack", string(debug.Stack()))
			s.end(errInternal)
		}
		if reason, ok := errors.AsType[*wire.Error](context.Cause(ctx)); ok {
			_, _ = conn.Write(reason.AppendFatal(nil)) // the client may be gone
		}
		conn.Hangup()
	}()
	d := newDialogue(s.console, s.client.User, s.client.Addr.String())
	defer d.passShutdown()
	for ctx.Err() == nil {
		running, interrupt := context.WithCancel(ctx)
		message, fatal := s.take(interrupt)
		switch {
		case fatal != nil:
		case message == nil:
			select {
			case <-s.arrived:
			case <-ctx.Done():
			}
		case message[0] == wire.Terminate:
			s.end(nil)
		default:
			fatal = d.answer(running, message)
			if ctx.Err() == nil {
				_, _ = conn.Write(d.out) // the reader finds out about a failure
			}
			d.out = nil
			conn.Drain()
			if message[0] == wire.Query || message[0] == wire.Sync {
				d.passShutdown()
			}
		}
		interrupt()
		if fatal != nil {
			s.end(fatal)
		}
	}
}

// take returns the next whole message, or nil. Cancel calls interrupt from now on.
func (s *session) take(interrupt context.CancelFunc) (message []byte, fatal *wire.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.input) < wire.HeaderSize {
		return nil, nil
	}
	size := wire.Size(s.input)
	switch err := wire.CheckHeader(s.input[0], size); {
	case err != nil:
		return nil, err
	case size > maxMessage:
		return nil, errLongMessage
	case size > len(s.input):
		return nil, nil
	}
	message, s.input, s.interrupt = s.input[:size], s.input[size:], interrupt
	return message, nil
}

func (s *session) Receive(p []byte) pipeline.Flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.input)+len(p) > maxUnanswered {
		s.Terminate(errFarAhead)
		return pipeline.Flow{}
	}
	s.input = append(s.input, p...)
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	return pipeline.Flow{}
}

// AwaitRoom and Route are never called, since Receive asks for neither.
func (s *session) AwaitRoom() {}
func (s *session) Route()     {}

func (s *session) Cancel(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupt()
}

// Dismiss does not wait for a command, since PAUSE may never end.
func (s *session) Dismiss(reason *wire.Error) { s.Terminate(reason) }

func (s *session) Terminate(reason *wire.Error) {
	s.end(reason)
	s.client.Conn.Hangup()
}

func (s *session) Gone() {
	s.end(nil)
	s.client.Conn.Hangup()
	<-s.done
	s.console.forget(s)
}
