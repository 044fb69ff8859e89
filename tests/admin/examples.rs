//! The scripts in `sql/`, run as their first lines say.

use serde_json::json;

use super::{events, flush, project_file};
use crate::support::{Postgres, Server};

fn server_with(script: &str) -> Server {
    Server::stopped().with_args(&["--init", &project_file(&format!("sql/{script}"))])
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
