-- The functions that a statement can reach on a path which facts.sql does not follow:
-- casts, operators, types, domain checks, indexes, partition keys and so on. It names
-- the paths that are followed, so that a kind of object unknown to us counts too.
-- The second column marks a domain's check, which a session plans once and for all.
select d.refobjid::text, d.classid = 'pg_constraint'::regclass from pg_depend d
where d.refclassid = 'pg_proc'::regclass and d.refobjid >= 16384
    and d.classid <> all ('{pg_trigger, pg_rewrite, pg_policy, pg_attrdef, pg_proc, pg_event_trigger, pg_language}'::regclass[])
    and case d.classid
        when 'pg_constraint'::regclass then (select contype <> 'c' or conrelid = 0 from pg_constraint where oid = d.objid)
        when 'pg_type'::regclass then (select typtype <> 'd' from pg_type where oid = d.objid)
        when 'pg_class'::regclass then not exists ( -- before PostgreSQL 15, a generated column depends so
            select from pg_attribute where attrelid = d.objid and attnum = d.objsubid and attgenerated <> '')
        else true end
union -- pg_depend leaves out built-in functions
select m[1], true from pg_constraint, regexp_matches(conbin::text, ':funcid ([0-9]+)', 'g') m where contypid >= 16384
union
select castfunc::text, false from pg_cast where oid >= 16384 and castfunc <> 0
union
select oprcode::oid::text, false from pg_operator where oid >= 16384 and oprcode <> 0
