//! DDL at the source is followed, whether capture sees each step or only the end of them.

use serde_json::json;

use super::*;

const SHED: &str =
    "CREATE TABLE shed (id int PRIMARY KEY, zone text, n int); INSERT INTO shed VALUES (1, 'a', 1), (2, 'b', 2)";

const FARE: &str = "
    CREATE TABLE fare (id int, yr int, amt int, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
    CREATE TABLE fare_a PARTITION OF fare FOR VALUES IN (2030);
    INSERT INTO fare VALUES (1, 2030, 5), (2, 2030, NULL)";

/// Takes each line twice: once with the target checked after it, and once with all of them unseen.
async fn assert_followed(setup: &str, lines: &str) -> [Rig; 2] {
    let (watched, mut unseen) = tokio::join!(Rig::following(setup), Rig::following(setup));
    for line in lines.lines() {
        println!("{line}");
        watched.write(line).await;
        watched.assert_mirrored().await;
    }
    unseen.write_unseen(lines).await;
    unseen.assert_mirrored().await;
    [watched, unseen]
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn added_renamed_and_dropped_columns_need_no_copy_and_events_keep_their_shape() {
    let lines = "INSERT INTO shed VALUES (3, 'north', 3)
        ALTER TABLE shed ADD kind text NOT NULL DEFAULT 'west', ADD sizes int[] DEFAULT '{1,2}', ADD note varchar(3)
        ALTER TABLE shed RENAME zone TO sector; INSERT INTO shed VALUES (4, 'south', 4, 'east')
        ALTER TABLE shed ALTER note TYPE varchar(9); UPDATE shed SET note = 'longer' WHERE id = 4
        ALTER TABLE shed DROP n
        ALTER TABLE shed RENAME TO hut
        INSERT INTO hut VALUES (5, 'x')
        ALTER TABLE hut ADD last bool DEFAULT true
        VACUUM ANALYZE hut";
    for rig in assert_followed(SHED, lines).await {
        assert_eq!(rig.operations().await, "SSIIUI");
        let events = rig.events().await;
        assert_eq!(events[2]["after_image"], json!({"id": 3, "zone": "north", "n": 3}));
        assert_eq!(
            (&events[3]["object_name"], &events[3]["after_image"]["sector"]),
            (&json!("public.shed"), &json!("south"))
        );
        assert_eq!((&events[5]["object_name"], events[5]["after_image"].get("n")), (&json!("public.hut"), None));
        rig.admin.wait_for_rows("SELECT table_name FROM sys.source_tables", &["public.hut"]).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_change_without_events_are_copied_again() {
    let setup = format!(
        "{SHED}; CREATE TABLE knock (door text); ALTER TABLE knock REPLICA IDENTITY FULL; INSERT INTO knock VALUES ('e'), ('e')"
    );
    let lines = "ALTER TABLE shed ADD luck float8 DEFAULT random(); ALTER TABLE knock ADD place serial
        UPDATE knock SET door = 'w' WHERE place = 1
        ALTER TABLE shed ALTER n TYPE int USING n * 10
        ALTER TABLE shed DROP luck; ALTER TABLE shed ADD luck float8
        ALTER TABLE shed ADD other text DEFAULT 'o'
        ALTER TABLE shed RENAME zone TO t; ALTER TABLE shed RENAME other TO zone; ALTER TABLE shed RENAME t TO other
        ALTER TABLE shed RENAME n TO brief; UPDATE shed SET brief = 7 WHERE id = 1; ALTER TABLE shed RENAME brief TO m
        ALTER TABLE shed ADD brief int
        ALTER TABLE shed ADD m2 int8; UPDATE shed SET m2 = m + 1; ALTER TABLE shed DROP m; ALTER TABLE shed RENAME m2 TO m
        ALTER TABLE shed ADD p int; UPDATE shed SET p = 1; ALTER TABLE shed RENAME p TO q; ALTER TABLE shed ADD p int
        ALTER TABLE shed DROP p
        ALTER TABLE shed ADD r int; UPDATE shed SET r = 1; ALTER TABLE shed DROP r; ALTER TABLE shed ADD r int
        ALTER TABLE shed ALTER id TYPE int USING id + 100
        UPDATE shed SET m = 0 WHERE id = 102";
    assert_followed(&setup, lines).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn names_that_pass_from_column_to_column_neither_block_nor_mislead() {
    let mut rig =
        Rig::following("CREATE TABLE t (id int PRIMARY KEY, old int, a int); INSERT INTO t VALUES (1, 1, 1)").await;
    // Each is one transaction, of which a survey sees only the end.
    for change in [
        "ALTER TABLE t DROP old",
        "ALTER TABLE t RENAME a TO old; UPDATE t SET old = 2; ALTER TABLE t RENAME old TO a",
        "ALTER TABLE t RENAME a TO b",
        "ALTER TABLE t ADD a int DEFAULT 3",
        "ALTER TABLE t RENAME a TO old",
        "ALTER TABLE t DROP old; ALTER TABLE t ADD old int; UPDATE t SET old = 4; ALTER TABLE t RENAME old TO c",
        "ALTER TABLE t RENAME c TO d; UPDATE t SET d = 5; ALTER TABLE t DROP d; ALTER TABLE t ADD d int",
        "ALTER TABLE t RENAME d TO e",
        "UPDATE t SET e = 6; ALTER TABLE t RENAME e TO d",
    ] {
        println!("{change}");
        rig.write(change).await;
        rig.assert_mirrored().await;
    }
    rig.write_unseen("ALTER TABLE t RENAME d TO e \n UPDATE t SET e = 7 \n ALTER TABLE t RENAME e TO d").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_recreated_or_swapped_table_is_replaced() {
    let lines = "INSERT INTO shed VALUES (3, 'c', 3)
        DROP TABLE shed; CREATE TABLE shed (id int PRIMARY KEY, zone text, m int); INSERT INTO shed VALUES (1, 'new', 9)
        ALTER TABLE shed RENAME m TO n
        CREATE TABLE shed_new (id int PRIMARY KEY, zone text); INSERT INTO shed_new VALUES (8, 'newer')
        ALTER TABLE shed RENAME TO shed_old; ALTER TABLE shed_new RENAME TO shed
        INSERT INTO shed VALUES (9, 'z'); UPDATE shed_old SET zone = 'old'
        DROP TABLE shed
        CREATE TABLE shed (id int PRIMARY KEY)";
    let [watched, _] = assert_followed(SHED, lines).await;
    assert_has(&watched.admin.rows("SELECT * FROM sys.alerts").await.concat(), "public.shed was dropped");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_last_changes_of_a_dropped_table_are_delivered() {
    let mut rig = Rig::following(SHED).await;
    rig.write_unseen("DELETE FROM shed WHERE id = 1 \n DROP TABLE shed").await;
    assert_eq!(rig.operations().await, "SSD");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_enum_label_is_copied_again() {
    let rig = Rig::start().await;
    rig.target.run("CREATE TABLE cat (id int PRIMARY KEY, m text)").await;
    let setup = "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE cat (id int PRIMARY KEY, m mood); INSERT INTO cat VALUES (1, 'calm')";
    rig.follow(setup, "").await;
    rig.write("ALTER TYPE mood ADD VALUE 'wild'").await;
    assert_eq!(rig.operations().await, "S");
    rig.write("ALTER TYPE mood RENAME VALUE 'calm' TO 'tame'").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_value_is_lost_while_columns_are_added_under_steady_inserts() {
    let rig = Rig::following(SHED).await;
    for round in 1..=30 {
        let insert =
            format!("INSERT INTO shed (id, c{round}) SELECT {round} * 100 + g, g FROM generate_series(1, 50) g");
        rig.write(&format!("ALTER TABLE shed ADD c{round} int DEFAULT -{round} \n {insert}")).await;
    }
    rig.assert_mirrored().await;
    assert_eq!(rig.operations().await.matches('S').count(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn partitions_are_delivered_as_their_table_and_new_ones_need_no_copy() {
    let lines = "CREATE TABLE fare_b PARTITION OF fare FOR VALUES IN (2031); UPDATE fare SET yr = 2031 WHERE id = 1
        CREATE TABLE fare_c (amt int, yr int NOT NULL, id int NOT NULL); ALTER TABLE fare ATTACH PARTITION fare_c FOR VALUES IN (2032)
        ALTER TABLE fare REPLICA IDENTITY FULL; ALTER TABLE fare_b REPLICA IDENTITY FULL
        ALTER TABLE fare ADD tax int DEFAULT 20
        DELETE FROM fare WHERE id = 2";
    for rig in assert_followed(FARE, lines).await {
        assert_eq!(rig.operations().await, "SSDID");
        rig.write("INSERT INTO fare VALUES (3, 2032, 9) \n UPDATE fare SET amt = 6 WHERE id = 1").await;
        rig.assert_mirrored().await;
        let events = rig.events().await;
        assert!(events.iter().all(|event| event["object_name"] == "public.fare"));
        assert_eq!(events[4]["before_image"], json!({"id": 2, "yr": 2030}), "unknown values are not NULL");
        let known = match rig.app.value("SHOW server_version_num").await.starts_with("14") {
            true => json!({"id": 1, "yr": 2031, "amt": 5}),
            false => json!({"id": 1, "yr": 2031, "amt": 5, "tax": 20}),
        };
        assert_eq!(events[6]["before_image"], known);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_come_and_go_with_a_partition_are_followed() {
    let lines = "CREATE TABLE fare_b (LIKE fare); INSERT INTO fare_b VALUES (3, 2031, 1); ALTER TABLE fare ATTACH PARTITION fare_b FOR VALUES IN (2031)
        TRUNCATE fare_a
        INSERT INTO fare VALUES (4, 2030, 4)
        ALTER TABLE fare DETACH PARTITION fare_b; DROP TABLE fare_b";
    let [rig, _] = assert_followed(FARE, lines).await;
    rig.write(
        "CREATE TABLE brief PARTITION OF fare FOR VALUES IN (1); INSERT INTO fare VALUES (1, 1, 1); DROP TABLE brief",
    )
    .await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_loses_its_identity_is_withdrawn_until_it_has_one() {
    let rig = Rig::following(&format!("{SHED}; {FARE}")).await;
    rig.write(
        "ALTER TABLE shed DROP CONSTRAINT shed_pkey; ALTER TABLE fare_a REPLICA IDENTITY NOTHING
         CREATE TABLE scratch (n int); INSERT INTO scratch VALUES (1)",
    )
    .await;
    let refusals = "SELECT table_name, last_error FROM sys.source_tables WHERE last_error IS NOT NULL ORDER BY 1";
    eventually("three refusals", async || rig.admin.rows(refusals).await.len() == 3).await;
    let refusals = rig.admin.rows(refusals).await;
    assert_has(&refusals[0], r#"ALTER TABLE "public"."fare_a" REPLICA IDENTITY DEFAULT"#);
    assert_has(&refusals[2], r#"ALTER TABLE "public"."shed" REPLICA IDENTITY FULL"#);
    rig.server.wait_for_log("is not captured").await;

    rig.write("UPDATE scratch SET n = 2; DELETE FROM shed WHERE id = 1; UPDATE fare SET amt = 0").await;
    rig.write("ALTER TABLE shed ADD PRIMARY KEY (id); ALTER TABLE fare_a REPLICA IDENTITY DEFAULT").await;
    rig.write("ALTER TABLE scratch REPLICA IDENTITY FULL").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_is_taken_out_of_the_publication_is_put_back_and_copied() {
    let mut rig = Rig::following(SHED).await;
    let publication = rig.app.value("SELECT pubname FROM pg_publication_tables").await;
    rig.write_unseen(&format!("ALTER PUBLICATION {publication} DROP TABLE shed \n DELETE FROM shed WHERE id = 1"))
        .await;
    rig.assert_mirrored().await;
}
