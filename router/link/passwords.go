package link

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// commandPause is the least time between two runs of one invocation.
const commandPause = time.Second

// Passwords runs password commands, and keeps what they print. It is safe for concurrent use.
// A command outlasts the login that started it, so one that is slower than a login's time limit serves the next login.
type Passwords struct {
	tasks *pipeline.Tasks

	mu      sync.Mutex
	entries map[invocation]*printed
}

// printed is the state of one invocation. Its times are readings of pipeline.Now.
type printed struct {
	password conf.Secret   // from the last run that succeeded
	began    time.Duration // when that run did
	refused  bool          // a server has refused password since then
	ended    time.Duration // when the last run did
	err      error         // of the last run
	running  chan struct{} // closed at the end of the run that is under way; nil without one
}

// NewPasswords returns an empty cache. Close must follow.
func NewPasswords() *Passwords {
	return &Passwords{tasks: pipeline.NewTasks(), entries: map[invocation]*printed{}}
}

// Close kills the commands that are running, and waits for them.
func (p *Passwords) Close() { p.tasks.Stop() }

// Dial is the function Dial, for a credential that may have a command. The command's output is
// used for at most lifetime. After a refusal, Dial tries once more if the command prints something new.
func (p *Passwords) Dial(ctx context.Context, t Target, lifetime time.Duration) (*Link, error) {
	if t.Credential.Command == "" {
		return Dial(ctx, t)
	}
	i := invocation{t.Credential.Command, t.Address, t.User}
	var used conf.Secret
	// Waiting until the server asks keeps a failing command from looking like a server that is down, and the reverse.
	t.askPassword = func() (_ conf.Secret, err error) {
		used, err = p.get(ctx, i, lifetime)
		return used, err
	}
	l, err := Dial(ctx, t)
	if e, ok := errors.AsType[*wire.Error](err); !ok || !strings.HasPrefix(e.Code, "28") || used == "" {
		return l, err
	}
	p.markRefused(i, used)
	if next, _ := p.get(ctx, i, lifetime); next == "" || next == used {
		return nil, err
	}
	return Dial(ctx, t)
}

func (p *Passwords) markRefused(i invocation, password conf.Secret) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.entries[i]; e != nil && e.password == password {
		e.refused = true
	}
}

// get starts a renewal once half of the lifetime is over. It waits for that only if the password has expired or was refused.
func (p *Passwords) get(ctx context.Context, i invocation, lifetime time.Duration) (conf.Secret, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, e := pipeline.Now(), p.entries[i]
	if e == nil {
		maps.DeleteFunc(p.entries, func(_ invocation, old *printed) bool { return old.running == nil && now-old.ended > lifetime })
		e = new(printed)
		p.entries[i] = e
	}
	usable := e.password != "" && !e.refused && now-e.began < lifetime
	if (!usable || now-e.began > lifetime/2) && e.running == nil && (e.ended == 0 || now-e.ended >= min(commandPause, lifetime/2)) {
		p.startLocked(i, e)
	}
	if usable {
		return e.password, nil
	}
	if running := e.running; running != nil {
		p.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
		case <-p.tasks.Context().Done():
		}
		p.mu.Lock()
		if e.running == running {
			return "", i.failure("has not finished in time")
		}
	}
	if e.err != nil {
		return "", e.err
	}
	return e.password, nil
}

func (p *Passwords) startLocked(i invocation, e *printed) {
	began := pipeline.Now()
	e.running = make(chan struct{})
	p.tasks.Go(func(ctx context.Context) {
		password, err := i.run(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		if err == nil {
			e.password, e.began, e.refused = password, began, false
		}
		close(e.running)
		e.running, e.ended, e.err = nil, pipeline.Now(), err
	})
}
