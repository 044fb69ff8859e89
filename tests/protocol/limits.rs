//! Past a limit the refusal is clear, and the server goes on.

use super::raw::*;
use crate::support::{Client, Server, eventually};

#[tokio::test]
async fn a_message_that_is_too_long_is_refused_before_it_has_arrived() {
    let server = Server::start().await;
    let mut raw = Raw::admin(&server).await;
    let long = query(vec![b' '; 64 << 20]);
    assert_eq!(raw.exchange(&[long[..5].to_vec()]).await, ["E 54000", "Z I"]);
    raw.send(&long[5..]).await;
    assert_eq!(raw.exchange(&[query(vec![b' '; (16 << 20) + 1])]).await, ["E 54000", "Z I"]);
    assert_eq!(raw.exchange(&[query("BEGIN")]).await, ["C BEGIN", "Z T"]);
    assert_eq!(raw.exchange(&[b"Q\0\0\0\x03".to_vec()]).await, ["E 08P01", "closed"]);
}

#[tokio::test]
async fn large_values_and_long_pipelines_pass_whole() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, body text)").await;
    let body = "é".repeat(4 << 20);
    client.execute("INSERT INTO t VALUES (0, $1)", &[&body]).await.unwrap();
    assert!(client.value("SELECT body FROM t").await == body);

    let mut batch = vec![parse("", "INSERT INTO t VALUES ($1, 'x')", &[])];
    batch.extend((1..=5000).flat_map(|id| [bind("", "", &[id.to_string().as_bytes()]), execute("", 0)]));
    batch.push(sync());
    assert_eq!(Raw::admin(&server).await.exchange(&batch).await.len(), 2 + 2 * 5000);
    assert_eq!(client.rows("SELECT id FROM t").await.len(), 5001);
}

#[tokio::test]
async fn connections_are_limited_with_room_left_for_admins() {
    let server = Server::stopped().with_args(&["--max-connections", "2"]).started().await;
    let admin = server.client().await;
    admin.run("CREATE USER app PASSWORD 'pw'").await;
    let url = server.url_as("app", "pw");
    let app = Client::connect(&url).await;
    let refusal = Client::try_connect(&url).await.err().unwrap();
    assert!(refusal.code == "53300" && refusal.hint.contains("--max-connections"), "{refusal:?}");
    let reserve = [server.client().await, server.client().await, server.client().await];
    assert_eq!(Client::try_connect(&server.url()).await.err().unwrap().code, "53300");
    drop((app, reserve));
    eventually("a seat to be free", async || Client::try_connect(&url).await.is_ok()).await;
}

#[tokio::test]
async fn a_client_that_does_not_log_in_is_sent_away() {
    let server = Server::stopped().with_env("AFTERCOMMIT_LOGIN_TIMEOUT", "1").started().await;
    assert_eq!(Raw::open(server.port).await.replies().await, ["E 57014", "closed"]);
}

#[tokio::test]
async fn a_client_of_another_protocol_is_told_so() {
    let server = Server::start().await;
    let request = b"GET / HTTP/1.1\r\n\r\n".to_vec();
    assert_eq!(Raw::open(server.port).await.exchange(&[request]).await, ["E 08P01", "closed"]);
}

#[tokio::test]
async fn an_idle_transaction_is_ended_only_if_it_holds_locks() {
    let server = Server::start().await;
    let (reader, mut writer) = (server.client().await, Raw::admin(&server).await);
    let begin = "SET idle_in_transaction_session_timeout = '100ms'; BEGIN";
    reader.run("CREATE TABLE t (id int PRIMARY KEY)").await;
    reader.run(&format!("{begin}; SELECT * FROM t")).await;
    writer.exchange(&[query(format!("{begin}; INSERT INTO t VALUES (1)"))]).await;
    assert_eq!(writer.replies().await, ["E 25P03", "closed"]);
    reader.run("INSERT INTO t VALUES (1); COMMIT").await;
}

#[tokio::test]
async fn statement_timeout_ends_a_wait() {
    let server = Server::start().await;
    let (holder, waiter) = (server.client().await, server.client().await);
    holder.run("CREATE TABLE t (id int PRIMARY KEY); BEGIN; INSERT INTO t VALUES (1)").await;
    let failure = waiter.error("SET statement_timeout = 50; INSERT INTO t VALUES (1)").await;
    assert!(failure.code == "57014" && failure.message.contains("timeout"), "{failure:?}");
}

#[tokio::test]
async fn statements_and_values_past_their_stated_limits_are_refused() {
    let server = Server::stopped().with_args(&["--max-table-memory", "1"]).started().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (body text)").await;
    let nested = |open: &str, close: &str, depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
    let columns = Vec::from_iter((0..1601).map(|number| format!("c{number} int"))).join(", ");
    for (statement, code) in [
        (format!("SELECT {}", nested("(", ")", 101)), "54001"),
        (format!("SELECT {}", nested("abs(", ")", 20_000)), "54001"),
        (format!("SELECT {}", nested("- ", "", 3000)), "54001"),
        (format!("SELECT true{}", " OR true".repeat(4001)), "54001"),
        (format!("CALL SYS.PURGE_QUEUE({})", nested("(", ")", 3000)), "54001"),
        (format!("SELECT '{}'::jsonb", nested("[", "]", 101)), "54001"),
        (format!("CREATE TABLE wide ({columns})"), "54011"),
        (format!("CREATE TABLE {} (id int)", "n".repeat(64)), "42622"),
        ("SELECT 1e131072".into(), "22003"),
        ("SELECT '10000-01-01'::date".into(), "22008"),
        ("SELECT repeat('x', 17000000)".into(), "54000"),
        ("INSERT INTO t SELECT repeat('x', 100000) FROM generate_series(1, 20)".into(), "53200"),
    ] {
        assert_eq!(client.sqlstate(&statement).await, code, "{statement:.80}");
    }
    assert_eq!(client.value(&format!("SELECT {}", nested("(", ")", 90))).await, "1");
    assert_eq!(client.value(&format!("SELECT 1 IN ({}1)", "2, ".repeat(20_000))).await, "t");
}
