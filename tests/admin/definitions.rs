//! Listeners, disk stores, sources and users: making, changing and dropping them.

use super::{AUDITED_TABLE, REJECTING_PROGRAM, events, flush, rude_server};
use crate::cluster::group::Group;
use crate::support::{Client, Postgres, Server};

const FILE: &str = "LISTENERCLASS 'FileWriter' INITPARAMS 'path=out.jsonl'";

#[tokio::test]
async fn a_listener_has_the_defaults_or_what_was_given_also_after_a_crash() {
    let mut server = Server::stopped().with_args(&["--server-groups", "east,west"]).started().await;
    let client = server.client().await;
    client.run(&format!("CREATE ASYNCEVENTLISTENER plain ({FILE})")).await;
    assert!(client.take_notices()[0].hint.contains("START_ASYNC_EVENT_LISTENER('PLAIN')"));
    client
        .run(&format!(
            "CREATE DISKSTORE spill; CREATE ASYNCEVENTLISTENER tuned ({FILE} MANUALSTART false BATCHSIZE 7
             ENABLEBATCHCONFLATION true BATCHTIMEINTERVAL 0 ENABLEPERSISTENCE false DISKSTORENAME Spill
             MAXQUEUEMEMORY 3 ALERTTHRESHOLD 9000 DISKSYNCHRONOUS false) SERVER GROUPS (West, east)"
        ))
        .await;
    server.crash_and_restart().await;
    let client = server.client().await;
    let expected = [
        "PLAIN|FileWriter|DEFAULT|t|f|100|1000|t|NULL|100|0|f|path=out.jsonl|t",
        "TUNED|FileWriter|EAST,WEST|f|t|7|0|f|SPILL|3|9000|t|path=out.jsonl|f",
    ];
    assert_eq!(client.rows("SELECT * FROM SYS.ASYNCEVENTLISTENERS").await, expected);
    assert_eq!(client.value("SELECT state FROM sys.queues WHERE listener = 'Plain'").await, "stopped");
}

#[tokio::test]
async fn a_statement_that_fails_changes_nothing() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(AUDITED_TABLE).await;
    let before = client.rows("SHOW CREATE ALL").await;
    let down = format!("LISTENERCLASS 'DBSynchronizer' INITPARAMS 'url=postgresql://u@{}/d'", rude_server().await);
    server.write("file", "");
    for (statement, code) in [
        (format!("CREATE ASYNCEVENTLISTENER Audit ({FILE})"), "42710"),
        (format!("CREATE ASYNCEVENTLISTENER l ({FILE} DISKSTORENAME none)"), "42704"),
        (format!("CREATE ASYNCEVENTLISTENER l ({FILE}) SERVER GROUPS (nobody)"), "42704"),
        (format!("CREATE ASYNCEVENTLISTENER l ({down} MANUALSTART false)"), "08"),
        ("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS 'pth=x')".into(), "22023"),
        ("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'user.Missing' INITPARAMS '')".into(), ""),
        ("ALTER ASYNCEVENTLISTENER audit (BATCHSIZE 5 INITPARAMS 'pth=x')".into(), "22023"),
        ("ALTER ASYNCEVENTLISTENER none (BATCHSIZE 5)".into(), "42704"),
        ("DROP ASYNCEVENTLISTENER IF EXISTS audit".into(), "2BP01"),
        ("CREATE DISKSTORE s ('made/below', '../file/below')".into(), "58"),
        ("CREATE DISKSTORE s './journal/below'".into(), "22023"),
        ("MAPPINGS SOURCE 't' WHERE (nope > 1)".into(), "42703"),
        ("CREATE DISKSTORE s ('made', './made/')".into(), "22023"),
        ("CREATE DISKSTORE \"gfxd-default-diskstore\"".into(), "42710"),
        ("DROP DISKSTORE \"gfxd-default-diskstore\"".into(), "0A000"),
        ("CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS '')".into(), "22023"),
        ("CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS '' INCLUDE '*' POLLPERIOD 5)".into(), "22023"),
        ("CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS '' INCLUDE '*') ASYNCEVENTLISTENER (x)".into(), "42704"),
        ("MAPPINGS SOURCE 'other' TOPIC o, SOURCE 't' COLUMNS (id, nope)".into(), "42703"),
        ("MAPPINGS FOR none SOURCE 't' TOPIC t".into(), "42704"),
        ("MAPPINGS EXIT /+ missing.sh +/".into(), "58P01"),
    ] {
        let error = client.error(&statement).await;
        assert!(error.code.starts_with(code) && error.position.is_none(), "{statement}: {error:?}");
        assert_eq!(client.rows("SHOW CREATE ALL").await, before, "{statement}");
    }
    assert!(!server.path("data/made").exists());

    client.take_notices();
    client.run(&format!("CREATE ASYNCEVENTLISTENER IF NOT EXISTS audit ({FILE}); DROP SOURCE IF EXISTS s")).await;
    let notices: Vec<_> = client.take_notices().into_iter().map(|notice| notice.message).collect();
    assert_eq!(notices, ["listener \"AUDIT\" already exists, skipping", "source \"S\" does not exist, skipping"]);
}

