package catalog

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed lookup.sql
var lookupSQL string

// setupSQL overrides what the role or the database may have set.
const setupSQL = `set search_path = pg_catalog, pg_temp;
set transaction_isolation = 'read committed';
set default_transaction_isolation = 'read committed';
set standard_conforming_strings = on;
set statement_timeout = '3s';
set idle_session_timeout = 0;
set jit = off;
set max_parallel_workers_per_gather = 0;
set plan_cache_mode = force_generic_plan;
select set_config('client_encoding', case getdatabaseencoding() when 'SQL_ASCII' then 'SQL_ASCII' else 'UTF8' end, false)`

// A source reads the catalog over one connection, which it opens on demand.
type source struct {
	connect          func(context.Context) (*pgconn.PgConn, error)
	sessionFunctions map[string]bool
	standbyLife      time.Duration // a replica's catalog may lag, so ask for the primary this often

	conn             *pgconn.PgConn
	opened, lastUsed time.Time
}

// lookUp returns a graph that holds the keys and all that they lead to.
func (s *source) lookUp(ctx context.Context, keys []key) (graph, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	s.lastUsed = time.Now()
	if s.conn != nil && s.conn.ParameterStatus("in_hot_standby") == "on" && time.Since(s.opened) > s.standbyLife {
		s.close()
	}
	if s.conn != nil {
		g, err := s.explore(ctx, keys)
		if err == nil {
			return g, nil
		}
		s.close() // it may have died while it was idle
		if ctx.Err() != nil {
			return nil, err
		}
	}
	if err := s.open(ctx); err != nil {
		return nil, err
	}
	g, err := s.explore(ctx, keys)
	if err != nil {
		s.close()
	}
	return g, err
}

func (s *source) open(ctx context.Context) error {
	conn, err := s.connect(ctx)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	s.conn, s.opened = conn, time.Now()
	if err = conn.Exec(ctx, setupSQL).Close(); err == nil {
		_, err = conn.Prepare(ctx, "lookup", lookupSQL, nil)
	}
	if err != nil {
		s.close()
		return fmt.Errorf("set up the connection: %w", err)
	}
	return nil
}

func (s *source) close() {
	if s.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = s.conn.Close(ctx) // the socket is closed whatever it says
	s.conn = nil
}

// explore takes one round trip for each level of indirection.
func (s *source) explore(ctx context.Context, keys []key) (graph, error) {
	g := graph{}
	for len(keys) > 0 {
		var asked []key
		for _, k := range keys {
			if g[k] != nil {
				continue
			}
			if g[k] = newNode(k, s.sessionFunctions); sendable(k.name) {
				asked = append(asked, k)
			} else {
				g[k].unreadable(k)
			}
		}
		if err := s.ask(ctx, g, asked); err != nil {
			return nil, fmt.Errorf("look up names: %w", err)
		}
		keys = nil
		for _, k := range asked {
			g[k].settle(k)
			keys = slices.AppendSeq(keys, maps.Keys(g[k].edges))
		}
	}
	return g, nil
}

func sendable(name string) bool { return utf8.ValidString(name) && !strings.Contains(name, "\x00") }

// ask fills in the keys' nodes. A name that the database's encoding lacks
// fails the query, and is singled out so that it fails no other.
func (s *source) ask(ctx context.Context, g graph, keys []key) error {
	if len(keys) == 0 {
		return nil
	}
	rows := s.conn.ExecPrepared(ctx, "lookup", arguments(keys), nil, nil)
	for rows.NextRow() {
		v := rows.Values()
		if k := (key{kind(v[0][0] - '0'), string(v[1])}); g[k] != nil {
			g[k].note(k, string(v[2]), string(v[3]), string(v[4]))
		}
	}
	_, err := rows.Close()
	const dataException = "22"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.HasPrefix(refusal.Code, dataException) {
		return err
	}
	if len(keys) == 1 {
		g[keys[0]].unreadable(keys[0])
		return nil
	}
	if err := s.ask(ctx, g, keys[:len(keys)/2]); err != nil {
		return err
	}
	return s.ask(ctx, g, keys[len(keys)/2:])
}

var arrayEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// arguments are the keys as two arrays.
func arguments(keys []key) [][]byte {
	numbers, names := make([]string, len(keys)), make([]string, len(keys))
	for i, k := range keys {
		numbers[i], names[i] = strconv.Itoa(int(k.kind)), `"`+arrayEscaper.Replace(k.name)+`"`
	}
	return [][]byte{[]byte("{" + strings.Join(numbers, ",") + "}"), []byte("{" + strings.Join(names, ",") + "}")}
}
