package link_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
	"pgtandem/pipeline/secret"
	"pgtandem/pipeline/wire"
	"pgtandem/router/link"
)

var (
	cluster *sandbox.Cluster
	node    *sandbox.Node
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	ctx := context.Background()
	cluster, err = sandbox.Start(ctx, sandbox.Options{TLS: true, HBA: []string{
		"host all by_md5 all md5", "host all by_text all password",
		"hostssl all tls_only all trust", "host all tls_only all reject",
		"hostnossl all plain_only all trust", "host all plain_only all reject",
		"host all prepared,unprepared all scram-sha-256",
	}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	node = cluster.Nodes[0]
	err = node.Exec(ctx, "postgres", `
		CREATE USER by_text PASSWORD 'text'; CREATE USER tls_only; CREATE USER plain_only;
		CREATE USER prepared PASSWORD 'Ⅸ'; CREATE USER unprepared PASSWORD 'Ⅸ🐘';
		SET password_encryption = md5; CREATE USER by_md5 PASSWORD 'five'`)
	if err == nil {
		m.Run()
	}
	return err
}

func code(err error) string {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e.Code
	}
	return fmt.Sprint("no SQLSTATE in: ", err)
}

func target(user string, password conf.Secret, mode conf.SSLMode) link.Target {
	return link.Target{
		Address: node.Address(), User: user, Database: "postgres",
		Credential: pipeline.Credential{Password: password}, TLS: conf.ServerTLS{Mode: mode, Config: new(tls.Config)},
	}
}

func dial(t *testing.T, to link.Target) *link.Link {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), testkit.Patience)
	defer stop() // the link must outlive it
	l, err := link.Dial(ctx, to)
	testkit.Must(t, err)
	t.Cleanup(l.Close)
	return l
}

func value(t *testing.T, l *link.Link, sql string) string {
	t.Helper()
	rows, err := l.Query(t.Context(), sql)
	testkit.Must(t, err)
	return rows[0][0]
}

func stored(t *testing.T, user string) conf.Secret {
	t.Helper()
	rows, err := node.Query(t.Context(), "postgres", "SELECT rolpassword FROM pg_authid WHERE rolname = '"+user+"'")
	testkit.Must(t, err)
	return conf.Secret(rows[0][0])
}

func awaitBackend(t *testing.T, pid uint32, condition, want string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		rows, err := node.Query(t.Context(), "postgres", fmt.Sprintf("SELECT count(*) FROM pg_stat_activity WHERE pid = %d AND %s", pid, condition))
		testkit.Must(t, err)
		return testkit.Equal("backends where "+condition, rows[0][0], want)
	})
}

func TestLogin(t *testing.T) {
	verifier := stored(t, "app")
	v, _ := secret.ParseVerifier(verifier)
	_, key, err := secret.Derive(sandbox.AppPassword, v.Salt, v.Iterations)
	testkit.Must(t, err)
	for _, c := range []struct {
		name, user    string
		password, key conf.Secret
		failure       string
	}{
		{name: "trust", user: "postgres"},
		{name: "cleartext", user: "by_text", password: "text"},
		{name: "md5", user: "by_md5", password: "five"},
		{name: "md5 verifier", user: "by_md5", password: stored(t, "by_md5")},
		{name: "scram", user: "app", password: sandbox.AppPassword},
		{name: "scram after SASLprep", user: "prepared", password: "Ⅸ"},
		{name: "scram where SASLprep fails", user: "unprepared", password: "Ⅸ🐘"},
		{name: "client key", user: "app", password: verifier, key: conf.Secret(key)},
		{name: "no client key", user: "app", password: verifier, failure: "only for a client that used SCRAM"},
		{name: "other salt", user: "app", password: stored(t, "other"), key: conf.Secret(key), failure: "another salt"},
		{name: "no password", user: "app", failure: "none is configured"},
		{name: "md5 verifier for scram", user: "app", password: stored(t, "by_md5"), failure: "only an md5 verifier"},
		{name: "scram verifier for md5", user: "by_md5", password: verifier, failure: "only a SCRAM verifier"},
		{name: "verifier for cleartext", user: "by_text", password: verifier, failure: "the plain password"},
	} {
		for _, mode := range []conf.SSLMode{conf.SSLDisable, conf.SSLRequire} {
			t.Run(c.name+"/"+string(mode), func(t *testing.T) {
				to := target(c.user, c.password, mode)
				to.Credential.ClientKey = c.key
				if c.failure == "" {
					if got := value(t, dial(t, to), "SELECT current_user"); got != c.user {
						t.Errorf("logged in as %q", got)
					}
				} else if _, err := link.Dial(t.Context(), to); !errors.Is(err, link.ErrCredential) || !strings.Contains(err.Error(), c.failure) {
					t.Errorf("got %v, want %q", err, c.failure)
				}
			})
		}
	}
}

