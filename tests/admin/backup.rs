//! The cold backup of the manual, and its restore.

use super::{AUDITED_TABLE, events, flush};
use crate::support::{Postgres, Server, example, run, shell};

async fn back_up(server: &Server) {
    run(shell(server.path(""), &example("back-up", &[])), "").await.success();
}

async fn restore(server: &Server) {
    run(shell(server.path(""), &example("restore", &[])), "").await.success();
}

#[tokio::test]
async fn a_backup_restored_elsewhere_has_the_definitions_rows_and_backlog() {
    let mut server = Server::start().await;
    let client = server.client().await;
    client.run(&format!("CREATE DISKSTORE s 'spill'; CREATE USER u PASSWORD 'p'; {AUDITED_TABLE}")).await;
    client.run("ALTER ASYNCEVENTLISTENER audit (DISKSTORENAME s MAXQUEUEMEMORY 1)").await;
    client.run(&format!("INSERT INTO t SELECT n, '{}' FROM generate_series(1, 3000) n", "x".repeat(1000))).await;
    let definitions = client.rows("SHOW CREATE ALL").await;
    server.stop().await;
    back_up(&server).await;

    let restored = Server::stopped();
    std::fs::rename(server.path("backup.tar"), restored.path("backup.tar")).unwrap();
    drop(server);
    restore(&restored).await;
    let restored = restored.started().await;
    let client = restored.client().await;
    assert_eq!(client.rows("SHOW CREATE ALL").await, definitions);
    assert_eq!(client.value("SELECT count(*) FROM t").await, "3000");
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    flush(&client, "audit").await;
    assert!(
        events(&restored.path("audit.jsonl")).iter().map(|event| event["key"]["id"].as_i64().unwrap()).eq(1..=3000)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_target_that_is_ahead_of_an_old_backup_blocks_until_its_listener_is_made_anew() {
    let (mut server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let target = postgres.create_database("copy").await;
    let parameters = format!("INITPARAMS 'url={}' MANUALSTART false", postgres.url("copy"));
    let listener = format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'DBSynchronizer' {parameters})");
    let table = "CREATE TABLE t (id int PRIMARY KEY) ASYNCEVENTLISTENER (l)";
    server.client().await.run(&format!("{listener}; {table}; INSERT INTO t VALUES (1)")).await;
    server.client().await.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('l')").await;
    server.stop().await;
    back_up(&server).await;
    server.launch().await;
    let client = server.client().await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('l'); INSERT INTO t VALUES (2)").await;
    flush(&client, "l").await;
    server.stop().await;

    restore(&server).await;
    server.launch().await;
    let client = server.client().await;
    // These take sequences that the target has seen already.
    client.run("INSERT INTO t VALUES (3), (4)").await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await;
    client.wait_for_rows("SELECT state, last_error LIKE '%backup%' FROM sys.queues", &["blocked|t"]).await;
    // A crash leaves it open how far the run came, which must not pass for an explanation.
    server.crash_and_restart().await;
    server.process().wait_for_log("restored from a backup").await;
    let client = server.client().await;
    client
        .run(&format!("DROP ASYNCEVENTLISTENER l CASCADE; {listener}; ALTER TABLE t SET ASYNCEVENTLISTENER (l)"))
        .await;
    client.run("CALL SYS.BACKFILL('l', '*', true)").await;
    flush(&client, "l").await;
    assert_eq!(target.rows("SELECT id FROM t ORDER BY id").await, ["1", "3", "4"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_source_that_is_ahead_of_an_old_backup_blocks_until_it_is_resynced() {
    let (mut server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let shop = postgres.create_database("shop").await;
    shop.run("CREATE TABLE a (id int PRIMARY KEY)").await;
    let source =
        format!("CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS 'url={}' INCLUDE 'a')", postgres.url("shop"));
    let client = server.client().await;
    client.run(&format!("{AUDITED_TABLE}; {source}")).await;
    server.stop().await;
    back_up(&server).await;
    server.launch().await;
    shop.run("INSERT INTO a VALUES (1)").await;
    let written = shop.value("SELECT pg_current_wal_lsn()").await;
    shop.wait_for_rows(&format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots"), &["t"]).await;
    server.stop().await;

    restore(&server).await;
    server.launch().await;
    let client = server.client().await;
    client.wait_for_rows("SELECT state, last_error LIKE '%RESYNC_SOURCE%' FROM sys.sources", &["blocked|t"]).await;
    client.run("CALL SYS.RESYNC_SOURCE('s')").await;
    client.wait_for_rows("SELECT state FROM sys.sources", &["streaming"]).await;
}
