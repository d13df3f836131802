package classify

import (
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

// outlined gives words such as "plain id=7 v:'a' n+1" for what is compared, stored and added.
func outlined(sql string) string {
	o, ok := OutlineOf([]byte(sql), Dialect{})
	if !ok {
		return "none"
	}
	var words []string
	for word, holds := range map[string]bool{"plain": o.Plain && !o.Loose, "loose": o.Loose} {
		if holds {
			words = append(words, word)
		}
	}
	for _, v := range o.Values {
		words = append(words, v.Column+string("=:+"[v.Use])+sql[v.Start:v.End])
	}
	return strings.Join(words, " ")
}

func TestOutlines(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT 1, 'a' FROM t WHERE id = 7 ORDER BY 1 LIMIT 2":       "plain id=7",
		"select v from s.t x where (x.id=-7 and (ok)) and w is null": "plain id=-7",
		`SELECT v FROM t WHERE "Id" = 'a'::text AND NOT gone`:        "plain Id='a'",
		"SELECT v FROM t WHERE id = 1 OR id = 2":                     "id=1 id=2",
		"SELECT v FROM t, u WHERE id = 1":                            "id=1",
		"SELECT (SELECT 1) FROM t WHERE id = 1":                      "id=1",
		"SELECT v FROM t WHERE id = 1 UNION SELECT 2":                "id=1",
		"SELECT v FROM t WHERE a BETWEEN 1 AND id = 2":               "",
		"SELECT v FROM t WHERE id = 1 + 2":                           "",
		"SELECT v FROM t WHERE id = -1::int8":                        "",
		"SELECT v FROM t WHERE id = E'a'":                            "",
		"SELECT $2 FROM t WHERE id = $1":                             "loose id=$1",
		"UPDATE t SET v = 'a', n = n + 1, w = f(2) WHERE id = 3":     "plain v:'a' n+1 id=3",
		"UPDATE t SET v = 1 FROM u WHERE id = 3":                     "v:1 id=3",
		"UPDATE t SET a[1] = 2 WHERE id = 3":                         "plain id=3",
		"DELETE FROM t USING u WHERE id = 3":                         "id=3",
		"INSERT INTO t (a, b) VALUES (1, now()), (2, 'x')":           "plain a:1 a:2 b:'x'",
		"INSERT INTO t (a) VALUES ('1') LIMIT 1":                     "",
		"INSERT INTO t (a) SELECT 1":                                 "",
		"VACUUM t":                                                   "none",
		"SELECT " + strings.Repeat("n", 64) + " FROM t WHERE id = 1": "none", // its notice must come each time
	} {
		testkit.WantEqual(t, sql, outlined(sql), want)
	}
}
