package topology

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgtandem/conf"
)

// resolving, unless nil, stands in for the name server.
var resolving atomic.Pointer[func() ([]netip.Addr, error)]

func resolve(context.Context, string, string) ([]netip.Addr, error) {
	if answer := resolving.Swap(nil); answer != nil {
		return (*answer)()
	}
	return []netip.Addr{netip.MustParseAddr("::ffff:127.0.0.1"), netip.IPv6Loopback()}, nil
}

func TestANameThatMovesDropsItsNode(t *testing.T) {
	r := healthy(t, servers, func(c *conf.Cluster) {
		c.Monitor.Interval, c.Nodes[1].Address = 20*time.Millisecond, fmt.Sprint("localhost:", servers.Nodes[1].Port)
	})
	answerOnce := func(addrs []netip.Addr, err error) {
		resolving.Store(new(func() ([]netip.Addr, error) { return addrs, err }))
		r.until("the name is looked up", func(*View) bool { return resolving.Load() == nil })
	}
	answerOnce(nil, errors.New("no name server"))
	if n := r.recheck(1); n.Role != Replica || strings.Contains(r.logged.String(), "changed role") {
		t.Fatalf("a failed look-up dropped the node:\n%s", r.logged.String())
	}
	answerOnce([]netip.Addr{netip.MustParseAddr("127.0.0.2")}, nil)
	r.until("the node is dropped", func(*View) bool { return strings.Contains(r.logged.String(), errMoved.Error()) })
	r.until("it is back", func(v *View) bool { return v.Nodes[1].Readable })
}
