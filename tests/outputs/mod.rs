//! Files, Kafka, webhooks and programs, and the formats that they carry.

mod avro;
#[cfg(feature = "kafka")]
mod broker;
mod debezium;
#[cfg(feature = "kafka")]
mod everything;
mod examples;
mod files;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka-tls")]
mod kafka_tls;
mod program;
mod receiver;
mod webhook;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{Client, Postgres, Server, eventually_some, run, tools};

/// A running listener.
async fn listen(client: &Client, name: &str, class: &str, params: &str, options: &str) {
    let options = format!("LISTENERCLASS '{class}' INITPARAMS '{params}' BATCHTIMEINTERVAL 0 {options}");
    client.run(&format!("CREATE ASYNCEVENTLISTENER {name} ({options})")).await;
    client.run(&format!("CALL SYS.START_ASYNC_EVENT_LISTENER('{name}')")).await;
}

/// A server whose hosted table `t (id, v)` feeds the running listener `l`.
async fn serve(server: Server, class: &str, params: &str, options: &str) -> (Server, Client) {
    let server = server.started().await;
    let client = server.client().await;
    listen(&client, "l", class, params, options).await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (l)").await;
    (server, client)
}

/// One transaction that inserts these rows into `t`.
async fn insert(client: &Client, ids: impl IntoIterator<Item = u64>) {
    let rows: Vec<String> = ids.into_iter().map(|id| format!("({id}, 'row {id}')")).collect();
    client.run(&format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
}

async fn flush(client: &Client, listener: &str) {
    client.run(&format!("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('{listener}', true, 100)")).await;
}

/// Waits until the listener `l` is in this state with an error that contains `text`, and returns the error.
async fn trouble(client: &Client, state: &str, text: &str) -> String {
    let query = format!("SELECT last_error FROM sys.queues WHERE listener = 'l' AND state = '{state}'");
    let find = async || client.rows(&query).await.pop().filter(|error| error.contains(text));
    eventually_some(&format!("l to be {state} with {text:?}"), find).await
}

/// Feeds the listeners from all of PostgreSQL's tables, and returns once those are copied.
async fn capture(client: &Client, postgres: &Postgres, listeners: &[&str]) {
    let options = format!("SOURCETYPE 'postgres' INITPARAMS 'url={}' INCLUDE 'public.*'", postgres.url("postgres"));
    client.run(&format!("CREATE SOURCE shop ({options}) ASYNCEVENTLISTENER ({})", listeners.join(", "))).await;
    for listener in listeners {
        flush(client, listener).await;
    }
}

/// PostgreSQL with a column of every common type.
async fn postgres_with_every_type() -> Postgres {
    let postgres = Postgres::start().await;
    postgres.psql("postgres", include_str!("types.sql")).await.success();
    postgres
}

fn parse_lines(text: &str) -> Vec<Value> {
    assert!(text.is_empty() || text.ends_with('\n'), "the last line is torn");
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|cause| panic!("{cause}: {line}"))).collect()
}

fn read_lines(paths: &[PathBuf]) -> Vec<Value> {
    paths.iter().flat_map(|path| parse_lines(&fs::read_to_string(path).unwrap())).collect()
}

/// The directory's files that have this text in their names, in order.
fn files(directory: &Path, text: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap());
    let matching = entries.filter(|entry| entry.file_name().to_str().unwrap().contains(text));
    let mut paths: Vec<PathBuf> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn ids(events: &[Value]) -> Vec<u64> {
    events.iter().map(|event| event["key"]["id"].as_u64().unwrap()).collect()
}

/// Runs a command of `readers.py`.
async fn reader(name: &str, arguments: &[impl AsRef<std::ffi::OsStr>], input: &str) -> Vec<Value> {
    let mut command = Command::new(tools().join("readers/bin/python"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outputs/readers.py")).arg(name).args(arguments);
    parse_lines(&run(command, input).await.success())
}

/// A JVM that starts quickly, with the jars and classes of one of the installed tools.
fn java(tool: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-cp"]);
    command.arg(format!("{0}/lib/*:{0}/classes", tools().join(tool).display()));
    command
}

/// Checks the fields that `expected` has.
#[track_caller]
fn assert_has(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(found.get(name), Some(value), "field {name} of {found}");
    }
}
