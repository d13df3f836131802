package classify

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v5"
)

func seed(f *testing.F) {
	for _, e := range slices.Concat(nameExamples, factExamples, codeExamples) {
		f.Add([]byte(e.sql), uint8(0))
	}
	f.Add([]byte(`insert into t values (1, f(2), f(2)), (null, f(3), f(3)) returning a in ((1, 2), (3, 4)), array[[1], [2]]`), uint8(0))
	f.Add([]byte(`do language n'f()'`), uint8(0))
	f.Add([]byte("select E'\x95\\', \x95\\ from t"), uint8(3))
}

func dialectOf(b uint8) Dialect {
	return Dialect{BackslashEscapes: b&1 != 0, Encoding: Encoding(b>>1) % Encoding(len(encodings))}
}

// FuzzLexer takes any bytes in any dialect, and compares tokens with the server's scanner where that can read them.
func FuzzLexer(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, sql []byte, dialect uint8) {
		d := dialectOf(dialect)
		q := New(0).Classify(sql, d)
		if spans := Split(sql, d); len(spans) != len(q.Statements) || !utf8.ValidString(q.Shape) {
			t.Fatalf("%d spans, %d statements, shape %q", len(spans), len(q.Statements), q.Shape)
		}
		code := judgeCode("plpgsql", string(sql), d)
		for _, s := range append(q.Statements, code) {
			if s.Reason == Read && s.Effects.Flags&primaryEffects != 0 {
				t.Fatalf("a read with %s", describe(&s, false))
			}
		}
		if !serverReads(sql) {
			return
		}
		scanned, err := pg.Scan(string(sql))
		if err != nil {
			return
		}
		var want, got []int
		for _, token := range scanned.GetTokens() {
			if token.GetToken() == pg.Token_ASCII_59 {
				want = append(want, int(token.GetStart()))
			}
		}
		for l := lex(sql, Dialect{}); l.tok != tEnd; l.next() {
			if l.tok == ';' {
				got = append(got, l.start)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("semicolons at %v, want %v", got, want)
		}
	})
}

func serverReads(sql []byte) bool {
	return len(sql) < 2000 && utf8.Valid(sql) && !bytes.ContainsAny(sql, "\x00"+hiddenMark)
}

// FuzzShape checks that the facts of a key are those that the parser finds in the string itself.
func FuzzShape(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, sql []byte, _ uint8) {
		if !serverReads(sql) {
			return
		}
		tree, err := pg.Parse(string(sql))
		if err != nil {
			return
		}
		q, spans := New(0).Classify(sql, Dialect{}), Split(sql, Dialect{})
		if len(q.Statements) != len(tree.GetStmts()) {
			t.Fatalf("%d statements, want %d", len(q.Statements), len(tree.GetStmts()))
		}
		for i, raw := range tree.GetStmts() {
			var w walker
			w.statement(raw.GetStmt(), lex(sql[spans[i].Start:spans[i].End], Dialect{}))
			direct := w.finish()
			if got, want := describe(&q.Statements[i], true), describe(&direct, true); got != want {
				t.Fatalf("statement %d\n got %s\nwant %s", i, got, want)
			}
		}
	})
}
