-- One statement to a line. Each must give the same rows, types or SQLSTATE as in PostgreSQL.

-- Expressions
SELECT 1, 2147483648, -2147483648, 1.50, 'a', NULL, true, 1::text, DATE '2024-01-01', 1 + 1 AS two, 3 three
SELECT 2 + 3 * 4 - 1, 7 / 2, -7 / 2, -7 % 3, 7.0 / 2, 1 / 3.0, 100000.0 / 3, 0.0001 / 7, 2 - -3, - 2 * 3, NOT true = false
SELECT 1 / 0
SELECT 1.0 % 0
SELECT 1::float8 / 0
SELECT 2147483647 + 1
SELECT (-9223372036854775807 - 1) / -1
SELECT 32767::smallint + 1::smallint
SELECT 1e308::float8 * 10
SELECT 1e-308::float8 * 1e-300
SELECT 1.5::float8 % 2
SELECT 2.5::int, 3.5::int, (-2.5)::int, 2.5::float8::int, 3.5::float8::int, 0.1::real::float8, 0.1::real::numeric
SELECT 'NaN'::numeric::int
SELECT 'NaN'::float8::int
SELECT 'inf'::numeric + 1, 'inf'::numeric * 0, 1 / 'inf'::numeric, 'NaN'::numeric > 'inf', '-inf'::numeric < -1e30
SELECT 0.00 * 1.0, 1.0 * 2.50, 1.10 - 1.1, 10 % 3.00, round(0.5), round(2.5::float8), round(15, -1), round(1, 3), floor(-0.5)
SELECT 1 = '1', '1' < '2', 'a' || 1, 1.0 || 'a', 'a' || true, NULL || 'a', '\x01'::bytea || '\x02'
SELECT 1 || 2
SELECT 1 = 'a'
SELECT 1 = 'a'::text
SELECT '1' + '2'
SELECT true + 1
SELECT 1 AND true
SELECT true::date
SELECT 1::boolean, true::int, true::text, 'f'::text::boolean
SELECT 1::nonsense
SELECT nonsense(1)
SELECT nonsense
SELECT *
SELECT NULL AND false, NULL OR true, NULL IS NULL, 1 ISNULL, NULL IS NOT DISTINCT FROM NULL, NULL::boolean IS UNKNOWN
SELECT 1 IN (1, NULL), 2 IN (1, NULL), 2 NOT IN (1, NULL), 1 = ANY(ARRAY[2, 1]), 1 <> ALL('{2,3}'), NULL::int = ANY('{}')
SELECT 'a b' = ANY('{ a b , "c\"d", NULL}'), 'c"d' = ANY('{"c\"d"}'::text[]), 'NULL' = ANY('{"NULL"}')
SELECT 1 = ANY('{1,,2}')
SELECT CASE WHEN false THEN 1 / 0 ELSE 2 END, CASE 'a' WHEN 'a' THEN 1.5 ELSE 1 END, coalesce(NULL, 1, 1 / 0), nullif(1, 1.0)
SELECT CASE WHEN true THEN 1 ELSE 'a'::text END
SELECT 'a%b' LIKE 'a\%b', 'ab' LIKE 'a\%b', 'a_' LIKE 'a!_' ESCAPE '!', '' LIKE '%', 'é' LIKE '_', 'aXbXc' LIKE '%X%c', 'É' ILIKE 'é'
SELECT 'ab' LIKE 'a\'
SELECT upper('straße é'), length('é'), octet_length('é'), length('\x0102'::bytea), substr('hello', 0, 3), substr('hello', 4), repeat('ab', 2), btrim(' a ')
SELECT substr('a', 1, -1)
SELECT 'a '::char(3) = 'a'::text, 'a '::char(3) = 'a '::text, 'a '::char(3) = 'a  '::varchar, length('a'::char(3)), 'a'::char(3) LIKE 'a'
SELECT E'a\n\\b', $$it's$$, 'it''s'
SELECT DATE '2024-01-31' + 1, 1 + DATE '2024-01-31', DATE '2024-03-01' - DATE '2024-02-01', DATE '2024-01-31' + interval '1 month', DATE '2024-01-31' + TIME '10:00'
SELECT TIMESTAMP '2024-01-01' - TIMESTAMP '2024-01-03 01:00', TIME '01:00' - interval '2 hours', TIME '01:00' - TIME '02:30', 3 * interval '1.5 days', interval '1 month' / 4, interval '2' day
SELECT TIMESTAMP WITH TIME ZONE '2024-01-01 00:00+01', interval '1 month' = interval '30 days', 'infinity'::date > DATE '9999-12-31', 'infinity'::timestamp + interval '1 day'
SELECT date_trunc('month', TIMESTAMP '2024-02-29 12:00'), date_trunc('hour', TIMESTAMPTZ '2024-02-29 12:34+00'), now() = current_timestamp, current_date <= now()
SELECT '{"a": {"b": [1, "x"]}}'::jsonb -> 'a' -> 'b' ->> -1, '{"a": [1,  2]}'::json -> 'a', '{"a": null}'::jsonb ->> 'a', '[1.0]'::jsonb = '[1]', '"1.0"'::jsonb = '"1"', '12.5'::jsonb::int
SELECT '{}'::json = '{}'::json
SELECT '{"a": 1, "c": {}}'::jsonb || '{"b": 2, "a": 3}', '{}'::jsonb || '{}', '[1]'::jsonb || '[]', '[]'::jsonb || '{"a": 1}', '"[a]"'::jsonb || '[[2]]', '1'::jsonb || 'x'::text
SELECT 'true'::jsonb::boolean, 'false'::jsonb::boolean, '-1.5'::jsonb::int
SELECT '1'::jsonb::boolean
SELECT '"1"'::jsonb::int
SELECT 0>-1, 0>=-1, 0<>-1, 0<-1, 0<=+1, 0=-1, 2*-1, 2-+1, 1>/* no operator */0, 1"one"
SELECT 'a' = ANY('{abc}'::varchar(1)[]), 'abc' = ANY(ARRAY['abc']::char[]), 1.2 = ANY('{1.23}'::numeric(3,1)[])
SELECT count(DISTINCT CASE x WHEN 1 THEN interval '1 day' ELSE interval '24 hours' END) FROM generate_series(1, 2) x
SELECT sum(CASE floor(random() * 2) WHEN 0 THEN x WHEN 1 THEN CASE random() < 2 WHEN true THEN x END END), sum(nullif((random() < 0.5)::int, 1)) FROM generate_series(1, 200) x
SELECT 1a
SELECT 'aXb' ILIKE 'aXXb' ESCAPE 'X', 'axb' ILIKE 'Ax_' ESCAPE 'X', 'a%' ILIKE 'AX%' ESCAPE 'X', 'aX' ILIKE 'aX' ESCAPE 'x', 'É_' ILIKE 'éÉ_' ESCAPE 'É'
SELECT 'aba' LIKE 'ab%ba', 'abba' LIKE 'ab%ba', 'xaéby' LIKE '%a_b%', 'aab' LIKE '%a_%b', 'ab' LIKE '%a_%b', 'a' LIKE 'a\', 'a\' LIKE 'a\' ESCAPE '', '%' LIKE '%%' ESCAPE '%'
SELECT substring('héllo' FROM 2 FOR 3), substring('hello' FROM 2), substring('hello' FOR 2.4), substring('hello' FOR 2 FROM 0), substring('hello', 2, '2'), substr('hello', '2')
SELECT substring('hello' FROM 1 FOR -1)
SELECT substring('hello' FROM 1 FROM 2)
SELECT substring('hello',)
SELECT E'\xc3\xa9', e'\303\251\501', E'\u00e9\U0001F600\uD83D\uDE00', E'\x9\xg\q\é''\'\\', 'E''\n', $$E'\x$$ "E'\" /* E'\ */
SELECT E'\xc3'
SELECT E'\0'
SELECT E'\u12'
SELECT E'\u0000'
SELECT E'\uD83Dx'
SELECT 'a'||/* comment */'b', '||/* text */', 4//* c */2, 2*/**/3 -- ||/*
SELECT +1, + 1.50::numeric(3,2), +'1.5', - +1, -interval '1 month -2 days 03:00'
SELECT +true
SELECT 1 = 1 = true
SELECT count()
SELECT trim(' a '), trim('xyaxéx', 'éxy'), ltrim('xax', 'x'), rtrim('xax', 'x')
SELECT +'a'::text
SELECT -'1'
SELECT x, +x FROM generate_series(3, 1, -1) x ORDER BY +1, x DESC
SELECT -x AS x FROM generate_series(1, 3) x ORDER BY +x
SELECT x AS a, -x AS a FROM generate_series(1, 3) x ORDER BY a
SELECT 1 + 1 AS a, 2 AS a ORDER BY a
SELECT *, -x AS x FROM generate_series(1, 3) x ORDER BY x
SELECT *, x, g.x, x + 1 AS a, g.x + 1 AS a, 1 b, 2 b FROM generate_series(1, 3) g(x) ORDER BY a DESC, x
SELECT count(*), count(*) FROM generate_series(1, 3) x ORDER BY count
SELECT repeat('7', 100000)::numeric / 3, repeat('9', 500)::numeric * repeat('9', 400)::numeric, repeat('31', 300)::numeric % 1234567890123456789.01, round(repeat('9', 50)::numeric, -20)
SELECT repeat('9', 131072)::numeric + 1
SELECT 0::float8::numeric, 100::float8::numeric, 1e-7::float8::numeric, 1.5e300::float8::numeric, 0e5, (-9223372036854775808)::bigint::numeric::bigint
SELECT 1 ORDER BY 'a'
SELECT date_trunc('quarter', TIMESTAMP '2024-06-30 10:00'), TIMESTAMPTZ '2024-06-01t10:00:00z', interval '1.5' second, lower('İ')
SELECT sum(x), avg(x), sum(x::bigint), avg(x::real), sum(x::real), min(x::text), count(DISTINCT x % 3) FROM generate_series(1, 10) x
SELECT count(*), sum(x), max(x) FROM generate_series(1, 0) AS g(x)
SELECT x FROM generate_series(10, 1, -3) x ORDER BY x % 2, -x OFFSET 1 FETCH FIRST 2 ROWS ONLY
SELECT x FROM generate_series(1, 5000) x ORDER BY x % 1000 DESC, x LIMIT 3 OFFSET 4
SELECT x, count(*) FROM generate_series(1, 3) x
SELECT x FROM generate_series(1, 3) x WHERE sum(x) > 1
SELECT sum(sum(x)) FROM generate_series(1, 3) x
SELECT sum(x::text) FROM generate_series(1, 3) x
SELECT 1 ORDER BY 2
SELECT 1 LIMIT -1
SELECT 1 OFFSET -1
SELECT 1 LIMIT NULL
SELECT 1 WHERE NULL
SELECT 1 +
SELECT 1 FROM

