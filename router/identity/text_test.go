package identity

import (
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/pipeline/wire"
	"pgtandem/router/classify"
)

func TestPositionsAreThoseOfTheClientsText(t *testing.T) {
	const sql = "a BB c DDDD e"
	edit := func(start, end int, with string) Edit { return Edit{classify.Span{Start: start, End: end}, with} }
	text := Apply([]byte(sql), classify.Dialect{}, []Edit{edit(7, 11, "y"), edit(0, 0, "zz;"), edit(2, 4, "xxxxx")})
	testkit.MustEqual(t, "text", text.SQL, "zz;a xxxxx c y e")
	for sent, original := range map[string]string{"z": "a", "a": "a", "x": "B", "c": "c", "y": "D", "e": "e"} {
		testkit.WantEqual(t, "position of "+sent, text.Position(1+strings.Index(text.SQL, sent)), 1+strings.Index(sql, original))
	}
}

func TestOnlyTheServersWarningReportsASignal(t *testing.T) {
	for _, c := range []struct {
		routine, message string
		want             Signal
	}{
		{"pg_signal_backend", "PID 5000000 is not a PostgreSQL backend process", Signal{ID: 5000000}},
		{"pg_signal_backend", "PID -5000000 ist kein PostgreSQL-Backend-Prozess", Signal{ID: 5000000, Terminate: true}},
		{"exec_stmt_raise", "PID 5000000 is not a PostgreSQL backend process", Signal{}},
	} {
		got, ok := Reported(&wire.Error{Routine: c.routine, Message: c.message})
		testkit.WantEqual(t, c.message, got, c.want)
		testkit.WantEqual(t, "a report", ok, c.want != Signal{})
	}
}
