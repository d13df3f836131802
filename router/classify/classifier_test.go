package classify

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestOneShape(t *testing.T) {
	for _, e := range []struct {
		shape string
		same  []string
	}{
		{"select a from t where b = ?", []string{
			"select a from t where b = 1", "SELECT a /* secret */ FROM t\nWHERE b=0x1F -- secret", "select a from t where b = 1.5e3",
		}},
		{"select ?", []string{`select U&'\zzzz'`, `select 'secret'`, `select E'\xff'`, `select $a$secret$a$`, "select 'a'\n'b'"}},
		{"select a in (?) and b = ?", []string{
			"select a in (1) and b = $1", "select a in ($1, $2, $3) and b = $4", "select a in ('x', null, -1) and b = $1",
		}},
		{"select (a, b) in ((?)), array[?]", []string{"select (a, b) in ((1, 2)), array[1]", "select (a, b) in ((1, 'x'), (3, 4)), array[1, 2]"}},
		{"insert into t values (?, now ())", []string{
			"insert into t values (1, 'a', now())", "insert into t values (1, null, now()), (2, true, now()), (default, 'b', now())",
		}},
		{"select (a, b) in (values (?))", []string{
			"select (a, b) in (values (1, 2))", "select (a, b) in (values (1, 2), (3, 4), (5, 6), (7, 8))",
		}},
		{"set app.tenant = ?", []string{"set app.tenant = '17'", "set app.tenant = '18'"}},
		{"select set_config (?, ?, true)", []string{"select set_config('app.t', '17', true)", "select set_config('app.t', '18', true)"}},
		{"do ?", []string{"do $$ secret $$"}},
		{"alter role x password ?", []string{"alter role x password 'secret", "alter role x password 'other"}},
	} {
		c := New(1 << 20)
		for i, sql := range e.same {
			cached := c.Cached([]byte(sql), Dialect{})
			q := c.Classify([]byte(sql), Dialect{})
			if i == 0 && cached != nil || i > 0 && cached != q {
				t.Errorf("%s: the cache gave %v", sql, cached)
			}
			if q.Shape != e.shape || q.Unparsed != strings.Contains(sql, "password") {
				t.Errorf("%s: shape %q, want %q; unparsed %v", sql, q.Shape, e.shape, q.Unparsed)
			}
		}
		if _, shapes := c.CacheSize(); shapes != 1 {
			t.Errorf("%s: %d shapes", e.shape, shapes)
		}
	}
}

// Lists are collapsed in place, so every way to nest them must keep the offsets right.
func TestNestedListsKeepTheirNames(t *testing.T) {
	pieces := []string{"(", ")", "in (", "values (1)", ", (1)", ", ", "1 ", "x "}
	var s shaper
	var try func(sql string, more int)
	try = func(sql string, more int) {
		if key := string(s.shape([]byte(sql), Dialect{})); strings.Contains(key, "x") != strings.Contains(sql, "x") {
			t.Fatalf("%s has the key %s", sql, key)
		}
		for i := 0; more > 0 && i < len(pieces); i++ {
			try(sql+pieces[i], more-1)
		}
	}
	try("in (", 5)
}

func TestHints(t *testing.T) {
	c := New(1 << 20)
	for sql, want := range map[string]Hint{
		"select '1'":                                             NoHint,
		"select '/* pgtandem: primary */'":                       NoHint,
		"/* pgtandem: primary */ select '1'":                     HintPrimary,
		"select '1' -- PGTANDEM:replica":                         HintReplica,
		"/*pgtandem: primary*/ select '1' /*pgtandem: replica*/": HintPrimary,
	} {
		if got := c.Classify([]byte(sql), Dialect{}).Hint; got != want {
			t.Errorf("%s: got %d, want %d", sql, got, want)
		}
	}
}