-- Definitions
CREATE TABLE t (id serial PRIMARY KEY, name varchar(5) NOT NULL, "Price" numeric(5,2) DEFAULT 1 + 1 CHECK ("Price" > 0), code char(2) DEFAULT 'x' NOT NULL)
CREATE TABLE t (a int)
CREATE TABLE IF NOT EXISTS t (a int)
CREATE TABLE u (a int, a int)
CREATE TABLE u (a int PRIMARY KEY, b int PRIMARY KEY)
CREATE TABLE u (a int, PRIMARY KEY (b))
CREATE TABLE u (a int, PRIMARY KEY (a, a))
CREATE TABLE u (a int DEFAULT 'x')
CREATE TABLE u (a int DEFAULT true)
CREATE TABLE u (a int CHECK (b > 0))
CREATE TABLE u (a int CHECK (a))
CREATE TABLE u (a varchar(0))
CREATE TABLE u (a json PRIMARY KEY)
CREATE TABLE u (order int)
CREATE TABLE u (a text GENERATED ALWAYS AS IDENTITY)
CREATE TABLE u (c0 int, c1 int, c2 int, c3 int, c4 int, c5 int, c6 int, c7 int, c8 int, c9 int, c10 int, c11 int, c12 int, c13 int, c14 int, c15 int, c16 int, c17 int, c18 int, c19 int, c20 int, c21 int, c22 int, c23 int, c24 int, c25 int, c26 int, c27 int, c28 int, c29 int, c30 int, c31 int, c32 int, PRIMARY KEY (c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13, c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26, c27, c28, c29, c30, c31, c32))
CREATE TABLE c (a int CHECK (a > 0) CHECK (a > 1) CONSTRAINT c_a_check2 CHECK (a > 2) CHECK (a > 3))
ALTER TABLE c ADD CONSTRAINT c_a_check3 CHECK (a > 4)
ALTER TABLE c ADD CHECK (b > 0), ADD b int, ADD CHECK (a > 4)
ALTER TABLE c ADD CONSTRAINT c_b_check CHECK (a > 4)
ALTER TABLE c ADD CONSTRAINT c_a_check4 CHECK (a > 4)
CREATE TABLE nowhere.u (a int)
DROP TABLE u
DROP TABLE IF EXISTS u
CREATE SCHEMA s
CREATE SCHEMA s
CREATE TABLE s.t (only_here int)
SET search_path = s, public
SELECT * FROM t
SELECT current_schema()::text
RESET search_path
DROP SCHEMA s
DROP SCHEMA s CASCADE
SELECT * FROM s.t

