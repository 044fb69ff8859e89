//! Statements that are sent to a member that does not lead.

use super::{ACCOUNTS, cancel, copy_in, waiting};
use crate::cluster::group::{Group, insist};
use crate::support::*;

/// Three members with the table of [`ACCOUNTS`], the leader's number, and a client of each follower.
async fn followers() -> (Group, usize, Client, Client) {
    let group = Group::start(&["a", "b", "c"]).await;
    let leader = group.leader(0).await;
    let (a, b) = (group[(leader + 1) % 3].client().await, group[(leader + 2) % 3].client().await);
    a.run(ACCOUNTS).await;
    (group, leader, a, b)
}

#[tokio::test]
async fn followers_share_the_leaders_locks_and_take_savepoints_copies_and_cancels() {
    let (_group, _, a, b) = followers().await;
    let add = a.prepare("UPDATE t SET n = n + 1 WHERE id = 1").await.unwrap();
    for expected in ["11", "12", "13"] {
        a.execute(&add, &[]).await.unwrap();
        assert_eq!(b.value("SELECT n FROM t WHERE id = 1").await, expected);
    }

    a.run("BEGIN; UPDATE t SET n = 0 WHERE id = 1; SAVEPOINT s").await;
    assert_eq!(a.sqlstate("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 0)").await, "23505");
    a.run("ROLLBACK TO s").await;
    assert_eq!(copy_in(&a, "COPY t FROM STDIN CSV", b"4,40\n5,50\n", 3).await, Ok(2));
    assert_eq!(a.value("SELECT count(*), sum(n) FROM t").await, "5|140");

    b.run("BEGIN; UPDATE t SET n = 21 WHERE id = 2; SAVEPOINT s").await;
    let update = waiting(&b, "DELETE FROM t WHERE id = 1", &a).await;
    cancel(&b, update).await;
    a.run("COMMIT").await;
    b.run("ROLLBACK TO s; COMMIT").await;
    assert_eq!(a.rows("SELECT n FROM t").await, ["0", "21", "30", "40", "50"]);
}

#[tokio::test]
async fn a_change_of_leader_fails_open_transactions_and_their_connections_go_on() {
    let (mut group, leader, a, b) = followers().await;
    a.run("CREATE TABLE log (id serial); INSERT INTO log DEFAULT VALUES").await;
    a.run("BEGIN; UPDATE t SET n = 0 WHERE id = 1").await;
    b.run("BEGIN; UPDATE t SET n = 0 WHERE id = 2").await;
    group[leader].kill();
    insist(&group[(leader + 1) % 3], "UPDATE t SET n = 31 WHERE id = 3").await;
    assert_eq!(a.sqlstate("SELECT * FROM t").await, "40001");
    assert_eq!(b.sqlstate("COMMIT").await, "40001");
    a.run("ROLLBACK").await;
    for (client, next) in [(&a, "2"), (&b, "3")] {
        assert_eq!(client.rows("UPDATE t SET n = n RETURNING n").await, ["10", "20", "31"]);
        assert_eq!(client.value("INSERT INTO log DEFAULT VALUES RETURNING id").await, next);
    }
}
