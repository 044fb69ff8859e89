//! Schema changes are followed, or block with the statements to run.

use super::Mirror;
use crate::support::eventually;

const SHED: &str = "CREATE TABLE shed (id int PRIMARY KEY, zone varchar(5)); INSERT INTO shed VALUES (1, 'north')";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn added_renamed_widened_and_dropped_columns_are_followed() {
    let mirror = Mirror::new().await;
    mirror.source.run(SHED).await;
    mirror.follow(&mirror.as_plain()).await;
    mirror.pause().await;
    for change in [
        "ALTER TABLE shed ADD size text NOT NULL DEFAULT 'it''s'; INSERT INTO shed VALUES (2, 'east', 'big')",
        "ALTER TABLE shed RENAME zone TO sector; INSERT INTO shed VALUES (3, 'south')",
        "UPDATE shed SET size = 'small' WHERE id = 3; ALTER TABLE shed RENAME sector TO area; INSERT INTO shed VALUES (4, 'west')",
        "ALTER TABLE shed ALTER area TYPE varchar(20); INSERT INTO shed VALUES (5, 'north-north-west')",
        "ALTER TABLE shed RENAME TO barn; INSERT INTO barn VALUES (6)",
    ] {
        mirror.source.run(change).await;
        mirror.wait_until_queued().await;
    }
    mirror.resume().await;
    mirror.assert_same(&["barn"]).await;
    assert_eq!(mirror.target.value("SELECT to_regclass('shed')").await, "NULL");

    mirror.source.run("ALTER TABLE barn DROP size; INSERT INTO barn VALUES (7, 'here')").await;
    mirror
        .target
        .wait_for_rows("SELECT * FROM barn WHERE id IN (1, 7) ORDER BY id", &["1|north|it's", "7|here|NULL"])
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn without_create_tables_each_change_blocks_with_the_statement_that_makes_it() {
    let mirror = Mirror::new().await;
    mirror.source.run(SHED).await;
    mirror.listen(&(mirror.as_superuser() + ",createTables=false")).await;
    mirror.capture().await;
    mirror.obey("it does not exist").await;
    for (change, complaint) in [
        ("ALTER TABLE shed ADD n int DEFAULT 7; INSERT INTO shed VALUES (2, 'a', 8)", r#"no column "n""#),
        (
            "ALTER TABLE shed RENAME zone TO sector; INSERT INTO shed VALUES (3, 'b')",
            r#""zone" was renamed to "sector""#,
        ),
        (
            "ALTER TABLE shed ALTER sector TYPE varchar(9); INSERT INTO shed VALUES (4, 'ninechars')",
            "cannot hold every value",
        ),
    ] {
        mirror.assert_same(&["shed"]).await;
        mirror.source.run(change).await;
        mirror.obey(complaint).await;
    }
    mirror.assert_same(&["shed"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn changes_that_were_made_at_the_target_first_are_understood() {
    let mirror = Mirror::new().await;
    mirror.source.run(SHED).await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.target.run("ALTER TABLE shed ADD size int").await;
    mirror.source.run("ALTER TABLE shed ADD size int DEFAULT 3; INSERT INTO shed VALUES (2, 'east', NULL)").await;
    mirror.assert_same(&["shed"]).await;

    mirror.pause().await;
    mirror.source.run("INSERT INTO shed VALUES (3, 'south')").await;
    mirror.source.run("ALTER TABLE shed RENAME zone TO sector; INSERT INTO shed VALUES (4, 'west')").await;
    mirror.target.run("ALTER TABLE shed RENAME zone TO sector").await;
    mirror.resume().await;
    mirror.assert_same(&["shed"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_would_round_or_cut_blocks_and_a_wider_one_does_not() {
    let mirror = Mirror::new().await;
    mirror.target.run("CREATE DOMAIN short AS varchar(3)").await;
    mirror.listen(&mirror.as_superuser()).await;
    let cases = [
        ("numeric(8,3)", "numeric(8,2)", "1.005"),
        ("timestamp", "timestamp(0)", "2030-01-01 00:00:00.7"),
        ("timestamptz", "date", "2030-01-01 10:00:00+00"),
        ("float8", "real", "0.123456789"),
        ("varchar(5)", "short", "ab   "),
    ];
    for (at, (wide, narrow, value)) in cases.into_iter().enumerate() {
        mirror.target.run(&format!("CREATE TABLE t{at} (id bigint PRIMARY KEY, v {narrow}, n numeric(20,4))")).await;
        mirror
            .admin
            .run(&format!("CREATE TABLE t{at} (id int PRIMARY KEY, v {wide}, n int) ASYNCEVENTLISTENER (l)"))
            .await;
        mirror.admin.run(&format!("INSERT INTO t{at} VALUES (1, '{value}', 5)")).await;
        mirror.obey(&format!("t{at}: column \"v\" cannot hold")).await;
        mirror.target.wait_for_rows(&format!("SELECT v, n FROM t{at}"), &[&format!("{value}|5.0000")]).await;
    }
    mirror.assert_verified().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dropped_column_that_the_target_requires_blocks_with_its_remedy() {
    let mirror = Mirror::new().await;
    mirror.both("CREATE TABLE t (id int PRIMARY KEY, gone int NOT NULL)").await;
    mirror.follow(&mirror.as_plain()).await;
    mirror.source.run("ALTER TABLE t DROP gone; INSERT INTO t VALUES (1)").await;
    mirror.obey("is NOT NULL, but it is not sent").await;
    mirror.target.wait_for_rows("SELECT * FROM t", &["1|NULL"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_type_without_a_cast_and_a_former_key_block_with_statements_that_work() {
    let mirror = Mirror::new().await;
    let tables = "CREATE TABLE @ (id int PRIMARY KEY, at int); INSERT INTO @ VALUES (1, 86400), (2, 0);";
    mirror.source.run(&["t", "u", "v"].map(|name| tables.replace('@', name)).concat()).await;
    mirror.follow(&mirror.as_plain()).await;
    for (change, complaint) in [
        ("ALTER TABLE t ALTER at TYPE timestamptz USING to_timestamp(at)", r#""at" cannot hold"#),
        ("ALTER TABLE t ALTER id TYPE uuid USING md5(id::text)::uuid", r#""id" cannot hold"#),
        ("ALTER TABLE u DROP CONSTRAINT u_pkey, ADD PRIMARY KEY (at); INSERT INTO u VALUES (1, 7)", "u_pkey"),
        ("ALTER TABLE v DROP id, ADD PRIMARY KEY (at)", "is NOT NULL, but it is not sent"),
    ] {
        mirror.source.run(change).await;
        mirror.obey(complaint).await;
        mirror.flush().await;
        mirror.assert_verified().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_is_narrowed_at_the_target_is_noticed_while_running() {
    let mirror = Mirror::new().await;
    mirror.both("CREATE TABLE t (id serial PRIMARY KEY, n numeric(8,3))").await;
    mirror.follow(&mirror.as_plain()).await;
    mirror.target.run("ALTER TABLE t ALTER n TYPE numeric(8,1)").await;
    eventually("the listener to notice", async || {
        mirror.source.run("INSERT INTO t (n) VALUES (1)").await;
        mirror.admin.value("SELECT state FROM SYS.QUEUES").await == "blocked"
    })
    .await;
    mirror.obey("cannot hold every value of type numeric(8,3)").await;
    mirror.assert_same(&["t"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hundreds_of_tables_are_made_and_get_the_keys_that_they_are_given_later() {
    let mirror = Mirror::new().await;
    mirror.listen(&mirror.as_plain()).await;
    let each = |sql: &str| (0..200).map(|n| sql.replace('@', &format!("t{n}"))).collect::<Vec<_>>().join("; ");
    mirror.admin.run(&each("CREATE TABLE @ (id int, v text) ASYNCEVENTLISTENER (l)")).await;
    mirror.admin.run(&each("INSERT INTO @ VALUES (1, 'a'), (2, 'b')")).await;
    mirror.admin.run("ALTER TABLE t7 ADD PRIMARY KEY (id)").await;
    mirror.admin.run(&each("UPDATE @ SET v = 'c' WHERE id = 2")).await;
    mirror.flush().await;
    assert_eq!(
        mirror
            .target
            .value(&format!(
                "SELECT count(*) FROM ({}) t",
                each("SELECT FROM @ WHERE v = 'c'").replace(';', " UNION ALL")
            ))
            .await,
        "200"
    );
    assert_eq!(
        mirror.target.value("SELECT count(*) FROM pg_index WHERE indrelid = 't7'::regclass AND indisprimary").await,
        "1"
    );
}
