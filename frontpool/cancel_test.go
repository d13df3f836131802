package frontpool

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/pipeline/wire"
)

func cancelRequest(conn *pgconn.PgConn) []byte {
	return wire.Append(nil, &pgproto3.CancelRequest{ProcessID: conn.PID(), SecretKey: conn.SecretKey()})
}

// expectCancel sends r a cancel, whose connection must close when it has landed at owner.
func (r *rig) expectCancel(owner *rig, conn *pgconn.PgConn, header ...byte) {
	r.t.Helper()
	sent := time.Now()
	c := r.raw(header, cancelRequest(conn))
	landed := testkit.Await(r.t, owner.cancels)
	testkit.Must(r.t, c.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		r.t.Errorf("before the cancel had landed: %v", err)
	}
	close(landed)
	testkit.Must(r.t, c.SetReadDeadline(sent.Add(cancelTimeout))) // sooner than a frozen peer would allow
	if got := c.rest(); got != "" {
		r.t.Errorf("a cancel was answered with %q", got)
	}
}

func TestCancelIsForwardedToItsOwner(t *testing.T) {
	r, owner := start(t, conf.AuthSCRAM, conf.SSLRequire), start(t, conf.AuthSCRAM, conf.SSLRequire)
	short, long := owner.connect("sslmode=require"), owner.connect("sslmode=require max_protocol_version=3.2")
	testkit.Must(t, errors.Join(ping(t, short), ping(t, long)))
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer frozen.Close()
	for _, each := range []*rig{r, owner} {
		testkit.Must(t, each.reload(func(c *conf.Config) {
			c.Front.Peers = []string{frozen.Addr().String(), r.Addrs()[0].String(), owner.Addrs()[0].String()}
			behindBalancer(&c.Front)
		}))
	}
	r.expectCancel(owner, short, []byte(proxyV1)...)
	r.expectCancel(owner, long, []byte(proxyV2)...)
	r.awaitMetric(`pgtandem_cancel_requests_total{result="forwarded"} 2`)
	owner.awaitMetric(`pgtandem_cancel_requests_total{result="delivered"} 2`)

	// Nobody has this key, and each lists the other.
	testkit.Must(t, frozen.Close())
	testkit.Must(t, short.Close(t.Context()))
	owner.awaitMetric("pgtandem_clients_connected 1")
	r.raw([]byte(proxyV1), cancelRequest(short)).rest()
	r.awaitMetric(`pgtandem_cancel_requests_total{result="unknown_key"} 1`)
	r.awaitMetric("pgtandem_cancel_forward_errors_total 1")
	owner.awaitMetric(`pgtandem_cancel_requests_total{result="unknown_key"} 0`)
	if log := r.logged.String() + owner.logged.String(); log != "" {
		t.Error(log)
	}
}

func TestSiblingsCannotLogIn(t *testing.T) {
	conn, err := net.Dial("unix", start(t, conf.AuthTrust, "").fromSiblings.Addr().String())
	testkit.Must(t, err)
	defer conn.Close()
	c := &rawClient{Conn: conn, t: t}
	c.send(hello("plain", "app"))
	if got := c.rest(); got != "" {
		t.Errorf("got %q", got)
	}
}
