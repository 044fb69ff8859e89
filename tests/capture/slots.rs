//! Positions: what is confirmed, back-pressure, large transactions, and gaps.

use super::*;

const TRAY: &str = "CREATE TABLE tray (id int PRIMARY KEY, pad text); INSERT INTO tray VALUES (1), (2)";

/// Checks that the gap is named, and that a resync heals it.
async fn assert_gap(rig: &Rig, cause: &str) {
    let error = rig.wait_for_state("blocked").await;
    assert_has(&error, cause);
    assert_has(&error, "SYS.RESYNC_SOURCE");
    rig.admin.run("CALL SYS.RESYNC_SOURCE('shop')").await;
    rig.write("INSERT INTO tray SELECT max(id) + 1 FROM tray").await;
    rig.assert_mirrored().await;
    rig.wait_for_state("streaming").await;
}

async fn idle_slot(rig: &Rig) -> String {
    let sql = "SELECT slot_name FROM pg_replication_slots WHERE NOT active";
    eventually_some("an idle slot", async || rig.app.rows(sql).await.pop()).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_quiet_source_holds_back_no_wal_and_lets_postgres_restart() {
    let mut rig = Rig::following(TRAY).await;
    rig.target.run("CREATE TABLE noise AS SELECT md5(g::text) FROM generate_series(1, 50000) g").await;
    let end = rig.app.value("SELECT pg_current_wal_lsn()").await;
    rig.app.wait_for_rows(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), &["t"]).await;

    rig.postgres.stop().await;
    rig.wait_for_state("retrying").await;
    rig.postgres.launch().await;
    Client::connect(&rig.source_url()).await.run("INSERT INTO tray VALUES (3)").await;
    assert_eq!(rig.operations().await, "SSI");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dropped_replaced_or_invalidated_slot_is_a_gap_and_the_queue_is_still_delivered() {
    let mut rig = Rig::following(TRAY).await;
    rig.admin.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('mirror')").await;
    rig.write("INSERT INTO tray VALUES (3)").await;
    rig.flush("log").await;
    rig.server.kill();
    let slot = idle_slot(&rig).await;
    rig.write(&format!("DELETE FROM tray WHERE id = 1 \n SELECT pg_drop_replication_slot('{slot}')")).await;
    rig.relaunch().await;
    rig.admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('mirror')").await;
    rig.target.wait_for_rows("SELECT id FROM tray ORDER BY id", &["1", "2", "3"]).await;
    assert_has(&rig.admin.error("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('mirror', true, 0)").await.message, "gap");
    let alerts = |resolved| {
        format!("SELECT kind FROM sys.alerts WHERE subject = 'source shop' AND resolved = {resolved} LIMIT 1")
    };
    rig.admin.wait_for_rows(&alerts(false), &["blocked"]).await;
    assert_gap(&rig, "does not exist").await;
    rig.admin.wait_for_rows(&alerts(true), &["blocked"]).await;

    rig.server.kill();
    idle_slot(&rig).await;
    rig.write(&format!(
        "DELETE FROM tray WHERE id = 2 \n SELECT pg_drop_replication_slot('{slot}')
         SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
    ))
    .await;
    rig.relaunch().await;
    assert_gap(&rig, "was replaced").await;

    rig.server.kill();
    rig.write("DELETE FROM tray WHERE id = 3").await;
    rig.target.run("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'").await;
    let noise = "SELECT pg_reload_conf(), pg_logical_emit_message(true, 'noise', ''), pg_switch_wal(); CHECKPOINT";
    eventually("an invalidated slot", async || {
        rig.target.run(noise).await;
        rig.app.value("SELECT wal_status FROM pg_replication_slots").await == "lost"
    })
    .await;
    rig.target.run("ALTER SYSTEM RESET max_slot_wal_keep_size").await;
    rig.target.run("SELECT pg_reload_conf()").await;
    rig.relaunch().await;
    assert_gap(&rig, "was invalidated").await;

    rig.write_unseen(&format!("DROP PUBLICATION {slot} \n DELETE FROM tray WHERE id = 4")).await;
    assert_gap(&rig, "publication").await;
}

/// A stopped copy of the source's cluster, with its slots.
async fn clone_of(postgres: &mut Postgres) -> Postgres {
    let clone = Postgres::stopped().await;
    postgres.stop().await;
    std::fs::remove_dir_all(clone.data_dir()).unwrap();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-a").args([postgres.data_dir(), clone.data_dir()]);
    run(copy, "").await.success();
    postgres.launch().await;
    clone
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_primary_is_followed_unless_it_lacks_what_was_delivered() {
    let (mut primary, mut rig) = tokio::join!(Postgres::start(), Rig::start());
    create_shop(&primary).await.run(TRAY).await;
    rig.add_mirror("MANUALSTART false").await;
    rig.admin.run(&create_source(&shop_url(&primary), "INCLUDE '*'", "mirror")).await;
    rig.flush("mirror").await;
    let promote = async |mut standby: Postgres, port: u16| {
        standby.write("standby.signal", "");
        standby.launch().await;
        standby.client("postgres").await.run("SELECT pg_promote()").await;
        standby.client("shop").await.run("UPDATE tray SET pad = repeat('p', 1000); SELECT pg_switch_wal()").await;
        standby.stop().await;
        standby.port = port;
        standby.launch().await;
        standby
    };

    rig.server.kill();
    let standby = clone_of(&mut primary).await;
    primary.crash();
    let mut primary = promote(standby, primary.port).await;
    rig.relaunch().await;
    rig.app = Client::connect(&shop_url(&primary)).await;
    rig.assert_mirrored().await;

    let lagging = clone_of(&mut primary).await;
    primary.client("shop").await.run("INSERT INTO tray VALUES (50)").await;
    rig.flush("mirror").await;
    primary.crash();
    let primary = promote(lagging, primary.port).await;
    rig.app = Client::connect(&shop_url(&primary)).await;
    assert_gap(&rig, "went back in time").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn from_release_17_a_promoted_standby_has_the_slot_and_nothing_is_copied_again() {
    let (mut primary, mut rig) = tokio::join!(Postgres::start(), Rig::start());
    if rig.release().await < 170_000 {
        return;
    }
    create_shop(&primary).await.run(TRAY).await;
    let mut standby = clone_of(&mut primary).await;
    let superuser = primary.client("shop").await;
    superuser.run("SELECT pg_create_physical_replication_slot('standby', true)").await;
    superuser.run("ALTER SYSTEM SET synchronized_standby_slots = 'standby'").await;
    superuser.run("SELECT pg_reload_conf()").await;
    let upstream = format!("primary_conninfo={}", primary.url("postgres"));
    let settings = [&upstream, "primary_slot_name=standby", "hot_standby_feedback=on", "sync_replication_slots=on"];
    standby.settings.extend(settings.map(String::from));
    standby.write("standby.signal", "");
    standby.launch().await;

    let url = shop_url(&primary).replace('@', &format!("@127.0.0.1:{},", standby.port));
    rig.add_log("").await;
    rig.admin.run(&create_source(&url, "INCLUDE '*'", "log")).await;
    let keeper = standby.client("postgres").await;
    eventually("a slot at the standby", async || {
        superuser.run("SELECT pg_log_standby_snapshot()").await;
        rig.flush("log").await;
        keeper.rows("SELECT synced AND NOT temporary FROM pg_replication_slots").await == ["t"]
    })
    .await;

    superuser.run("INSERT INTO tray VALUES (3)").await;
    rig.flush("log").await;
    rig.server.kill();
    superuser.run("INSERT INTO tray VALUES (4)").await;
    standby.client("shop").await.wait_for_rows("SELECT count(*) FROM tray", &["4"]).await;
    primary.crash();
    keeper.run("SELECT pg_promote()").await;
    standby.client("shop").await.run("DELETE FROM tray WHERE id = 1").await;
    rig.relaunch().await;
    assert_eq!(rig.operations().await, "SSIID");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_database_is_a_gap_even_if_its_wal_is_shorter() {
    let (mut rig, other) = tokio::join!(Rig::following(TRAY), Postgres::start());
    rig.target.run("SELECT pg_switch_wal()").await;
    rig.flush("mirror").await;
    other.create_database("takes_the_oid").await;
    rig.app = create_shop(&other).await;
    rig.app.run("CREATE TABLE tray (id int PRIMARY KEY, pad text); INSERT INTO tray VALUES (7)").await;
    rig.admin.run(&format!("ALTER SOURCE shop (INITPARAMS 'url={}')", shop_url(&other))).await;
    assert_gap(&rig, "not the database").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_full_store_pauses_reading_without_tripping_the_walsenders_timeout() {
    let rig = Rig::on(Postgres::start_with(&["wal_sender_timeout=4s"]).await).await;
    rig.app.run(TRAY).await;
    rig.admin.run("CREATE DISKSTORE small MAXLOGSIZE 1 ('small' 8)").await;
    rig.add_mirror("MANUALSTART false DISKSTORENAME small MAXQUEUEMEMORY 1").await;
    rig.admin.run(&rig.create_source("INCLUDE '*'", "mirror")).await;
    rig.flush("mirror").await;
    rig.admin.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('mirror')").await;
    let walsender = rig.app.value("SELECT active_pid FROM pg_replication_slots").await;
    for batch in 1..=60 {
        rig.write(&format!(
            "INSERT INTO tray SELECT {batch} * 1000 + g, repeat('z', 1000) FROM generate_series(1, 400) g"
        ))
        .await;
    }
    let written = rig.app.value("SELECT pg_current_wal_lsn()").await;
    assert_has(&rig.wait_for_state("retrying").await, "SMALL");

    let paused = rig.app.value("SELECT now()").await;
    let outlasted = format!(
        "SELECT pid, flush_lsn < '{written}' FROM pg_stat_replication WHERE reply_time > '{paused}'::timestamptz + '6s'"
    );
    rig.target.wait_for_rows(&outlasted, &[&format!("{walsender}|t")]).await;
    rig.admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('mirror')").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_of_many_parts_that_share_lsns_arrives_once_through_kills() {
    let mut rig = Rig::following("CREATE TABLE tick (n int, pad text); ALTER TABLE tick REPLICA IDENTITY FULL").await;
    rig.admin.run("ALTER SOURCE shop SET ASYNCEVENTLISTENER (mirror)").await;
    let lines: String = (0..60_000).map(|n| format!("{n}\t{:200}\n", "z")).collect();
    let rolled_back = "SAVEPOINT s; INSERT INTO tick VALUES (-1); ROLLBACK TO s;";
    let script = format!("BEGIN; {rolled_back} COPY tick FROM STDIN;\n{lines}\\.\nCOMMIT;");
    rig.postgres.psql("shop", &script).await.success();
    for megabytes in [3, 6] {
        let size = |rig: &Rig| {
            std::fs::read_dir(rig.server.data_dir().join("journal"))
                .unwrap()
                .flatten()
                .map(|file| file.metadata().map_or(0, |it| it.len()))
                .sum::<u64>()
        };
        let arrived = "SELECT count(*) > 0 FROM tick";
        eventually("some parts", async || size(&rig) > megabytes << 20 || rig.target.value(arrived).await == "t").await;
        rig.write_unseen("").await;
    }
    rig.assert_mirrored().await;
}
