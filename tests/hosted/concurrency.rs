//! Transactions side by side, at READ COMMITTED.

use futures::future::join_all;

use super::{accounts, cancel, waiting};
use crate::support::*;

#[tokio::test]
async fn writes_show_to_others_only_once_they_are_committed() {
    let (_server, a, b) = accounts().await;
    a.run("BEGIN; UPDATE t SET n = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 40)").await;
    assert_eq!(a.rows("SELECT * FROM t ORDER BY id").await, ["1|0", "3|30", "4|40"]);
    assert_eq!(b.rows("BEGIN; SELECT * FROM t").await, ["1|10", "2|20", "3|30"]);
    a.run("COMMIT").await;
    assert_eq!(b.rows("SELECT * FROM t").await, ["1|0", "3|30", "4|40"]);
}

#[tokio::test]
async fn an_update_that_waited_looks_again_at_the_row_that_was_committed() {
    let (_server, a, b) = accounts().await;
    a.run("BEGIN; UPDATE t SET n = 11 WHERE id = 1; UPDATE t SET n = 0 WHERE id = 2; DELETE FROM t WHERE id = 3").await;
    let update = waiting(&b, "UPDATE t SET n = n + 100 WHERE n >= 10 RETURNING *", &a).await;
    a.run("COMMIT").await;
    assert_eq!(update.await.unwrap(), ["1|111"]);
}

#[tokio::test]
async fn an_update_that_waited_follows_a_row_to_its_new_key() {
    let (_server, a, b) = accounts().await;
    a.run("BEGIN; UPDATE t SET id = 9 WHERE id = 2").await;
    let update = waiting(&b, "UPDATE t SET n = n + 1 RETURNING *", &a).await;
    a.run("COMMIT").await;
    assert_eq!(update.await.unwrap(), ["1|11", "3|31", "9|21"]);
}

#[tokio::test]
async fn an_insert_waits_to_see_whether_its_key_is_taken() {
    let (_server, a, b) = accounts().await;
    for (end, expected) in [("ROLLBACK", Ok(vec![])), ("COMMIT", Err("23505".to_owned()))] {
        a.run("DELETE FROM t WHERE id = 4").await;
        a.run("BEGIN; INSERT INTO t VALUES (4, 1)").await;
        let insert = waiting(&b, "INSERT INTO t VALUES (4, 2)", &a).await;
        a.run(end).await;
        assert_eq!(insert.await.map_err(|failure| failure.code), expected);
    }
}

#[tokio::test]
async fn select_for_update_holds_its_rows_until_the_transaction_ends() {
    let (_server, a, b) = accounts().await;
    assert_eq!(a.rows("BEGIN; SELECT n FROM t ORDER BY n DESC LIMIT 1 FOR UPDATE").await, ["30"]);
    b.run("UPDATE t SET n = 21 WHERE id = 2").await;
    let select = waiting(&b, "SELECT n FROM t WHERE id = 3 FOR UPDATE", &a).await;
    a.run("UPDATE t SET n = 31 WHERE id = 3; COMMIT").await;
    assert_eq!(select.await.unwrap(), ["31"]);
}

#[tokio::test]
async fn of_two_transactions_that_wait_for_each_other_one_fails_and_the_other_goes_on() {
    let (_server, a, b) = accounts().await;
    a.run("BEGIN; UPDATE t SET n = 1 WHERE id = 1").await;
    b.run("BEGIN; UPDATE t SET n = 2 WHERE id = 2").await;
    let (first, second) = tokio::join!(a.try_rows("UPDATE t SET n = 1 WHERE id = 2"), b.try_rows("TRUNCATE t"));
    let codes: Vec<String> = [first, second].into_iter().filter_map(Result::err).map(|it| it.code).collect();
    assert_eq!(codes, ["40P01"]);
}

