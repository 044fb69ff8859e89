//! The manual's examples of a webhook and of Kafka.

use std::process::Command;

use serde_json::{Map, Value};

use super::receiver::Receiver;
use super::{flush, insert};
use crate::support::{Server, example, run, tools};

#[tokio::test]
#[ignore = "needs the Python readers"]
async fn the_webhook_of_the_manual_is_verified_by_its_line_of_python() {
    const SECRET: &str = "whsec_c2lnbmluZy1zZWNyZXQ=";
    let receiver = Receiver::accepting().await;
    let (url, certificate) = receiver.add_tls().await;
    let server = Server::stopped().with_env("HOOK_SECRET", SECRET).with_env("SSL_CERT_FILE", "authority.crt");
    server.write("authority.crt", certificate);
    let server = server.started().await;
    let client = server.client().await;
    client.run(&example("webhook", &[("https://example.com", &url)])).await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (hook)").await;
    insert(&client, [7]).await;
    flush(&client, "hook").await;

    let request = &receiver.requests()[0];
    let headers = request.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
    let script = format!(
        "import sys, standardwebhooks\nsecret, body, headers = '{SECRET}', sys.stdin.read(), {}\n{}print(events[0]['key'])",
        Value::from(headers.collect::<Map<_, _>>()),
        example("webhook-verify", &[])
    );
    let mut python = Command::new(tools().join("readers/bin/python"));
    python.args(["-c", &script]);
    assert_eq!(run(python, &request.body).await.success(), "{'id': 7}\n");
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn the_kafka_listener_with_tls_is_accepted_by_a_build_that_has_it() {
    let server = Server::stopped().with_env("KAFKA_PASSWORD", "hush").started().await;
    let broker = format!("127.0.0.1:{}", crate::support::free_port());
    match server.client().await.try_rows(&example("kafka-tls", &[("broker:9093", &broker)])).await {
        Ok(_) if cfg!(feature = "kafka-tls") => {}
        other => assert!(format!("{other:?}").contains("--features kafka-tls"), "{other:?}"),
    }
}

/// Part of a test that has a broker and a registry running, since those are slow to start.
#[cfg(feature = "kafka")]
pub async fn run_those_of_kafka(broker: &str, registry: &str, postgres: &crate::support::Postgres) {
    let shop = postgres.create_database("shop").await;
    shop.run("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)").await;
    shop.run("CREATE SCHEMA depot; CREATE TABLE depot.bay1 (id int PRIMARY KEY); INSERT INTO depot.bay1 VALUES (1)")
        .await;
    let url = postgres.url("shop");
    let (broker, registry) = (("broker:9092", broker), ("http://registry:8081", registry));
    let (shop, depot) = (("postgresql://app@db/shop", url.as_str()), ("postgresql://app@db/depot", url.as_str()));
    let hosted = "CREATE TABLE t (id int PRIMARY KEY) ASYNCEVENTLISTENER (feed); INSERT INTO t VALUES (1)";
    let publishes = async |script: String, listener| {
        let server = Server::start().await;
        let client = server.client().await;
        client.run(&script).await;
        flush(&client, listener).await;
        assert_eq!(client.value("SELECT delivered FROM sys.queues").await, "1", "{script}");
    };
    tokio::join!(
        publishes(example("kafka", &[("broker1:9092,broker2:9092", broker.1), registry]) + hosted, "feed"),
        publishes(example("from-debezium", &[broker, shop]), "feed"),
        publishes(example("from-sqdata", &[broker, registry, shop]), "feed"),
        publishes(example("from-powerexchange", &[broker, registry, depot]), "publisher"),
    );
}
