//! Queues and dispatch, seen through a program that records its batches.

mod batching;
mod mappings;
mod overflow;
mod parking;

use std::fs;

use serde_json::Value;

use crate::support::{Client, Server, eventually};

/// It asks for a retry while the file `down` exists, and rejects, without naming the event, a batch
/// that has a `v` listed in the file `poison`.
const RECORDER: &str = r#"#!/usr/bin/env python3
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    answer = {"id": request["id"], "status": "ok"}
    if request["type"] == "batch":
        poison = open("HOME/poison").read().split() if os.path.exists("HOME/poison") else []
        if os.path.exists("HOME/down"):
            answer.update(status="retry", error="the service is down")
        elif any((event["after_image"] or {}).get("v") in poison for event in request["events"]):
            answer.update(status="reject", error="that is poison")
        else:
            with open("HOME/batches", "a") as batches:
                batches.write(json.dumps(request["events"]) + "\n")
    print(json.dumps(answer), flush=True)
"#;

/// A server whose table `t (id, v)` feeds the listener `l`.
struct Recording {
    server: Server,
    client: Client,
}

impl Recording {
    async fn start(options: &str) -> Recording {
        Recording::with_setup("", options).await
    }

    async fn with_setup(setup: &str, options: &str) -> Recording {
        let server = Server::start().await;
        server.install_program("recorder", &RECORDER.replace("HOME", server.path("").to_str().unwrap()));
        let client = server.client().await;
        client.run(setup).await;
        client.run(&format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'recorder' INITPARAMS '' {options})")).await;
        client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (l)").await;
        Recording { server, client }
    }

    /// Commits each statement on its own.
    async fn run(&self, statements: &[&str]) {
        for statement in statements {
            self.client.run(statement).await;
        }
    }

    async fn call(&self, procedure: &str) {
        self.client.run(&format!("CALL SYS.{procedure}('l')")).await;
    }

    async fn flush(&self) {
        self.client.run("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('l', true, 100)").await;
    }

    async fn queue(&self, columns: &str) -> String {
        self.client.value(&format!("SELECT {columns} FROM SYS.QUEUES")).await
    }

    async fn wait_for_queue(&self, columns: &str, expected: &str) {
        self.client.wait_for_rows(&format!("SELECT {columns} FROM SYS.QUEUES"), &[expected]).await;
    }

    async fn crash_and_restart(&mut self) {
        self.server.crash_and_restart().await;
        self.client = self.server.client().await;
    }

    fn remove(&self, file: &str) {
        fs::remove_file(self.server.path(file)).unwrap();
    }

    fn batches(&self) -> Vec<Vec<Value>> {
        let text = fs::read_to_string(self.server.path("batches")).unwrap_or_default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn events(&self) -> Vec<Value> {
        self.batches().concat()
    }

    async fn wait_for_events(&self, count: usize) {
        eventually(&format!("{count} events"), async || self.events().len() >= count).await;
    }

    /// Each event as its operation, key and value, such as `U1=b`.
    fn story(&self) -> String {
        let tell = |event: &Value| {
            let value = event["after_image"]["v"].as_str().map(|v| format!("={v}")).unwrap_or_default();
            let id = event["key"]["id"].as_i64().map(|id| id.to_string()).unwrap_or_default();
            format!("{}{id}{value}", event["change_op"].as_str().unwrap())
        };
        self.events().iter().map(tell).collect::<Vec<_>>().join(" ")
    }

    fn sequences(&self) -> Vec<u64> {
        self.events().iter().map(|event| event["sequence"].as_u64().unwrap()).collect()
    }
}

/// One statement that inserts these keys.
fn insert(ids: impl Iterator<Item = u64>, value: &str) -> String {
    format!("INSERT INTO t VALUES {}", ids.map(|id| format!("({id}, '{value}')")).collect::<Vec<_>>().join(", "))
}
