-- The table $1.$2 as the JSON of a Description, and its number. Its partitions count as part of it.
WITH target AS (
    SELECT c.* FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND c.relkind IN ('r', 'p', 'v', 'f')
), family AS (
    SELECT ARRAY(
        SELECT oid FROM target
        UNION SELECT relid::oid FROM target, pg_catalog.pg_partition_tree(oid) WHERE relkind = 'p'
    ) AS oids
)
SELECT pg_catalog.json_build_object(
    'kind', CASE target.relkind WHEN 'r' THEN 'Table' WHEN 'p' THEN 'Partitioned' ELSE 'View' END,
    'created_here', coalesce(pg_catalog.obj_description(target.oid, 'pg_class') = $3, false),
    'is_large', target.relkind = 'r' AND target.reltuples >= 10000,
    'columns', ARRAY(
        SELECT pg_catalog.json_build_object(
            'name', a.attname,
            'type_name', pg_catalog.format_type(a.atttypid, a.atttypmod),
            'base_type', pg_catalog.format_type(base.oid, -1),
            'type_oid', base.oid::int8,
            'element_oid', coalesce(nullif(element.typbasetype, 0), element.oid)::int8,
            'type_modifier', greatest(base.modifier, element.typtypmod),
            'required', a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND base.no_default,
            'generated', a.attgenerated <> '',
            'identity', a.attidentity <> '' OR a.atthasdef AND EXISTS (
                SELECT FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_sequence s ON s.seqrelid = d.objid
                WHERE d.refclassid = 'pg_catalog.pg_class'::regclass AND d.refobjid = a.attrelid
                    AND d.refobjsubid = a.attnum AND d.classid = d.refclassid
            ),
            'fixed', a.attidentity = 'a'
        )
        FROM pg_catalog.pg_attribute a
        CROSS JOIN LATERAL (
            WITH RECURSIVE layers AS (
                SELECT t.oid, t.typbasetype, t.typtypmod, t.typelem, t.typlen, a.atttypmod AS modifier,
                    t.typdefault IS NULL AS no_default
                FROM pg_catalog.pg_type t WHERE t.oid = a.atttypid
                UNION ALL
                SELECT t.oid, t.typbasetype, t.typtypmod, t.typelem, t.typlen, greatest(modifier, layers.typtypmod),
                    no_default
                FROM layers JOIN pg_catalog.pg_type t ON t.oid = layers.typbasetype
            )
            SELECT * FROM layers WHERE typbasetype = 0
        ) base
        LEFT JOIN pg_catalog.pg_type element ON element.oid = base.typelem AND element.typarray = base.oid
        WHERE a.attrelid = target.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum
    ),
    'indexes', ARRAY(
        SELECT pg_catalog.json_build_object(
            'name', c.relname,
            'columns', ARRAY(
                SELECT a.attname FROM pg_catalog.unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, place)
                JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                WHERE k.place <= i.indnkeyatts ORDER BY k.place
            ),
            'reads', ARRAY(
                SELECT a.attname FROM pg_catalog.pg_attribute a
                WHERE a.attrelid = i.indrelid AND a.attnum > 0 AND (a.attnum = ANY (i.indkey::int2[]) OR a.attnum IN (
                    SELECT d.refobjsubid FROM pg_catalog.pg_depend d
                    WHERE d.classid = 'pg_catalog.pg_class'::regclass AND d.objid = i.indexrelid
                ))
            ),
            'plain', i.indrelid = target.oid AND i.indisvalid AND i.indexprs IS NULL AND i.indpred IS NULL
                AND c.relam = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'btree'),
            'unique', i.indisunique OR i.indisexclusion,
            'deferrable', NOT i.indimmediate,
            'primary', i.indisprimary
        )
        FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
        WHERE i.indrelid = ANY (family.oids) AND (i.indrelid = target.oid OR NOT c.relispartition)
    ),
    'triggers', ARRAY(
        SELECT pg_catalog.json_build_object(
            'name', g.tgname,
            'fires_at_origin', g.tgenabled IN ('O', 'A'),
            'fires_at_replica', g.tgenabled IN ('R', 'A'),
            'wanted_at_replica', g.tgenabled IN ('R', 'A') OR target.relkind = 'v'
        )
        FROM pg_catalog.pg_trigger g WHERE g.tgrelid = ANY (family.oids) AND NOT g.tgisinternal
    )
)::text, target.oid
FROM target, family
