package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// startOldServer pretends to be a fork of PostgreSQL 11 whose own version is higher.
// It answers only the question for its version, and notes every other message.
func startOldServer(t *testing.T) (address string, unexpected *testkit.Log) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	unexpected = new(testkit.Log)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { serveAsOldServer(conn, unexpected) })
		}
	})
	return listener.Addr().String(), unexpected
}

func serveAsOldServer(conn net.Conn, unexpected *testkit.Log) {
	defer conn.Close()
	b := pgproto3.NewBackend(conn, conn)
	if _, err := b.ReceiveStartupMessage(); err != nil {
		return
	}
	b.Send(&pgproto3.AuthenticationOk{})
	b.Send(&pgproto3.ParameterStatus{Name: "server_version", Value: "22.1 (a fork)"})
	for {
		b.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		_ = b.Flush() // Receive fails too
		m, err := b.Receive()
		if _, left := m.(*pgproto3.Terminate); left || err != nil {
			return
		}
		if q, ok := m.(*pgproto3.Query); !ok || !strings.HasSuffix(q.String, "SHOW server_version_num") {
			fmt.Fprintf(unexpected, "%+v\n", m)
			return
		}
		b.Send(&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{{Name: []byte("server_version_num")}}})
		b.Send(&pgproto3.DataRow{Values: [][]byte{[]byte("110022")}})
		b.Send(&pgproto3.CommandComplete{CommandTag: []byte("SHOW")})
	}
}

func TestAnOldServerGetsOneMessage(t *testing.T) {
	const message = "the server is too old: pgtandem needs PostgreSQL 12 or later"
	address, unexpected := startOldServer(t)
	config := writeFile(t, fmt.Sprintf(`
		front {
		  listen        = "127.0.0.1:0"
		  queue_timeout = "0"
		}
		admin { users = ["app"] }
		cluster "main" {
		  node "a" { address = %q }
		  tls { mode = "disable" }
		  monitor {
		    user     = "postgres"
		    interval = "10ms"
		    timeout  = "30s"
		  }
		}
		database "app" { cluster = "main" }
		database "looked_up" {
		  cluster   = "main"
		  auth_user = "app"
		}
		user "app" { password = "hunter2" }`, address))

	var report strings.Builder
	code := dispatch(t.Context(), []string{"check", "-connect", "-config", config}, &report, &report)
	if text := report.String(); code != 1 || strings.Count(text, "FIX") != 1 || !strings.Contains(text, message+"; upgrade it from 11") {
		t.Errorf("check -connect: exit %d\n%s", code, text)
	}

	p := spawn(t, os.Args[0], "run", "-config", config)
	front := p.await(`listening for clients" address=(\S+)`)[1]
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	connect := func(user, database string) (*pgconn.PgConn, error) {
		return pgconn.Connect(ctx, fmt.Sprintf("postgres://%s:hunter2@%s/%s?sslmode=disable", user, front, database))
	}
	for user, database := range map[string]string{"app": "app", "stranger": "looked_up"} {
		_, err := connect(user, database)
		testkit.WantError(t, err, message+" (SQLSTATE 0A000)")
	}
	console, err := connect("app", "pgtandem")
	testkit.Must(t, err)
	nodes, err := console.Exec(ctx, "SHOW NODES").ReadAll()
	testkit.Must(t, err)
	if row := fmt.Sprintf("%s", nodes[0].Rows); !strings.Contains(row, message) {
		t.Errorf("SHOW NODES: %s", row)
	}
	testkit.Must(t, console.Close(ctx))

	p.stop(syscall.SIGINT, "msg=stopped")
	log := strings.Join(p.seen, "\n")
	if strings.Count(log, `problem="`+message+`"`) != 1 {
		t.Errorf("the log should name the node's problem once:\n%s", log)
	}
	testkit.WantEqual(t, "other messages to the server", unexpected.String(), "")
}
