package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"pgtandem/deploy/sandbox"
)

// noticeTime is how long pgtandem may take to learn of a change that was made past it.
const noticeTime = time.Second

// A revocation takes away the witness's right to log in, with the SQLSTATE that follows.
type revocation struct{ revoke, grant, code string }

var revocations = []revocation{
	{"alter role " + witnessUser + " nologin", "alter role " + witnessUser + " login", "28000"},
	{"alter role " + witnessUser + " valid until '2001-01-01'", "alter role " + witnessUser + " valid until 'infinity'", "28P01"},
	{"alter role " + witnessUser + " connection limit 0", "alter role " + witnessUser + " connection limit -1", "53300"},
	{"revoke connect on database " + sandbox.Database + " from public", "grant connect on database " + sandbox.Database + " to public", "42501"},
}

// revoke bars a role that has just logged in, directly on the primary, and admits it again.
func revoke(ctx context.Context, s *soak, _ *result) error {
	r := revocations[s.random.IntN(len(revocations))]
	if err := execute(ctx, s.witnessDSN(), "select 1"); err != nil {
		return err
	}
	if err := s.changeLogin(ctx, r.revoke, r.code, true); err != nil {
		return err
	}
	return s.changeLogin(ctx, r.grant, r.code, false)
}

// changeLogin runs sql, and logs in several at a time. A login that begins within
// noticeTime may be admitted or refused with code. Later ones must follow the change.
func (s *soak) changeLogin(ctx context.Context, sql, code string, barred bool) error {
	if err := s.primary.Exec(ctx, "postgres", sql); err != nil {
		return err
	}
	changed := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for range 6 {
		group.Go(func() error {
			for late := 0; late < 3; {
				after := time.Since(changed)
				err := execute(ctx, s.witnessDSN())
				if err != nil && !hasCode(err, code) {
					return fmt.Errorf("%v after %q: %w", after, sql, err)
				}
				switch {
				case after <= noticeTime:
				case barred && err == nil:
					return fmt.Errorf("a login succeeded %v after %q", after, sql)
				case !barred && err != nil:
					return fmt.Errorf("%v after %q: %w", after, sql, err)
				default:
					late++
				}
				if err := sleep(ctx, 100*time.Millisecond); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