#[tokio::test]
async fn a_member_defines_a_listener_whose_program_and_variables_only_another_has() {
    let group = Group::start(&["near", "far"]).await;
    group[1].install_program("picky", REJECTING_PROGRAM);
    let client = group[0].client().await;
    let create =
        |name, settings, group| format!("CREATE ASYNCEVENTLISTENER {name} ({settings}) SERVER GROUPS ({group})");
    let program = "LISTENERCLASS 'picky' INITPARAMS '' MANUALSTART false";
    let variable = "LISTENERCLASS 'FileWriter' INITPARAMS 'path=${ELSEWHERE}'";
    for (name, settings) in [("a", program), ("b", variable)] {
        client.error(&create(name, settings, "near")).await;
        client.run(&create(name, settings, "far")).await;
        assert_eq!(client.take_notices()[0].code, "01000");
    }
    client.error(&create("c", "LISTENERCLASS 'FileWriter' INITPARAMS 'pth=x'", "far")).await;
    assert_eq!(client.rows("SELECT listener, state FROM sys.queues").await, ["A|running", "B|stopped"]);
}

#[tokio::test]
async fn altering_a_listener_keeps_its_queue() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(AUDITED_TABLE).await;
    client.run("INSERT INTO t VALUES (1), (2)").await;
    client.run("ALTER ASYNCEVENTLISTENER audit (INITPARAMS 'path=moved.jsonl' BATCHSIZE 1)").await;
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    flush(&client, "audit").await;
    assert_eq!(events(&server.path("moved.jsonl")).len(), 2);
}

#[tokio::test]
async fn only_cascade_drops_a_listener_that_is_attached_or_has_events() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(&format!("{AUDITED_TABLE}; MAPPINGS FOR audit SOURCE t TOPIC x; INSERT INTO t VALUES (1)")).await;
    assert_eq!(
        client.error("DROP ASYNCEVENTLISTENER audit").await.detail,
        "It has table public.t, 1 undelivered event."
    );
    client.run("ALTER TABLE t SET ASYNCEVENTLISTENER ()").await;
    assert_eq!(client.sqlstate("DROP ASYNCEVENTLISTENER audit").await, "2BP01");
    client.run("ALTER TABLE t SET ASYNCEVENTLISTENER (audit); DROP ASYNCEVENTLISTENER audit CASCADE").await;
    client.run(&format!("CREATE ASYNCEVENTLISTENER audit ({FILE}); INSERT INTO t VALUES (2)")).await;
    assert_eq!(client.value("SELECT asynclisteners FROM sys.systables WHERE tablename = 'T'").await, "NULL");
    assert_eq!(client.value("SELECT count(*) FROM sys.mappings").await, "0");
    assert_eq!(client.value("SELECT queued FROM sys.queues").await, "0");
}

#[tokio::test]
async fn a_full_store_takes_writes_again_once_it_is_given_room() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(&format!("CREATE DISKSTORE s 'spill' 1; {AUDITED_TABLE}")).await;
    client.run("ALTER ASYNCEVENTLISTENER audit (DISKSTORENAME s)").await;
    assert_eq!(client.sqlstate("DROP DISKSTORE s").await, "2BP01");
    let write = |id| format!("INSERT INTO t VALUES ({id}, '{}')", "x".repeat(400_000));
    client.run(&write(1)).await;
    client.run(&write(2)).await;
    assert_eq!(client.sqlstate(&write(3)).await, "53100");
    client.run("ALTER DISKSTORE s ('spill' 10, 'more')").await;
    client.run(&write(3)).await;
    assert_eq!(client.value("SELECT dir_path_size FROM sys.sysdiskstores WHERE name = 's'").await, "spill(10),more");
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit')").await;
    flush(&client, "audit").await;
    assert_eq!(events(&server.path("audit.jsonl")).len(), 3);
}

#[tokio::test]
async fn only_an_admin_defines_and_one_admin_always_remains() {
    let server = Server::start().await;
    let admin = server.client().await;
    admin
        .run(&format!("{AUDITED_TABLE}; CREATE USER watcher PASSWORD 'w'; CREATE USER app PASSWORD 'a' ROLE writer"))
        .await;
    let watcher = Client::connect(&server.url_as("watcher", "w")).await;
    let app = Client::connect(&server.url_as("app", "a")).await;
    for client in [&watcher, &app] {
        for statement in [
            &format!("CREATE ASYNCEVENTLISTENER l ({FILE})"),
            "CREATE DISKSTORE s 'made'",
            "DROP SOURCE IF EXISTS s",
            "ALTER USER app ROLE admin",
            "MAPPINGS SOURCE t TOPIC x",
            "CALL SYS.START_ASYNC_EVENT_LISTENER('audit')",
            "SELECT * FROM sys.encrypt_password('a', 'b')",
        ] {
            assert_eq!(client.sqlstate(statement).await, "42501", "{statement}");
        }
        assert_eq!(client.rows("SELECT * FROM sys.users").await, ["admin|admin", "app|writer", "watcher|monitor"]);
    }
    flush(&app, "audit").await;
    assert_eq!(watcher.sqlstate("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('audit', true, 1)").await, "42501");

    assert_eq!(admin.sqlstate("DROP USER admin").await, "55006");
    assert_eq!(admin.sqlstate("ALTER USER admin ROLE writer").await, "55006");
    admin.run("ALTER USER app PASSWORD 'new' ROLE admin; DROP USER admin").await;
    assert!(Client::try_connect(&server.url_as("app", "a")).await.is_err());
    Client::connect(&server.url_as("app", "new")).await.run("DROP USER watcher").await;
}

