package relay_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"testing"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
	"pgtandem/router"
	"pgtandem/router/relay"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open admits a client, and returns it with a function that runs a query and
// gives the first value or SQLSTATE of its answer.
func open(t *testing.T, r *router.Router, intake pipeline.Intake) (*relay.Client, func(sql string) string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	far, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	near, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { far.Close(); near.Close() })
	s := &pipeline.Session{User: sandbox.Superuser, Database: "postgres", Addr: far.LocalAddr()}
	s.Conn, err = pipeline.NewConn(near)
	must(t, err)
	_, err = r.Open(t.Context(), s)
	must(t, err)
	answers := pgproto3.NewFrontend(far, far)
	return s.Handler.(*relay.Client), func(sql string) (answer string) {
		if s.Handler.Receive(wire.Append(nil, &pgproto3.Query{String: sql})).Begins {
			intake <- pipeline.Turn{Session: s}
		}
		for {
			m, err := answers.Receive()
			must(t, err)
			switch m := m.(type) {
			case *pgproto3.DataRow:
				answer = string(m.Values[0])
			case *pgproto3.ErrorResponse:
				return m.Code
			case *pgproto3.ReadyForQuery:
				return answer
			}
		}
	}
}

func TestAPanicCostsOneClientAndItsServer(t *testing.T) {
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	must(t, err)
	defer cluster.Close()
	config, err := conf.Parse("test.hcl", fmt.Appendf(nil, `
		cluster "main" {
		  node "a" { address = %q }
		  monitor { user = "postgres" }
		}
		database "*" {
		  cluster   = "main"
		  pool_size = 1
		}`, cluster.Nodes[0].Address()))
	must(t, err)
	intake, set := make(pipeline.Intake, 2), metrics.NewSet()
	r := router.New(router.Options{Config: config, Intake: intake, Logger: slog.New(slog.DiscardHandler), Metrics: set})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { r.Run(ctx) })

	victim, asVictim := open(t, r, intake)
	_, asOther := open(t, r, intake)
	asVictim("BEGIN; CREATE TABLE t ()")
	victim.Break()
	if got := asVictim("COMMIT"); got != "XX000" {
		t.Errorf("the victim got %q", got)
	}
	if got := asOther("SELECT 'served'"); got != "served" {
		t.Errorf("the other client got %q", got)
	}
	if got := set.GetOrCreateCounter("pgtandem_client_panics_total").Get(); got != 1 {
		t.Errorf("%d panics were counted", got)
	}
}
