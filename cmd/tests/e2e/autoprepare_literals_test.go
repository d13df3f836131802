package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

var literalSeeds = flag.Int("literal.seeds", 4, "how many seeds TestRandomLiteralsGetADirectConnectionsBytes plays")

const literalTables = `SET LOCAL client_min_messages = warning; DROP TABLE IF EXISTS t, u, gone;
	CREATE TABLE t (id int PRIMARY KEY, small int2 CHECK (small <> 3), big int8 UNIQUE, n numeric(6, 2), f float8, r float4, s text UNIQUE,
		v varchar(5), c char(3), b bool, g uuid UNIQUE, d date, ts timestamptz, j jsonb, y bytea, late int UNIQUE DEFERRABLE INITIALLY DEFERRED);
	INSERT INTO t (id, big, n, small, s, v) SELECT i, i, i, 1, i, i FROM generate_series(1, 8) i;
	CREATE TABLE u (k int PRIMARY KEY, w int); INSERT INTO u VALUES (1, 1), (7, 7)`

// literals has usual values of each kind first, and then the odd ones.
var literals = map[byte][2][]string{
	'i': {{"1", "2", "3", "7", "9", "12", "0", "-1", "'7'"}, {
		"007", "'007'", "32767", "32768", "-32768", "-32769", "2147483647", "2147483648", "-2147483648", "-2147483649", "- 2", "+2", "- -2",
		"9223372036854775807", "9223372036854775808", "-9223372036854775808", "-0", "(2)", "' 2 '", "'+2'", "'2'::int", "2::int8", "'2'::bigint", "'9999999999'",
	}},
	'n': {{"1.5", "2", "-0.25", "12.34", "'1.5'"}, {
		"1.0", "2.", ".5", "1e2", "1E-2", "1e400", "9999.99", "9999.994", "9999.995", "10000", "0.000", "-0.0", "'NaN'", "'Infinity'", "'1e2'",
		"123456789012345678901234567890123456789012", "0.0000000000000000000000000000000000000000000001", "'1.5'::numeric",
	}},
	's': {{"'1'", "'a'", "'abc'", "'it''s'", "''", "'é'"}, {
		"'abcde'", "'abcdef'", "'abc     '", "'ééééé'", "'éééééé'", `'a\b'`, `E'a\n'`, `U&'\0061'`, "$$a$$", "$x$'$x$", "N'a'", "'a'\n'b'", "''''",
		"'$1'", "'--'", "'a'::text", "'abcdef'::varchar", "'abcdef'::varchar(2)", "text 'a'", `'a' COLLATE "C"`, "B'1'", "X'1f'",
	}},
	'b': {{"'t'", "'false'", "true"}, {"'yes'", "'T'", "'maybe'", "'1'"}},
	'g': {{"'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'A0EEBC999C0B4EF8BB6D6BB9BD380A12'"}, {
		"'{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'", "'a0eebc99'", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid",
	}},
	'd': {{"'2024-02-29'", "'2024-01-02 03:04:05'", "'2024-01-02T03:04:05.678+02'"}, {
		"'2023-02-29'", "'2024-13-01'", "'0000-01-01'", "'epoch'", "'infinity'", "'1/2/2024'", "'2024-01-02 24:00:00'", "'2024-01-02 03:04:05+16'", "date '2024-01-02'",
	}},
	'j': {{`'{"a": 1}'`, "'[]'", "'1'"}, {`'{a}'`, `'"\u0000"'`, "'1e999999'", `'{"a":1}'::jsonb`, `'\x00'`, `'\x0'`}},
	'*': {{"NULL"}, {"DEFAULT", "NULL::int", "1 /* c */", "1/0"}},
}