-- Rows
INSERT INTO t (name) VALUES ('a'), ('b    '), ('c       ') RETURNING *
INSERT INTO t (name) VALUES ('too long')
INSERT INTO t (name, "Price") VALUES ('d', 0)
INSERT INTO t (name, "Price") VALUES ('d', 1000)
INSERT INTO t (name, "Price") VALUES ('d', NULL), (5, 1.005) RETURNING id, name, "Price"
INSERT INTO t DEFAULT VALUES
INSERT INTO t VALUES (1, 'again')
INSERT INTO t VALUES (50, 'x', 1, 'y', 2)
INSERT INTO t (id, name) VALUES (50)
INSERT INTO t VALUES (50, 'x'), (51)
INSERT INTO t (id, id) VALUES (50, 50)
INSERT INTO t (nothing) VALUES (1)
INSERT INTO t VALUES ('x'::text, 'x')
INSERT INTO t VALUES (50, name)
INSERT INTO t VALUES (50, 'x'), (50, 'y')
INSERT INTO t VALUES (50, 'x'), (50, 'y') ON CONFLICT (id) DO UPDATE SET name = 'z'
INSERT INTO t VALUES (50, 'x'), (50, 'y') ON CONFLICT DO NOTHING
INSERT INTO t AS old VALUES (50, 'y') ON CONFLICT ON CONSTRAINT t_pkey DO UPDATE SET name = old.name || excluded.name, "Price" = DEFAULT RETURNING old.*
INSERT INTO t VALUES (50, 'y') ON CONFLICT (id) DO UPDATE SET name = name
INSERT INTO t VALUES (50, 'y') ON CONFLICT (id) DO UPDATE SET id = 1
INSERT INTO t VALUES (50, 'y') ON CONFLICT (name) DO NOTHING
INSERT INTO t VALUES (50, 'y') ON CONFLICT DO UPDATE SET name = 'z'
INSERT INTO t SELECT id + 100, name, '3.5' FROM t WHERE id < 3 RETURNING *
UPDATE t SET (name, code) = (code, 'q'), id = id + 1000 WHERE id > 100 RETURNING t.id, name
UPDATE t SET (name) = ('z')
UPDATE t SET (name) = 'z'
UPDATE t SET (name, code) = ('z')
UPDATE t SET (name) = ('z', 'y')
UPDATE t SET (name) = ROW(name) RETURNING id, name
INSERT INTO t (id, name) VALUES (1, 'z') ON CONFLICT (id) DO UPDATE SET (name) = ('z')
UPDATE t x SET name = NULL WHERE x.id = 1
UPDATE t x SET name = 'a' WHERE t.id = 1
UPDATE t SET name = 'a', name = 'b'
UPDATE t SET id = 2 WHERE id = 1
UPDATE t SET name = 'n' WHERE id = 1.5 OR id = NULL
DELETE FROM t WHERE id = 3000000000 OR code = 'q' RETURNING id
SELECT * FROM t ORDER BY "Price" DESC, id
SELECT Price FROM t
SELECT public.t.id FROM public.t WHERE id = ANY('{2,1,2}') ORDER BY 1
ALTER TABLE t ADD COLUMN added int NOT NULL
ALTER TABLE t ADD COLUMN name int
ALTER TABLE t ADD COLUMN torn int NULL DEFAULT 1 NOT NULL
CREATE TABLE torn (a int NULL NOT NULL)
CREATE TABLE torn (a int NOT NULL NULL)
CREATE TABLE torn (a serial NULL)
CREATE TABLE torn (a int NULL GENERATED ALWAYS AS IDENTITY)
CREATE TABLE agreed (a int NULL NULL, b int DEFAULT NULL NOT NULL, c int NOT NULL NOT NULL)
ALTER TABLE t ADD CHECK (id < 10)
ALTER TABLE t ADD COLUMN added date NOT NULL DEFAULT '2024-1-2', ADD more text, ADD COLUMN IF NOT EXISTS name int
SELECT * FROM t

