package catalog

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/pipeline"
	"pgtandem/pipeline/wire"
)

// setupSQL overrides what the role or the database may have set. Its last row describes the server.
const setupSQL = `set search_path = pg_catalog, pg_temp;
set transaction_isolation = 'read committed';
set default_transaction_isolation = 'read committed';
set standard_conforming_strings = on;
set statement_timeout = '10s';
set jit = off;
set max_parallel_workers_per_gather = 0;
set plan_cache_mode = force_generic_plan;
select set_config('client_encoding', case getdatabaseencoding() when 'SQL_ASCII' then 'SQL_ASCII' else 'UTF8' end, false);
` + wire.NoIdleTimeoutSQL + `;
select pg_is_in_recovery(), current_setting('server_version_num')::int >= 140000`

// withoutSQLBodies adapts a query to a server before PostgreSQL 14, where no function
// has a body in the standard's syntax.
var withoutSQLBodies = strings.NewReplacer("prosqlbody", "null::text", "pg_get_function_sqlbody(oid)", "null::text")

// A source runs queries over one connection, which it opens on demand.
type source struct {
	connect func(context.Context) (*pgconn.PgConn, error)

	conn             *pgconn.PgConn
	prepared         map[string]string // names by SQL
	opened, lastUsed time.Duration
	standby          bool // the server was one when conn was opened
	hasSQLBodies     bool
}

// A row is valid only during the call that it is passed to.
type row [][]byte

func (r row) text(i int) string { return string(r[i]) }

// number reads NULL as 0.
func (r row) number(i int) int64 {
	n, _ := strconv.ParseInt(r.text(i), 10, 64) // the server has written it
	return n
}

func (s *source) query(ctx context.Context, sql string, arguments [][]byte, take func(row)) error {
	if s.conn == nil {
		if err := s.open(ctx); err != nil {
			return err
		}
	}
	s.lastUsed = pipeline.Now()
	name, ok := s.prepared[sql]
	if !ok {
		name = "catalog" + strconv.Itoa(len(s.prepared))
		text := sql
		if !s.hasSQLBodies {
			text = withoutSQLBodies.Replace(sql)
		}
		if _, err := s.conn.Prepare(ctx, name, text, nil); err != nil {
			return err
		}
		s.prepared[sql] = name
	}
	rows := s.conn.ExecPrepared(ctx, name, arguments, nil, nil)
	for rows.NextRow() {
		take(rows.Values())
	}
	_, err := rows.Close()
	return err
}

func (s *source) open(ctx context.Context) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	s.conn, s.prepared, s.opened = conn, map[string]string{}, pipeline.Now()
	results := conn.Exec(ctx, setupSQL)
	for results.NextResult() {
		for rows := results.ResultReader(); rows.NextRow(); {
			if r := row(rows.Values()); len(r) == 2 {
				s.standby, s.hasSQLBodies = r.text(0) == "t", r.text(1) == "t"
			}
		}
	}
	if err := results.Close(); err != nil {
		s.closeConnection()
		return fmt.Errorf("set up the connection: %w", err)
	}
	return nil
}

func (s *source) onStandby() bool { return s.conn != nil && s.standby }

func (s *source) closeConnection() {
	if s.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = s.conn.Close(ctx) // the socket is closed whatever it says
	s.conn = nil
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// array returns one text of each item as an argument.
func array[T any](items []T, text func(T) string) []byte {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = `"` + arrayEscaper.Replace(text(item)) + `"`
	}
	return []byte("{" + strings.Join(texts, ",") + "}")
}
