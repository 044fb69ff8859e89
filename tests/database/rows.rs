//! Values and rows arrive exactly, by every way of sending them.

use super::Mirror;

/// Every column has a binary form in `COPY`.
const COMMON: &str = "CREATE TABLE common (id bigint PRIMARY KEY, s smallint, i int, b bool, f4 real, f8 float8, n numeric, \
    m numeric(12, 3), t text, v varchar(9), c char(3), j json, jb jsonb, y bytea, u uuid, d date, ts timestamp, tz timestamptz)";
const COMMON_VALUES: &str = r#"(VALUES
    (-32768, 2147483647, true, '1e-45'::real, '-0'::float8, 1e-40, -0.5, E'tab\t\\N\r\n\\.', 'größe', 'a', '{"a":  1e2}'::json,
        '{"q": 8123456789012345677}'::jsonb, '\x00ff5c27'::bytea, gen_random_uuid(), '4713-01-01 BC'::date,
        '0001-12-31 23:59:59.999999 BC'::timestamp, '1969-12-31 23:59:59.5+00'::timestamptz),
    (0, -1, false, 'NaN', '-Infinity', 'NaN', 123456789.001, '', '', '', 'null', 'null', '', NULL, 'infinity', '-infinity', 'infinity'),
    (1, 1, NULL, 3.4028235e38, 0.1, repeat('9', 200)::numeric, 0, 'NULL', ' ', NULL, '[]', '[]', NULL, NULL, '5874897-12-31', '2000-01-01', '200000-02-29'),
    (NULL, NULL, NULL, NULL, 5e-324, '-Infinity', 10000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2024-02-29', NULL, NULL)
) v"#;

const ODD: &str = r#"CREATE TYPE mood AS ENUM ('calm', 'a,b'); CREATE DOMAIN code AS varchar(3); CREATE TYPE pair AS (a int, b text);
    CREATE TABLE "Odd.One" ("Id" int, id int, "a""b" text[], "倉庫" mood, moods mood[], "order" code, p pair, pt point, x xml,
        bits bit(4), span interval, cash money, net inet, r int4range, tt timetz, ch "char", t text, PRIMARY KEY ("Id", id))"#;
