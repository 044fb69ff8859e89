use serde_json::json;

use super::Recording;
use crate::support::Postgres;

const FAILED: &str = "SELECT sequence FROM SYS.FAILED_EVENTS ORDER BY sequence";

async fn poisoned(options: &str) -> Recording {
    let it = Recording::start(options).await;
    it.server.write("poison", "bad");
    it
}

#[tokio::test]
async fn a_rejected_event_blocks_after_those_before_it_until_the_target_takes_it() {
    let it = poisoned("").await;
    it.run(&["INSERT INTO t VALUES (1, 'a'), (2, 'bad'), (3, 'c')"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.wait_for_queue("state, delivered, queued", "blocked|1|2").await;
    let error = it.queue("last_error").await;
    assert!(error.contains("event 2") && error.contains("that is poison") && error.contains("SKIP_EVENT"), "{error}");
    it.server.wait_for_log("alert: listener L: blocked").await;
    it.remove("poison");
    it.wait_for_queue("state, queued", "running|0").await;
    assert_eq!(it.story(), "I1=a I2=bad I3=c");
}

#[tokio::test]
async fn a_recovery_is_noted_even_if_the_trouble_began_in_an_earlier_run() {
    let mut it = poisoned("MANUALSTART FALSE BATCHTIMEINTERVAL 0 ALERTTHRESHOLD 1").await;
    let alerts = |resolved| format!("SELECT kind FROM sys.alerts WHERE resolved = {resolved} ORDER BY kind");
    it.run(&["INSERT INTO t VALUES (1, 'bad')"]).await;
    it.client.wait_for_rows(&alerts(false), &["blocked", "waiting"]).await;
    it.server.stop().await;
    it.remove("poison");
    it.server.launch().await;
    it.server.client().await.wait_for_rows(&alerts(true), &["blocked", "waiting"]).await;
}

#[tokio::test]
async fn skipping_parks_the_event_and_holds_its_row_through_a_key_change_and_a_crash() {
    let mut it = poisoned("MANUALSTART FALSE BATCHTIMEINTERVAL 0").await;
    assert_eq!(it.client.sqlstate("CALL SYS.SKIP_EVENT('l')").await, "55000");
    it.run(&["INSERT INTO t VALUES (1, 'bad')", "INSERT INTO t VALUES (2, 'a')"]).await;
    it.wait_for_queue("state", "blocked").await;
    it.call("SKIP_EVENT").await;
    it.run(&["UPDATE t SET id = 5, v = 'b' WHERE id = 1"]).await;
    it.flush().await;
    it.crash_and_restart().await;
    it.run(&["UPDATE t SET v = 'c' WHERE id = 5", "UPDATE t SET v = 'd' WHERE id = 2"]).await;
    it.flush().await;
    assert_eq!(it.story(), "I2=a U2=d");
    assert_eq!(it.client.rows(FAILED).await, ["1", "3", "4"]);
    assert!(it.client.take_notices().iter().any(|notice| notice.message.contains("parked")));

    it.remove("poison");
    it.call("REPLAY_FAILED_EVENTS").await;
    it.flush().await;
    assert_eq!(it.story(), "I2=a U2=d I1=bad U5=b U5=c");
    assert_eq!(it.sequences(), [2, 5, 6, 7, 8]);
    assert_eq!(it.queue("parked, queued").await, "0|0");
}

#[tokio::test]
async fn a_replay_goes_ahead_of_newer_events_that_still_wait() {
    let it = poisoned("MANUALSTART FALSE MAXRETRYATTEMPTS 1").await;
    it.run(&["INSERT INTO t VALUES (1, 'bad')"]).await;
    it.flush().await;
    it.call("STOP_ASYNC_EVENT_LISTENER").await;
    it.remove("poison");
    it.run(&["UPDATE t SET v = 'newer'"]).await;
    it.call("REPLAY_FAILED_EVENTS").await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=bad U1=newer");
    assert_eq!(it.sequences(), [2, 3]);
}

#[tokio::test]
async fn several_rejected_events_of_one_batch_are_parked_and_can_be_discarded() {
    let it = poisoned("MAXRETRYATTEMPTS 0 ENABLEBATCHCONFLATION TRUE").await;
    it.run(&["INSERT INTO t VALUES (1, 'a'), (2, 'bad'), (3, 'c'), (4, 'bad'), (5, 'e')"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=a I3=c I5=e");
    assert_eq!(it.client.sqlstate("CALL SYS.DISCARD_FAILED_EVENTS('l', 3)").await, "42704");
    it.run(&["CALL SYS.DISCARD_FAILED_EVENTS('l', 2)", "UPDATE t SET v = 'b' WHERE id = 2"]).await;
    it.flush().await;
    assert_eq!(it.client.rows(FAILED).await, ["4"]);
    assert_eq!(it.story(), "I1=a I3=c I5=e U2=b");
}

#[tokio::test]
async fn a_replacing_copy_supersedes_parked_events() {
    let it = poisoned("MANUALSTART FALSE MAXRETRYATTEMPTS 0").await;
    it.run(&["INSERT INTO t VALUES (1, 'bad')", "UPDATE t SET v = 'good'"]).await;
    it.flush().await;
    assert_eq!(it.queue("parked").await, "2");
    it.run(&["CALL SYS.BACKFILL('l', '*', true)"]).await;
    it.flush().await;
    assert_eq!((it.story().as_str(), it.queue("parked").await.as_str()), ("T S1=good", "0"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_parks_one_row_of_a_transaction_and_a_replay_does_not_undo_the_newer_update() {
    let (it, postgres) = (Recording::start("").await, Postgres::start().await);
    let target = postgres.client("postgres").await;
    target.run("CREATE TABLE lot (id int PRIMARY KEY, qty int CONSTRAINT lucky CHECK (qty <> 13))").await;
    let parameters = format!("url={},errorTries=1,errorFile=failed.jsonl", postgres.url("postgres"));
    let rows: Vec<String> = (1..=500).map(|id| format!("({id}, {id})")).collect();
    let flush = "CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('db', true, 100)";
    it.run(&[
        &format!(
            "CREATE ASYNCEVENTLISTENER db (LISTENERCLASS 'DBSynchronizer' INITPARAMS '{parameters}' MANUALSTART FALSE)"
        ),
        "CREATE TABLE lot (id int PRIMARY KEY, qty int) ASYNCEVENTLISTENER (db)",
        &format!("INSERT INTO lot VALUES {}", rows.join(", ")),
        flush,
        "UPDATE lot SET qty = 14 WHERE id = 13",
        flush,
    ])
    .await;
    assert_eq!(target.value("SELECT count(*) FROM lot").await, "499");
    let failed = std::fs::read_to_string(it.server.path("failed.jsonl")).unwrap();
    let first: serde_json::Value = serde_json::from_str(failed.lines().next().unwrap()).unwrap();
    assert_eq!(json!([first["sqlstate"], first["event"]["key"]]), json!(["23514", {"id": 13}]));

    target.run("ALTER TABLE lot DROP CONSTRAINT lucky").await;
    it.run(&["CALL SYS.REPLAY_FAILED_EVENTS('db')", flush]).await;
    assert_eq!(target.value("SELECT qty FROM lot WHERE id = 13").await, "14");
}
