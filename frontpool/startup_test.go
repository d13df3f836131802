package frontpool

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

func refusalCode(err error) string {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e.Code
	}
	return testkit.SQLState(err)
}

func TestParseStartup(t *testing.T) {
	for params, want := range map[string]string{
		"user|u||":                                          "u u",
		"user|x|user|u|database|||":                         "u u",
		"b|2|options|-ca=1|user|u|a|||":                     "u u a=1 b=2 a=",
		"user|u|replication|Off||":                          "u u",
		"user|u|database|" + strings.Repeat("d", 70) + "||": "u " + strings.Repeat("d", 63),
		"user|u|replication|database||":                     "u udatabase",
		"user|u|replication|T||":                            "u utrue",
		"user|u|User|postgres||":                            "42704",
		"user|u|REPLICATION|1||":                            "42704",
		"user|u|options|-cDatabase=d||":                     "42704",
		"user|u|replication|o||":                            "22023",
		"|":                                                 "28000",
		"":                                                  "08P01",
		"user|u|":                                           "08P01",
		"user|u|a||":                                        "08P01",
		"user|u||x":                                         "08P01",
	} {
		s, err := parseStartup(pgproto3.ProtocolVersion30, strings.ReplaceAll(params, "|", "\x00"))
		got := s.user + " " + s.database + string(s.replication)
		for _, setting := range s.settings {
			got += " " + setting.Name + "=" + setting.Value
		}
		if err != nil {
			got = refusalCode(err)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", params, got, want)
		}
	}
}

// A server that is given the parsed settings must end up like one that is given the options.
func TestOptionsMeanWhatTheyMeanToPostgreSQL(t *testing.T) {
	t.Parallel()
	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	outcome := func(settings ...pipeline.Setting) string {
		config, err := pgconn.ParseConfig(cluster.Nodes[0].DSN(sandbox.Superuser, sandbox.Database))
		testkit.Must(t, err)
		for _, s := range settings {
			config.RuntimeParams[s.Name] = s.Value
		}
		conn, err := pgconn.ConnectConfig(t.Context(), config)
		if err != nil {
			return testkit.SQLState(err)
		}
		defer conn.Close(t.Context())
		results, err := conn.Exec(t.Context(), `SELECT concat_ws('|', current_setting('a.b_c', true),
			string_agg(name || '=' || setting, '|' ORDER BY name)) FROM pg_settings WHERE source = 'client'`).ReadAll()
		testkit.Must(t, err)
		return string(results[0].Rows[0][0])
	}
	for _, options := range []string{
		" ", "-c a.b_c=1", "-ca.b-c=1=2", "--a.b-c=", "\t-c  work_mem=8MB\n--work-mem=9MB ", `-c a.b_c=x\ y\\z\q`, `-c a.b_c=x\`,
		`-c a.b_c='x y'`, "-c a.b_c=é", "-e", "-ec a.b_c=1", "-S 2048 -fs -f h", "-c a.b_c=1 --", "-- -e", "-c", "-c work_mem", "--work_mem",
		"-c =1", "-c user=other", "-c User=other", "--database=postgres", "-fz", "-Z", "-", "stray", `\`,
	} {
		settings, err := parseOptions(options)
		got := refusalCode(err)
		if err == nil {
			got = outcome(settings...)
		}
		if want := outcome(pipeline.Setting{Name: "options", Value: options}); got != want {
			t.Errorf("%q: got %q, PostgreSQL %q", options, got, want)
		}
	}
}

// Whatever is accepted must mean the same when it is sent on to a server.
func FuzzParseStartup(f *testing.F) {
	f.Add(uint16(0), "user\x00u\x00database\x00d\x00options\x00-c a=b\\ c --d-e=f -eS1\x00\x00")
	f.Add(uint16(7), "user\x00u\x00_pq_.x\x00\x00replication\x00no\x00a\x00b\x00\x00")
	f.Add(uint16(2), "user\x00u\x00options\x00-c_pq_.x=1 -cuser=v\x00\x00")
	f.Add(uint16(2), "user\x00u\x00options\x00-c_pq_.x=1\x00\x00")
	f.Fuzz(func(t *testing.T, minor uint16, params string) {
		s, err := parseStartup(pgproto3.ProtocolVersion30+uint32(minor), params)
		if err != nil {
			if len(refusalCode(err)) != 5 {
				t.Fatalf("not an error for a client: %v", err)
			}
			return
		}
		fields := []string{"user", s.user, "database", s.database}
		for _, setting := range s.settings {
			fields = append(fields, setting.Name, setting.Value)
		}
		again, err := parseStartup(s.version, strings.Join(fields, "\x00")+"\x00\x00")
		if err != nil || again.version != s.version || again.user != s.user || again.database != s.database || !slices.Equal(again.settings, s.settings) {
			t.Fatalf("%+v became %+v, %v", s, again, err)
		}
	})
}
