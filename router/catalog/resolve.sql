-- What each name in $3 means in the schema $2, or in any schema if that is empty.
-- $1 says whether it is a function's. Each row has the name's position, and either
-- an object or a hash that the answer depends on. What looks like a call may be a
-- cast, which gives the object 0. More than 100 objects are too many to follow.
with asked as (
    select a.*, (select oid from pg_namespace where nspname = a.schema) as namespace
    from unnest($1::bool[], $2::name[], $3::name[]) with ordinality a (function, schema, name, position)
)
select position, 'object', found.oid::text from asked, lateral ((
    select oid from pg_class
    where not function and relname = name and relnamespace = namespace and relkind in ('r', 'p', 'v', 'm', 'f', 'S')
    union all
    select oid from pg_class
    where not function and schema = '' and relname = name and relkind in ('r', 'p', 'v', 'm', 'f', 'S') and relpersistence <> 't'
    union all
    select oid from pg_proc where function and proname = name and (schema = '' or pronamespace = namespace)
    union all
    (select 0 from pg_type where function and typname = name and typrelid = 0 and (schema = '' or typnamespace = namespace) limit 1)
) limit 101) found
union all
select position, 'hash', hashname(schema)::text from asked where schema <> ''
union all
select position, 'hash', (hashname(name) # namespace::int)::text from asked where namespace is not null
