//! Backlogs, which are read in ranges of WAL.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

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

/// The port of a link to `port` over which each connection's answers come at 6 MB a second at most.
async fn slow_link(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let relay = move |mut near: TcpStream| async move {
        let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
        let ((mut questions, mut to_near), (mut answers, mut to_far)) = (near.split(), far.split());
        let answer_slowly = async {
            let mut buffer = vec![0; 60_000];
            while let bytes @ 1.. = answers.read(&mut buffer).await? {
                to_near.write_all(&buffer[..bytes]).await?;
                tokio::time::sleep(Duration::from_micros(bytes as u64 / 6)).await;
            }
            Ok(())
        };
        tokio::select! {
            outcome = tokio::io::copy(&mut questions, &mut to_far) => outcome.map(drop),
            outcome = answer_slowly => outcome,
        }
    };
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(relay(near));
        }
    });
    own_port
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stream_that_falls_behind_gives_way_to_ranges_and_then_takes_over_again() {
    let rig = Rig::on(Postgres::start_with(&["log_statement=all"]).await).await;
    rig.app.run(TRAY).await;
    rig.add_mirror("MANUALSTART false").await;
    let ports = [rig.postgres.port, slow_link(rig.postgres.port).await].map(|port| format!(":{port}/"));
    rig.admin.run(&create_source(&rig.source_url().replace(&ports[0], &ports[1]), "INCLUDE '*'", "mirror")).await;
    rig.flush("mirror").await;

    let is_near =
        "SELECT pg_current_wal_lsn() - confirmed_flush_lsn < 44e6 FROM pg_replication_slots WHERE NOT temporary";
    let mut batch = 0;
    eventually("a range", async || {
        if rig.app.value(is_near).await == "t" {
            write_batches(&rig, batch..batch + 10).await;
            batch += 10;
        }
        rig.postgres.log().contains("peek_binary_changes")
    })
    .await;
    rig.flush("mirror").await;
    rig.write("DELETE FROM tray WHERE id = 3").await;
    rig.assert_mirrored().await;
    let is_streaming = "SELECT state FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid";
    rig.target.wait_for_rows(is_streaming, &["streaming"]).await;
    let log = rig.server.log();
    assert!(!log.contains("a range failed") && !log.contains("WARN source"), "it was no switch, but a new start");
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
