-- The sequences that the numeric columns of the table $1 own or draw their defaults from.
SELECT s.seqrelid::regclass::text, a.attname::text, s.seqincrement > 0
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid AND t.typcategory = 'N'
JOIN pg_catalog.pg_sequence s ON s.seqrelid IN (
    SELECT objid FROM pg_catalog.pg_depend
    WHERE classid = 'pg_catalog.pg_class'::regclass AND refclassid = classid
        AND refobjid = a.attrelid AND refobjsubid = a.attnum
    UNION
    SELECT d.refobjid FROM pg_catalog.pg_attrdef f
    JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_attrdef'::regclass AND d.objid = f.oid
    WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum AND d.refclassid = 'pg_catalog.pg_class'::regclass
)
WHERE a.attrelid = pg_catalog.to_regclass($1)