func TestSplit(t *testing.T) {
	want := []string{"select ';'", "create or replace procedure p() begin atomic select 1; end", "end"}
	sql := "; /* a */ " + strings.Join(want, " ;; ") + " -- b"
	var got []string
	for _, span := range Split([]byte(sql), Dialect{}) {
		got = append(got, sql[span.Start:span.End])
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// Each chain is tried at the greatest length that is parsed, and at one that would overflow the parser's stack.
func TestDeepStatements(t *testing.T) {
	c := New(1 << 20)
	for _, chain := range [][3]string{
		{"(", "1", ")"}, {"(select ", "1", ")"}, {"array[", "1", "]"}, {"f(1, ", "1", ")"}, {"not ", "true", ""},
		{"case when true then ", "1", " end"}, {"", "1", "+1"}, {"+-", "1", ""}, {"", "1", "::int"}, {"", "1", " isnull"},
		{"", "1, 1", " union select 1, 1"}, {"", "1 from t", " cross join t"}, {"", "a", " between 1 and 2 isnull"},
	} {
		build := func(n int) []byte {
			return []byte("select pg_advisory_lock(1), " + strings.Repeat(chain[0], n) + chain[1] + strings.Repeat(chain[2], n) + "; commit")
		}
		longest := 0
		for step := 2048; step > 0; step /= 2 {
			if parsable(build(longest+step), Dialect{}) {
				longest += step
			}
		}
		for n, want := range map[int]string{longest: "session_state lock; read Commit", 50_000: "unparsed lock unproved; read Commit"} {
			if got := describeAll(c.Classify(build(n), Dialect{}), false); got != want || n < 300 {
				t.Errorf("%q %d times: got %s, want %s", chain, n, got, want)
			}
		}
	}
}

func TestLongListIsParsed(t *testing.T) {
	sql := "select * from t where a in (" + strings.Repeat("12345, ", 50_000) + "1)"
	if got := describeAll(New(1<<20).Classify([]byte(sql), Dialect{}), true); got != "read r=t" {
		t.Errorf("got %s", got)
	}
}

func TestCodeThatWouldTakeQuadraticTimeIsUnproved(t *testing.T) {
	if s := Code("plpgsql", strings.Repeat("update t ", 5000)); s.Effects.Flags&Unproved == 0 {
		t.Errorf("got %s", describe(&s, false))
	}
}

func TestCacheKeepsItsBudgetAndWhatIsUsed(t *testing.T) {
	const budget = 32 << 10
	c := New(budget)
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for i := range 200 {
				name := fmt.Sprintf("t%d_%d", worker%2, i)
				if q := c.Classify([]byte("table "+name), Dialect{}); q.Statements[0].Names.Reads[0].Name != name {
					t.Errorf("asked for %s, got %s", name, q.Shape)
				}
			}
		})
	}
	group.Wait()
	hot := c.Classify([]byte("select 1"), Dialect{})
	for i := range 300 {
		if c.Classify([]byte("select 2"), Dialect{}) != hot {
			t.Fatal("a shape in use was dropped")
		}
		c.Classify(fmt.Appendf(nil, "table u%d", i), Dialect{})
	}
	if bytes, _ := c.CacheSize(); bytes > budget || bytes < budget/2 {
		t.Errorf("the cache holds %d bytes", bytes)
	}
}

var pointSelect = []byte("SELECT abalance FROM pgbench_accounts WHERE aid = 48213;")

// The pool of shapers is left out, since it drops items at random under the race detector.
func TestHitAllocatesNothing(t *testing.T) {
	c, s := New(1<<20), new(shaper)
	sql := []byte(`select set_config('a.b', E'\n', true) from "T" where a in (1, 2) /* pgtandem: replica */`)
	want := c.Classify(sql, Dialect{})
	allocations := testing.AllocsPerRun(100, func() {
		if c.cache.get(s.shape(sql, Dialect{})) != want {
			t.Error("missed")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func benchmark(b *testing.B, c *Classifier, sql []byte) {
	b.ReportAllocs()
	b.SetBytes(int64(len(sql)))
	c.Classify(sql, Dialect{})
	for b.Loop() {
		c.Classify(sql, Dialect{})
	}
}

func BenchmarkHit(b *testing.B)  { benchmark(b, New(1<<20), pointSelect) }
func BenchmarkMiss(b *testing.B) { benchmark(b, New(0), pointSelect) }

func BenchmarkLongList(b *testing.B) {
	benchmark(b, New(1<<20), []byte("select * from t where a in ("+strings.Repeat("12345, ", 50_000)+"1)"))
}
