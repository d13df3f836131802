-- The facts of each object in $2, used as $1 says: 0 read, 1 write, 2 insert, 3 call.
-- object.note lists the facts.
--
-- Expressions are searched in their stored form. pg_get_expr and pg_get_viewdef would
-- wait for the locks of a migration, and pg_depend leaves out built-in functions.
-- Objects from initdb have an oid below 16384. "offset 0" keeps a join on its index.
with asked (kind, oid) as (
    select * from unnest($1::int[], $2::oid[])
), relation as (
    select a.*, c.* from asked a, lateral (
        select relname, relnamespace, relkind, relpersistence, relrowsecurity, relhassubclass from pg_class where oid = a.oid offset 0
    ) c
    where a.kind <= 2
), routine as (
    select a.*, p.* from asked a, lateral (
        select proname, pronamespace, proowner, prolang, prokind, provolatile, prosecdef, proconfig, prosrc, prosqlbody, proargdefaults
        from pg_proc where oid = a.oid offset 0
    ) p
    where a.kind = 3
), trigger as (
    select r.kind, r.oid, t.*
    from relation r, lateral (select tgname, tgfoid, tgisinternal, tgconstraint, tgqual from pg_trigger where tgrelid = r.oid offset 0) t
    where r.kind = 1
), attribute as (
    select r.kind, r.oid, t.* from relation r, lateral (
        select atttypid, attidentity from pg_attribute
        where attrelid = r.oid and attnum > 0 and (atttypid >= 16384 or attidentity <> '') offset 0
    ) t
    where r.kind = 2
), stored (kind, oid, use, tree) as ( -- "use" is how the tree uses its relations
    select r.kind, r.oid, t.* from relation r, lateral (
        select r.kind, ev_action::text from pg_rewrite where ev_class = r.oid and ev_type = '1' and r.relkind = 'v'
        union all
        select 2, concat(ev_action, ev_qual) from pg_rewrite where ev_class = r.oid and ev_type <> '1' and r.kind = 1
        union all
        select 0, polqual::text from pg_policy
        where polrelid = r.oid and polcmd in ('r', 'w', '*') and r.relrowsecurity and r.kind = 0 -- 'w' for a read that locks rows
        union all
        select 0, concat(polqual, polwithcheck) from pg_policy where polrelid = r.oid and r.relrowsecurity and r.kind = 1
        union all
        select 0, conbin::text from pg_constraint where conrelid = r.oid and r.kind = 1
        union all
        select 0, concat('default ', adbin) from pg_attrdef where adrelid = r.oid and (r.kind = 2 or r.kind = 1 and
            (select attgenerated <> '' from pg_attribute where attrelid = adrelid and attnum = adnum))
    ) t
    union all
    select kind, oid, 0, (select typdefaultbin::text from pg_type where oid = atttypid) from attribute
    union all
    select kind, oid, 0, tgqual::text from trigger
    union all
    select kind, oid, case when prosqlbody::text ~ ':commandType [2-5]' then 2 else 0 end, concat(prosqlbody, proargdefaults)
    from routine where oid >= 16384
), tree as materialized (
    select * from stored where tree <> ''
), reference (kind, oid, use, target) as (
    select kind, oid, case m[1] when 'relid' then use else 3 end, m[2]::oid
    from tree, regexp_matches(tree, ':(relid|funcid|opfuncid|aggfnoid|winfnoid) ([0-9]+)', 'g') m
    union
    select r.kind, r.oid, r.kind, i.inhrelid
    from relation r, lateral (select inhrelid from pg_inherits where inhparent = r.oid offset 0) i where r.relhassubclass
    union
    select kind, oid, 3, tgfoid from trigger where not tgisinternal
    union
    select t.kind, t.oid, case when 'd' in (c.confdeltype, c.confupdtype) then 2 else 1 end, c.conrelid
    from trigger t, lateral (select * from pg_constraint where oid = t.tgconstraint offset 0) c
    where c.confrelid = t.oid and (c.confdeltype in ('c', 'n', 'd') or c.confupdtype in ('c', 'n', 'd'))
    union
    select r.kind, r.oid, 3, f from routine r, lateral (select * from pg_aggregate where aggfnoid = r.oid offset 0) g,
        unnest(array[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) f
    where r.oid >= 16384
)
select kind, oid, 'relation', relname::text, (hashname(relname) # relnamespace::int)::text,
    (relpersistence <> 'p' or relkind in ('f', 'S'))::text, '', ''
from relation
union all
select kind, oid, 'function', proname::text, (hashname(proname) # pronamespace::int)::text, provolatile::text,
    case when oid < 16384 or prolang = 12 and prosrc ~ '^(multi)?range_constructor[0-9]$' then 'built in'
    when prokind = 'a' then 'aggregate'
    else (select lanname::text from pg_language where oid = prolang) end,
    case when oid < 16384 then '' when prolang in (12, 13) then coalesce(( -- internal and c
        select e.extname::text from pg_depend d join pg_extension e on e.oid = d.refobjid
        where d.classid = 'pg_proc'::regclass and d.objid = r.oid and d.deptype = 'e'), '')
    when prosqlbody::text ~ 'SQLVALUEFUNCTION|:funcid (1299|2077|3294) ' then '-- current_setting' -- or now, 1299
    else prosrc end
from routine r
union all
select kind, oid, 'owner', pg_get_userbyid(proowner)::text, '', '', '', '' from routine where prosecdef
union all
select kind, oid, 'configures', split_part(c, '=', 1), substr(c, strpos(c, '=') + 1), '', '', '' from routine, unnest(proconfig) c
union all
select kind, oid, 'declares', exists ( -- a variable of a type that several schemas have
    select from regexp_matches(prosrc, '\mdeclare\M(.*?)\mbegin\M', 'gi') d,
        regexp_matches(d[1], '(?<![."\w$])"?([\w$]+)', 'gi') w
    where (select count(*) from (select from pg_type where typname = any (array[w[1], lower(w[1])]::name[]) limit 2) t) > 1
)::text, '', '', '', '' from routine r
where prosrc ~* '\mdeclare\M' and array_to_string(coalesce(proconfig, '{}'), ',') !~ 'search_path='
    and not exists (select from pg_proc where proname = r.proname and pronamespace <> r.pronamespace) -- or each schema has its own
union all
select kind, oid, 'column', atttypid::text, attidentity::text, '', '', '' from attribute
union all
select kind, oid, 'uses', use::text, target::text, '', '', '' from reference where target <> 0
union all
select kind, oid, 'is', case relkind when 'v' then 'view' else 'sequence' end, '', '', '', '' from relation where relkind in ('v', 'S')
union all
select kind, oid, 'through', tgfoid::text, 'trigger ' || tgname, '', '', '' from trigger where not tgisinternal
union all
select kind, oid, 'through', m[1], 'policy ' || polname, '', '', '' from relation r,
    lateral (select polname, concat(polqual, polwithcheck) from pg_policy where polrelid = r.oid offset 0) p (polname, tree),
    regexp_matches(tree, ':(?:relid|funcid) ([0-9]+)', 'g') m
where r.relrowsecurity
union all
select kind, oid, 'writes', '', '', '', '', '' from tree where tree ~ ':hasForUpdate true|:commandType [2-5]'
union all -- for identity columns and for defaults
select kind, oid, 'draws', s::text, '', '', '', '' from relation r, lateral (
    select objid from pg_depend where refclassid = 'pg_class'::regclass and refobjid = r.oid and classid = refclassid and deptype = 'i'
    union
    select d.refobjid from pg_attrdef a, lateral (
        select refobjid from pg_depend where classid = 'pg_attrdef'::regclass and objid = a.oid and refclassid = 'pg_class'::regclass offset 0
    ) d where a.adrelid = r.oid
) t (s) where r.kind = 2 and exists (select from pg_sequence where seqrelid = s)
union all -- any other nextval or setval, whose sequence is left open
select kind, oid, 'draws', '', '', '', '', '' from tree
where tree ~ (':funcid (1574|1576|1765) ' || case when tree like 'default %' then '[^{]*\{(?!CONST)' else '' end)
union all -- CURRENT_DATE to LOCALTIMESTAMP
select kind, oid, 'clock', '', '', '', '', '' from tree where tree ~ 'SQLVALUEFUNCTION :op [0-8] '
union all -- set_config is 2078, current_setting 2077 and 3294
select kind, oid, case m[1] when '2078' then 'sets' else 'shows' end, coalesce(m[2], ''), '', '', '', ''
from (select * from tree where tree ~ ':funcid (2077|2078|3294) ' offset 0) t,
    regexp_matches(tree, ':funcid (2077|2078|3294) [^{]*(?:\{CONST [^}[]*\[([^]]*)\])?', 'g') m
