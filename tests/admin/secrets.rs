//! Plants a secret in every kind of parameter, and searches all that the server shows.

use super::{Web, rude_server};
use crate::support::{Client, Postgres, Server};

/// Every secret contains it.
const MARK: &str = "hunter2";

/// Runs statements, whether or not they succeed, and keeps all that comes back.
struct Transcript {
    client: Client,
    text: String,
}

impl Transcript {
    async fn run(&mut self, statement: &str) -> bool {
        let outcome = self.client.try_rows(statement).await;
        self.text += &format!("{outcome:?}\n{:?}\n", self.client.take_notices());
        outcome.is_ok()
    }

    async fn must_run(&mut self, statement: &str) {
        assert!(self.run(statement).await, "{statement}: {}", self.text.lines().rev().nth(1).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_secret_reaches_a_view_a_log_an_error_the_metrics_or_the_page() {
    let postgres = Postgres::start().await;
    let shop = postgres.create_database("shop").await;
    shop.run("CREATE USER reader SUPERUSER PASSWORD 'hunter2-right'; CREATE TABLE a (id int PRIMARY KEY)").await;
    let (real, rude) = (format!("127.0.0.1:{}", postgres.port), rude_server().await);

    let mut server = Server::stopped().with_env("PLANTED", "hunter2-env");
    let web = Web::add_to(&mut server);
    server.install_program("quits", "#!/bin/sh\nexit 1\n");
    server.write("login.properties", format!("url=postgresql://{real}/shop\nuser=reader\npassword=hunter2-file\n"));
    server.write("broken.properties", "pasword=hunter2-key\nhunter2-line\n");
    server.launch().await;
    let mut shown = Transcript { client: server.client().await, text: String::new() };
    let encrypted = shown.client.value("CALL SYS.ENCRYPT_PASSWORD('reader', 'hunter2-sealed')").await;

    let accepted = [
        ("DBSynchronizer", format!("url=postgresql://reader:hunter2-right@{real}/shop")),
        ("DBSynchronizer", format!("url=postgresql://reader:hunter2-url@{real}/shop")),
        ("DBSynchronizer", format!("url=jdbc:postgresql://{real}/shop?user=reader&password=hunter2-query")),
        ("DBSynchronizer", format!("org.postgresql.Driver,jdbc:postgresql://{real}/shop,reader,hunter2-fourth")),
        ("DBSynchronizer", format!("url=postgresql://{real}/shop,user=reader,PASSWORD=a,hunter2-comma")),
        ("DBSynchronizer", format!("url=postgresql://{real}/shop,user=reader,secret={encrypted}")),
        ("DBSynchronizer", format!("url=postgresql://{real}/shop,user=reader,password=${{PLANTED}}")),
        ("DBSynchronizer", "file=login.properties".into()),
        ("DBSynchronizer", format!("url=mysql://u:hunter2-mysql@{rude}/d")),
        ("CacheSynchronizer", format!("url=redis://:hunter2-redis@{rude}")),
        ("Webhook", format!("url=http://u:hunter2-user@{rude}/hunter2-path?token=hunter2-query")),
        (
            "Webhook",
            format!(
                "url=http://{rude},signingSecret=whsec_hunter2SigningSecretOf32Letters0,header.X-Key=hunter2-header"
            ),
        ),
        ("quits", "token=hunter2-program,hunter2-bare".into()),
        #[cfg(feature = "kafka")]
        (
            "KafkaPublisher",
            format!(
                "url=kafka://{rude}/t,registry=http://u:hunter2-r@{rude},format=avro,kafka.sasl.password=hunter2-k"
            ),
        ),
    ];
    shown.must_run("CREATE TABLE t (id int PRIMARY KEY); CREATE USER u PASSWORD 'hunter2-user'").await;
    for (number, (class, parameters)) in accepted.iter().enumerate() {
        let options = format!("LISTENERCLASS '{class}' INITPARAMS '{parameters}' BATCHTIMEINTERVAL 0");
        shown.must_run(&format!("CREATE ASYNCEVENTLISTENER l{number} ({options})")).await;
        // Kafka's client waits long for a broker.
        if *class != "KafkaPublisher" {
            shown.run(&format!("CALL SYS.START_ASYNC_EVENT_LISTENER('l{number}')")).await;
        }
    }
    shown.must_run("ALTER TABLE t SET ASYNCEVENTLISTENER (l0, l10, l11); INSERT INTO t VALUES (1)").await;
    shown.must_run(&format!("ALTER ASYNCEVENTLISTENER l0 (INITPARAMS '{}')", accepted[1].1)).await;
    shown
        .client
        .wait_for_rows("SELECT last_error IS NULL FROM sys.queues WHERE listener IN ('l0', 'l10', 'l11')", &["f"; 3])
        .await;

    for class in ["DBSynchronizer", "CacheSynchronizer", "Webhook", "KafkaPublisher", "FileWriter", "missing"] {
        for mistyped in [
            "file=broken.properties".into(),
            "hunter2-alone".into(),
            "pasword=hunter2-key".into(),
            format!("url=postgresql://{rude}/d;password=hunter2-semicolon"),
            format!("url=postgresql://{rude}/d password=hunter2-space"),
            format!("url=postgresql://u:hunter2/a@b#c?d@{rude}/d"),
            format!("url=http://u:a,hunter2=b@{rude}/d"),
            format!("url=postgresql://{rude}/d,user=u password=hunter2-run-on"),
            format!("url=postgresql://{rude}/d,user=u,secret=hunter2-plain"),
        ] {
            let name = shown.text.len();
            shown
                .run(&format!("CREATE ASYNCEVENTLISTENER m{name} (LISTENERCLASS '{class}' INITPARAMS '{mistyped}')"))
                .await;
        }
    }
    let source = |name, kind, password| {
        let parameters = format!("url=postgresql://reader:{password}@{real}/shop");
        format!("CREATE SOURCE {name} (SOURCETYPE '{kind}' INITPARAMS '{parameters}' INCLUDE 'a')")
    };
    shown.must_run(&source("good", "postgres", "hunter2-right")).await;
    shown
        .must_run(&format!("OPTIONS FOR l12 CONFLUENT REPOSITORY http://u:hunter2-registry@{rude}/?key=hunter2"))
        .await;
    shown.must_run("MAPPINGS FOR l12 EXIT /+ quits --token hunter2-exit +/").await;
    for statement in [
        &source("bad", "postgres", "hunter2-source"),
        &source("polled", "eventtable", "hunter2-polled"),
        "ALTER USER u PASSWORD hunter2",
        "ALTER USER u 'hunter2'",
        "CALL SYS.ENCRYPT_PASSWORD('u', hunter2)",
        "CALL SYS.ENCRYPT_PASSWORD('u' 'hunter2')",
        "CREATE ROLE r PASSWORD 'hunter2'",
        "ALTER ASYNCEVENTLISTENER l0 (INITPARAMS 'password=a'hunter2'b')",
        "CALL SYS.VERIFY('l0')",
    ] {
        assert!(!shown.run(statement).await, "{statement}");
    }
    assert!(Client::try_connect(&server.url_as("u", "hunter2-login")).await.is_err());
    assert_eq!(web.get_as("/", Some(("u", "hunter2-page"))).await.0, 401);

    for view in shown.client.rows("SHOW TABLES IN sys").await {
        shown.must_run(&format!("SELECT * FROM sys.{}", view.split('|').nth(1).unwrap())).await;
    }
    shown.must_run("SHOW CREATE ALL").await;
    let all = [shown.text, server.log(), web.get("/metrics").await, web.get("/").await].join("\n");
    assert!(all.contains("password authentication failed") && all.contains("reader:***@"));
    let all = all.to_lowercase();
    let around =
        |(at, _): (usize, _)| String::from_utf8_lossy(&all.as_bytes()[at.saturating_sub(150)..at + 20]).into_owned();
    let leaks: Vec<_> =
        all.match_indices(MARK).chain(all.match_indices(&encrypted.to_lowercase())).map(around).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}