-- Tables without a key, and keys of other types
CREATE TABLE h (a numeric, b float8, c char(3))
INSERT INTO h VALUES (1.0, 0, 'a'), (1.00, '-0', 'a '), (NULL, 1, 'b')
ALTER TABLE h ADD PRIMARY KEY (c)
UPDATE h SET a = 2 WHERE a IS NULL
ALTER TABLE h ADD PRIMARY KEY (a, b)
BEGIN; INSERT INTO h VALUES (3, 3, 'c'); UPDATE h SET b = b + 1 WHERE a > 1; DELETE FROM h WHERE a::text = '1.0'; COMMIT
ALTER TABLE h ADD CONSTRAINT k PRIMARY KEY (c, a, b)
INSERT INTO h VALUES (1, 0, 'a')
INSERT INTO h VALUES (1, 0, NULL)
SELECT * FROM h WHERE a = 1 AND b = 0 AND c = 'a  '
SELECT * FROM h WHERE a IN (2.0, 3) AND b IN (2, 4) AND c = ANY('{b,c}')
BEGIN; TRUNCATE h; INSERT INTO h VALUES (1, 0, 'a'); SAVEPOINT s; TRUNCATE h; ROLLBACK TO s; SELECT * FROM h; ROLLBACK
SELECT * FROM h
CREATE TABLE g (id smallint GENERATED ALWAYS AS IDENTITY (START WITH 32760 INCREMENT BY 5), v int)
INSERT INTO g VALUES (1, 1)
INSERT INTO g OVERRIDING SYSTEM VALUE VALUES (1, 1) RETURNING *
INSERT INTO g VALUES (DEFAULT, 2), (DEFAULT, 3) RETURNING *
INSERT INTO g (v) VALUES (4)
UPDATE g SET id = 5

