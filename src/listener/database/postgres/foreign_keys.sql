-- Every foreign key of the database as the JSON of a ForeignKey. A partition stands for its root.
SELECT pg_catalog.json_build_object(
    'child', (
        SELECT pg_catalog.json_build_object('schema', n.nspname, 'name', c.relname)
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = coalesce(pg_catalog.pg_partition_root(k.conrelid)::oid, k.conrelid)
    ),
    'parent', (
        SELECT pg_catalog.json_build_object('schema', n.nspname, 'name', c.relname)
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = coalesce(pg_catalog.pg_partition_root(k.confrelid)::oid, k.confrelid)
    ),
    'parent_columns', ARRAY(
        SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)
    ),
    'acts_on_delete', k.confdeltype IN ('c', 'n', 'd'),
    'acts_on_update', k.confupdtype IN ('c', 'n', 'd')
)::text
FROM pg_catalog.pg_constraint k WHERE k.contype = 'f' AND k.conparentid = 0
