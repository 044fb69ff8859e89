-- For each of the tables $1, a number that changes with its name, columns, indexes, triggers and size class.
SELECT t.oid, coalesce(
    (SELECT pg_catalog.hashtext(c.relname || '.' || c.relnamespace || (c.reltuples >= 10000)) FROM pg_catalog.pg_class c WHERE c.oid = t.oid)
    + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_catalog.pg_attribute WHERE attrelid = t.oid AND attnum > 0)
    + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_catalog.pg_index WHERE indrelid = t.oid)
    + (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_catalog.pg_trigger WHERE tgrelid = t.oid),
    0
)::int8
FROM pg_catalog.unnest($1::oid[]) t (oid)
