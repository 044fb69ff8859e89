//! Joining, leaving, and life without a quorum.

use super::group::*;
use super::network::Cut;
use crate::support::*;

const MEMBERS: &str = "SELECT id, status FROM sys.members ORDER BY id";

fn with_peer_port(secret: &str) -> Server {
    let address = format!("127.0.0.1:{}", free_port());
    Server::stopped().with_args(&["--peer-listen", &address]).with_env("AFTERCOMMIT_CLUSTER_SECRET", secret)
}

fn peer_address(server: &Server) -> &str {
    &server.args[1]
}

#[tokio::test]
async fn a_lone_server_grows_into_a_cluster_that_has_its_rows_and_its_overflowed_backlog() {
    let mut lone = Server::start().await;
    let client = lone.client().await;
    client.run(&audited_table("MAXQUEUEMEMORY 1", "default")).await;
    for id in 0..40 {
        client.execute("INSERT INTO t VALUES ($1, $2)", &[&id, &"x".repeat(100_000)]).await.unwrap();
    }
    lone.stop().await;

    let mut group = Group::default();
    for server in [lone, Server::stopped(), Server::stopped()] {
        let member = group.add(server, "default").await;
        group.launch(member).await;
        if member == 1 {
            group[1].wait_for_log("two members alone cannot fail over").await;
        }
    }
    group[2].wait_for_log("catching up from a snapshot").await;
    group.wait_until_whole().await;
    group[0].kill();

    let client = group[2].client().await;
    client.wait_for_rows("SELECT count(*) FROM t", &["40"]).await;
    client.wait_for_rows("SELECT primary_member FROM sys.queues", &["B"]).await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    client.run(FLUSH).await;
    assert_eq!(audited_ids(&group[1]), (0..40).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_member_that_was_away_too_long_has_its_state_replaced_by_a_snapshot() {
    let mut group = Group::start(&["default"]).await;
    group[0].client().await.run(&audited_table("", "default")).await;
    group[0].client().await.run("CREATE TABLE old (id int); INSERT INTO t VALUES (1)").await;
    group[0].stop().await;
    group.launch(0).await;
    for _ in 0..2 {
        let member = group.add(Server::stopped(), "default").await;
        group.launch(member).await;
    }
    group[2].stop().await;
    insist(&group[0], "DROP TABLE IF EXISTS old").await;
    insist(&group[0], "INSERT INTO t VALUES (2) ON CONFLICT DO NOTHING").await;

    // A and B keep the journal that C lacks. D starts from their later checkpoints, and never has it.
    for member in 0..2 {
        group[member].stop().await;
        group.launch(member).await;
    }
    let newcomer = group.add(Server::stopped(), "default").await;
    group.launch(newcomer).await;
    let client = group[newcomer].client().await;
    client.wait_for_rows(MEMBERS, &["A|RUNNING", "B|RUNNING", "C|UNREACHABLE", "D|RUNNING"]).await;
    client.run("CALL SYS.REMOVE_MEMBER('a')").await;
    insist(&group[newcomer], "INSERT INTO t VALUES (3) ON CONFLICT DO NOTHING").await;
    group[0].kill();
    group[1].kill();

    group.launch(2).await;
    group[2].process().wait_for_log("catching up from a snapshot").await;
    insist(&group[2], "CALL SYS.MOVE_PRIMARY('audit', 'c')").await;
    insist(&group[2], "CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    insist(&group[2], FLUSH).await;
    assert_eq!(audited_ids(&group[2]), [1, 2, 3]);
    assert_eq!(
        group[2].client().await.rows("SELECT tablename FROM sys.systables WHERE tablename = 'old'").await,
        [""; 0]
    );
}

#[tokio::test]
async fn any_member_takes_any_statement_and_a_client_reads_its_own_writes() {
    let group = Group::start(&["default"; 3]).await;
    let clients = [group[0].client().await, group[1].client().await, group[2].client().await];
    clients[1].run("CREATE TABLE t (id int PRIMARY KEY)").await;
    for id in 0..30 {
        clients[id % 3].run(&format!("BEGIN; INSERT INTO t VALUES ({id}); COMMIT")).await;
        for client in &clients {
            assert_eq!(client.value("SELECT max(id) FROM t").await, id.to_string());
        }
    }
    assert_eq!(clients[2].sqlstate("INSERT INTO t VALUES (1)").await, "23505");
    group[2].psql("COPY t FROM STDIN;\n100\n101\n\\.\n").await.success();
    assert_eq!(clients[1].value("SELECT count(*) FROM t").await, "32");
}

#[tokio::test]
async fn without_a_quorum_writes_fail_and_views_answer_even_after_a_restart() {
    let mut group = Group::start(&["default"; 3]).await;
    let client = group[0].client().await;
    client.run(&audited_table("", "default")).await;
    group[1].kill();
    group[2].kill();
    client.wait_for_rows(MEMBERS, &["A|RUNNING", "B|UNREACHABLE", "C|UNREACHABLE"]).await;
    let failure = client.error("INSERT INTO t VALUES (1)").await;
    assert_eq!(failure.code, "57P03", "{failure:?}");
    assert!(failure.message.contains("quorum"), "{failure:?}");

    group[0].kill();
    group.launch(0).await;
    let client = group[0].client().await;
    assert_eq!(client.rows(MEMBERS).await, ["A|RUNNING", "B|UNREACHABLE", "C|UNREACHABLE"]);
    assert_eq!(client.value("SELECT listener FROM sys.queues").await, "AUDIT");
    assert_eq!(client.sqlstate("CALL SYS.REMOVE_MEMBER('b')").await, "57P03");

    group.launch(2).await;
    client.wait_for_rows("SELECT count(*) FROM t", &["0"]).await;
}

#[tokio::test]
async fn a_member_that_was_cut_off_journals_its_next_statement_though_its_old_link_is_dead() {
    let group = Group::start(&["default"; 3]).await;
    let member = (group.leader(0).await + 1) % 3;
    let client = group[member].client().await;
    group.network.isolate(member);
    assert_eq!(client.sqlstate("CREATE USER u PASSWORD 'p'").await, "57P03");
    group.network.heal();
    group.wait_until_whole().await;
    insist(&group[member], "CREATE USER IF NOT EXISTS u PASSWORD 'p'").await;
}

#[tokio::test]
async fn a_commit_whose_outcome_is_unknown_says_so() {
    let group = Group::start(&["default"; 3]).await;
    let leader = group.leader(0).await;
    let client = group[leader].client().await;
    client.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    client.run("BEGIN; INSERT INTO t VALUES (1)").await;
    // The others get the commit, but the leader never hears that they have.
    group.network.cut((0..3).map(|other| Cut::Bytes(other, leader)));
    assert_eq!(client.sqlstate("COMMIT").await, "40003");
    group[(leader + 1) % 3].client().await.wait_for_rows("SELECT id FROM t", &["1"]).await;
}

#[tokio::test]
async fn a_member_whose_disk_died_rejoins_empty_under_its_old_name() {
    let mut group = Group::start(&["default"; 3]).await;
    group[0].client().await.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    for member in 0..3 {
        group.wipe(member);
        group.launch(member).await;
        group.wait_until_whole().await;
    }
    assert_eq!(group[0].client().await.rows("SELECT id FROM t").await, ["1"]);
}

#[tokio::test]
async fn one_of_two_members_goes_on_when_the_other_is_replaced_or_removed() {
    let mut group = Group::start(&["default"; 2]).await;
    group[0].client().await.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    group.wipe(0);
    group.launch(0).await;
    group.wait_until_whole().await;

    let client = group[1].client().await;
    client.run("INSERT INTO t VALUES (2)").await;
    group.network.isolate(0);
    client.wait_for_rows(MEMBERS, &["A|UNREACHABLE", "B|RUNNING"]).await;
    client.run("CALL SYS.REMOVE_MEMBER('a')").await;
    client.run("INSERT INTO t VALUES (3)").await;
    group.network.heal();
    assert!(!group[0].exited().await.success());
    group[1].crash_and_restart().await;
    assert_eq!(group[1].client().await.rows("SELECT id FROM t ORDER BY id").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn removed_members_stop_and_stay_out() {
    let mut group = Group::start(&["default"; 3]).await;
    let leader = group.leader(0).await;
    let (absent, last) = ((leader + 1) % 3, (leader + 2) % 3);
    let client = group[last].client().await;
    let remove = |member| format!("CALL SYS.REMOVE_MEMBER('{}')", name(member).to_lowercase());
    assert_eq!(client.sqlstate("CALL SYS.REMOVE_MEMBER('nobody')").await, "42704");

    group[absent].kill();
    client.wait_for_rows("SELECT id FROM sys.members WHERE status = 'UNREACHABLE'", &[&name(absent)]).await;
    assert_eq!(client.sqlstate(&remove(leader)).await, "55000");
    client.run(&remove(absent)).await;
    client.run(&remove(leader)).await;
    group.spawn(absent);
    for member in [leader, absent] {
        assert!(!group[member].exited().await.success());
        group[member].wait_for_log("was removed from its cluster").await;
    }

    client.wait_for_rows("SELECT id, is_leader FROM sys.members", &[&format!("{}|t", name(last))]).await;
    assert_eq!(client.sqlstate(&remove(last)).await, "55000");
    client.run("CREATE TABLE t (id int)").await;
}

#[tokio::test]
async fn a_member_that_is_removed_while_it_joins_or_just_after_stays_out() {
    let mut group = Group::start(&["default"]).await;
    let client = group[0].client().await;
    let stuck = group.add(Server::stopped(), "default").await;
    group.network.cut([Cut::Calls(0, stuck)]);
    group.spawn(stuck);
    client.wait_for_rows(MEMBERS, &["A|RUNNING", "B|JOINING"]).await;
    // The last byte of the file says whether it has heard of its admission.
    let papers = group[stuck].data_dir().join("member");
    eventually("its papers", async || std::fs::read(&papers).unwrap().ends_with(&[1])).await;
    client.run("CALL SYS.REMOVE_MEMBER('b')").await;
    assert!(!group[stuck].exited().await.success());
    group[stuck].wait_for_log("was removed from its cluster").await;

    let brief = group.add(Server::stopped(), "default").await;
    group.launch(brief).await;
    group[brief].kill();
    client.wait_for_rows(MEMBERS, &["A|RUNNING", "C|UNREACHABLE"]).await;
    client.run("CALL SYS.REMOVE_MEMBER('c')").await;
    group.spawn(brief);
    assert!(!group[brief].exited().await.success());
    assert_eq!(client.rows(MEMBERS).await, ["A|RUNNING"]);
}

#[tokio::test]
async fn a_member_can_come_back_at_another_address() {
    let mut group = Group::start(&["default"; 3]).await;
    group[2].stop().await;
    let port = free_port();
    group.addresses[2] = group.network.proxy(2, port).await;
    let (listen, advertise) = (format!("127.0.0.1:{port}"), group.addresses[2].clone());
    group[2].args = vec!["--peer-listen".into(), listen, "--peer-advertise".into(), advertise];
    group.launch(2).await;
    group.wait_until_whole().await;

    group[2].stop().await;
    group[2].args.clear();
    assert!(group[2].failed_launch().await.contains("Start it with --peer-listen"));
}

#[tokio::test]
async fn a_server_that_cannot_be_a_member_is_told_why() {
    let founder = with_peer_port(SECRET).with_args(&["--name", "first"]).started().await;
    let join = ["--join", peer_address(&founder)];
    let refusal = async |server: Server| server.with_args(&join).failed_launch().await;

    assert!(refusal(with_peer_port(" \n")).await.contains("needs AFTERCOMMIT_CLUSTER_SECRET"));
    assert!(refusal(with_peer_port("another secret")).await.contains("same cluster secret"));
    assert!(refusal(with_peer_port(SECRET).with_args(&["--name", "First"])).await.contains("another member is named"));
    let mut other = with_peer_port(SECRET).started().await;
    other.stop().await;
    assert!(refusal(other).await.contains("different clusters"));

    // A secret that was read from a file, and no name.
    let second = with_peer_port(&format!("{SECRET}\r\n")).with_args(&join).started().await;
    second.client().await.wait_for_rows("SELECT status FROM sys.members", &["RUNNING"; 2]).await;
    assert!(!founder.log().contains(SECRET));
}
