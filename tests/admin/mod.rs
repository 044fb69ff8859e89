//! What an operator types and looks at: definitions, procedures, views and monitoring.

mod backup;
mod definitions;
mod examples;
mod introspection;
mod mappings;
mod monitoring;
mod parser;
mod procedures;
mod secrets;

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Client, PASSWORD, Server, free_port};

/// A stopped listener `audit` that writes to `audit.jsonl`, and a table `t` that feeds it.
const AUDITED_TABLE: &str =
    "CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.jsonl');
    CREATE TABLE t (id int PRIMARY KEY, note text) ASYNCEVENTLISTENER (audit)";

/// A program that rejects every batch, with markup in its reason.
const REJECTING_PROGRAM: &str = r#"#!/bin/sh
while read -r line; do
    id=$(echo "$line" | grep -o '"id":[0-9]*' | head -n 1 | cut -d: -f2)
    case "$line" in
        *'"events"'*) echo "{\"id\":$id,\"status\":\"reject\",\"error\":\"<script>document.title='run'</script>\"}" ;;
        *) echo "{\"id\":$id,\"status\":\"ok\"}" ;;
    esac
done
"#;

fn project_file(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn events(path: &Path) -> Vec<Value> {
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn flush(client: &Client, listener: &str) {
    client.run(&format!("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('{listener}', true, 100)")).await;
}

/// The address of a server that hangs up on whoever connects.
async fn rude_server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    address
}

/// A server's `--http` port.
struct Web {
    address: String,
}

impl Web {
    fn add_to(server: &mut Server) -> Web {
        let address = format!("127.0.0.1:{}", free_port());
        server.args.extend(["--http".into(), address.clone()]);
        Web { address }
    }

    async fn get_as(&self, path: &str, login: Option<(&str, &str)>) -> (u16, String) {
        let encode = |(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}"));
        let login = login.map_or(String::new(), |login| format!("Authorization: Basic {}\r\n", encode(login)));
        let mut socket = TcpStream::connect(&self.address).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n{login}\r\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    async fn get(&self, path: &str) -> String {
        let (status, body) = self.get_as(path, Some(("admin", PASSWORD))).await;
        assert_eq!(status, 200, "{body}");
        body
    }
}
