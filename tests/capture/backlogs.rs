//! Backlogs, which are read in ranges of WAL.

use super::*;

const TRAY: &str = "CREATE TABLE tray (id int, pad text); ALTER TABLE tray REPLICA IDENTITY FULL";

/// Writes about half a megabyte of WAL for each batch. The table has no key, so a repeat would show.
async fn write_batches(rig: &Rig, batches: std::ops::Range<u32>) {
    for batch in batches {
        rig.app.run(&format!("INSERT INTO tray SELECT {batch}, repeat('z', 1800) FROM generate_series(1, 280)")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn ranges_bring_each_change_once_across_open_transactions_schema_changes_and_kills() {
    let mut rig = Rig::on(Postgres::start_with(&["log_statement=all"]).await).await;
    rig.follow(TRAY, "").await;
    rig.admin.run("ALTER SOURCE shop SET ASYNCEVENTLISTENER (mirror)").await;
    rig.server.kill();
    write_batches(&rig, 0..20).await;
    rig.write("ALTER TABLE tray ADD COLUMN n int DEFAULT 7 \n DELETE FROM tray WHERE id = 3").await;
    let long = Client::connect(&rig.source_url()).await;
    long.run("BEGIN; INSERT INTO tray VALUES (-1, 'spans the ranges')").await;
    write_batches(&rig, 20..90).await;
    long.run("COMMIT").await;

    let ranges = |rig: &Rig| rig.postgres.log().matches("peek_binary_changes").count();
    rig.relaunch().await;
    eventually("a second range", async || ranges(&rig) >= 2).await;
    rig.write_unseen("UPDATE tray SET n = 8 WHERE id = -1").await;
    rig.assert_mirrored().await;
    assert!(!rig.server.log().contains("a range failed"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_that_the_server_may_not_store_is_streamed() {
    let mut rig = Rig::on(Postgres::start_with(&["temp_file_limit=0"]).await).await;
    rig.follow(TRAY, "").await;
    rig.server.kill();
    write_batches(&rig, 0..16).await;
    rig.relaunch().await;
    assert_has(&rig.server.wait_for_log("a range failed").await, "temp_file_limit");
    rig.assert_mirrored().await;
}
