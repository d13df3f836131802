-- What the code in the buckets of the bitmap $1 says of settings, for the turns that
-- run it unseen. Also the functions that can be called as if they were columns.
with routine as (
    select * from pg_proc where oid >= 16384 and get_bit($1::bytea, (hashname(proname) # pronamespace::int) & 16383) = 1
), tree (tree) as (
    select prosqlbody::text from routine
    union all select ev_action::text from pg_rewrite where oid >= 16384 and get_bit($1::bytea, 16384 + (ev_class::int & 16383)) = 1
    union all select concat(polqual, polwithcheck) from pg_policy where get_bit($1::bytea, 16384 + (polrelid::int & 16383)) = 1
    union all select adbin::text from pg_attrdef where get_bit($1::bytea, 16384 + (adrelid::int & 16383)) = 1
    union all select conbin::text from pg_constraint where conbin is not null and get_bit($1::bytea, 16384 + (conrelid::int & 16383)) = 1
)
select distinct case provolatile when 'i' then 'immutable' else 'source' end, prosrc from routine
where prolang not in (12, 13) and (provolatile = 'i' or prosrc ilike '%set%')
union all
select 'source', pg_get_function_sqlbody(oid) from routine where prosqlbody::text like '%:funcid 2078 %'
union all
select 'immutable', 'current_setting' from routine
where provolatile = 'i' and prolang not in (12, 13) and ( -- or it may read the session at second hand
    prosqlbody::text ~ 'SQLVALUEFUNCTION|:funcid (1299|2077|3294|[0-9]{5,}) |:relid [1-9]' or prosrc ~* '\m(execute|from)\M'
    or exists (
        select from regexp_matches(prosrc, '([\w$]+)"?\s*\(', 'g') m, pg_proc p
        where p.proname = any (array[m[1], lower(m[1])]::name[]) and p.oid >= 16384 and p.provolatile <> 'i'))
union all
(select 'folded', '' from routine where provolatile = 'i' limit 1)
union all
select distinct 'unary', proname::text from routine where pronargs >= 1 and pronargs - pronargdefaults <= 1
union all
select distinct 'constant', m[1]
from (select tree from tree where tree like any ('{"%:funcid 2077 %", "%:funcid 2078 %", "%:funcid 3294 %"}') offset 0) t,
    regexp_matches(tree, ':funcid (?:2077|2078|3294) [^{]*\{CONST [^}[]*\[([^]]*)\]', 'g') m
