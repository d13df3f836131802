package autoprepare

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/router/catalog"
	"pgtandem/router/classify"
)

// A rig is a cache before a catalog in which every name is the same table.
type rig struct {
	Cache
	classifier *classify.Classifier
	rules      conf.Database
	now        time.Duration
	changed    bool
	lookUps    int
}

func newRig(threshold int) *rig {
	return &rig{classifier: classify.New(1 << 20), rules: conf.Database{AutoPrepare: conf.PrepareByKey, AutoPrepareThreshold: threshold}}
}

func (*rig) Unchanged() catalog.Proof   { return catalog.Proof{} }
func (r *rig) Holds(catalog.Proof) bool { return !r.changed }

func (r *rig) run(sql string) (*Form, Outcome) {
	run := Run{Shape: r.classifier.Classify([]byte(sql), classify.Dialect{}), SQL: []byte(sql), UTF8: true, Catalog: r, Rules: &r.rules}
	form, outcome, request := r.Find(&run, r.now)
	if r.changed = false; request != nil {
		r.lookUps++
		request.Found.Store(&[]catalog.Layout{{
			Name: classify.Name{Schema: "public", Name: "t"}, Table: true, Simple: true,
			Columns: []catalog.Column{{Name: "id", Type: pgtype.Int4OID, Modifier: -1}, {Name: "v", Type: pgtype.VarcharOID, Modifier: modifierBase + 3}},
			Indexes: []catalog.Index{{Columns: []string{"id"}, Key: []string{"id"}}},
		}})
	}
	return form, outcome
}

// runsUntilPrepared counts those before the first that is.
func (r *rig) runsUntilPrepared() (runs int) {
	for ; runs < 100; runs++ {
		if _, outcome := r.run(fmt.Sprint("SELECT v FROM t WHERE id = ", runs)); outcome == Prepared {
			break
		}
	}
	return runs
}

func TestAShapeIsPreparedOnlyWhileItIsHot(t *testing.T) {
	const threshold, afterLookUp = 10, 1 + formRuns
	r := newRig(threshold)
	testkit.WantEqual(t, "runs at first", r.runsUntilPrepared(), threshold+afterLookUp)
	for range threshold {
		testkit.WantEqual(t, "runs later", r.runsUntilPrepared(), 0)
	}
	r.now += lifetime
	testkit.WantEqual(t, "runs after its lifetime", r.runsUntilPrepared(), afterLookUp)
	r.now += 2 * lifetime
	r.Sweep(r.now)
	testkit.WantEqual(t, "bytes after a pause", r.bytes.Load(), 0)
	testkit.WantEqual(t, "runs after a pause", r.runsUntilPrepared(), threshold+afterLookUp)
}

func TestDDLAndRefusalsHaveTheLayoutReadAgain(t *testing.T) {
	r := newRig(0)
	r.runsUntilPrepared()
	r.changed = true
	r.runsUntilPrepared()
	form, _ := r.run("SELECT v FROM t WHERE id = 1")
	form.Failed()
	r.runsUntilPrepared()
	testkit.WantEqual(t, "look-ups", r.lookUps, 3)
}

func TestOnlyLiteralsThatFitBecomeParameters(t *testing.T) {
	r := newRig(0)
	r.run("UPDATE t SET v = 'a' WHERE id = 1")
	for _, c := range []struct{ sql, types string }{
		{"UPDATE t SET v = 'ééé' WHERE id = 1", "[1043 23]"},
		{"UPDATE t SET v = 'abc' WHERE id = 3000000000", "[1043 20]"},
		{"UPDATE t SET v = 'abc' WHERE id = 1.0", "[1043 1700]"},
		{"UPDATE t SET v = 'abcd' WHERE id = 1", "[23]"},
	} {
		r.run(c.sql) // another spelling may be another shape
		form, outcome := r.run(c.sql)
		testkit.MustEqual(t, c.sql, outcome, Prepared)
		testkit.WantEqual(t, c.sql, fmt.Sprint(form.Statement.Types), c.types)
	}
}

func TestAFullCachePreparesNothingNew(t *testing.T) {
	r := newRig(0)
	r.bytes.Store(MaxMemory + 1)
	_, outcome := r.run("SELECT v FROM t WHERE id = 1")
	testkit.WantEqual(t, "outcome", outcome, Full)
}
