package frontpool

import (
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

func TestASilentClientHasNoGoroutineAndIsStillServed(t *testing.T) {
	r := start(t, conf.AuthTrust, conf.SSLAllow)
	plain, encrypted, leaving := r.connect("sslmode=disable"), r.connect("sslmode=require"), r.connect("")
	staying := r.raw(hello("plain", "app"))
	next[*pgproto3.ReadyForQuery](staying)
	testkit.Until(t, "all are parked", func() bool {
		var stacks strings.Builder
		testkit.Must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), "frontpool.(*client)") && !strings.Contains(stacks.String(), "frontpool.(*login)")
	})
	testkit.Must(t, ping(t, plain))
	testkit.Must(t, ping(t, encrypted))
	leaving.Conn().Close()
	r.awaitMetric("pgtandem_clients_connected 3")
	r.stop()
	staying.expectFatal("57P01")
}
