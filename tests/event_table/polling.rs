//! Which events are taken, in which order, and what becomes of the others.

use super::*;

on_both! {
    triggers_deliver_each_change_with_the_row_as_it_is_when_polled,
    events_go_by_priority_then_time_and_in_any_order_leave_the_row_right,
    an_event_that_commits_late_is_neither_skipped_nor_waited_for,
    a_faulty_event_is_marked_with_its_reason_and_the_rest_flows,
    filtered_and_future_events_and_other_connectors_stay_in_the_table,
    unordered_delivery_without_xids_drains_the_table_too,
    a_poll_reads_its_own_rows_and_not_the_backlog,
    websphere_s_own_table_serves_and_an_unusable_one_is_refused,
}

const EVENT: &str = "INSERT INTO aftercommit_events (object_name, object_function, object_key";
const LEFT: &str = "SELECT object_key, event_status FROM aftercommit_events ORDER BY event_id";

async fn triggers_deliver_each_change_with_the_row_as_it_is_when_polled(shop: Shop) {
    shop.watch("t").await;
    shop.rows("INSERT INTO t VALUES (1, 'a'), (2, 'b'); UPDATE t SET v = 'z' WHERE id = 1; DELETE FROM t WHERE id = 2")
        .await;
    let server = shop.polled("", "POLLQUANTITY 3").await;
    assert_eq!(changes(&server).await, ["I 1 z", "D 2", "U 1 z", "D 2"]);
    shop.rows("ALTER TABLE t ADD n int; UPDATE t SET id = 3, n = 5").await;
    assert_eq!(changes(&server).await[4..], ["D 1", "I 3 z"]);
    assert_eq!(events(&server).await[5]["after_image"]["n"], 5);
    shop.rows("BEGIN; DELETE FROM t; INSERT INTO t VALUES (3, 'again', 0); COMMIT").await;
    assert_eq!(changes(&server).await[6..], ["D 3", "I 3 again"]);
    shop.rows(shop.either("TRUNCATE t", "DELETE FROM t")).await;
    assert_eq!(changes(&server).await[8..], ["D 3"]);
    assert_eq!(shop.rows(LEFT).await, [""; 0]);
}

async fn events_go_by_priority_then_time_and_in_any_order_leave_the_row_right(shop: Shop) {
    shop.insert(1..=4).await;
    shop.rows(&format!(
        "{EVENT}, event_priority, event_time) VALUES
         ('t', 'Delete', 'id=4', 9, '2020-01-01 00:00:00'), ('T', 'update', 'ID=01', 5, '2020-01-02 00:00:00'),
         ('t', 'Update', '2', 5, '2020-01-01 00:00:00.000007'), ('t', 'Create', 'id=4', 0, '2020-01-03 00:00:00')"
    ))
    .await;
    let server = shop.polled("", "").await;
    assert_eq!(changes(&server).await, ["I 4 new", "U 2 new", "U 1 new", "D 4", "I 4 new"]);
    assert_eq!(events(&server).await[1]["timestamp"], "2020-01-01T00:00:00.000007Z");
}

async fn an_event_that_commits_late_is_neither_skipped_nor_waited_for(shop: Shop) {
    shop.watch("t").await;
    let (server, mut slow, mut undone) = (shop.polled("", "").await, shop.session().await, shop.session().await);
    slow.run("BEGIN; INSERT INTO t VALUES (1, 'slow')").await;
    undone.run("BEGIN; INSERT INTO t VALUES (2, 'undone')").await;
    shop.insert(10..1510).await;
    assert_eq!(changes(&server).await.len(), 1500);
    undone.run("ROLLBACK").await;
    slow.run("COMMIT").await;
    assert_eq!(changes(&server).await[1500..], ["I 1 slow"]);
}

async fn a_faulty_event_is_marked_with_its_reason_and_the_rest_flows(shop: Shop) {
    shop.insert(1..=2).await;
    let passwords =
        shop.either("'pg_catalog.pg_authid', 'Update', '10'", "'mysql.global_priv', 'Update', '127.0.0.1:app'");
    shop.rows(&format!(
        "CREATE TABLE loose (n int);
         {EVENT}) VALUES ('t', 'Create', 'id=1'), ('t', 'Update', 'id=1x'), ('t', 'Delete', 'id=99999999999'),
         ('t', 'Update', 'id=1'' OR ''1''=''1'), ('t', 'Update', 'v=new'), ('t', 'Upsert', 'id=1'),
         ('t''; DROP TABLE t; --', 'Update', 'id=1'), ({passwords}), ('loose', 'Create', 'n=1'), ('later', 'Create', '3'),
         ('t', 'Create', 'id=2')"
    ))
    .await;
    let server = shop.polled("", "").await;
    assert_eq!(changes(&server).await, ["I 1 new", "I 2 new"]);
    let unfit = "object_key holds a value that does not fit the key's type";
    let unknown = "object_name names no table that the source's user can see";
    let (form, verb) = ("object_key must be of the form id=...", "object_function must be Create, Update or Delete");
    assert_eq!(
        shop.rows("SELECT event_comment FROM aftercommit_events WHERE event_status = -1 ORDER BY event_id").await,
        [unfit, unfit, unfit, form, verb, unknown, unknown, "the table has no primary key", unknown]
    );
    server.wait_for_log("has events that were not delivered").await;

    shop.rows("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (3)").await;
    shop.rows("UPDATE aftercommit_events SET event_status = 0 WHERE object_name = 'later'").await;
    assert_eq!(changes(&server).await[2..], ["I 3"]);
}

