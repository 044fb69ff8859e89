//! `CALL SYS.…`, and the views that show its effects.

use super::{AUDITED_TABLE, REJECTING_PROGRAM, flush};
use crate::support::{Client, Server, eventually_some};

#[tokio::test]
async fn starting_and_stopping_survive_a_restart_and_repeating_them_is_a_notice() {
    let mut server = Server::start().await;
    let client = server.client().await;
    client.run(&format!("{AUDITED_TABLE}; CALL SYS.START_ASYNC_EVENT_LISTENER('Audit')")).await;
    server.restart().await;
    let client = server.client().await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    client.run("call sys.stop_async_event_listener('audit'); CALL STOP_ASYNC_EVENT_LISTENER('audit')").await;
    let notices: Vec<_> = client.take_notices().into_iter().map(|notice| notice.message).collect();
    assert_eq!(notices, ["listener \"AUDIT\" is running already", "listener \"AUDIT\" is stopped already"]);

    client.run("INSERT INTO t VALUES (1), (2)").await;
    let late = client.error("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('audit', 'true', 1)").await;
    assert_eq!((&*late.code, &*late.detail), ("57014", "It is stopped, with 2 events queued."));
    assert_eq!(client.value("SELECT sys.purge_queue('audit')").await, "2");
    assert_eq!(client.rows("SELECT queued, lost FROM sys.queues").await, ["0|2"]);
}

#[tokio::test]
async fn the_call_that_an_alert_suggests_runs_whatever_the_name() {
    let server = Server::start().await;
    let client = server.client().await;
    client
        .run(
            r#"CREATE ASYNCEVENTLISTENER "it's" (LISTENERCLASS 'FileWriter' INITPARAMS 'path=out'
                 ALERTTHRESHOLD 1 BATCHTIMEINTERVAL 0);
               CREATE TABLE t (n int) ASYNCEVENTLISTENER ("it's"); INSERT INTO t VALUES (1)"#,
        )
        .await;
    let alert = eventually_some("an alert", async || client.rows("SELECT message FROM sys.alerts").await.pop()).await;
    client.run(alert[alert.find("CALL").unwrap()..].trim_end_matches('.')).await;
    client.wait_for_rows("SELECT delivered FROM sys.queues", &["1"]).await;
}

#[tokio::test]
async fn a_wrong_call_says_what_is_wrong() {
    let server = Server::start().await;
    let client = server.client().await;
    for (call, code, text) in [
        ("START_ASYNC_EVENT_LISTENER('none')", "42704", "\"NONE\" does not exist"),
        ("START_ASYNC_EVENT_LISTENER(NULL)", "22004", "\"listener\""),
        ("START_ASYNC_EVENT_LISTENER(none)", "42601", "single quotes"),
        ("START_ASYNC_LISTENER('l')", "42883", "SYS.START_ASYNC_EVENT_LISTENER?"),
        ("BACKFILL('l')", "42883", "SYS.BACKFILL(listener, pattern [, replace])"),
        ("BACKFILL('l', '*', 'maybe')", "22023", "TRUE or FALSE"),
        ("DISCARD_FAILED_EVENTS('l', -1)", "22023", "\"sequence\""),
        ("WAIT_FOR_SENDER_QUEUE_FLUSH('none', true, -1)", "42704", "does not exist"),
        ("WAIT_FOR_SENDER_QUEUE_FLUSH('l', false, 1)", "0A000", "TRUE"),
        ("RESYNC_SOURCE('none')", "42704", "does not exist"),
        ("REMOVE_MEMBER('none')", "42704", "NONE"),
    ] {
        let error = client.error(&format!("CALL SYS.{call}")).await;
        assert!(error.code == code && format!("{} {}", error.message, error.hint).contains(text), "{call}: {error:?}");
    }
    assert_eq!(client.error("SELECT * FROM sys.queue").await.hint, "Did you mean sys.queues?");
}

#[tokio::test]
async fn procedures_and_views_take_parameters() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(AUDITED_TABLE).await;
    client.run("INSERT INTO t VALUES (1)").await;
    client.execute("CALL SYS.START_ASYNC_EVENT_LISTENER($1)", &[&"audit"]).await.unwrap();
    let as_jdbc_sends_it = "select * from sys.wait_for_sender_queue_flush($1,$2,$3)  as result";
    let parked = client.query_one(as_jdbc_sends_it, &[&"audit", &true, &100i32]).await.unwrap();
    assert_eq!(parked.get::<_, i64>("result"), 0);
    let queue = client.query_one("SELECT delivered FROM sys.queues WHERE listener = $1", &[&"audit"]).await.unwrap();
    assert_eq!(queue.get::<_, i64>(0), 1);
}

#[tokio::test]
async fn a_skipped_event_is_shown_with_its_error_until_it_is_discarded() {
    let server = Server::start().await;
    server.install_program("picky", REJECTING_PROGRAM);
    let client = server.client().await;
    client
        .run(
            "CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'picky' INITPARAMS '' MANUALSTART false BATCHTIMEINTERVAL 0);
             CREATE TABLE t (n int PRIMARY KEY, price numeric) ASYNCEVENTLISTENER (l);
             CREATE USER watcher PASSWORD 'w'; INSERT INTO t VALUES (7, 1.50)",
        )
        .await;
    client.wait_for_rows("SELECT state FROM sys.queues", &["blocked"]).await;
    client
        .wait_for_rows("SELECT subject, resolved FROM sys.alerts WHERE kind = 'blocked' LIMIT 1", &["listener L|f"])
        .await;
    client.run("CALL SYS.SKIP_EVENT('l')").await;
    client.take_notices();
    flush(&client, "l").await;
    assert_eq!(client.take_notices()[0].code, "01000");

    let query = "SELECT table_name, change_op, key, after_image FROM sys.failed_events WHERE error LIKE '%script%'";
    assert_eq!(client.rows(query).await, [r#"public.t|I|{"n":7}|{"n":7,"price":"1.50"}"#]);
    let watcher = Client::connect(&server.url_as("watcher", "w")).await;
    assert_eq!(watcher.rows(query).await, [r#"public.t|I|{"n":7}|NULL"#]);
    let sequence = client.value("SELECT sequence FROM sys.failed_events").await;
    assert_eq!(client.value(&format!("SELECT sys.discard_failed_events('l', {sequence})")).await, "1");
    assert!(client.rows(query).await.is_empty());
}
