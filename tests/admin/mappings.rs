//! The statements that define mappings, as clients cut and send them.

use std::fs;
use std::process::Command;

use super::project_file;
use crate::support::{PASSWORD, Server, psql, run, tools};

/// With the oddities of the vendor's manual, as a word processor and Windows would save them.
const PASTED: &str = "\u{feff}OPTIONS\r\n\u{a0} CONFLUENT REPOSITORY http://127.0.0.1:1\r\n\u{a0},IGNORE NOMAPPING\r\n;\r\n\
    MAPPINGS\r\n\
    \u{a0}\u{a0} SOURCE 'DEPOT.BINS' TOPIC DEPOT_BINS\r\n\
    \u{a0}\u{a0}\u{a0}\u{a0}SUBJECT DEPOT_BINS-value;   -- the entry goes on\r\n\
    \u{a0}\u{a0}\u{a0}\u{a0}ALIAS 'BINS'\r\n\
    \u{a0},SOURCE 'DEPOT.TRUCKS' TOPIC DEPOT_TRUCKS SUBJECT DEPOT_TRUCKS-value;\r\n\
    \u{a0},SOURCE 'DEPOT.DOCKS' SUBJECT 'DOCKS-value';\r\n\
    \u{a0}\u{a0}\u{a0}\u{a0}ALIAS 'DOCKS' ROOTKEYLEN 4\r\n\
    ;\r\n\
    MAPPINGS EXIT /+ map.sh all +/;\r\n";

async fn server_with_an_exit() -> Server {
    let server = Server::start().await;
    server.install_program("map.sh", "#!/bin/sh\necho '{}'\n");
    server
}

async fn assert_pasted(server: &Server) {
    let expected = [
        "SOURCE 'depot.bins' TOPIC 'DEPOT_BINS' SUBJECT 'DEPOT_BINS-value' ALIAS 'BINS'",
        "SOURCE 'depot.trucks' TOPIC 'DEPOT_TRUCKS' SUBJECT 'DEPOT_TRUCKS-value'",
        "SOURCE 'depot.docks' SUBJECT 'DOCKS-value' ALIAS 'DOCKS' ROOTKEYLEN 4",
        "EXIT /+ \"map.sh\" *** +/",
        "IGNORE NOMAPPINGS, CONFLUENT REPOSITORY 'http://127.0.0.1:1'",
    ];
    assert_eq!(server.client().await.rows("SELECT definition FROM sys.mappings").await, expected);
}

#[tokio::test]
async fn a_pasted_script_works_as_one_query() {
    let server = server_with_an_exit().await;
    server.client().await.run(PASTED).await;
    assert_pasted(&server).await;
}

#[tokio::test]
#[ignore = "needs psql"]
async fn a_pasted_script_works_through_psql() {
    let server = server_with_an_exit().await;
    let mut command = psql(&server.url());
    command.arg("-f").arg(server.write("pasted.sql", PASTED));
    run(command, "").await.success();
    assert_pasted(&server).await;
}

#[tokio::test]
#[ignore = "needs Java and pgjdbc"]
async fn a_pasted_script_works_through_jdbc() {
    let server = server_with_an_exit().await;
    let mut java = Command::new("java");
    java.arg("-cp").arg(tools().join("pgjdbc/postgresql.jar")).arg(project_file("tests/admin/RunScript.java"));
    java.arg(format!("jdbc:postgresql://{}/aftercommit?user=admin&password={PASSWORD}", server.address()));
    run(java, PASTED).await.success();
    assert_pasted(&server).await;
}

#[tokio::test]
async fn a_continuation_never_reaches_past_a_failure_or_into_another_connection() {
    let server = Server::start().await;
    let (client, other) = (server.client().await, server.client().await);
    for failing in ["MAPPINGS SOURCE b TOPIK b SUBJECT b", "MAPPINGS FOR none SOURCE b SUBJECT b"] {
        client.run("MAPPINGS SOURCE a SUBJECT a").await;
        assert_eq!(other.sqlstate("ALIAS 'other'").await, "42601");
        client.error(failing).await;
        assert_eq!(client.sqlstate("ALIAS 'b'").await, "42601");
    }
    assert_eq!(client.rows("SELECT source, alias FROM sys.mappings").await, ["a|NULL"]);
}

#[tokio::test]
async fn entries_are_replaced_whole_and_dropped_by_owner() {
    let server = Server::start().await;
    let client = server.client().await;
    let entries = "SELECT listener, source, topic, alias FROM sys.mappings";
    client.run("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS 'path=-')").await;
    client.run("MAPPINGS SOURCE s.a TOPIC a ALIAS a, SOURCE s.b* TOPIC b; MAPPINGS FOR l SOURCE s.a TOPIC own").await;
    client.run("MAPPINGS SOURCE 'S.A' TOPIC new; DROP MAPPINGS SOURCE s.b*").await;
    assert_eq!(client.rows(entries).await, ["NULL|s.a|new|NULL", "L|s.a|own|NULL"]);
    assert_eq!(client.sqlstate("DROP MAPPINGS FOR l EXIT").await, "42704");
    client.run("DROP MAPPINGS").await;
    assert_eq!(client.rows(entries).await, ["L|s.a|own|NULL"]);
}

#[tokio::test]
async fn an_entry_costs_the_journal_the_same_however_many_there_are_and_keeps_its_place() {
    let mut server = Server::start().await;
    let client = server.client().await;
    let long = "a".repeat(1000);
    let entries: Vec<String> = (0..1000).rev().map(|number| format!("SOURCE t{number} ALIAS {long}")).collect();
    client.run(&format!("MAPPINGS {}", entries.join(", "))).await;
    let journaled = || {
        let files = fs::read_dir(server.data_dir().join("journal")).unwrap();
        let files = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
        // A file ends in zeros that are laid down ahead of need.
        files.map(|bytes| bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0)).sum::<usize>()
    };
    let before = journaled();
    client.run("MAPPINGS SOURCE 'new*' ALIAS new; MAPPINGS SOURCE t998 ALIAS other; DROP MAPPINGS SOURCE t999").await;
    assert!(journaled() < before + 10_000);
    server.crash_and_restart().await;
    let sources = server.client().await.rows("SELECT source FROM sys.mappings").await;
    assert_eq!([&sources[..2], &sources[998..]].concat(), ["t998", "t997", "t0", "new*"]);
}

#[tokio::test]
async fn curly_quotes_and_illegal_topics_are_refused() {
    let server = Server::start().await;
    let client = server.client().await;
    assert!(client.error("MAPPINGS SOURCE ‘DEPOT.BINS’ ALIAS ‘BINS’").await.hint.contains("straight quotes"));
    if cfg!(feature = "kafka") {
        client
            .run("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'KafkaPublisher' INITPARAMS 'url=kafka://127.0.0.1:1/*')")
            .await;
        assert!(client.error("MAPPINGS SOURCE bins TOPIC 'a/b'").await.message.contains("not a legal Kafka topic"));
    }
}