async fn filtered_and_future_events_and_other_connectors_stay_in_the_table(shop: Shop) {
    shop.insert(1..=9).await;
    let past = "'2020-01-01 00:00:00'";
    shop.rows(&format!(
        "CREATE TABLE unheard (id int PRIMARY KEY);
         {EVENT}, connector_id, event_time) VALUES ('Invoice', 'Create', '1', 'ours', {past}),
         ('Invoice', 'Create', '2', 'ours', {past}), ('t', 'Create', '3', 'theirs', {past}),
         ('t', 'Create', '4', 'ours', '2999-01-01 00:00:00'), ('t', 'Create', '5', 'ours', {past}),
         ('unheard', 'Create', '6', 'ours', {past})"
    ))
    .await;
    let server = Server::start().await;
    let admin = server.client().await;
    admin.run(&AUDIT.replace("MANUALSTART", "EXCLUDE 'unheard' MANUALSTART")).await;
    admin
        .run(&shop.create_source("connector_id=ours", "EXCLUDE 'invoice' FILTERFUTUREEVENTS true POLLQUANTITY 2"))
        .await;
    assert_eq!(changes(&server).await, ["I 5 new"]);
    assert_eq!(shop.rows(LEFT).await, ["1|0", "2|0", "3|0", "4|0", "6|2"]);
    admin.run("ALTER SOURCE shop (FILTERFUTUREEVENTS false)").await;
    assert_eq!(changes(&server).await, ["I 5 new", "I 4 new"]);
}

async fn unordered_delivery_without_xids_drains_the_table_too(shop: Shop) {
    shop.watch("t").await;
    shop.insert(0..250).await;
    let server = shop.polled("", "DELIVERYTYPE UNORDERED ASSUREDONCEDELIVERY false POLLQUANTITY 100").await;
    let mut ids: Vec<_> = events(&server).await.iter().map(|event| event["key"]["id"].as_i64().unwrap()).collect();
    ids.sort();
    assert!(ids.into_iter().eq(0..250));
}

async fn a_poll_reads_its_own_rows_and_not_the_backlog(shop: Shop) {
    const EVENTS: i64 = 6000;
    shop.watch("t").await;
    // The planner is left with the statistics of empty tables.
    shop.rows(shop.either("VACUUM ANALYZE", "ANALYZE TABLE t, aftercommit_events")).await;
    shop.insert(0..EVENTS).await;
    let mut server = shop.polled("", "POLLQUANTITY 100").await;
    assert_eq!(events(&server).await.len() as i64, EVENTS);
    server.stop().await;
    if matches!(shop, Shop::Postgres(..)) {
        shop.wait_for_rows("SELECT sum(n_tup_del) FROM pg_stat_user_tables", &[&EVENTS.to_string()]).await;
    }
    let count = shop.either(
        "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables",
        "SELECT sum(variable_value) FROM information_schema.global_status WHERE variable_name LIKE 'HANDLER_READ%'",
    );
    let rows_read: i64 = shop.rows(count).await[0].parse().unwrap();
    assert!(rows_read < 10 * EVENTS, "{rows_read} rows were read");
}

async fn websphere_s_own_table_serves_and_an_unusable_one_is_refused(shop: Shop) {
    shop.insert(1..=1).await;
    shop.rows(
        "CREATE TABLE WBIA_JDBC_EventStore (event_id decimal(20) PRIMARY KEY, xid varchar(200), connector_id varchar(40),
             object_key varchar(80) NOT NULL, object_name varchar(40) NOT NULL, object_function varchar(40) NOT NULL,
             event_priority decimal(5) NOT NULL, event_time date NOT NULL, event_status decimal(5) NOT NULL,
             event_comment varchar(100));
         INSERT INTO WBIA_JDBC_EventStore
         VALUES (99999999999999999999, NULL, NULL, 'id=1', 'T', 'Create', 1, '2020-01-01', 0, NULL)",
    )
    .await;
    let server = Server::start().await;
    let admin = server.client().await;
    admin.run(AUDIT).await;
    let missing = admin.error(&shop.create_source("table=nothing", "")).await;
    assert!(missing.code == "42P01" && missing.hint.contains("sql/event-table-"), "{missing:?}");
    let unusable = admin.error(&shop.create_source("table=t", "")).await;
    assert!(unusable.message.contains("event_id"), "{unusable:?}");
    admin.run(&shop.create_source("table=wbia_jdbc_eventstore", "")).await;
    assert!(admin.take_notices().iter().any(|notice| notice.hint.starts_with("CREATE INDEX")));
    assert_eq!(changes(&server).await, ["I 1 new"]);
}
