package catalog

import (
	"context"
	"strconv"
	"sync/atomic"
)

// Rights are what one role could do to the sessions of another, as itself or after any
// SET ROLE that it is allowed. No scan notices a change of rights, so they are not cached.
type Rights struct {
	Sees, Cancels, Terminates bool
	Superuser                 bool // the other is one
}

// A RightsRequest is a part of a Question. Roles are given by OID.
type RightsRequest struct {
	Of   uint32
	Over []uint32
	// Database is one that the role wants to drop, rename or copy, if any.
	Database string
	Found    atomic.Pointer[FoundRights] // nil unless they could be read
}

// FoundRights answer a RightsRequest.
type FoundRights struct {
	Over map[uint32]Rights // each role that still exists
	// Foreign means that the database does not exist, or that the server is sure to refuse it to the role.
	Foreign bool
	// Occupied means that pgtandem has a connection of its own there, and that the role is no superuser.
	Occupied bool
}

const databaseRightsSQL = `select (datistemplate or pg_has_role($1::oid, datdba, 'MEMBER') or exists (
		select from pg_roles where rolsuper and pg_has_role($1::oid, oid, 'MEMBER')))::int,
	exists (select from pg_stat_activity a, pg_roles r where a.datid = d.oid and a.pid <> pg_backend_pid()
		and a.application_name in ('pgtandem catalog', 'pgtandem listener') and r.oid = $1::oid and not r.rolsuper)::int
from pg_database d where datname = $2::name`

const rightsSQL = `with own as (
	select oid, rolsuper from pg_roles
	where pg_has_role($1::oid, oid, case when current_setting('server_version_num')::int < 160000 then 'MEMBER' else 'SET' end)
), signal as (
	select *, pg_has_role(oid, 'pg_signal_backend', 'USAGE') as anyone,
		has_function_privilege(oid, 2171::oid, 'EXECUTE') as cancels, has_function_privilege(oid, 2096::oid, 'EXECUTE') as terminates
	from own
)
select t.oid, t.rolsuper::int, bool_or(has or pg_has_role(o.oid, 'pg_read_all_stats', 'USAGE'))::int,
	bool_or(may and cancels)::int, bool_or(may and terminates)::int
from pg_roles t, signal o, pg_has_role(o.oid, t.oid, 'USAGE') has, lateral (select (has or anyone) and (o.rolsuper or not t.rolsuper)) m (may)
where t.oid = any ($2::oid[]) group by 1, 2`

func (s *source) readRights(ctx context.Context, r *RightsRequest) error {
	text := func(oid uint32) string { return strconv.FormatUint(uint64(oid), 10) }
	found := FoundRights{Over: map[uint32]Rights{}, Foreign: r.Database != ""}
	err := s.query(ctx, rightsSQL, [][]byte{[]byte(text(r.Of)), array(r.Over, text)}, func(r row) {
		found.Over[uint32(r.number(0))] = Rights{Superuser: r.number(1) == 1, Sees: r.number(2) == 1, Cancels: r.number(3) == 1, Terminates: r.number(4) == 1}
	})
	if err == nil && r.Database != "" {
		err = s.query(ctx, databaseRightsSQL, [][]byte{[]byte(text(r.Of)), []byte(r.Database)}, func(r row) {
			found.Foreign, found.Occupied = r.number(0) == 0, r.number(1) == 1
		})
	}
	if err == nil {
		r.Found.Store(&found)
	}
	return err
}
