use std::fs;
use std::path::Path;

use serde_json::json;

use super::{assert_has, flush, ids, insert, listen, read_lines, serve, trouble};
use crate::support::{PROJECT, Server, eventually, example};

/// A program that answers `init` with `ready`, runs `on_batch` for each batch, and then records and accepts it.
fn with_program(ready: &str, on_batch: &str) -> Server {
    let server = Server::stopped();
    let script = format!(
        r#"#!/usr/bin/env python3
import json, os, subprocess, sys, time
def answer(**fields): print(json.dumps({{"id": request["id"], "status": "ok", **fields}}), flush=True)
def record(name, values): open(name, "a").writelines(json.dumps(value) + "\n" for value in values)
def first_time(name): return not os.path.exists(name) and not record(name, [])
for request in map(json.loads, sys.stdin):
    if request["type"] != "batch":
        record(request["type"], [{{**request, "environment": list(os.environ)}}])
        request["type"] == "init" and answer({ready})
        continue
    events = request["events"]
    {on_batch}
    record("events", events)
    answer()
"#
    );
    server.install_program("user.application.Audit", &script);
    server
}

#[tokio::test]
async fn the_python_example_audits_changes() {
    let server = Server::stopped().with_args(&["--listener-dir", &format!("{PROJECT}/examples")]).started().await;
    let client = server.client().await;
    client.run(&example("program", &[])).await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (audit)").await;
    client.run("INSERT INTO t VALUES (1, 'größe')").await;
    flush(&client, "audit").await;
    assert_eq!(
        read_lines(&[server.path("audit.log")]),
        [json!([1, "I", "public.t", {"id": 1}, {"id": 1, "v": "größe"}])]
    );
}

#[tokio::test]
#[ignore = "needs cargo build --examples"]
async fn the_rust_example_embeds_the_server() {
    let mut server = Server::stopped();
    let built = Path::new(env!("CARGO_BIN_EXE_aftercommit")).with_file_name("examples/embedded");
    server.spawn_shell(&example("embedded", &[("cargo run --example embedded --", &format!("'{}'", built.display()))]));
    server.ready().await;
    let client = server.client().await;
    listen(&client, "l", "example.KeyPrinter", "changed:", "").await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (l)").await;
    insert(&client, [7]).await;
    server.wait_for_log("changed: I public.t (id)=(7)").await;
}

#[tokio::test]
async fn a_program_gets_its_parameters_but_none_of_the_servers_settings() {
    let server = with_program("", r#"print("seen\x1b", len(events), file=sys.stderr)"#).started().await;
    let client = server.client().await;
    let secret = client.value("CALL SYS.ENCRYPT_PASSWORD('app', 'hush')").await;
    let params = format!("user=app,secret={secret},note=$(touch owned)");
    listen(&client, "l", "user.application.Audit", &params, "").await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (l)").await;
    insert(&client, 1..=3).await;
    server.wait_for_log("listener L says: seen  3").await;
    client.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('l')").await;
    eventually("a request to close", async || server.path("close").exists()).await;

    let init = &read_lines(&[server.path("init")])[0];
    let parsed = json!({"user": "app", "secret": "hush", "note": "$(touch owned)"});
    assert_has(init, json!({"protocol": 1, "listener": "L", "init_params": params, "params": parsed}));
    assert!(!init["environment"].to_string().contains("AFTERCOMMIT_") && !server.path("owned").exists());
    assert!(!client.value("SELECT * FROM sys.asynceventlisteners").await.contains("app,"));
}

#[tokio::test]
async fn a_program_that_crashes_or_hangs_is_started_again_and_its_children_end() {
    let on_batch = r#"first_time("crashed") and sys.exit(3)
    first_time("hung") and subprocess.run(["sh", "-c", "echo $$ > child; exec sleep 600"])"#;
    let (server, client) = serve(with_program("timeout=2", on_batch), "user.application.Audit", "", "").await;
    insert(&client, 1..=3).await;
    flush(&client, "l").await;

    let events = read_lines(&[server.path("events")]);
    assert_eq!((ids(&events), &events[0]["possible_duplicate"]), (vec![1, 2, 3], &json!(true)));
    server.wait_for_log("exit status: 3").await;
    server.wait_for_log("no answer within 2 s").await;
    let command_line = format!("/proc/{}/cmdline", fs::read_to_string(server.path("child")).unwrap().trim());
    eventually("the child to end", async || fs::read(&command_line).unwrap_or_default().is_empty()).await;
}

#[tokio::test]
async fn a_program_that_keeps_its_position_gets_nothing_twice() {
    let ready = r#"position=max((json.loads(line)["sequence"] for line in open("events")), default=0)"#;
    let server = with_program(ready, r#"first_time("crashed") and (record("events", events), sys.exit(1))"#);
    server.write("events", "");
    let (server, client) = serve(server, "user.application.Audit", "", "BATCHSIZE 2").await;
    insert(&client, 1..=5).await;
    flush(&client, "l").await;
    assert_eq!(ids(&read_lines(&[server.path("events")])), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_rejected_event_is_parked_with_the_programs_reason() {
    let on_batch =
        r#"if any(event["key"]["id"] == 2 for event in events): answer(status="reject", error="unlucky"); continue"#;
    let (server, client) = serve(with_program("", on_batch), "user.application.Audit", "", "MAXRETRYATTEMPTS 1").await;
    insert(&client, 1..=3).await;
    flush(&client, "l").await;
    assert_eq!(ids(&read_lines(&[server.path("events")])), [1, 3]);
    assert!(client.value("SELECT * FROM sys.failed_events").await.contains("unlucky"));
}

#[tokio::test]
async fn a_doubled_answer_acknowledges_nothing() {
    let on_batch = r#"request["id"] == 1 and events[0]["sequence"] == 1 and answer(); request["id"] = 1
    events[0]["sequence"] == 2 and print("working", flush=True)"#;
    let (_server, client) = serve(with_program("", on_batch), "user.application.Audit", "", "BATCHSIZE 1").await;
    insert(&client, 1..=2).await;
    trouble(&client, "blocked", "no answer to request 1").await;
    assert_eq!(client.value("SELECT queued FROM sys.queues").await, "1");
}

#[tokio::test]
async fn only_executables_in_the_listener_directory_run() {
    let server = Server::stopped();
    server.install_program("../outside", "#!/bin/sh\n");
    server.install_program("windows", "#!/bin/sh\r\n");
    server.write("listeners/plain", "#!/bin/sh\n");
    let server = server.started().await;
    let client = server.client().await;
    let create = |class: &str| format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS '{class}' INITPARAMS '')");
    let outside = server.path("outside").display().to_string();
    for (class, code) in
        [("../outside", "42602"), (&outside, "42602"), ("..", "42602"), ("plain", "42501"), ("sh", "42704")]
    {
        assert_eq!(client.sqlstate(&create(class)).await, code, "{class}");
    }
    for (class, nearest) in
        [("FileWritter", "'FileWriter'"), ("kafka", "'KafkaPublisher'"), ("a.b.DBSynchroniser", "'DBSynchronizer'")]
    {
        assert!(client.error(&create(class)).await.hint.contains(nearest), "{class}");
    }
    client.run(&create("windows")).await;
    assert!(client.error("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await.hint.contains("carriage return"));
}