// literalShapes have a question mark and the kind of value wherever one stands.
var literalShapes = []string{
	"SELECT * FROM t WHERE id = ?i",
	"select v, n from t where big=?i and v <> ?s;",
	"SELECT id, ?i, ?s FROM t AS x WHERE x.s = ?s ORDER BY 1 LIMIT ?i",
	"SELECT id FROM t WHERE g = ?g",
	"SELECT 10 / small FROM t WHERE id = ?i AND n > ?n FOR UPDATE",
	"SELECT /* é */ id, missing FROM t WHERE id = ?i",
	"SELECT id FROM t WHERE id = ?i AND ts < ?d AND b = ?b",
	"SELECT t.id, w FROM t JOIN u ON k = id WHERE w < ?i AND v = ?s ORDER BY 1",
	"SELECT * FROM u WHERE k = ?i",
	"UPDATE t SET v = ?s, c = ?s WHERE id = ?i",
	"UPDATE t SET small = ?i, n = ?n WHERE id = ?i RETURNING small, n",
	"UPDATE t SET n = n + ?n, small = small - ?i WHERE id = ?i RETURNING *",
	"UPDATE t SET f = ?n, r = ?n, b = ?b WHERE id = ?i RETURNING f, r, b",
	"UPDATE t SET d = ?d, ts = ?d, g = ?g WHERE id = ?i RETURNING d, ts, g",
	"UPDATE t SET j = ?j, y = ?j WHERE id = ?i RETURNING j, y",
	"UPDATE t SET late = ?i WHERE id = ?i RETURNING late",
	"INSERT INTO t (id, s, late) VALUES (?i, ?s, ?i)",
	"INSERT INTO t (id, n, v) VALUES (?i, ?n, ?s), (?i, ?n, ?s) ON CONFLICT DO NOTHING RETURNING id, n, v",
	"INSERT INTO u VALUES (?i, ?i) ON CONFLICT (k) DO UPDATE SET w = excluded.w RETURNING *",
	"DELETE FROM t WHERE id = ?i AND small = ?i RETURNING id",
	"DELETE FROM u WHERE k = ?i",
}

var literalDDL = []string{
	"ALTER TABLE u ALTER w TYPE text", "ALTER TABLE u ALTER w TYPE int USING 1", "ALTER TABLE u ALTER k TYPE int8", "ALTER TABLE u ALTER k TYPE int USING k % 1000",
	"ALTER TABLE t ALTER v TYPE varchar(2) USING left(v, 2)", "ALTER TABLE t ALTER v TYPE varchar(5)", "ALTER TABLE t ALTER n TYPE numeric",
	"ALTER TABLE t ADD missing int", "ALTER TABLE t DROP missing", "ALTER TABLE u ADD more text DEFAULT 'x'", "ALTER TABLE u DROP more",
	"ALTER TABLE u RENAME TO gone", "ALTER TABLE gone RENAME TO u", "SET TimeZone = 'Asia/Tokyo'", "SET DateStyle = 'SQL, DMY'", "RESET ALL", "DEALLOCATE ALL",
}

// A literalScript makes the random choices of one play.
type literalScript struct{ *rand.Rand }

func (s literalScript) pick(list []string) string { return list[s.IntN(len(list))] }

func (s literalScript) literal(kind byte) string {
	if s.IntN(30) == 0 {
		kind = "insbgdj*"[s.IntN(8)]
	}
	if s.IntN(6) == 0 {
		return s.pick(literals[kind][1])
	}
	return s.pick(literals[kind][0])
}

func (s literalScript) request(shape string, style int) messages {
	return fill(shape, style, func(_ int, kind byte) string { return s.literal(kind) })
}

// fill makes a request of a shape. Its style is 0 for a Query, 1 for a Parse of literals, 2 for one of
// parameters, and 3 if those have types.
func fill(shape string, style int, literal func(slot int, kind byte) string) messages {
	parts := strings.Split(shape, "?")
	sql, b, types := parts[0], &pgproto3.Bind{}, []uint32(nil)
	for i, part := range parts[1:] {
		value := literal(i, part[0])
		if style > 1 {
			b.Parameters, value = append(b.Parameters, []byte(strings.Trim(value, "'"))), "$"+strconv.Itoa(i+1)
		}
		if style == 3 {
			types = append(types, map[byte]uint32{'i': 20, 's': 1043, 'n': 1700}[part[0]])
		}
		sql += value + part[1:]
	}
	if style == 0 {
		return messages{query(sql)}
	}
	return messages{&pgproto3.Parse{Query: sql, ParameterOIDs: types}, b, &pgproto3.Describe{ObjectType: 'P'}, execute, syncMsg}
}

