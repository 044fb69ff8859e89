//! Examples that need no other server.

use std::fs;

use serde_json::{Value, json};

use super::flush;
use crate::support::*;

fn events(text: &str) -> Vec<Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[tokio::test]
async fn the_quick_start_prints_its_events_before_the_server_is_ready() {
    let (mut server, scripts) = (Server::stopped(), format!("'{PROJECT}'/sql/"));
    server.spawn_shell(&example("quick-start", &[("cargo run --release --", "aftercommit"), ("sql/", &scripts)]));
    server.ready().await;
    let operations: Vec<_> = events(&server.log()).iter().map(|event| event["change_op"].clone()).collect();
    assert_eq!(operations, ["I", "I", "U", "D"]);
}

#[tokio::test]
async fn tables_users_views_and_files_are_defined_as_shown() {
    let server = Server::start().await;
    let client = server.client().await;
    assert_eq!(client.rows(&example("hosted-tables", &[])).await, ["1", "2", "2|27.40"]);
    client.run(&[example("users", &[]), example("monitoring-user", &[]), example("file", &[])].concat()).await;
    assert_eq!(client.rows("SELECT * FROM sys.users ORDER BY 1").await, ["admin|admin", "oncall|monitor"]);
    assert!(client.rows(&example("monitoring-views", &[])).await[0].starts_with("ARCHIVE|running|0|"));

    client.run("ALTER TABLE orders SET ASYNCEVENTLISTENER (archive); DELETE FROM orders").await;
    flush(&client, "archive").await;
    let file = fs::read_dir(server.path("out")).unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    assert!(file.starts_with("public.orders.") && file.ends_with("Z-000000000001.jsonl.part"), "{file}");
}

#[tokio::test]
async fn the_mappings_and_the_exit_choose_what_is_sent_in_events_of_the_shape_shown() {
    let server = Server::start().await;
    server.install_program("exit.sh", &example("exit", &[]));
    let client = server.client().await;
    client
        .run(
            "CREATE ASYNCEVENTLISTENER events (LISTENERCLASS 'FileWriter' INITPARAMS 'path=*' MANUALSTART false);
             MAPPINGS EXIT 'exit.sh'; MAPPINGS SOURCE 'customers' ALIAS a NAMESPACE n; CREATE SCHEMA sales",
        )
        .await;
    client.run(&example("mappings", &[])).await;
    for table in ["customers", "payments", "scratch_a", "sales.leads"] {
        client
            .run(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, name text, amount int) ASYNCEVENTLISTENER (events);
                 INSERT INTO {table} VALUES (1, 'Acme', 5), (2, 'Initech', 5000); DELETE FROM {table} WHERE id = 2"
            ))
            .await;
    }
    flush(&client, "events").await;
    let files = ["crm-customers", "large-payments", "public.scratch_a", "sales"];
    let sent = files.map(|file| events(&fs::read_to_string(server.path(file)).unwrap_or_default()));
    assert_eq!(sent.each_ref().map(Vec::len), [3, 1, 0, 2]);
    assert_eq!(sent[0][0]["after_image"], json!({"id": 1, "company": "Acme"}));

    // Only a source's events can have `unchanged`.
    let shown: Value = serde_json::from_str(&example("event", &[(r#""unchanged":["note"],"#, "")])).unwrap();
    assert!(shown.as_object().unwrap().keys().eq(sent[0][0].as_object().unwrap().keys()));
}

#[tokio::test]
#[ignore = "needs psql"]
async fn the_commands_for_a_shell_work_as_typed() {
    let server = Server::start().await;
    let typed = async |script: &str, input: &str| {
        let mut shell = shell(server.path(""), script);
        shell.env("PGPASSWORD", PASSWORD).env("URL", server.url());
        run(shell, input).await.success()
    };
    let connect = example("connect", &[("1527", &server.port.to_string())]);
    assert_eq!(typed(&connect, "CREATE TABLE t (id int)").await, "CREATE TABLE\n");
    typed(&example("show-create", &[]), "").await;
    assert!(fs::read_to_string(server.path("definitions.sql")).unwrap().contains("CREATE TABLE public.t"));

    let session = example("encrypt-password", &[("$ ", "")]);
    assert!(typed(session.lines().next().unwrap(), "hush\n").await.starts_with("v1:"));
    fs::create_dir_all(server.path(".config/fish/completions")).unwrap();
    assert!(typed(&(example("completions", &[]) + "complete -p"), "").await.contains("aftercommit"));
}

#[tokio::test]
#[ignore = "needs psql"]
async fn psql_verifies_a_server_that_was_given_a_certificate() {
    let mut server = Server::stopped().with_certificate();
    fs::copy(server.path("server.crt"), server.path("ca.crt")).unwrap();
    let port = server.port.to_string();
    let lines = example("tls", &[("1527", &port), ("0.0.0.0", "127.0.0.1"), ("db1.example.com", "127.0.0.1")]);
    let (serve, connect) = lines.split_once('\n').unwrap();
    server.spawn_shell(serve);
    server.ready().await;
    let mut psql = shell(server.path(""), connect);
    psql.env("PGPASSWORD", PASSWORD);
    assert!(run(psql, "SELECT 6 * 7").await.success().contains("42"));
}
