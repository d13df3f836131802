package checked

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// One connection sends notifications that are numbered from 1, and each listener must get just those.

const notifyPause = 20 * time.Millisecond

func (l *Load) channel() string { return fmt.Sprint("checked_", l.run) }

// notify ends at its first error, which counts as a write's.
func (l *Load) notify(ctx context.Context, stop <-chan struct{}) {
	conn, err := open(ctx, l.configs[0])
	if err == nil {
		defer conn.close(ctx)
	}
	for n := 1; err == nil && sleep(stop, notifyPause); n++ {
		if err = conn.Exec(ctx, fmt.Sprintf("notify %s, '%d'", l.channel(), n)).Close(); err == nil {
			l.mu.Lock()
			l.notified = n
			l.mu.Unlock()
		}
	}
	if err != nil && ctx.Err() == nil {
		l.count(func(s *Stats) { s.add(true, 0, err) })
	}
}

func (c *client) hear(_ *pgconn.PgConn, n *pgconn.Notification) {
	number, _ := strconv.Atoi(n.Payload) // 0 is wrong in any case
	c.load.mu.Lock()
	last := c.heard
	c.heard = number
	c.load.mu.Unlock()
	if number != last+1 {
		c.violate("notification %q came after %d", n.Payload, last)
	}
}

// AwaitNotifications returns how many have been sent so far, once every listener has them.
func (l *Load) AwaitNotifications(ctx context.Context) (int, error) {
	l.mu.Lock()
	sent := l.notified
	l.mu.Unlock()
	behind := func(c *client) bool { return c.heard < sent }
	if !l.poll(ctx, func() bool { return !slices.ContainsFunc(l.clients[:l.options.Listeners], behind) }) {
		return sent, fmt.Errorf("checked: some listeners lack some of %d notifications: %w", sent, ctx.Err())
	}
	return sent, nil
}
