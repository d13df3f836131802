package main

import (
	"errors"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
)

// testFixtures runs the workloads that have one over a direct connection.
func testFixtures(t *testing.T, b *bench) {
	for name, want := range map[string]figure{
		"audit": tps, "add-partitions": totalTime, "schemas-200": coldStart, "partitions-100": coldStart, "databases-50": connections,
	} {
		if name == "partitions-100" && b.site.(*localSite).cluster.Version < 13 {
			continue // its partitioned table has a BEFORE trigger
		}
		w := small(name)
		w.size = 3
		lengthen(b.options, func() bool {
			s, err := b.measure(t.Context(), "", w, contenders[0])
			starved := errors.Is(err, errNoTransaction)
			// Connections are sampled, so short ones may all be missed.
			if _, ok := s[want]; !ok && !starved {
				t.Errorf("%s: got %v, %v", name, s, err)
			}
			return starved
		})
	}

	ctx, primary := t.Context(), b.site.(*localSite).primary()
	o, err := observe(ctx, primary)
	testkit.Must(t, err)
	defer o.close()
	// The catalog's connection opens, works and ends between the observer's two looks.
	const work = 100 * time.Millisecond
	used, _, err := o.lookUpCPUDuring(ctx, func() error {
		other, err := observe(ctx, primary)
		testkit.Must(t, err)
		defer other.close()
		backend := processes{int(other.conn.PID())}
		for spent := time.Duration(0); spent < work; {
			testkit.Must(t, other.conn.Exec(ctx, "set application_name = 'pgtandem catalog'; select count(*) from generate_series(1, 50000)").Close())
			spent, err = backend.cpu()
			testkit.Must(t, err)
		}
		other.close()
		testkit.Until(t, "the backend is gone", func() bool { _, _, err := readStat(backend[0]); return err != nil })
		return nil
	})
	if err != nil || used < work/2 {
		t.Errorf("got %v, %v for a connection that used %v and ended", used, err, work)
	}
}
