//! Every type of column and every replica identity comes through exactly, copied and streamed.

use serde_json::json;

use super::*;

const USER_TYPES: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'it''s \"odd\"');
    CREATE TYPE pair AS (n int, t text);
    CREATE DOMAIN price AS numeric(8,2);
    CREATE DOMAIN tags AS varchar(9)[]";

/// Each type, with values as SQL.
pub const TYPES: &[(&str, &[&str])] = &[
    ("bool", &["true", "false"]),
    ("int2", &["-32768", "32767"]),
    ("int8", &["9007199254740993", "'-9223372036854775808'"]),
    ("float4", &["'1.17549435e-38'", "'NaN'", "'-0'"]),
    ("float8", &["0.1::float8 + 0.2", "'-Infinity'", "'5e-324'"]),
    ("numeric", &["1e-40", "repeat('9', 200)::numeric", "'NaN'", "'Infinity'", "1.500"]),
    ("money", &["-1234567.89"]),
    ("text", &["''", r"E'a\tb\nc\r\\d\b\f\x0b\x01'", r"'\N'", r"'\.'", "'倉庫 🦀'", "'NULL'"]),
    ("char(5)", &["'ab'"]),
    ("varchar(7)", &["'größe  '"]),
    ("\"char\"", &["'x'"]),
    ("name", &["'Some Name'"]),
    ("bytea", &[r"'\x00ff5c27'", "''"]),
    ("date", &["'0044-03-15 BC'", "'infinity'", "'2031-03-04'"]),
    ("time", &["'24:00'", "'01:02:03.000004'"]),
    ("timetz", &["'01:02:03+05:45'"]),
    ("timestamp", &["'-infinity'", "'294276-12-31 23:59:59.999999'"]),
    ("timestamptz", &["'2031-03-30 02:30:00.5+01'", "'1800-01-01 00:00+00'"]),
    ("interval", &["'-1 year 2 mons -3 days 04:05:06.789'", "'-1 day -01:00'"]),
    ("uuid", &["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"]),
    ("json", &[r#"'{ "b":1,  "b":"\u00e9\\" }'"#, "'null'"]),
    ("jsonb", &[r#"'{"q":8123456789012345677}'"#]),
    ("inet", &["'::ffff:1.2.3.4/120'"]),
    ("cidr", &["'10.0.0.0/8'"]),
    ("macaddr", &["'08:00:2b:01:02:03'"]),
    ("bit(3)", &["B'101'"]),
    ("varbit", &["B''", "B'0011'"]),
    ("point", &["'(0.1,-2e30)'"]),
    ("box[]", &["'{(1,1),(0,0);(2,2),(1,1)}'"]),
    ("polygon", &["'((0,0),(1,1),(2,0))'"]),
    ("tsvector", &["'a:1A ''b c'':2'"]),
    ("pg_lsn", &["'16/B374D848'"]),
    ("oid", &["4294967295"]),
    ("int4range", &["'empty'", "'[1,)'"]),
    ("tstzmultirange", &["'{[2030-01-01 00:00+02,2031-01-01 00:00+00)}'"]),
    ("text[]", &["'[-1:0]={p,q}'", r#"'{{p,NULL},{"NULL","r,s"}}'"#, "'{}'"]),
    ("int2vector", &["'1 2'"]),
    ("mood", &["'it''s \"odd\"'"]),
    ("mood[]", &["'{calm,NULL}'"]),
    ("pair", &["'(1,\"a,b\")'", "'(,)'"]),
    ("price", &["19.9"]),
    ("price[]", &["'{1,2.5}'"]),
    ("tags", &["'{a,b}'"]),
];

pub async fn create_user_types(databases: [&Client; 2]) {
    for database in databases {
        database.run(USER_TYPES).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_type_is_exact_whatever_the_role_sets() {
    let rig = Rig::start().await;
    create_user_types([&rig.app, &rig.target]).await;
    let odd_settings = ["bytea_output = escape", "DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard"];
    for setting in odd_settings.into_iter().chain(["extra_float_digits = -3", "TimeZone = 'Asia/Kathmandu'"]) {
        rig.app.run(&format!("ALTER ROLE app SET {setting}")).await;
    }
    let columns: String = TYPES.iter().enumerate().map(|(index, (name, _))| format!(", c{index} {name}")).collect();
    let row = |id: usize| {
        let values = TYPES.iter().map(|(_, values)| format!(", {}", values.get(id % 10).unwrap_or(&"NULL")));
        format!("({id}{})", values.collect::<String>())
    };
    let insert = |first: usize| {
        let rows = (first..first + 7).map(row).collect::<Vec<_>>().join(", ");
        format!("INSERT INTO keyed VALUES {rows}; INSERT INTO keyless VALUES {rows}")
    };
    let tables = format!(
        "CREATE TABLE keyed (id int PRIMARY KEY{columns}); CREATE TABLE keyless (id int{columns});
         ALTER TABLE keyless REPLICA IDENTITY FULL; {}",
        insert(0)
    );
    rig.follow(&tables, "").await;
    rig.app.run(&insert(10)).await;
    rig.assert_mirrored().await;

    let events = rig.events().await;
    let image = |id: usize| {
        let event = events.iter().find(|it| it["object_name"] == "public.keyed" && it["key"]["id"] == id).unwrap();
        let mut image = event["after_image"].clone();
        image["id"].take();
        image
    };
    (0..7).for_each(|id| assert_eq!(image(id), image(id + 10), "copied and streamed rows differ"));

    rig.write("UPDATE keyed SET id = id + 100 \n UPDATE keyless SET id = -id \n DELETE FROM keyless WHERE id < -9")
        .await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unchanged_large_value_is_kept_and_never_shown_as_null() {
    let rig = Rig::following(
        "CREATE TABLE memo (id int PRIMARY KEY, seen int, body text NOT NULL);
         ALTER TABLE memo ALTER body SET STORAGE EXTERNAL",
    )
    .await;
    rig.write(
        "INSERT INTO memo VALUES (1, 0, repeat('m', 30000)), (2, 0, repeat('k', 3000000))
         UPDATE memo SET seen = 1 WHERE id = 1
         UPDATE memo SET id = 7 WHERE id = 1
         DELETE FROM memo WHERE id = 2
         ALTER TABLE memo REPLICA IDENTITY FULL
         UPDATE memo SET seen = 2",
    )
    .await;
    rig.assert_mirrored().await;
    let [_, _, update, key_change, delete, full] = &rig.events().await[..] else { panic!("not six events") };
    assert_eq!((&update["after_image"], &update["unchanged"]), (&json!({"id": 1, "seen": 1}), &json!(["body"])));
    assert_eq!(key_change["before_image"], json!({"id": 1}));
    assert_eq!(delete["before_image"], json!({"id": 2}));
    assert_eq!(full["after_image"], json!({"id": 7, "seen": 2, "body": "m".repeat(30000)}));
    assert_eq!((&full["before_image"]["seen"], &full["key"]), (&json!(1), &json!({"id": 7})));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_replica_identity_finds_its_rows() {
    let rows = |first: u32| {
        let tables = ["berth", "badge", "knock", "swap", "heir", "ancestor"];
        tables.map(|table| format!("INSERT INTO {table} VALUES ({first}, 4, 'a'), ({first} + 1, 5, NULL);")).concat()
    };
    let rig = Rig::following(&format!(
        "CREATE TABLE berth (a int, b int, t text, PRIMARY KEY (b, a) INCLUDE (t));
         CREATE TABLE badge (a int NOT NULL, b int, t text); CREATE UNIQUE INDEX by_a ON badge (a);
         ALTER TABLE badge REPLICA IDENTITY USING INDEX by_a;
         CREATE TABLE knock (a int, b int, t text); ALTER TABLE knock REPLICA IDENTITY FULL;
         CREATE TABLE swap (a int PRIMARY KEY DEFERRABLE, b int, t text); ALTER TABLE swap REPLICA IDENTITY FULL;
         CREATE TABLE ancestor (a int PRIMARY KEY, b int, t text); CREATE TABLE heir (PRIMARY KEY (a)) INHERITS (ancestor);
         CREATE TABLE long_key (k text PRIMARY KEY, n int); ALTER TABLE long_key ALTER k SET STORAGE EXTERNAL;
         {}",
        rows(1)
    ))
    .await;
    rig.app.run(&rows(10)).await;
    rig.write(
        "UPDATE berth SET b = 9; UPDATE badge SET a = -a; UPDATE swap SET a = a + 1; UPDATE ancestor SET t = 'b'
         INSERT INTO knock VALUES (7, 7, 'east'), (7, 7, 'east')
         DELETE FROM knock WHERE ctid = (SELECT ctid FROM knock WHERE a = 7 LIMIT 1)
         UPDATE knock SET b = 0 WHERE t IS NULL; DELETE FROM badge WHERE b = 4; DELETE FROM berth WHERE a = 1
         INSERT INTO long_key VALUES (repeat('k', 2500), 1)
         UPDATE long_key SET n = 2",
    )
    .await;
    rig.assert_mirrored().await;
    let last = rig.events().await.pop().unwrap();
    assert_eq!(last["after_image"], json!({"k": "k".repeat(2500), "n": 2}));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn odd_names_and_generated_columns_shift_nothing() {
    let rig = Rig::following(
        r#"CREATE SCHEMA "it's";
           CREATE TABLE "it's"."Stock.Take" ("Id" int PRIMARY KEY, "id" int, "größe" text, "倉庫" text, "a""b" text, "order" int);
           INSERT INTO "it's"."Stock.Take" VALUES (1, 2, 'g', 's', 'q', 3);
           CREATE TABLE plot (id int PRIMARY KEY, w int, area int GENERATED ALWAYS AS (w * w) STORED, tag text);
           ALTER TABLE plot REPLICA IDENTITY FULL; INSERT INTO plot (id, w, tag) VALUES (1, 2, 'old')"#,
    )
    .await;
    rig.write(
        r#"INSERT INTO plot (id, w, tag) VALUES (2, 3, 'new'); UPDATE plot SET w = w + 1
           UPDATE "it's"."Stock.Take" SET "id" = 5, "a""b" = 'r'"#,
    )
    .await;
    rig.assert_mirrored().await;
    let [.., plot, stock] = &rig.events().await[..] else { panic!("too few events") };
    assert_eq!(plot["after_image"], json!({"id": 2, "w": 4, "tag": "new"}));
    assert_eq!(stock["object_name"], "it's.Stock.Take");
    assert_eq!(stock["after_image"], json!({"Id": 1, "id": 5, "größe": "g", "倉庫": "s", "a\"b": "r", "order": 3}));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn transactions_come_in_commit_order_without_what_was_rolled_back() {
    let rig = Rig::following(
        "CREATE TABLE zoo (id int PRIMARY KEY); CREATE TABLE ape (id int PRIMARY KEY, z int REFERENCES zoo)",
    )
    .await;
    let slow = Client::connect(&rig.source_url()).await;
    slow.run("BEGIN; INSERT INTO zoo VALUES (1)").await;
    rig.write(
        "BEGIN; INSERT INTO zoo VALUES (2); SAVEPOINT s; INSERT INTO zoo VALUES (3); ROLLBACK TO s; COMMIT
         BEGIN; INSERT INTO zoo VALUES (4); ROLLBACK
         BEGIN; INSERT INTO zoo VALUES (5); PREPARE TRANSACTION 'five'
         SELECT pg_logical_emit_message(true, 'aftercommit', 'another'), pg_logical_emit_message(false, 'x', 'y')",
    )
    .await;
    slow.run("COMMIT").await;
    rig.write("COMMIT PREPARED 'five' \n SET synchronous_commit = off \n INSERT INTO zoo VALUES (6)").await;
    let ids: Vec<_> = rig.events().await.iter().map(|event| event["key"]["id"].clone()).collect();
    assert_eq!(ids, [2, 1, 5, 6]);

    rig.write("INSERT INTO ape VALUES (1, 1); TRUNCATE zoo, ape; INSERT INTO zoo VALUES (7)").await;
    rig.assert_mirrored().await;
    assert_eq!(rig.operations().await, "IIIIITTI");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_in_another_encoding_arrives_as_utf8() {
    let rig = Rig::start().await;
    rig.target.run("CREATE DATABASE old OWNER app ENCODING 'LATIN1' TEMPLATE template0").await;
    let url = rig.postgres.url_as("app", APP_PASSWORD, "old");
    let old = Client::connect(&url).await;
    old.run("CREATE TABLE maß (größe text PRIMARY KEY); INSERT INTO maß VALUES ('süß')").await;
    rig.add_mirror("MANUALSTART false").await;
    rig.admin.run(&create_source(&url, "INCLUDE 'maß'", "mirror")).await;
    rig.flush("mirror").await;
    old.run("INSERT INTO maß VALUES ('é')").await;
    rig.flush("mirror").await;
    assert_same_rows(&old, &rig.target).await;
}
