-- A column of every common type.
CREATE EXTENSION hstore;
CREATE EXTENSION citext;
CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('calm', 'wild');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE kinds (
    id int PRIMARY KEY, flag bool, small int2, big int8, object oid, single real, double float8,
    price numeric(8,2), wide numeric(40,10), whole numeric(10), free numeric, cash money,
    words text, short varchar(10), padded char(4), ident name, letter "char", uid uuid, feeling mood,
    doc json, docb jsonb, markup xml, blob bytea, one bit(1), bits bit(10), varbits varbit,
    day date, clock time, clock3 time(3), clock0 time(0), zoned timetz,
    moment timestamp, moment3 timestamp(3), moment0 timestamp(0), instant timestamptz, instant3 timestamptz(3),
    span interval, address inet, network cidr, mac macaddr, ints int4range, days daterange, stamps tstzrange,
    spot point, tags hstore, nocase citext, tree ltree, counted positive, couple pair,
    numbers int[], texts text[], prices numeric(8,2)[], frees numeric[], flags bool[], uids uuid[], dates date[],
    instants timestamptz[], moments timestamp[], feelings mood[], docs jsonb[], doubles float8[], blobs bytea[]
);
CREATE TABLE memo (id int PRIMARY KEY, seen int NOT NULL, title text NOT NULL, body text, blob bytea);
ALTER TABLE memo ALTER body SET STORAGE EXTERNAL, ALTER blob SET STORAGE EXTERNAL;
CREATE TABLE berth (ship text, n int, dock text, PRIMARY KEY (dock, n));
ALTER TABLE berth REPLICA IDENTITY FULL;
CREATE TABLE knock (door text);
ALTER TABLE knock REPLICA IDENTITY FULL;
CREATE TABLE tome (id int PRIMARY KEY, words tsvector, tags hstore, uids uuid[], dates date[], numbers int[]);
ALTER TABLE tome ALTER tags SET STORAGE EXTERNAL, ALTER uids SET STORAGE EXTERNAL, ALTER dates SET STORAGE EXTERNAL,
    ALTER numbers SET STORAGE EXTERNAL;
