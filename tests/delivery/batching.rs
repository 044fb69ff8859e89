use super::{Recording, insert};

#[tokio::test]
async fn a_full_batch_leaves_at_once_and_a_partial_one_waits_until_a_flush() {
    let it = Recording::start("MANUALSTART FALSE BATCHSIZE 10 BATCHTIMEINTERVAL 3600000").await;
    it.run(&[&insert(1..26, "a")]).await;
    it.wait_for_queue("delivered, queued", "20|5").await;
    it.flush().await;
    assert_eq!(it.batches().iter().map(Vec::len).collect::<Vec<_>>(), [10, 10, 5]);
    assert_eq!(it.sequences(), Vec::from_iter(1..=25));
}

#[tokio::test]
async fn a_partial_batch_leaves_after_the_interval() {
    let it = Recording::start("MANUALSTART FALSE BATCHTIMEINTERVAL 200").await;
    it.run(&["INSERT INTO t VALUES (1, 'a')"]).await;
    it.wait_for_events(1).await;
    assert_eq!(it.story(), "I1=a");
}

#[tokio::test]
async fn a_stopped_listener_keeps_queueing_and_rolled_back_changes_never_come() {
    let it = Recording::start("").await;
    it.run(&["INSERT INTO t VALUES (1, 'a')", "BEGIN", "INSERT INTO t VALUES (2, 'x')", "ROLLBACK"]).await;
    assert_eq!(it.queue("state, queued").await, "stopped|1");
    assert_eq!(it.client.sqlstate("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('l', true, 1)").await, "57014");
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    it.call("STOP_ASYNC_EVENT_LISTENER").await;
    it.run(&["DELETE FROM t"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=a D1");
    assert!(it.events().iter().all(|event| event["possible_duplicate"] == false));
}

#[tokio::test]
async fn conflation_merges_updates_and_keeps_inserts_deletes_and_key_changes() {
    let it = Recording::start("ENABLEBATCHCONFLATION TRUE").await;
    let update = |id, value| format!("UPDATE t SET v = '{value}' WHERE id = {id}");
    it.run(&[&insert(1..3, "a"), &update(1, "b"), &update(2, "b"), &update(1, "c"), &update(2, "c")]).await;
    it.run(&["DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 'd')", &update(1, "e")]).await;
    it.run(&["UPDATE t SET id = 3 WHERE id = 2", &update(3, "f"), &update(3, "g")]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=a I2=a U1=c U2=c D1 I1=d U1=e U3=c U3=g");
    assert_eq!(it.events()[2]["before_image"]["v"], "a");
    assert_eq!(it.queue("delivered, conflated, queued").await, "9|3|0");
}

#[tokio::test]
async fn an_outage_is_retried_for_ever_and_the_repeat_is_flagged() {
    let it = Recording::start("MANUALSTART FALSE BATCHTIMEINTERVAL 0 MAXRETRYATTEMPTS 0").await;
    it.server.write("down", "");
    it.run(&["INSERT INTO t VALUES (1, 'a')"]).await;
    it.wait_for_queue("state, queued", "retrying|1").await;
    assert!(it.queue("last_error").await.contains("the service is down"));
    it.remove("down");
    it.wait_for_queue("state, queued, parked, last_error", "running|0|0|NULL").await;
    it.run(&["INSERT INTO t VALUES (2, 'a')"]).await;
    it.flush().await;
    assert_eq!(it.events().iter().map(|event| &event["possible_duplicate"]).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test]
async fn after_a_crash_waiting_events_keep_their_sequences_and_are_flagged() {
    let mut it = Recording::start("MANUALSTART FALSE BATCHTIMEINTERVAL 0").await;
    it.run(&["INSERT INTO t VALUES (1, 'a')"]).await;
    it.flush().await;
    it.server.write("down", "");
    it.run(&["INSERT INTO t VALUES (2, 'b')"]).await;
    it.crash_and_restart().await;
    it.remove("down");
    it.flush().await;
    assert_eq!(it.sequences(), [1, 2]);
    assert_eq!(it.events()[1]["possible_duplicate"], true);
}

#[tokio::test]
async fn an_event_that_waits_too_long_raises_an_alert_while_it_waits() {
    let it = Recording::start("ALERTTHRESHOLD 100").await;
    it.run(&[&insert(1..4, "a")]).await;
    let line = it.server.wait_for_log("alert").await;
    assert!(line.contains("WARN") && line.contains("listener L") && line.contains("3 are queued"), "{line}");
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.server.wait_for_log("listener L has recovered").await;
}

#[tokio::test]
async fn a_filter_change_applies_to_later_events_only() {
    let it = Recording::start("").await;
    it.run(&["INSERT INTO t VALUES (1, 'a')", "ALTER ASYNCEVENTLISTENER l (EXCLUDE 't')"]).await;
    it.run(&["INSERT INTO t VALUES (2, 'a')"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=a");
}

#[tokio::test]
async fn a_backfill_copies_hosted_rows_after_what_is_queued() {
    let it = Recording::start("").await;
    it.run(&[&insert(1..3, "a"), "CALL SYS.BACKFILL('l', 't', true)", "DELETE FROM t WHERE id = 1"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.story(), "I1=a I2=a T S1=a S2=a D1");
    assert_eq!(it.client.sqlstate("CALL SYS.BACKFILL('l', 'other')").await, "42P01");
}