-- A comparison in another type than the column's finds the same rows by key as by a scan
CREATE TABLE v (v varchar(3) PRIMARY KEY, c char(3), f real)
INSERT INTO v VALUES ('a', 'a', 0.1), ('a ', 'b', 0.5), ('b  ', E'a\t', 0.2)
SELECT * FROM v WHERE v = 'a'::char(3)
SELECT * FROM v WHERE v::bpchar = 'b'
SELECT * FROM v WHERE v IN ('a'::char(2))
SELECT * FROM v WHERE v IN ('a'::char(2), 'b'::char(2))
SELECT * FROM v WHERE v = ANY(ARRAY['a'::char(2), 'b'])
SELECT * FROM v WHERE v = ANY('{a,b}'::bpchar[])
SELECT v, c IN ('a '::text, 'b '::text), c IN ('a '::text), c = ANY(ARRAY['a ', 'b']), v IN (c, 'x', 'a '::text) FROM v
SELECT v, f IN (0.1, 0.2), f IN (0.1), f NOT IN (0.1, 1), f = ANY(ARRAY[0.1, 0.5]), f = ANY(ARRAY[]::real[]) FROM v
SELECT min(c), max(c), greatest('a'::char(1), 'a'::char(3)), least('a'::char(3), 'a'::char(1)) FROM v
SELECT 1 IN (1, 'a'::text)
SELECT 1 = ANY(ARRAY[1, 'a'::text])

-- A definition means the same in every session's zone
CREATE TABLE z (id int, z timestamptz DEFAULT '2024-01-01 10:00' CHECK (z >= '2024-01-01 10:00'))
SET TimeZone = 'Asia/Tokyo'
ALTER TABLE z ADD COLUMN y timestamptz DEFAULT '2024-01-01 10:00+01'
INSERT INTO z (id) VALUES (1) RETURNING *, z = '2024-01-01 19:00'
INSERT INTO z VALUES (2, '2024-01-01 18:00')
SET TimeZone = 'UTC'

-- The types of parameters
SELECT $1::int + $2, $3 || 'a', $4 = true
SELECT name FROM t WHERE id = $1 AND name = $2 AND code = $3 AND added > $4 AND name LIKE $5 LIMIT $6 OFFSET $7
SELECT 1 FROM t WHERE id = ANY($1) AND name = ANY($2) AND "Price" IN ($3, $4) AND id = ANY($5::bigint[])
INSERT INTO t VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO UPDATE SET "Price" = t."Price" + $5 RETURNING id
UPDATE t SET added = coalesce($1, added), more = $2 WHERE id BETWEEN $3 AND $4
DELETE FROM t WHERE added < now() - $1::interval
