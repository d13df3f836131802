package e2e

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestParseGetsThroughAFullPool(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	a, b := p.connect(), p.connect()
	a.value("BEGIN; SELECT 1")
	b.do(parse("s", "SELECT $1::int AS n"), describe("s"), syncMsg).expect(t, "ParseComplete", "Types [23]", "Columns n:23", "Ready I")
	b.do(parse("bad", "SELEC"), syncMsg).fails(t, "42601", "")
	b.value("BEGIN")
	b.do(parse("later", "SELECT 2"), syncMsg).expect(t, "ParseComplete", "Ready T")
	b.send(bind("s", "7"), execute, syncMsg)
	p.awaitMetric(1, queued) // the spare connection runs nothing
	a.value("COMMIT")
	testkit.MustEqual(t, "answer", b.collect(1).value(t), "7")
}