#[tokio::test]
async fn locks_go_with_a_rollback_to_a_savepoint_a_cancel_and_a_lost_connection() {
    let (server, a, b) = accounts().await;
    a.run("BEGIN; UPDATE t SET n = 1 WHERE id = 1; SAVEPOINT s; UPDATE t SET n = 1 WHERE id = 2; ROLLBACK TO s").await;
    b.run("UPDATE t SET n = 2 WHERE id = 2").await;
    assert_eq!(a.value("SELECT n FROM t WHERE id = 2").await, "2");

    let update = waiting(&b, "UPDATE t SET n = 3 WHERE id = 3; UPDATE t SET n = 3 WHERE id = 1", &a).await;
    cancel(&b, update).await;
    a.run("UPDATE t SET n = 1 WHERE id = 3").await;
    drop(a);
    assert_eq!(server.client().await.rows("UPDATE t SET n = n + 1 RETURNING n").await, ["11", "3", "31"]);
}

#[tokio::test]
async fn a_definition_waits_for_writers_and_is_checked_against_their_rows() {
    let (_server, a, b) = accounts().await;
    a.run("CREATE TABLE loose (id int); INSERT INTO loose VALUES (1)").await;
    a.run("BEGIN; INSERT INTO loose VALUES (1)").await;
    let alter = waiting(&b, "ALTER TABLE loose ADD PRIMARY KEY (id)", &a).await;
    a.run("COMMIT").await;
    assert_eq!(alter.await.unwrap_err().code, "23505");
    assert_eq!(a.sqlstate("BEGIN; DELETE FROM loose; DROP TABLE t").await, "25001");
}

#[tokio::test]
async fn a_prepared_statement_follows_its_table_through_changes() {
    let (_server, a, b) = accounts().await;
    let (insert, all) =
        (a.prepare("INSERT INTO t (id) VALUES (4)").await.unwrap(), a.prepare("SELECT * FROM t").await.unwrap());
    b.run("ALTER TABLE t ADD COLUMN note text NOT NULL DEFAULT 'none'").await;
    a.execute(&insert, &[]).await.unwrap();
    assert_eq!(b.rows("SELECT * FROM t WHERE id >= 3").await, ["3|30|none", "4|NULL|none"]);
    let failure = Failure::from(a.query(&all, &[]).await.unwrap_err());
    assert_eq!(failure.code, "0A000", "{failure:?}");
    b.run("DROP TABLE t").await;
    assert_eq!(Failure::from(a.execute(&insert, &[]).await.unwrap_err()).code, "42P01");
}

#[tokio::test]
async fn no_update_is_lost_among_many_clients() {
    let (server, a, _) = accounts().await;
    let work = async |_| {
        let client = server.client().await;
        for round in 0..25 {
            let upsert = format!("INSERT INTO t VALUES (100 + {round}, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1");
            client.run(&format!("UPDATE t SET n = n + 1 WHERE id = 1; {upsert}")).await;
        }
    };
    join_all((0..8).map(work)).await;
    assert_eq!(a.value("SELECT n FROM t WHERE id = 1").await, "210");
    assert_eq!(a.value("SELECT count(*), min(n), max(n) FROM t WHERE id >= 100").await, "25|8|8");
}

#[tokio::test]
#[ignore = "needs pgbench"]
async fn pgbench_loads_its_tables_on_the_server_and_keeps_its_balances() {
    let server = Server::start().await;
    server.pgbench(&["--initialize", "--init-steps=dtGvp", "--quiet"]).await.success();
    server.pgbench(&["--client=4", "--transactions=25", "--protocol=prepared"]).await.success();
    let client = server.client().await;
    let total = client.value("SELECT sum(delta) FROM pgbench_history").await;
    for (column, table) in [("abalance", "accounts"), ("tbalance", "tellers"), ("bbalance", "branches")] {
        assert_eq!(client.value(&format!("SELECT sum({column}) FROM pgbench_{table}")).await, total);
    }
}
