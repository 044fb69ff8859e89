//! Copies are consistent with the stream under writes and crashes, and keep out of the application's way.

use super::*;

/// More than a copy runs ahead of its target.
const HEAP: &str = "
    CREATE TABLE heap (id int PRIMARY KEY, pad text);
    INSERT INTO heap SELECT g, repeat('z', 1000) FROM generate_series(1, 40000) g; ANALYZE heap";

/// Starts a copy that stays under way, since `heap` at the target is locked by the client that is returned.
async fn stalled_copy(rig: &mut Rig, listeners: &str) -> (Client, Postgres) {
    // On the source's own server, the listener's waiting transaction would hold up snapshots.
    let elsewhere = Postgres::start().await;
    rig.target = elsewhere.client("postgres").await;
    rig.app.run(HEAP).await;
    // Only an empty table is copied past the queue.
    rig.target.run("CREATE TABLE heap (id int PRIMARY KEY, pad text); INSERT INTO heap VALUES (50, 'old')").await;
    let blocker = elsewhere.client("postgres").await;
    blocker.run("BEGIN; LOCK heap IN SHARE MODE").await;
    add_mirror(&rig.admin, &elsewhere.url("postgres"), "MANUALSTART false").await;
    rig.admin.run(&rig.create_source("INCLUDE '*'", listeners)).await;
    let progress = "SELECT state, estimated_rows FROM sys.source_tables WHERE percent > 20 AND percent < 100";
    rig.admin.wait_for_rows(progress, &["copying|40000"]).await;
    (blocker, elsewhere)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_interrupted_copy_redoes_only_unfinished_tables_and_leaves_no_deleted_row() {
    let mut rig = Rig::start().await;
    rig.app
        .run("CREATE TABLE early (n int); ALTER TABLE early REPLICA IDENTITY FULL; INSERT INTO early VALUES (1), (1)")
        .await;
    rig.app.run("CREATE TABLE done (id int PRIMARY KEY, n int); INSERT INTO done VALUES (1, 0)").await;
    let (blocker, _target) = stalled_copy(&mut rig, "mirror").await;
    // Its changes are held under both names, and so keep their order.
    rig.write("UPDATE done SET n = 1 \n ALTER TABLE done RENAME TO over \n UPDATE over SET n = 2").await;
    rig.write("DELETE FROM heap WHERE id % 1000 = 1 \n UPDATE heap SET pad = 'new' WHERE id % 1000 = 2").await;
    rig.write_unseen("DELETE FROM heap WHERE id = 3 \n INSERT INTO early VALUES (2)").await;
    blocker.run("COMMIT").await;
    rig.assert_mirrored().await;
    assert_eq!(rig.server.log().matches("copying public.early").count(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stalled_copy_holds_up_neither_another_listener_nor_the_applications_ddl() {
    let mut rig = Rig::start().await;
    rig.add_log("").await;
    let (blocker, _target) = stalled_copy(&mut rig, "mirror, log").await;
    assert_eq!(rig.events().await.len(), 40000);
    eventually("a copy of its own", async || rig.server.log().matches("copying public.heap,").count() == 2).await;
    rig.write("ALTER TABLE heap ADD n int DEFAULT 5 \n DELETE FROM heap WHERE id > 100").await;
    rig.server.wait_for_log("a copy gave way").await;
    blocker.run("COMMIT").await;
    rig.assert_mirrored().await;
    rig.wait_for_state("streaming").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn parents_go_first_for_a_listener_that_starts_later_and_the_targets_own_rows_stay() {
    let rig = Rig::start().await;
    let tables = "CREATE TABLE zoo (id int PRIMARY KEY); CREATE TABLE ape (id int PRIMARY KEY, z int REFERENCES zoo)";
    rig.app.run(&format!("{tables}; CREATE TABLE empty (id int PRIMARY KEY)")).await;
    rig.target.run("ALTER DATABASE copy OWNER TO app").await;
    let target_url = rig.postgres.url_as("app", APP_PASSWORD, "copy");
    Client::connect(&target_url).await.run(&format!("{tables}; INSERT INTO zoo VALUES (99)")).await;
    rig.admin.run(&rig.create_source("INCLUDE '*'", "")).await;
    add_mirror(&rig.admin, &target_url, "").await;
    rig.admin.run("ALTER SOURCE shop SET ASYNCEVENTLISTENER (mirror)").await;
    rig.write("INSERT INTO zoo VALUES (1); INSERT INTO ape VALUES (1, 1)").await;
    rig.admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('mirror')").await;
    rig.flush("mirror").await;
    assert_eq!(rig.target.rows("SELECT id FROM zoo ORDER BY id; TABLE ape; TABLE empty").await, ["1", "99", "1|1"]);

    rig.admin.run("CALL SYS.BACKFILL('mirror', '*', true)").await;
    rig.write("INSERT INTO zoo VALUES (2); INSERT INTO ape VALUES (2, 2)").await;
    rig.assert_mirrored().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_that_fails_says_so_while_changes_flow_and_then_recovers() {
    let rig = Rig::following("CREATE TABLE tray (id int PRIMARY KEY); INSERT INTO tray VALUES (1)").await;
    rig.write("ALTER TABLE tray ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON tray FOR INSERT WITH CHECK (true)").await;
    rig.admin.run("CALL SYS.BACKFILL('mirror', 'tray', true)").await;
    assert_has(&rig.wait_for_state("blocked").await, "cannot copy public.tray");
    rig.write("INSERT INTO tray VALUES (2)").await;
    assert_eq!(rig.operations().await, "SI");
    rig.write("ALTER TABLE tray DISABLE ROW LEVEL SECURITY").await;
    rig.assert_mirrored().await;
    rig.wait_for_state("streaming").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_that_is_truncated_just_after_its_snapshot_is_copied_from_another() {
    let rig = Rig::following("CREATE TABLE tray (id int PRIMARY KEY, n int); INSERT INTO tray VALUES (1, 0)").await;
    for _ in 0..3 {
        rig.admin.run("CALL SYS.BACKFILL('mirror', 'tray', true)").await;
        for _ in 0..60 {
            rig.write("UPDATE tray SET n = n + 1 \n TRUNCATE tray; INSERT INTO tray VALUES (1, 0)").await;
        }
        rig.assert_mirrored().await;
    }
}
