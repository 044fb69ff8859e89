//! `VERIFY` finds every difference and invents none; `SYNC_SEQUENCES` readies a cut-over.

use std::cell::Cell;

use super::Mirror;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn missing_extra_and_different_rows_are_counted_and_named() {
    let mirror = Mirror::new().await;
    let tables = "CREATE TABLE t (id int, region text, n numeric, PRIMARY KEY (region, id));
        INSERT INTO t SELECT g, 'EU', 1.0 FROM generate_series(1, 3000) g;
        CREATE TABLE twins (door text); ALTER TABLE twins REPLICA IDENTITY FULL; INSERT INTO twins VALUES ('a'), ('a'), ('a'), ('b');
        CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (1)";
    mirror.source.run(tables).await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.assert_verified().await;
    let damage = "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'US', 1); UPDATE t SET n = 1.00 WHERE id = 2;
        UPDATE t SET n = NULL WHERE id = 3; DELETE FROM twins; INSERT INTO twins VALUES ('a'), ('b'), ('b'); DROP TABLE gone";
    mirror.target.run(damage).await;
    let expected = [
        "public.gone|1|1|0|0|(1)",
        "public.t|3000|1|1|2|(EU, 1), (EU, 2), (EU, 3), (US, 1)",
        "public.twins|4|2|1|0|(a), (b)",
    ];
    assert_eq!(mirror.verify().await, expected);
    assert_eq!(mirror.admin.rows("CALL SYS.VERIFY('l', 'TW*')").await, [expected[2]]);
    assert_eq!(mirror.admin.sqlstate("CALL SYS.VERIFY('l', 'nothing')").await, "42P01");

    mirror.pause().await;
    mirror.source.run("INSERT INTO twins VALUES ('c')").await;
    assert!(mirror.admin.error("CALL SYS.VERIFY('l')").await.message.contains("is stopped with changes waiting"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_cannot_be_captured_is_never_passed_over_in_silence() {
    let mirror = Mirror::new().await;
    mirror.source.run("CREATE TABLE kept (id int PRIMARY KEY); CREATE TABLE lapsed (id int PRIMARY KEY)").await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.source.run("CREATE TABLE keyless (n int)").await;
    for call in ["CALL SYS.VERIFY('l')", "CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('l', true, 60)"] {
        mirror.admin.take_notices();
        mirror.admin.run(call).await;
        let warnings = mirror.admin.take_notices();
        assert!(warnings.iter().any(|it| it.message.contains("public.keyless is not captured")), "{warnings:?}");
    }

    mirror.source.run("ALTER TABLE lapsed DROP CONSTRAINT lapsed_pkey").await;
    let error = mirror.admin.error("CALL SYS.VERIFY('l')").await;
    assert!(error.message.contains("public.lapsed is not captured") && error.hint.contains("REPLICA IDENTITY"));
    assert_eq!(mirror.admin.rows("CALL SYS.VERIFY('l', 'kept')").await, ["public.kept|0|0|0|0|NULL"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_keep_changing_and_changing_back_raise_no_alarm_and_hide_none() {
    let mirror = Mirror::new().await;
    let rows = "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)";
    mirror.source.run(&format!("CREATE TABLE t (id int PRIMARY KEY, n int); {rows}")).await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.admin.run("CREATE TABLE h (id int PRIMARY KEY, n int) ASYNCEVENTLISTENER (l)").await;
    mirror.admin.run(&rows.replace(" t ", " h ")).await;
    mirror.flush().await;
    mirror.target.run("UPDATE t SET n = 9 WHERE id = 3; UPDATE h SET n = 9 WHERE id = 3").await;

    let (is_done, hosted) = (Cell::new(false), mirror.server.client().await);
    let write = async {
        while !is_done.get() {
            for change in [
                "UPDATE @ SET n = 1 - n WHERE id = 1",
                "INSERT INTO @ VALUES (4, 0)",
                "UPDATE @ SET n = n + 1 WHERE id = 2",
                "DELETE FROM @ WHERE id = 4",
            ] {
                mirror.source.run(&change.replace('@', "t")).await;
                hosted.run(&change.replace('@', "h")).await;
            }
        }
    };
    let check = async {
        for _ in 0..8 {
            let verdicts = mirror.verify().await;
            assert!(verdicts.len() == 2 && verdicts.iter().all(|it| it.ends_with("|0|0|1|(3)")), "{verdicts:?}");
        }
        is_done.set(true);
    };
    tokio::join!(write, check);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn json_is_compared_to_the_last_digit_however_it_is_spelled() {
    let mirror = Mirror::new().await;
    let rows = r#"(1, ' {"b": [1e2, -0, 12.50E-1], "a": 0, "a": "\u00e9"} '), (2, '[0.12345678901234567890]')"#;
    mirror.source.run(&format!("CREATE TABLE t (id int PRIMARY KEY, j json); INSERT INTO t VALUES {rows}")).await;
    mirror.target.run("CREATE TABLE t (id int PRIMARY KEY, j jsonb)").await;
    mirror.follow(&mirror.as_superuser()).await;
    mirror.target.run("UPDATE t SET j = '[0.12345678901234567891]' WHERE id = 2").await;
    assert_eq!(mirror.verify().await, ["public.t|2|0|0|1|(2)"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_are_compared_after_their_mappings() {
    let mirror = Mirror::new().await;
    let tables =
        "CREATE TABLE eu (id int PRIMARY KEY, total int, secret text); CREATE TABLE us (LIKE eu INCLUDING ALL);
        INSERT INTO eu VALUES (1, 5, 'x'), (2, 50, 'y'); INSERT INTO us VALUES (3, 70, 'z')";
    mirror.source.run(tables).await;
    mirror.listen(&mirror.as_superuser()).await;
    mirror
        .admin
        .run("MAPPINGS FOR l SOURCE 'public.*' TABLE 'shop.orders' COLUMNS (id, total AS amount) WHERE (total > 10)")
        .await;
    mirror.capture().await;
    mirror.flush().await;
    mirror.source.run("UPDATE eu SET total = 55 - total").await;
    assert_eq!(mirror.verify().await, ["shop.orders|2|0|0|0|NULL"]);
    assert_eq!(mirror.target.rows("SELECT id, amount FROM shop.orders ORDER BY id").await, ["1|50", "3|70"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sequences_move_past_the_rows_and_never_back() {
    let mirror = Mirror::new().await;
    let tables = "CREATE SEQUENCE shared; CREATE TABLE b (id int PRIMARY KEY DEFAULT nextval('shared'));
        CREATE TABLE a (id serial PRIMARY KEY, down int GENERATED ALWAYS AS IDENTITY (INCREMENT -1), n int DEFAULT nextval('shared'));
        CREATE TABLE one (id serial PRIMARY KEY); CREATE TABLE empty (id serial PRIMARY KEY)";
    mirror.both(tables).await;
    mirror
        .source
        .run("INSERT INTO b VALUES (2); INSERT INTO a (n) VALUES (7), (8), (9); INSERT INTO one DEFAULT VALUES")
        .await;
    mirror.follow(&mirror.as_plain()).await;
    mirror.admin.run("CALL SYS.SYNC_SEQUENCES('l')").await;
    assert_eq!(mirror.target.value("INSERT INTO a DEFAULT VALUES RETURNING *").await, "4|-4|10");
    assert_eq!(mirror.target.value("SELECT nextval('one_id_seq'), nextval('empty_id_seq')").await, "2|1");
}
