use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::broker::{Broker, Registry};
use super::debezium::{assert_same, debeziums_records, level, make_changes};
use super::{assert_has, capture, flush, ids, insert, listen, postgres_with_every_type, serve, trouble};
use crate::support::{Client, Postgres, Server, Signal, eventually, free_port};

async fn publish(broker: &Broker, rest: &str, options: &str) -> (Server, Client) {
    serve(Server::stopped(), "KafkaPublisher", &format!("url=kafka://{}/{rest}", broker.address), options).await
}

fn column(messages: &[Value], path: &str) -> Vec<Value> {
    messages.iter().map(|message| message.pointer(path).cloned().unwrap_or_default()).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn keys_land_on_the_partitions_that_java_picks() {
    let broker = Broker::shared().await;
    broker.create_topic("java_public.t_x", "12", &[]).await;
    let (_server, client) = publish(&broker, "java_*_x/key", "").await;
    insert(&client, (1..=1000).map(|id| id * id)).await;
    flush(&client, "l").await;

    let messages = broker.messages("java_public.t_x").await;
    let keys: Vec<&str> = messages.iter().map(|message| message["key_text"].as_str().unwrap()).collect();
    assert_eq!(keys.len(), 1000);
    assert_eq!(column(&messages, "/key"), column(&messages, "/value/key"));
    assert_eq!(column(&messages, "/partition"), broker.partitions_by_java("java_public.t_x", &keys).await);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_root_key_or_the_url_can_choose_the_partition() {
    let broker = Broker::shared().await;
    let (_server, client) = publish(&broker, "root/root_key", "").await;
    listen(&client, "fixed", "KafkaPublisher", &format!("url=kafka://{}/fixed/2,tombstones=true", broker.address), "")
        .await;
    client.run("MAPPINGS SOURCE 'public.t' ROOTKEYLEN 2; ALTER TABLE t SET ASYNCEVENTLISTENER (l, fixed)").await;
    insert(&client, 100..300).await;
    client.run("UPDATE t SET id = 7 WHERE id = 100").await;
    flush(&client, "l").await;
    flush(&client, "fixed").await;

    let messages = broker.messages("root").await;
    let places: BTreeSet<_> =
        ids(&messages).iter().map(|id| id / 10).zip(messages.iter().map(|it| it["partition"].as_u64())).collect();
    assert_eq!(places.len(), 21, "each root has one partition");
    assert_eq!(places.iter().map(|(_, partition)| partition).collect::<BTreeSet<_>>().len(), 4);
    let messages = broker.messages("fixed").await;
    assert_eq!(column(&messages, "/partition"), [2; 203]);
    assert_eq!(ids(&messages[200..]), [100, 100, 7]);
    assert_eq!(column(&messages[200..], "/value/change_op"), [json!("D"), Value::Null, json!("U")]);

    client.run(&format!("ALTER ASYNCEVENTLISTENER l (INITPARAMS 'url=kafka://{}/root/4')", broker.address)).await;
    insert(&client, [1]).await;
    trouble(&client, "blocked", "no partition 4").await;
}

#[tokio::test]
#[ignore = "needs Kafka, PostgreSQL and Debezium"]
async fn keys_tombstones_and_headers_equal_debeziums() {
    let (broker, postgres, server) = tokio::join!(Broker::shared(), postgres_with_every_type(), Server::start());
    let client = server.client().await;
    listen(&client, "l", "KafkaPublisher", &format!("url=kafka://{}/shop/0,format=debezium", broker.address), "").await;
    listen(
        &client,
        "spread",
        "KafkaPublisher",
        &format!("url=kafka://{}/shop.*,format=debezium,schemas=true,tombstones=false", broker.address),
        "",
    )
    .await;
    capture(&client, &postgres, &["l", "spread"]).await;
    make_changes(&postgres).await;
    flush(&client, "l").await;
    flush(&client, "spread").await;

    let mut ours = broker.messages("shop").await;
    assert!(ours.iter().map(|message| message["headers"]["aftercommit.sequence"].as_u64().unwrap()).is_sorted());
    let mut theirs = debeziums_records(&postgres, &server, "").await;
    let berth_key = theirs.iter().find(|record| record["key"]["payload"]["dock"].is_string()).unwrap()["key"].clone();
    // A tombstone without a key deletes nothing.
    theirs.retain(|record| record["key"].is_object() || record["value"].is_object());
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter_mut().zip(&mut theirs) {
        for path in ["/key", "/headers/__debezium.newkey", "/headers/__debezium.oldkey"] {
            let theirs = theirs.pointer(&format!("{path}/payload")).unwrap_or(&Value::Null);
            assert_eq!(ours.pointer(path).unwrap_or(&Value::Null), theirs, "{path}");
        }
        let mut values = [ours["value"].take(), theirs["value"]["payload"].take()];
        values.iter_mut().filter(|value| value.is_object()).for_each(level);
        assert_same(&values[0], &values[1], "");
    }

    let berth = broker.messages("shop.public.berth").await;
    assert!(column(&berth, "/key").contains(&berth_key) && !column(&berth, "/value").contains(&Value::Null));
    let truncates: Vec<Value> = berth.into_iter().filter(|message| message["value"]["payload"]["op"] == "t").collect();
    assert_eq!(column(&truncates, "/partition"), [0, 1, 2, 3]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_oversized_message_is_named_and_nothing_overtakes_it() {
    let broker = Broker::shared().await;
    for exactly_once in [false, true] {
        let topic = format!("oversized_{exactly_once}");
        let (_server, client) = publish(&broker, &format!("{topic}/0,exactlyOnce={exactly_once}"), "").await;
        let (large, oversized) = ("l".repeat(900_000), "o".repeat(1_200_000));
        client.run(&format!("INSERT INTO t VALUES (1, 'a'), (2, '{large}'), (90, '{oversized}'), (3, 'c'); UPDATE t SET v = 'small' WHERE id = 90")).await;
        let error = trouble(&client, "blocked", "max.message.bytes").await;
        assert!(error.contains("event 3") && error.contains("(id)=(90)") && error.contains("of 1200"), "{error}");
        assert_eq!(ids(&broker.messages(&topic).await), [1, 2]);

        client.run("CALL SYS.SKIP_EVENT('l')").await;
        flush(&client, "l").await;
        assert_eq!(ids(&broker.messages(&topic).await), [1, 2, 3]);
        broker.create_topic(&format!("{topic}_roomy"), "1", &["max.message.bytes=2000000"]).await;
        let params = format!("url=kafka://{}/{topic}_roomy,exactlyOnce={exactly_once}", broker.address);
        client
            .run(&format!("ALTER ASYNCEVENTLISTENER l (INITPARAMS '{params}'); CALL SYS.REPLAY_FAILED_EVENTS('l')"))
            .await;
        client.wait_for_rows("SELECT parked, queued FROM sys.queues", &["0|0"]).await;
        assert_eq!(column(&broker.messages(&format!("{topic}_roomy")).await, "/value/change_op"), ["I", "U"]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn requests_shrink_to_what_a_topic_takes_and_keep_their_order() {
    let broker = Broker::shared().await;
    broker.create_topic("narrow", "1", &["max.message.bytes=20000"]).await;
    let (_server, client) = publish(&broker, "narrow,kafka.linger.ms=0", "").await;
    insert(&client, 1..=1000).await;
    client.run(&format!("INSERT INTO t VALUES (1001, '{}'), (1002, 'a')", "x".repeat(25_000))).await;
    trouble(&client, "blocked", "(id)=(1001)").await;
    let mut seen = BTreeSet::new();
    assert!(ids(&broker.messages("narrow").await).into_iter().filter(|&id| seen.insert(id)).eq(1..=1000));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_illegal_topic_blocks_without_repeats_until_it_is_mapped() {
    let broker = Broker::shared().await;
    let (server, client) = publish(&broker, "legal_*/0", "BATCHSIZE 2").await;
    // No statement can know what an exit will answer.
    server.install_program("mapper", "#!/bin/sh\necho '{}'\n");
    client.run("MAPPINGS EXIT /+ mapper +/").await;
    client.run("CREATE TABLE größe (id int PRIMARY KEY) ASYNCEVENTLISTENER (l)").await;
    server.wait_for_log("\"legal_public.größe\" is not a legal Kafka topic").await;
    client.run("INSERT INTO t VALUES (1), (2), (3); INSERT INTO größe VALUES (4)").await;
    trouble(&client, "blocked", "not a legal Kafka topic").await;
    client.run("MAPPINGS SOURCE 'public.größe' TOPIC 'public.t'").await;
    flush(&client, "l").await;
    assert_eq!(ids(&broker.messages("legal_public.t").await), [1, 2, 3, 4]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn exactly_once_survives_crashes() {
    let broker = Broker::shared().await;
    let (mut server, _) = publish(&broker, "once_*/0,exactlyOnce=true", "").await;
    for round in 0..5 {
        let client = server.client().await;
        let delivered = async || client.value("SELECT delivered FROM sys.queues").await;
        let earlier = delivered().await;
        insert(&client, round * 3000..(round + 1) * 3000).await;
        if round % 2 == 1 {
            eventually("a commit", async || delivered().await != earlier).await;
        }
        server.crash_and_restart().await;
    }
    flush(&server.client().await, "l").await;
    assert!(ids(&broker.messages("once_public.t").await).into_iter().eq(0..15_000));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn exactly_once_fences_an_old_primary_and_tells_it_the_position() {
    let broker = Broker::shared().await;
    let (mut old, client) = publish(&broker, "fenced/0,exactlyOnce=true", "").await;
    client.run("ALTER ASYNCEVENTLISTENER l (BATCHTIMEINTERVAL 3600000)").await;
    insert(&client, [0]).await;
    flush(&client, "l").await;
    insert(&client, 1..=5).await;
    // A copy of its directory is a second primary with the same queue.
    old.signal(Signal::STOP);
    let new = Server::stopped();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-a").arg(old.data_dir()).arg(new.data_dir());
    crate::support::run(copy, "").await.success();
    let new = new.started().await;
    flush(&new.client().await, "l").await;
    old.signal(Signal::CONT);
    flush(&client, "l").await;
    assert_eq!(ids(&broker.messages("fenced").await), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
#[ignore = "needs Kafka, its registry and PostgreSQL"]
async fn avro_schemas_are_registered_as_they_evolve_until_one_is_incompatible() {
    let (broker, mut registry, postgres, server) =
        tokio::join!(Broker::shared(), Registry::start(), Postgres::start(), Server::start());
    let (source, client) = (postgres.client("postgres").await, server.client().await);
    source
        .run("CREATE TABLE crate (id int PRIMARY KEY, packed date NOT NULL); CREATE TABLE tray (id int PRIMARY KEY)")
        .await;
    client.run(&format!("OPTIONS CONFLUENT REPOSITORY '{}'", registry.url)).await;
    client.run("MAPPINGS SOURCE 'public.tray' TOPIC trays SUBJECT 'all/trays-value' ALIAS 'TRAY'").await;
    listen(
        &client,
        "l",
        "KafkaPublisher",
        &format!("url=kafka://{}/avro.*/0,format=avro,tombstones=true", broker.address),
        "",
    )
    .await;
    capture(&client, &postgres, &["l"]).await;
    source.run("INSERT INTO tray VALUES (8); INSERT INTO crate VALUES (1, '2031-03-04'); DELETE FROM crate").await;
    source.run("INSERT INTO crate VALUES (2, 'infinity')").await;
    flush(&client, "l").await;

    source.run("ALTER TABLE crate ADD note text; INSERT INTO crate VALUES (3, '2031-03-05', 'new')").await;
    flush(&client, "l").await;
    let messages = registry.messages(&broker, "avro.public.crate").await;
    assert_eq!(ids(&messages), [1, 1, 1, 2, 3]);
    assert_has(&messages[1]["value"], json!({"change_op": "D", "unknown_before": ["packed"]}));
    assert_eq!(
        column(&messages[2..], "/value/after_image/packed"),
        [Value::Null, json!("infinity"), json!("date 2031-03-05")]
    );
    assert_has(&registry.messages(&broker, "avro.trays").await[0]["value"], json!({"alias": "TRAY"}));
    let subjects = BTreeSet::from_iter(registry.subjects().await.unwrap());
    assert!(
        subjects.iter().eq(["all/trays-key", "all/trays-value", "avro.public.crate-key", "avro.public.crate-value"]),
        "{subjects:?}"
    );

    super::examples::run_those_of_kafka(&broker.address, &registry.url, &postgres).await;

    source.run("ALTER TABLE crate ALTER note TYPE int USING 0; INSERT INTO crate VALUES (4, '2031-03-06', 1)").await;
    let error = trouble(&client, "blocked", "refuses the schema").await;
    assert!(error.contains("(id)=(4)") && error.contains("avro.public.crate-value"), "{error}");
    registry.process.end(Signal::KILL);
    trouble(&client, "retrying", "schema registry").await;
}

#[tokio::test]
async fn any_statement_that_would_make_an_illegal_topic_is_refused() {
    let server = Server::start().await;
    let client = server.client().await;
    let url = |prefix: usize| format!("INITPARAMS 'url=kafka://127.0.0.1:1/{}*'", "p".repeat(prefix));
    let create =
        |name, prefix| format!("CREATE ASYNCEVENTLISTENER {name} (LISTENERCLASS 'KafkaPublisher' {})", url(prefix));
    client.run(&format!("{}; CREATE TABLE t (id int) ASYNCEVENTLISTENER (l)", create("l", 241))).await;
    client.run("CREATE TABLE größe (id int); CREATE TABLE longer (id int); MAPPINGS SOURCE longer TOPIC short").await;
    client.run("ALTER TABLE longer SET ASYNCEVENTLISTENER (l)").await;
    for statement in [
        "MAPPINGS SOURCE t TOPIC ninechars",
        "MAPPINGS FOR l SOURCE 'unknown.*' TOPIC ninechars",
        "DROP MAPPINGS",
        "CREATE TABLE tt (id int) ASYNCEVENTLISTENER (l)",
        "CREATE TABLE ß (id int) ASYNCEVENTLISTENER (l)",
        "ALTER TABLE größe SET ASYNCEVENTLISTENER (l)",
        &format!("ALTER ASYNCEVENTLISTENER l ({})", url(242)),
        &create("other", 245),
    ] {
        let error = client.error(statement).await;
        assert!(
            error.message.contains("not a legal Kafka topic") && error.hint.contains("TOPIC"),
            "{statement}: {error:?}"
        );
    }
    client.run("OPTIONS IGNORE NOMAPPINGS; ALTER TABLE größe SET ASYNCEVENTLISTENER (l)").await;
    assert_eq!(client.sqlstate("OPTIONS FOR l IGNORE NOMAPPINGS FALSE").await, "42602");
    client.run("ALTER ASYNCEVENTLISTENER l (EXCLUDE 'größe'); OPTIONS IGNORE NOMAPPINGS FALSE").await;
    assert_eq!(client.sqlstate("ALTER ASYNCEVENTLISTENER l (EXCLUDE 'other')").await, "42602");
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_without_showing_them() {
    let server = Server::start().await;
    let client = server.client().await;
    let url = format!("url=kafka://127.0.0.1:{}", free_port());
    let mut cases = vec![
        ("/a:b", "topic"),
        ("/*/first", "unknown ending"),
        ("/*,kafka.acks=1", "cannot be changed"),
        ("/*,kafka.plugin.library.paths=hush", "cannot be changed"),
        ("/*,kafka.lingr.ms=5", "unknown setting"),
        ("/*,kafka.linger.ms=hush", "has a value"),
        ("/*,user=app,password=hush", "SASL is off"),
        ("/*,kafka.security.protocol=SASL_PLAINTEXT,user=app,password=hush", "PLAIN, SCRAM-SHA-256"),
        ("/*,kafka.security.protocol=SASL_PLAINTEXT,kafka.sasl.mechanism=OAUTHBEARER", "PLAIN, SCRAM-SHA-256"),
        ("/*,kafka.security.protocol=SASL_PLAINTEXT,kafka.sasl.mechanisms=plain,user=app", "a user and a password"),
        ("/*,registry=http://127.0.0.1/hush", "only for format=avro"),
    ];
    if !cfg!(feature = "kafka-tls") {
        cases.push(("/*,kafka.security.protocol=SASL_SSL", "--features kafka-tls"));
    }
    for (rest, complaint) in cases {
        let create = format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'KafkaPublisher' INITPARAMS '{url}{rest}')");
        let error = format!("{:?}", client.error(&create).await);
        assert!(error.contains(complaint) && !error.contains("hush"), "{error}");
    }
}