#[tokio::test]
async fn what_show_create_prints_makes_the_same_definitions_again() {
    let (first, second) = tokio::join!(Server::start(), Server::start());
    let script = r#"
        CREATE USER "Größe" PASSWORD 'p' ROLE writer;
        CREATE DISKSTORE "my store" ('it''s' 5, 'b\c') MAXLOGSIZE 2 QUEUESIZE 3;
        CREATE ASYNCEVENTLISTENER "a ""b"" 'c';" (LISTENERCLASS 'FileWriter' INITPARAMS 'path=out/*.jsonl'
            DISKSTORENAME "my store" INCLUDE 'shop.*, t' EXCLUDE '*_x' SNAPSHOT false MAXRETRYATTEMPTS 0);
        CREATE ASYNCEVENTLISTENER hook (LISTENERCLASS 'FileWriter' INITPARAMS 'path=-' MANUALSTART false);
        CALL SYS.START_ASYNC_EVENT_LISTENER('a "b" ''c'';'); CALL SYS.STOP_ASYNC_EVENT_LISTENER('hook');
        CREATE SCHEMA shop;
        CREATE TABLE shop."Order" (id int PRIMARY KEY, "a b" varchar(5) DEFAULT 'x' CHECK ("a b" <> ''))
            ASYNCEVENTLISTENER (hook, "a ""b"" 'c';");
        OPTIONS IGNORE NOMAPPINGS, NAMESPACE n, ROTATE SIZE 1M, ROTATE DELAY 5;
        MAPPINGS FOR hook SOURCE 'shop.order' TOPIC t SUBJECT s ALIAS 'it''s \' NAMESPACE n ROOTKEYLEN 2
            TABLE '"A.b"."C""d"' KEY (id) COLUMNS (id, "a b" AS "Note") OPERATIONS (INSERT, TRUNCATE)
            WHERE ("a b" = ';' -- why
            ) MAP m MODE refresh CONVERTTOUPSERT true, SOURCE '*' ALIAS a;"#;
    let (first, second) = (first.client().await, second.client().await);
    first.run(script).await;
    let printed = first.rows("SHOW CREATE ALL").await;
    second.run(&printed.join("\n")).await;
    assert_eq!(second.rows("SHOW CREATE ALL").await, printed);
    for view in ["asynceventlisteners", "mappings", "users"] {
        let query = format!("SELECT * FROM sys.{view}");
        assert_eq!(second.rows(&query).await, first.rows(&query).await);
    }
    assert_eq!(first.value("SELECT target_table FROM sys.mappings WHERE topic = 't'").await, "A.b.C\"d");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_source_is_altered_printed_and_detached() {
    let (server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let (client, shop) = (server.client().await, postgres.create_database("shop").await);
    shop.run("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
        .await;
    server.write("shop.properties", format!("url={}\r\n", postgres.url("shop")));
    client.run(&format!("CREATE ASYNCEVENTLISTENER l ({FILE} MANUALSTART false)")).await;
    client.run("CREATE SOURCE shop (SOURCETYPE 'postgres' INITPARAMS 'file=shop.properties' INCLUDE 'a')").await;
    client.run("ALTER SOURCE shop (INCLUDE 'a, b'); ALTER SOURCE shop SET ASYNCEVENTLISTENER (l)").await;
    shop.run("INSERT INTO b VALUES (2)").await;
    flush(&client, "l").await;
    assert!(events(&server.path("out.jsonl")).iter().any(|event| event["key"]["id"] == 2));
    let tables = ["SHOP|public.a|streaming", "SHOP|public.b|streaming"];
    client.wait_for_rows("SELECT source, table_name, state FROM sys.source_tables", &tables).await;
    assert_eq!(
        client.rows("SELECT source_type, state FROM sys.sources WHERE name = 'shop'").await,
        ["postgres|streaming"]
    );

    let printed = client.value("SHOW CREATE SOURCE shop").await;
    client.run(&format!("DROP SOURCE shop; {printed}")).await;
    assert_eq!(client.value("SHOW CREATE SOURCE shop").await, printed);
    client.run("DROP ASYNCEVENTLISTENER l CASCADE").await;
    assert!(client.value("SHOW CREATE SOURCE shop").await.contains("ASYNCEVENTLISTENER ()"));
}
