//! Primaries, secondaries and takeovers.

use super::group::*;
use super::network::Cut;
use crate::support::*;

const PLACEMENT: &str = "SELECT primary_member, secondaries FROM sys.queues";

/// A is the leader and the tie-breaker. B and C may run the listener.
async fn audited_by_two() -> (Group, Client) {
    let group = Group::start(&["other", "west", "west"]).await;
    let client = group[0].client().await;
    client.run(&audited_table("MANUALSTART false", "west")).await;
    (group, client)
}

async fn deliver(server: &Server, id: i64) {
    insist(server, &format!("INSERT INTO t VALUES ({id}) ON CONFLICT DO NOTHING")).await;
    insist(server, FLUSH).await;
}

#[tokio::test]
async fn a_secondary_takes_over_and_with_none_left_the_listener_queues_and_alerts() {
    let mut group = Group::start(&["other", "west", "west", "other", "other"]).await;
    let client = group[0].client().await;
    client.run(&audited_table("MANUALSTART false", "west")).await;
    assert_eq!(client.value(PLACEMENT).await, "B|C");
    deliver(&group[0], 1).await;

    group[1].kill();
    deliver(&group[0], 2).await;
    group[0].wait_for_log("member C takes over listener AUDIT from B").await;

    group[2].kill();
    group[0].wait_for_log("alert: listener AUDIT: no live member is in its server groups (WEST)").await;
    client.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(client.value("SELECT primary_member, queued FROM sys.queues").await, "NULL|1");

    group.launch(1).await;
    client.run(FLUSH).await;
    assert_eq!([1, 2].map(|member| audited_ids(&group[member])), [vec![1, 3], vec![2]]);
    group[0].wait_for_log("listener AUDIT has recovered").await;
}

#[tokio::test]
async fn move_primary_chooses_the_member_and_repeats_nothing() {
    let (group, client) = audited_by_two().await;
    let move_to = |member: &str| format!("CALL SYS.MOVE_PRIMARY('audit', '{member}')");
    assert_eq!(client.sqlstate(&move_to("a")).await, "22023");
    assert_eq!(client.sqlstate(&move_to("nobody")).await, "42704");

    let writer = group[1].client().await;
    let writing = async {
        for id in 0..200 {
            writer.run(&format!("INSERT INTO t VALUES ({id})")).await;
        }
    };
    let moving = async {
        for (member, placement) in [("c", "C|B"), ("b", "B|C")].repeat(4) {
            client.run(&move_to(member)).await;
            assert_eq!(client.value(PLACEMENT).await, placement);
        }
    };
    tokio::join!(writing, moving);
    client.run(FLUSH).await;
    let mut ids = [audited_ids(&group[1]), audited_ids(&group[2])].concat();
    ids.sort();
    assert_eq!(ids, (0..200).collect::<Vec<_>>());
}

#[tokio::test]
async fn sigterm_hands_over_the_listener_and_the_leadership_before_the_exit() {
    let mut group = Group::start(&["west", "west", "other"]).await;
    group[0].client().await.run(&audited_table("MANUALSTART false", "west")).await;
    deliver(&group[0], 1).await;
    group[0].stop().await;
    let log = group[0].log();
    assert!(log.contains("member B takes over listener AUDIT from A"), "{log}");
    assert!(log.contains("member B is elected") || log.contains("member C is elected"), "{log}");

    deliver(&group[2], 2).await;
    assert_eq!(audited_ids(&group[1]), [2]);
    assert_eq!(audited(&group[1])[0]["possible_duplicate"], false);
}

#[tokio::test]
async fn a_primary_that_is_paused_or_cut_off_in_any_way_is_replaced() {
    let (mut group, _) = audited_by_two().await;
    for id in 0..4 {
        let primary = group.primary(0).await;
        match id {
            0 => group[primary].signal(Signal::STOP),
            1 => group.network.isolate(primary),
            2 => group.network.cut((0..3).map(|other| Cut::Calls(other, primary))),
            _ => group.network.cut((0..3).map(|other| Cut::Calls(primary, other))),
        }
        group[0].client().await.wait_for_rows("SELECT primary_member FROM sys.queues", &[&name(3 - primary)]).await;
        deliver(&group[0], id).await;
        group[primary].signal(Signal::CONT);
        group.network.heal();
        group.wait_until_whole().await;
    }
    assert_eq!([1, 2].map(|member| audited_ids(&group[member])), [[1, 3], [0, 2]]);
}

