package checked

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// TestOnARealServer damages the table under a load that talks to PostgreSQL itself.
func TestOnARealServer(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })
	node := cluster.Nodes[0]
	dsn := node.DSN(sandbox.Superuser, sandbox.Database)

	trigger := func(body string) string {
		return `create or replace function damage() returns trigger language plpgsql as $$ begin ` + body + `; return new; end $$;
			create trigger damage before insert on checked_writes for each row execute function damage()`
	}
	for _, test := range []struct{ name, during, after, want string }{
		{name: "sound"},
		{name: "lost", after: "delete from checked_writes", want: "was acknowledged and is lost"},
		{name: "doubled", after: "insert into checked_writes table checked_writes", want: "was doubled"},
		{name: "torn", after: "delete from checked_writes where part = 1", want: "is present in part"},
		{name: "invented", after: "insert into checked_writes select run, id + 1000000, 0 from checked_writes", want: "was never sent"},
		{name: "stale", during: trigger("new.run = 0"), want: "stale or wrong read"},
		{name: "another question", during: trigger("new.id = -1"), want: "wrong answer"},
		{name: "another client", during: trigger("set checked.client = 'stranger'"), want: "wrong answer"},
	} {
		t.Run(test.name, func(t *testing.T) {
			testkit.Must(t, node.Exec(ctx, sandbox.Database, "drop table if exists checked_writes"))
			testkit.Must(t, Prepare(ctx, dsn))
			load, err := Start(ctx, Options{DSNs: []string{dsn}, Clients: 2, Plain: 1, Seed: 1})
			testkit.Must(t, err)
			defer load.Stop()
			testkit.Must(t, load.Await(ctx, 50, 50))
			if test.during != "" {
				testkit.Must(t, node.Exec(ctx, sandbox.Database, test.during))
				if !load.poll(ctx, func() bool { return load.violations.count > 0 }) {
					t.Fatal("the clients noticed nothing")
				}
			}
			stats := load.Stop()
			testkit.Must(t, node.Exec(ctx, sandbox.Database, test.after))
			switch err := load.Verify(ctx, dsn); {
			case test.want == "" && (err != nil || stats.Errors() > 0):
				t.Errorf("got %v after %v", err, stats)
			case test.want != "" && (err == nil || !strings.Contains(err.Error(), test.want)):
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}

	t.Run("failing clients are named", func(t *testing.T) {
		testkit.Must(t, node.Exec(ctx, sandbox.Database, "drop table checked_writes"))
		testkit.Must(t, Prepare(ctx, dsn))
		load, err := Start(ctx, Options{DSNs: []string{dsn}, Clients: 2, Seed: 1})
		testkit.Must(t, err)
		defer load.Stop()
		testkit.Must(t, load.AwaitEach(ctx))
		testkit.Must(t, node.Exec(ctx, sandbox.Database, "drop table checked_writes"))
		if !load.poll(ctx, func() bool { return load.total.Errors() > 100 }) {
			t.Fatal("the clients noticed nothing")
		}
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		if err := load.AwaitEach(brief); err == nil || !strings.Contains(err.Error(), "[0 1]") {
			t.Errorf("got %v, want both clients", err)
		}
		testkit.Must(t, load.Err()) // the helpers have rolled back
	})

	t.Run("a cut relay delays", func(t *testing.T) {
		relay, err := NewRelay(node.Address())
		testkit.Must(t, err)
		defer relay.Close()
		conn, err := pgconn.Connect(ctx, strings.Replace(dsn, node.Address(), relay.Address(), 1))
		testkit.Must(t, err)
		defer conn.Close(ctx)
		relay.Cut()
		answered := make(chan error, 1)
		go func() { answered <- conn.Ping(ctx) }()
		select {
		case err := <-answered:
			t.Fatalf("got an answer through the cut: %v", err)
		case <-time.After(50 * time.Millisecond):
		}
		relay.Heal()
		testkit.Must(t, <-answered)
	})
}

func TestWhatAnErrorPromises(t *testing.T) {
	for _, test := range []struct {
		err       error
		mayBeKept bool
	}{
		{&pgconn.PgError{Severity: "ERROR", Code: "40001"}, false},
		{&pgconn.PgError{Severity: "ERROR", Code: "08007"}, true},
		{&pgconn.PgError{Severity: "FATAL", Code: "57P01"}, true},
		{errors.New("connection reset"), true},
	} {
		w := write{outcome: outcomeOf(test.err)}
		if problem := w.judge(parts{1, 0}); (problem == "") != test.mayBeKept {
			t.Errorf("%v, and the row is there: got %q", test.err, problem)
		}
		if problem := w.judge(parts{}); problem != "" {
			t.Errorf("%v, and the row is absent: got %q", test.err, problem)
		}
	}
}
