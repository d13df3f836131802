-- The columns and indexes of the relation $2 in the schemas $1. There are no rows unless
-- it is the only one of its name there, and lies in the first of them that exists: a
-- server keeps a statement's plan even if a new table comes to hide the old one.
with schemas as (
    select n.oid, n.nspname, a.position from unnest($1::name[]) with ordinality a (name, position) join pg_namespace n on n.nspname = a.name
), found as (
    select c.oid, s.nspname, s.position, relkind, relhassubclass, relhasrules, relrowsecurity
    from schemas s, lateral (select * from pg_class where relname = $2::name and relnamespace = s.oid offset 0) c
), relation as (
    select * from found
    where oid = all (select oid from found) and position = (select min(position) from schemas where nspname <> 'pg_catalog')
), indexed as (
    select i.indexrelid, k.attnum, i.indisunique and i.indisvalid and i.indpred is null and i.indexprs is null and k.position <= i.indnkeyatts as in_key
    from relation r, lateral (select * from pg_index where indrelid = r.oid offset 0) i, lateral (
        select * from unnest(i.indkey::int2[]) with ordinality k (attnum, position)
        union all -- those in its expressions and its predicate
        select refobjsubid, 0 from pg_depend
        where classid = 'pg_class'::regclass and objid = i.indexrelid and refobjid = r.oid and (i.indpred is not null or i.indexprs is not null)
    ) k
)
select 'relation', 0::int8, nspname::text, (relkind in ('r', 'p') and not relhasrules)::int::int8,
    (relkind = 'r' and not (relhassubclass or relhasrules or relrowsecurity))::int
from relation
union all
select 'column', attnum, attname::text, atttypid::int8, atttypmod
from relation r, lateral (select * from pg_attribute where attrelid = r.oid and attnum > 0 and not attisdropped offset 0) a
union all
select 'index', indexrelid::int8, (select attname::text from pg_attribute where attrelid = r.oid and attnum = i.attnum), in_key::int, 0
from relation r, indexed i
order by 1, 2