func TestRandomLiteralsGetADirectConnectionsBytes(t *testing.T) {
	t.Parallel()
	for seed := range *literalSeeds {
		mode, threshold := []string{"by_key", "all"}[seed%2], seed/2%2*3
		t.Run(fmt.Sprintf("seed %d, %s from run %d", seed, mode, threshold), func(t *testing.T) {
			t.Parallel()
			p := start(t, database("pool_size = 2", fmt.Sprintf("auto_prepare = %q", mode), fmt.Sprint("auto_prepare_threshold = ", threshold)))
			p.same(func(connect func(...string) *client) {
				s := literalScript{rand.New(rand.NewPCG(uint64(seed), 1))}
				clients := []*client{connect(), connect()}
				clients[0].value(literalTables)
				clients[0].exact, clients[1].exact = true, true
				for range 50 {
					p.playShape(s, clients[s.IntN(len(clients))])
				}
			})
			if p.autoPrepared() == 0 {
				t.Error("nothing was prepared")
			}
		})
	}
}

// playShape runs one shape often enough for a server to settle on a generic plan.
func (p *proxy) playShape(s literalScript, c *client) {
	shape, style := s.pick(literalShapes), max(0, s.IntN(6)-2)
	for range 30 {
		switch request := s.request(shape, style); s.IntN(60) {
		case 0:
			c.query(s.pick(literalDDL))
		case 1, 2, 3:
			c.query("BEGIN")
			c.do(request...)
			if s.IntN(4) == 0 {
				c.query(s.pick(literalDDL))
			}
			c.do(s.request(shape, style)...)
			c.do(s.request(shape, style)...)
			c.query(s.pick([]string{"COMMIT", "ROLLBACK"}))
		case 4:
			c.queue(request...).queue(s.request(shape, style)...).send(s.request(shape, style)...).collect(3)
		case 5:
			if s.IntN(4) == 0 {
				p.cancelWrite(s, c, style)
			}
		default:
			c.do(request...)
		}
	}
}

// cancelWrite cancels a statement of a hot shape while it waits for a lock.
func (p *proxy) cancelWrite(s literalScript, c *client, style int) {
	request := s.request("DELETE FROM t WHERE id = 1000", style)
	for range 8 {
		c.do(request...)
	}
	locker := p.direct()
	defer locker.close()
	locker.value("BEGIN; LOCK t")
	c.send(request...)
	p.awaitBackends(1, "wait_event_type = 'Lock'")
	c.cancel()
	c.collect(1)
	locker.value("COMMIT")
}

// A generic plan converts a value only if it finds a row, and random plays seldom get that far.
func TestEachOddLiteralGetsTheSameBytesFromAGenericPlan(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.same(func(connect func(...string) *client) {
		c := connect()
		c.value(literalTables)
		c.exact = true
		for _, shape := range literalShapes {
			if !strings.HasPrefix(shape, "UPDATE") {
				continue
			}
			for slot, part := range strings.Split(shape, "?")[1:] {
				for _, odd := range literals[part[0]][1] {
					c.runBehindUsual(shape, 0, slot, odd)
					c.runBehindUsual(shape, 2, slot, odd)
				}
			}
		}
	})
}

func (c *client) runBehindUsual(shape string, style, oddSlot int, odd string) {
	const runs = 7
	for run := range runs {
		c.do(fill(shape, style, func(slot int, kind byte) string {
			switch {
			case slot == oddSlot && run == runs-1:
				return odd
			case kind == 'i':
				return "99" // the key of no row
			}
			return literals[kind][0][0]
		})...)
	}
}
