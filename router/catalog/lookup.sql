-- The facts of each name in $2, used as $1 says: 0 read, 1 write, 2 insert, 3 call,
-- 4 operator, 5 the event triggers. node.note lists the facts.
--
-- Expressions are searched in their stored form. pg_get_expr and pg_get_viewdef would
-- wait for the locks of a migration, and pg_depend leaves out built-in functions.
-- Objects from initdb have an oid below 16384.
with recursive asked (kind, name) as (
    select * from unnest($1::int[], $2::text[])
), family (kind, name, oid) as (
    select a.kind, a.name, c.oid
    from asked a join pg_class c on c.relname = a.name::name
    where a.kind <= 2 and c.relkind in ('r', 'p', 'v', 'm', 'f', 'S')
    union
    select f.kind, f.name, i.inhrelid from family f join pg_inherits i on i.inhparent = f.oid
), relation as (
    select f.*, c.relkind, c.relpersistence, c.relrowsecurity
    from family f, lateral (select * from pg_class where oid = f.oid offset 0) c
), routine as (
    select a.kind, a.name, p.oid, p.provolatile, p.prosrc, p.prosqlbody, p.proargdefaults, l.lanname
    from asked a join pg_proc p on p.proname = a.name::name join pg_language l on l.oid = p.prolang
    where a.kind = 3
), trigger as (
    select r.kind, r.name, t.*
    from relation r, lateral (
        select tgrelid, tgfoid, tgisinternal, tgconstraint, tgqual from pg_trigger where tgrelid = r.oid offset 0
    ) t
    where r.kind = 1
), stored (kind, name, use, tree) as ( -- "use" is how the tree uses its relations
    select r.kind, r.name, t.* from relation r, lateral (
        select r.kind, ev_action::text from pg_rewrite where ev_class = r.oid and ev_type = '1' and r.relkind = 'v'
        union all
        select 2, concat(ev_action, ev_qual) from pg_rewrite where ev_class = r.oid and ev_type <> '1' and r.kind = 1
        union all
        select 0, polqual::text from pg_policy
        where polrelid = r.oid and polcmd in ('r', '*') and r.relrowsecurity and r.kind = 0
        union all
        select 0, concat(polqual, polwithcheck) from pg_policy where polrelid = r.oid and r.relrowsecurity and r.kind = 1
        union all
        select 0, conbin::text from pg_constraint where conrelid = r.oid and r.kind = 1
        union all
        select 0, adbin::text from pg_attrdef where adrelid = r.oid and r.kind = 2
        union all
        select 0, (select typdefaultbin::text from pg_type where oid = atttypid) from pg_attribute
        where attrelid = r.oid and atttypid >= 16384 and r.kind = 2
    ) t
    union
    select kind, name, 0, tgqual::text from trigger
    union
    select kind, name, case when prosqlbody::text ~ ':commandType [2-5]' then 2 else 0 end, concat(prosqlbody, proargdefaults)
    from routine where oid >= 16384
), tree as materialized (
    select * from stored where tree <> ''
), reference (kind, name, use, oid) as (
    select kind, name, case m[1] when 'relid' then use else 3 end, m[2]::oid
    from tree, regexp_matches(tree, ':(relid|funcid|opfuncid|aggfnoid|winfnoid) ([0-9]+)', 'g') m
    union
    select kind, name, 3, tgfoid from trigger where not tgisinternal
    union
    select t.kind, t.name, case when 'd' in (c.confdeltype, c.confupdtype) then 2 else 1 end, c.conrelid
    from trigger t, lateral (select * from pg_constraint where oid = t.tgconstraint offset 0) c
    where c.confrelid = t.tgrelid and (c.confdeltype in ('c', 'n', 'd') or c.confupdtype in ('c', 'n', 'd'))
    union
    select r.kind, r.name, 3, f from routine r join pg_aggregate g on g.aggfnoid = r.oid,
        unnest(array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) f
    where r.oid >= 16384
    union
    select a.kind, a.name, 3, o.oprcode::oid from asked a join pg_operator o on o.oprname = a.name::name
    where a.kind = 4 and o.oid >= 16384
    union
    select a.kind, a.name, 3, e.evtfoid from asked a, pg_event_trigger e where a.kind = 5 and e.evtenabled <> 'D'
)
select kind, name, case when relpersistence <> 'p' or relkind in ('f', 'S') then 'primary' else 'exists' end, '', ''
from relation
union
select kind, name, 'identity', '', '' from relation r
where kind = 2 and (select true from pg_attribute where attrelid = r.oid and attidentity <> '' limit 1)
union
select kind, name, case provolatile when 'v' then 'volatile' else 'stable' end,
    case when oid < 16384 then 'internal' else lanname::text end, case when oid < 16384 then '' else prosrc end
from routine
union -- what looks like a call may be a cast
select kind, name, 'exists', '', '' from asked a
where kind = 3 and (select true from pg_type where typname = a.name::name and typrelid = 0 limit 1)
union
select kind, name, 'uses', use::text, case use
    when 3 then (select proname::text from pg_proc where oid = r.oid)
    else (select relname::text from pg_class where oid = r.oid) end
from reference r
union
select kind, name, 'writes', '', '' from tree where tree ~ ':hasForUpdate true|:commandType [2-5]'
union -- set_config is 2078, current_setting 2077 and 3294
select kind, name, case m[1] when '2078' then 'sets' else 'shows' end, coalesce(m[2], ''), ''
from (select * from tree where tree ~ ':funcid (2077|2078|3294) ' offset 0) t,
    regexp_matches(tree, ':funcid (2077|2078|3294) [^{]*(?:\{CONST [^}[]*\[([^]]*)\])?', 'g') m