#[tokio::test]
async fn a_primary_that_is_cut_off_does_not_send_what_it_holds_once_its_lease_has_ended() {
    let (group, client) = audited_by_two().await;
    client.run("ALTER ASYNCEVENTLISTENER audit (BATCHTIMEINTERVAL 6000)").await;
    client.run("INSERT INTO t VALUES (1)").await;
    group[1].client().await.wait_for_rows("SELECT queued FROM sys.queues", &["1"]).await;
    group.network.isolate(1);
    // Both hold the event, and its batch falls due on both at the same moment.
    eventually_eq(async || audited_ids(&group[2]), [1]).await;
    group.network.heal();
    group.wait_until_whole().await;
    assert_eq!(audited_ids(&group[1]), [0; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_primary_that_hangs_within_a_target_transaction_neither_holds_up_its_successor_nor_writes_later() {
    let (mut group, postgres) = tokio::join!(Group::start(&["other", "west", "west"]), Postgres::start());
    let (client, target) = (group[0].client().await, postgres.client("postgres").await);
    let options = format!("INITPARAMS 'url={}' MANUALSTART false BATCHSIZE 1", postgres.url("postgres"));
    client
        .run(&format!(
            "CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'DBSynchronizer' {options}) SERVER GROUPS (west)"
        ))
        .await;
    client.run("CREATE TABLE t (id int) ASYNCEVENTLISTENER (audit)").await;
    client.run("INSERT INTO t VALUES (0)").await;
    client.run(FLUSH).await;

    target.run("BEGIN; LOCK t IN SHARE MODE").await;
    client.run("INSERT INTO t SELECT n FROM generate_series(1, 1000) n").await;
    target.wait_for_rows("SELECT count(*) FROM pg_locks WHERE NOT granted", &["1"]).await;
    group[1].signal(Signal::STOP);
    target.run("COMMIT").await;
    client.run("INSERT INTO t VALUES (1001)").await;
    client.run(FLUSH).await;
    assert_eq!(client.value("SELECT primary_member FROM sys.queues").await, "C");

    group[1].signal(Signal::CONT);
    group.wait_until_whole().await;
    group[1].stop().await;
    assert_eq!(target.value("SELECT count(*), count(DISTINCT id) FROM t").await, "1002|1002");
}

#[tokio::test]
async fn a_store_that_is_full_on_one_member_refuses_writes_on_all() {
    let group = Group::start(&["default"; 2]).await;
    let client = group[0].client().await;
    client.run(&format!("CREATE DISKSTORE s 'spill'; {}", audited_table("DISKSTORENAME s", "default"))).await;
    let directory = group[1].data_dir().join("spill");
    eventually("the directory to go", async || std::fs::remove_dir(&directory).is_ok()).await;
    let write = "PUT INTO t VALUES (1)";
    let refusal = eventually_some("a refusal", async || client.try_rows(write).await.err()).await;
    assert_eq!((&*refusal.code, &*refusal.message), ("53100", "disk store \"S\" is full on member B"));
    std::fs::create_dir_all(&directory).unwrap();
    insist(&group[0], write).await;
}

#[tokio::test]
async fn a_backlog_without_persistence_outlives_each_member_but_not_all_at_once() {
    let mut group = Group::start(&["default"; 3]).await;
    group[0].client().await.run(&audited_table("ENABLEPERSISTENCE false", "default")).await;
    group[0].client().await.run("INSERT INTO t VALUES (1), (2)").await;
    for member in 0..3 {
        group[member].kill();
        group.launch(member).await;
        group.wait_until_whole().await;
    }
    assert_eq!(group[1].client().await.value("SELECT queued, lost FROM sys.queues").await, "2|0");

    group.servers.iter_mut().for_each(Server::kill);
    for member in 0..3 {
        group.launch(member).await;
    }
    insist(&group[2], "INSERT INTO t VALUES (3) ON CONFLICT DO NOTHING").await;
    assert_eq!(group[2].client().await.value("SELECT queued, lost FROM sys.queues").await, "1|2");
}
