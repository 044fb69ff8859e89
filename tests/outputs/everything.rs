use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::broker::{Broker, Registry};
use super::receiver::Receiver;
use super::{capture, files, flush, listen, read_lines, trouble};
use crate::support::{Postgres, Server};

const KEYS: u64 = 200;
const ROUNDS: u64 = 12;

/// Takes the sequence and the new row of each event. Returns how many were repeats.
#[track_caller]
fn assert_complete_and_ordered<'a>(events: impl IntoIterator<Item = (&'a Value, &'a Value)>) -> usize {
    let (mut versions, mut seen, mut repeats) = (BTreeMap::<u64, Vec<u64>>::new(), BTreeSet::new(), 0);
    for (sequence, row) in events {
        match seen.insert(sequence.as_u64().unwrap()) {
            true => versions.entry(row["id"].as_u64().unwrap()).or_default().push(row["version"].as_u64().unwrap()),
            false => repeats += 1,
        }
    }
    assert_eq!(versions, (1..=KEYS).map(|id| (id, (0..=ROUNDS).collect())).collect());
    repeats
}

fn changes<'a>(events: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    events.into_iter().map(|event| (&event["sequence"], &event["after_image"]))
}

#[tokio::test]
#[ignore = "needs Kafka, its registry and PostgreSQL"]
async fn one_source_feeds_kafka_files_a_webhook_and_a_program_through_a_broker_restart_and_a_crash() {
    let server = Server::stopped().with_args(&["--listener-dir", concat!(env!("CARGO_MANIFEST_DIR"), "/examples")]);
    let (mut broker, registry, postgres, mut server, receiver) =
        tokio::join!(Broker::start(), Registry::start(), Postgres::start(), server.started(), Receiver::accepting());
    let (source, client) = (postgres.client("postgres").await, server.client().await);
    source.run("CREATE TABLE stock (id int PRIMARY KEY, version int)").await;
    let kafka =
        format!("url=kafka://{}/*,format=avro,registry={},kafka.message.timeout.ms=2000", broker.address, registry.url);
    client.run("OPTIONS ROTATE SIZE 50K").await;
    listen(&client, "l", "KafkaPublisher", &kafka, "").await;
    let once = format!("url=kafka://{}/once,exactlyOnce=true,kafka.compression.type=lz4", broker.address);
    listen(&client, "once", "KafkaPublisher", &once, "").await;
    listen(&client, "files", "FileWriter", "path=out/*.jsonl", "").await;
    listen(&client, "hook", "Webhook", &format!("url={}", receiver.url), "").await;
    listen(&client, "audit", "audit.py", "path=audit.log", "").await;
    let listeners = ["l", "once", "files", "hook", "audit"];
    capture(&client, &postgres, &listeners).await;

    source.run(&format!("INSERT INTO stock SELECT generate_series(1, {KEYS}), 0")).await;
    for round in 1..=ROUNDS {
        source.run("UPDATE stock SET version = version + 1").await;
        match round {
            2 => flush(&client, "l").await,
            3 => broker.stop().await,
            5 => drop(trouble(&client, "retrying", "Kafka").await),
            6 => broker.launch().await,
            7 => flush(&client, "l").await,
            9 => server.crash_and_restart().await,
            _ => {}
        }
    }
    let client = server.client().await;
    for listener in listeners {
        flush(&client, listener).await;
    }

    let messages = registry.messages(&broker, "public.stock").await;
    assert_complete_and_ordered(changes(messages.iter().map(|message| &message["value"])));
    let messages = broker.messages("once").await;
    assert_eq!(assert_complete_and_ordered(changes(messages.iter().map(|message| &message["value"]))), 0);
    let rotated = files(&server.path("out"), "");
    assert!(rotated.len() > 5);
    assert_eq!(assert_complete_and_ordered(changes(&read_lines(&rotated))), 0);
    assert_complete_and_ordered(changes(&receiver.accepted()));
    assert_complete_and_ordered(read_lines(&[server.path("audit.log")]).iter().map(|line| (&line[0], &line[4])));
}