const ODD_VALUES: &str = r#"(VALUES
    ('[-1:0]={p,q}'::text[], 'calm'::mood, '{calm,"a,b"}'::mood[], 'abc'::code, '(1,"x y")'::pair, '(1.5,2)'::point, '<a/>text'::xml,
        B'1010', '1 mon -2 days 03:04:05.6'::interval, '12.34'::money, '10.0.0.1'::inet, '[1,5)'::int4range, '01:02+03'::timetz,
        'x'::"char", E'a\tb\\\r\n'),
    ('{{p,NULL},{"NULL","r,s"}}', 'a,b', '{}', '', '(,)', NULL, NULL, NULL, NULL, NULL, '::1/64', 'empty', NULL, NULL, '\N')
) v"#;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_type_arrives_exactly_in_the_copy_and_in_small_and_large_sets() {
    let mirror = Mirror::new().await;
    let insert = |from: u32, count: u32| {
        let each = format!("generate_series(1, {count})");
        format!(
            r#"INSERT INTO common SELECT 9007199254740990 + {from} + row_number() OVER (), v.* FROM {COMMON_VALUES}, {each};
               INSERT INTO "Odd.One" SELECT {from}, row_number() OVER (), v.* FROM {ODD_VALUES}, {each}"#
        )
    };
    mirror.both(&format!("{COMMON}; {ODD}")).await;
    mirror
        .target
        .run("ALTER DATABASE target SET DateStyle = 'SQL, DMY'; ALTER DATABASE target SET timezone = 'Asia/Tokyo'")
        .await;
    mirror.source.run(&insert(0, 2600)).await;
    mirror.follow(&mirror.as_plain()).await;
    let tables = ["common", r#""Odd.One""#];
    mirror.assert_same(&tables).await;
    for change in [
        &insert(100_000, 1),
        &insert(200_000, 2600),
        r#"UPDATE common SET s = 7 WHERE id % 50 = 0 OR id % 50 = 1; UPDATE "Odd.One" SET t = t || 'x' WHERE id < 5"#,
        r#"UPDATE common SET id = -id WHERE id % 7 = 0; DELETE FROM "Odd.One" WHERE id % 3 = 0"#,
    ] {
        mirror.source.run(change).await;
        mirror.flush().await;
    }
    mirror.assert_same(&tables).await;
    mirror.assert_verified().await;
    assert!(!mirror.postgres.log().contains("ERROR:  invalid"), "a set was refused: {}", mirror.postgres.log());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn missing_tables_are_made_with_stand_ins_for_the_types_that_the_target_lacks() {
    let mirror = Mirror::new().await;
    let fill = format!(r#"INSERT INTO "Odd.One" SELECT 1, row_number() OVER (), v.* FROM {ODD_VALUES}"#);
    mirror
        .source
        .run(&format!("{ODD}; {fill}; CREATE SCHEMA sales; CREATE TABLE sales.empty (id int PRIMARY KEY)"))
        .await;
    mirror.follow(&mirror.as_superuser()).await;
    let types = r#"SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '"Odd.One"'::regclass
        AND attnum BETWEEN 3 AND 8 ORDER BY attnum"#;
    assert_eq!(mirror.target.rows(types).await, ["text[]", "text", "text[]", "character varying(3)", "text", "point"]);
    assert_eq!(mirror.verify().await, ["public.Odd.One|2|0|0|0|NULL", "sales.empty|0|0|0|0|NULL"]);
    assert_eq!(mirror.target.value("SELECT count(*) FROM sales.empty").await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_value_that_was_not_sent_stays_even_when_the_key_changes() {
    let mirror = Mirror::new().await;
    let table =
        "CREATE TABLE memo (id int PRIMARY KEY, seen int, body text); ALTER TABLE memo ALTER body SET STORAGE EXTERNAL";
    mirror.source.run(&format!("{table}; INSERT INTO memo VALUES (1, 0, repeat('m', 30000))")).await;
    mirror.follow(&mirror.as_superuser()).await;
    for params in [mirror.as_superuser(), mirror.as_superuser() + ",convertToUpsert=true"] {
        mirror.admin.run(&format!("ALTER ASYNCEVENTLISTENER l (INITPARAMS '{params}')")).await;
        let changes = "UPDATE memo SET seen = seen + 1; INSERT INTO memo VALUES (2, 0, repeat('k', 30000));
            UPDATE memo SET seen = 5 WHERE id = 2; UPDATE memo SET id = id + 10; UPDATE memo SET id = id * 11, seen = 6";
        mirror.source.run(changes).await;
        mirror.assert_same(&["memo"]).await;
    }
    assert_eq!(mirror.target.value("SELECT count(*), min(length(body)) FROM memo").await, "3|30000");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_change_to_a_table_without_a_key_meets_one_of_its_twins() {
    let mirror = Mirror::new().await;
    let table =
        "CREATE TABLE knock (door text, at point, note json, n numeric); ALTER TABLE knock REPLICA IDENTITY FULL";
    mirror.source.run(table).await;
    mirror.follow(&mirror.as_superuser()).await;
    let some = |count| format!("ctid = ANY (ARRAY(SELECT ctid FROM knock LIMIT {count}))");
    for change in [
        "INSERT INTO knock SELECT 'east', '(1,2)', '{}', 1.0 FROM generate_series(1, 5)",
        "INSERT INTO knock VALUES (NULL, NULL, NULL, NULL), ('', NULL, NULL, NULL), ('east', '(1,2)', '{}', 1.00)",
        &format!("DELETE FROM knock WHERE {}", some(2)),
        &format!("UPDATE knock SET door = 'west' WHERE {}", some(1)),
        "DELETE FROM knock WHERE door IS NULL OR n::text = '1.00'",
        "INSERT INTO knock SELECT g % 100, NULL, NULL, g % 7 FROM generate_series(1, 20000) g",
        "UPDATE knock SET n = n + 1",
        &format!("DELETE FROM knock WHERE {}", some(15000)),
    ] {
        mirror.source.run(change).await;
        mirror.flush().await;
    }
    mirror.assert_same(&["knock"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn generated_identity_partitioned_and_inherited_tables_are_written_as_they_need() {
    let mirror = Mirror::new().await;
    let tables = "CREATE TABLE plot (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * w) STORED, tag text);
        CREATE TABLE bare (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
        CREATE TABLE fare (id int, yr int, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
        CREATE TABLE fare_a PARTITION OF fare FOR VALUES IN (2030); CREATE TABLE fare_b PARTITION OF fare DEFAULT;
        CREATE TABLE city (id int PRIMARY KEY, n int); CREATE TABLE capital (PRIMARY KEY (id)) INHERITS (city)";
    mirror.both(tables).await;
    let rows = "INSERT INTO plot (w) VALUES (2); INSERT INTO bare DEFAULT VALUES; INSERT INTO fare VALUES (1, 2030), (2, 2030);
        INSERT INTO city VALUES (1, 0), (2, 0); INSERT INTO capital VALUES (1, 0), (2, 0)";
    mirror.source.run(rows).await;
    mirror.follow(&mirror.as_plain()).await;
    let changes =
        "INSERT INTO plot (w) VALUES (3); UPDATE plot SET w = w + 1, tag = 't'; UPDATE fare SET yr = 2031 WHERE id = 1;
        UPDATE ONLY city SET n = 1 WHERE id = 1; DELETE FROM ONLY city WHERE id = 2";
    mirror.source.run(changes).await;
    mirror.assert_same(&["plot", "bare", "fare_a", "fare_b", "city", "capital"]).await;

    mirror.source.run("UPDATE plot SET id = DEFAULT WHERE id = 1").await;
    mirror.obey("GENERATED ALWAYS").await;
    mirror.assert_same(&["plot"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn truncates_keep_their_place_also_for_tables_that_foreign_keys_join() {
    let mirror = Mirror::new().await;
    let tables = "CREATE TABLE zoo (id int PRIMARY KEY); CREATE TABLE tray (id int PRIMARY KEY);
        CREATE TABLE ape (id int PRIMARY KEY, z int REFERENCES zoo DEFERRABLE)";
    mirror.both(tables).await;
    mirror
        .target
        .run("CREATE TABLE only_here (t int REFERENCES tray ON DELETE CASCADE); GRANT ALL ON only_here TO plain")
        .await;
    mirror.follow(&mirror.as_plain()).await;
    let changes =
        "INSERT INTO tray VALUES (1); INSERT INTO zoo VALUES (1); INSERT INTO ape VALUES (1, 1); TRUNCATE tray;
        TRUNCATE zoo CASCADE; INSERT INTO tray VALUES (2); INSERT INTO zoo VALUES (2); INSERT INTO ape VALUES (1, 2)";
    mirror.source.run(changes).await;
    mirror.assert_same(&["zoo", "ape", "tray"]).await;

    mirror.target.run("INSERT INTO only_here VALUES (2)").await;
    mirror.source.run("TRUNCATE tray").await;
    mirror.blocked_by("would change the rows of public.only_here").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_overwrites_the_rows_that_exist_and_leaves_the_others() {
    let mirror = Mirror::new().await;
    mirror.both("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    mirror
        .source
        .run("CREATE TABLE loose (id int PRIMARY KEY, v text); INSERT INTO loose VALUES (1, 'new'), (2, 'new')")
        .await;
    mirror.source.run("INSERT INTO t SELECT g, 'new' FROM generate_series(1, 12000) g").await;
    let before = "INSERT INTO t VALUES (0, 'own'), (7, 'old'), (11999, 'old');
        CREATE TABLE loose (id int, v text); INSERT INTO loose VALUES (1, 'old')";
    mirror.target.run(before).await;
    mirror.follow(&mirror.as_superuser()).await;
    assert_eq!(mirror.target.rows("SELECT v, count(*) FROM t GROUP BY 1 ORDER BY 1").await, ["new|12000", "own|1"]);
    mirror.assert_same(&["loose"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_of_several_sets_is_one_transaction_at_the_target() {
    let mirror = Mirror::new().await;
    mirror.source.run("CREATE TABLE heap (id int PRIMARY KEY, pad text)").await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.source.run("INSERT INTO heap SELECT g, repeat('z', 1000) FROM generate_series(1, 20000) g").await;
    mirror.flush().await;
    assert_eq!(
        mirror
            .target
            .value("SELECT count(*), count(DISTINCT xmin::text), count(DISTINCT cmin::text) > 2 FROM heap")
            .await,
        "20000|1|t"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hosted_changes_fire_triggers_one_by_one_and_may_leave_identities_to_the_target() {
    let mirror = Mirror::new().await;
    let target = "CREATE TABLE item (id int PRIMARY KEY, n int); CREATE TABLE log (id serial PRIMARY KEY, note text);
        SELECT setval('log_id_seq', 100); CREATE TABLE audit (at serial, what text);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO audit (what) SELECT format('%s %s of %s', TG_OP, NEW.n, count(*)) FROM item; RETURN NULL; END $$;
        CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION audit()";
    mirror.target.run(target).await;
    let url = format!("jdbc:postgresql://127.0.0.1:{}/target", mirror.postgres.port);
    let password = crate::support::Postgres::PASSWORD;
    mirror.listen(&format!("org.postgresql.Driver,{url},postgres,{password},skipIdentityColumns=true")).await;
    mirror.admin.run("CREATE TABLE item (id int PRIMARY KEY, n int) ASYNCEVENTLISTENER (l)").await;
    mirror.admin.run("CREATE TABLE log (id serial PRIMARY KEY, note text) ASYNCEVENTLISTENER (l)").await;
    let changes = "BEGIN; INSERT INTO item VALUES (1, 1), (2, 2); UPDATE item SET n = 3 WHERE id = 1; PUT INTO item VALUES (1, 4);
        DELETE FROM item WHERE id = 2; INSERT INTO log (note) VALUES ('a'), ('b'); COMMIT";
    mirror.admin.run(changes).await;
    mirror.flush().await;
    let audit = mirror.target.rows("SELECT what FROM audit ORDER BY at").await;
    assert_eq!(audit, ["INSERT 1 of 1", "INSERT 2 of 2", "UPDATE 3 of 2", "UPDATE 4 of 2", "DELETE  of 1"]);
    assert_eq!(mirror.target.rows("SELECT * FROM log ORDER BY id").await, ["101|a", "102|b"]);
}