func TestRefusalsCarryTheServersError(t *testing.T) {
	noDatabase, badSetting := target("postgres", "", conf.SSLPrefer), target("postgres", "", conf.SSLAllow)
	noDatabase.Database = "missing"
	badSetting.Settings = []pipeline.Setting{{Name: "work_mem", Value: "much"}}
	for want, to := range map[string]link.Target{"28P01": target("app", "wrong", conf.SSLPrefer), "3D000": noDatabase, "22023": badSetting} {
		if _, err := link.Dial(t.Context(), to); code(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSSLModes(t *testing.T) {
	pem, err := os.ReadFile(cluster.CAFile)
	testkit.Must(t, err)
	ours, foreign := x509.NewCertPool(), x509.NewCertPool()
	ours.AppendCertsFromPEM(pem)
	for _, c := range []struct {
		mode       conf.SSLMode
		user, host string
		roots      *x509.CertPool
		want       string // pg_stat_ssl.ssl, or part of the error
	}{
		{conf.SSLDisable, "postgres", "", nil, "f"},
		{conf.SSLDisable, "tls_only", "", nil, "28000"},
		{conf.SSLAllow, "postgres", "", nil, "f"},
		{conf.SSLAllow, "tls_only", "", nil, "t"},
		{conf.SSLPrefer, "postgres", "", nil, "t"},
		{conf.SSLPrefer, "plain_only", "", nil, "f"},
		{conf.SSLPrefer, "postgres", "", foreign, "f"},
		{conf.SSLRequire, "plain_only", "", nil, "28000"},
		{conf.SSLRequire, "postgres", "", foreign, "unknown authority"},
		{conf.SSLVerifyCA, "postgres", "elsewhere", ours, "t"},
		{conf.SSLVerifyCA, "postgres", "", foreign, "unknown authority"},
		{conf.SSLVerifyFull, "postgres", "", ours, "t"},
		{conf.SSLVerifyFull, "postgres", "elsewhere", ours, "not elsewhere"},
	} {
		t.Run(string(c.mode)+"/"+c.user, func(t *testing.T) {
			to := target(c.user, "", c.mode)
			to.TLS.Config.RootCAs, to.TLS.Config.ServerName = c.roots, c.host
			if len(c.want) == 1 {
				if got := value(t, dial(t, to), "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"); got != c.want {
					t.Errorf("ssl is %s", got)
				}
			} else if _, err := link.Dial(t.Context(), to); !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestSettingsAndQuery(t *testing.T) {
	to := target("postgres", "", conf.SSLDisable)
	to.Settings = []pipeline.Setting{{Name: "application_name", Value: "first"}, {Name: "application_name", Value: "last"}}
	l := dial(t, to)
	if !slices.Contains(l.Params, to.Settings[1]) {
		t.Errorf("parameters: %v", l.Params)
	}
	for sql, want := range map[string]string{"SELECT 1; SELECT 1/0": "22012", "CREATE TEMP TABLE t(); COPY t FROM STDIN": "57014"} {
		if _, err := l.Query(t.Context(), sql); code(err) != want {
			t.Errorf("%s: got %v, want %s", sql, err, want)
		}
	}
	rows, err := l.Query(t.Context(), "SELECT pg_backend_pid(), NULL; SET application_name = next; VALUES (1), (2)")
	testkit.Must(t, err)
	if want := [][]string{{fmt.Sprint(l.ProcessID), ""}, {"1"}, {"2"}}; !reflect.DeepEqual(rows, want) {
		t.Errorf("got %q, want %q", rows, want)
	}
	if !slices.Contains(l.Params, pipeline.Setting{Name: "application_name", Value: "next"}) {
		t.Errorf("parameters: %v", l.Params)
	}
	l.Close()
	awaitBackend(t, l.ProcessID, "true", "0")
}

func eachTransport(t *testing.T, test func(*testing.T, *link.Link)) {
	local := target("postgres", "", conf.SSLVerifyFull) // which a Unix socket ignores
	local.Address = fmt.Sprintf("%s/.s.PGSQL.%d", cluster.Dir, node.Port)
	for name, to := range map[string]link.Target{"tcp": target("postgres", "", conf.SSLDisable), "tls": target("postgres", "", conf.SSLRequire), "unix": local} {
		t.Run(name, func(t *testing.T) { test(t, dial(t, to)) })
	}
}

func TestCancel(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link.Link) {
		result := make(chan error, 1)
		go func() {
			_, err := l.Query(t.Context(), "SELECT pg_sleep(600)")
			result <- err
		}()
		awaitBackend(t, l.ProcessID, "wait_event = 'PgSleep'", "1")
		testkit.Must(t, l.Cancel(t.Context()))
		if err := <-result; code(err) != "57014" {
			t.Errorf("got %v", err)
		}
	})
}

func TestPgConnHonoursDeadlines(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link.Link) {
		conn, err := l.PgConn()
		testkit.Must(t, err)
		result := conn.ExecParams(t.Context(), "SELECT $1::int + 1", [][]byte{[]byte("41")}, nil, nil, nil).Read()
		testkit.Must(t, result.Err)
		if got := string(result.Rows[0][0]); got != "42" || conn.ParameterStatus("server_version") == "" {
			t.Errorf("got %s from version %q", got, conn.ParameterStatus("server_version"))
		}
		ctx, stop := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer stop()
		if _, err := conn.Exec(ctx, "SELECT pg_sleep(60)").ReadAll(); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		testkit.Must(t, conn.Close(t.Context()))
		<-conn.CleanupDone()
	})
}

// impostor plays a server that does what PostgreSQL will not.
func impostor(t *testing.T, mode conf.SSLMode, play func(net.Conn, *pgproto3.Backend)) link.Target {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	done := make(chan struct{})
	t.Cleanup(func() {
		l.Close()
		<-done
	})
	go func() {
		defer close(done)
		if c, err := l.Accept(); err == nil {
			defer c.Close()
			b := pgproto3.NewBackend(c, c)
			_, _ = b.ReceiveStartupMessage()
			play(c, b)
			_, _ = io.Copy(io.Discard, c)
		}
	}()
	to := target("app", "password", mode)
	to.Address = l.Addr().String()
	return to
}

func TestSilentServerEndsWithTheContext(t *testing.T) {
	for _, mode := range []conf.SSLMode{conf.SSLDisable, conf.SSLPrefer} {
		ctx, stop := context.WithCancel(t.Context())
		if _, err := link.Dial(ctx, impostor(t, mode, func(net.Conn, *pgproto3.Backend) { stop() })); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", mode, err)
		}
	}
}

func TestUntrustworthyServers(t *testing.T) {
	say := func(text string) func(net.Conn, *pgproto3.Backend) {
		return func(c net.Conn, _ *pgproto3.Backend) { _, _ = io.WriteString(c, text) }
	}
	endSCRAM := func(last pgproto3.BackendMessage) func(net.Conn, *pgproto3.Backend) {
		return func(c net.Conn, b *pgproto3.Backend) {
			_ = b.SetAuthType(pgproto3.AuthTypeSASL)
			_, _ = c.Write(wire.Append(nil, &pgproto3.AuthenticationSASL{AuthMechanisms: []string{secret.SCRAM}}))
			m, _ := b.Receive()
			if first, ok := m.(*pgproto3.SASLInitialResponse); ok {
				_, nonce, _ := strings.Cut(string(first.Data), ",r=")
				b.Send(&pgproto3.AuthenticationSASLContinue{Data: []byte("r=" + nonce + "x,s=c2FsdA==,i=1")})
				b.Send(last)
				_ = b.Flush()
			}
		}
	}
	for want, to := range map[string]link.Target{
		"does not offer TLS": impostor(t, conf.SSLRequire, say("N")),
		"where the limit is": impostor(t, conf.SSLDisable, say("HTTP/1.1 400 Bad Request\r\n")),
		"signature is wrong": impostor(t, conf.SSLDisable, endSCRAM(&pgproto3.AuthenticationSASLFinal{Data: []byte("v=AAAA")})),
		"broke off":          impostor(t, conf.SSLDisable, endSCRAM(&pgproto3.AuthenticationOk{})),
	} {
		if _, err := link.Dial(t.Context(), to); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
