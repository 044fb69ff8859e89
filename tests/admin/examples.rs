//! The scripts in `sql/`, run as their first lines say, and the SQL of the manual.

use serde_json::{Value, json};

use super::{events, flush, project_file};
use crate::support::{Postgres, Server};

fn server_with(script: &str) -> Server {
    Server::stopped().with_args(&["--init", &project_file(&format!("sql/{script}"))])
}

fn sql_blocks(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project_file(page)).unwrap();
    text.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.into()).collect()
}

#[tokio::test]
async fn the_examples_of_the_manual_that_need_no_other_server_run() {
    let server = Server::start().await;
    let client = server.client().await;
    for page in ["hosted-tables", "security", "monitoring", "listeners/file"] {
        let blocks = sql_blocks(&format!("docs/{page}.md"));
        assert!(!blocks.is_empty(), "{page}");
        client.run(&blocks.join(";")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_readmes_two_statements_mirror_a_database() {
    let (server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let (primary, replica) = (postgres.create_database("first").await, postgres.create_database("second").await);
    primary.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let script = sql_blocks("README.md")[0]
        .replace("postgresql://app:secret@primary/shop", &postgres.url("first"))
        .replace("postgresql://app:secret@replica/shop", &postgres.url("second"));
    assert!(!script.contains("app:secret"), "{script}");
    let printed = server.psql(&script).await.success();
    assert!(printed.contains("public.t|1|0|0|0"), "{printed}");
    assert_eq!(replica.rows("TABLE t").await, ["1"]);
}

#[tokio::test]
async fn the_quick_start_prints_its_events_before_the_server_is_ready() {
    let server = server_with("quickstart.sql").started().await;
    let log = server.log();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let operations: Vec<_> = events.map(|event| event["change_op"].clone()).collect();
    assert_eq!(operations, ["I", "I", "U", "D"]);
}

#[tokio::test]
async fn the_mappings_example_sends_only_what_it_maps() {
    let server = server_with("mappings.sql").started().await;
    let images = |file| events(&server.path(file)).iter().map(|event| event["after_image"].clone()).collect::<Vec<_>>();
    assert_eq!(images("export/crm-customers.jsonl"), [json!({"id": 1, "company": "Acme"})]);
    assert_eq!(images("export/large-payments.jsonl"), [json!({"id": 2, "amount": "4200.00"})]);
    assert!(!server.path("export/public.scratch.jsonl").exists());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_write_behind_and_mirror_examples_carry_rows_from_one_to_the_other() {
    let postgres = Postgres::start().await;
    let (_, copy) = (postgres.create_database("first").await, postgres.create_database("second").await);
    let writer = server_with("write-behind.sql").with_args(&["--server-groups", "sync"]);
    let _writer = writer.with_env("TARGET_URL", &postgres.url("first")).started().await;
    let mirror = server_with("mirror.sql").with_env("SOURCE_URL", &postgres.url("first"));
    let mirror = mirror.with_env("TARGET_URL", &postgres.url("second")).started().await;
    let client = mirror.client().await;
    flush(&client, "mirror").await;
    assert_eq!(copy.rows("SELECT * FROM stock ORDER BY item").await, ["bolt|99", "nut|250"]);
    assert_eq!(client.rows("CALL SYS.VERIFY('mirror')").await, ["public.stock|2|0|0|0|NULL"]);
}
