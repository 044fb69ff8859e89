//! Finding out what is there: `HELP`, `SHOW TABLES`, `DESCRIBE` and psql's own commands.

use super::AUDITED_TABLE;
use crate::support::{Postgres, Server};

const TABLES: &str = r#"
    CREATE SCHEMA shop;
    CREATE TABLE shop."Order$" (id bigint GENERATED ALWAYS AS IDENTITY, region char(2), at timestamptz,
        total numeric(8,2) NOT NULL DEFAULT 0 CHECK (total >= 0::numeric), PRIMARY KEY (region, id));
    CREATE TABLE notes (body text);
    CREATE TABLE nodes (id int PRIMARY KEY);"#;

#[tokio::test]
async fn help_lists_every_view_and_each_can_be_read() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(AUDITED_TABLE).await;
    let views = client.rows("HELP select from sys").await;
    assert_eq!(views.len(), client.rows("SHOW TABLES IN sys").await.len());
    for line in views {
        client.rows(line.split('|').next().unwrap()).await;
    }
    assert_eq!(client.rows("HELP SYS.BACKFILL").await.len(), 1);
    assert_eq!(client.rows("SHOW TABLES").await, ["public|t|AUDIT"]);
    assert_eq!(client.rows("DESCRIBE t").await, ["id|integer|f|NULL|t", "note|text|t|NULL|f"]);
    assert_eq!(client.sqlstate("DESCRIBE sys.t").await, "42P01");
    assert_eq!(client.rows("SELECT status, servergroups, is_leader FROM sys.members").await, ["RUNNING|DEFAULT|t"]);
    assert_eq!(client.sqlstate("SELECT relname FROM pg_catalog.pg_class").await, "0A000");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn psql_describes_tables_as_it_does_those_of_postgresql() {
    let (server, postgres) = tokio::join!(Server::start(), Postgres::start());
    postgres.client("postgres").await.run("CREATE USER admin SUPERUSER").await;
    let commands = r#"
        \pset tuples_only off
        \dt
        \dt shop.*
        \dt no?es
        \dt *.nod*
        \d
        \d no?es
        \d shop."Order$"
    "#;
    let ours = server.psql(&format!("{TABLES}{commands}")).await.success();
    assert_eq!(ours, postgres.psql("postgres", &format!("SET ROLE admin; {TABLES}{commands}")).await.success());
    assert!(ours.contains("numeric(8,2)"), "{ours}");

    let others = server.psql("\\l\n\\l+\n\\dn\n\\dv sys.q*\n\\d+ sys.queues\n\\d+ nodes\n\\dt+").await.success();
    for expected in
        ["aftercommit|admin|UTF8", "shop|admin", "sys|queues|view", "oldest_ms|bigint", "table|admin|permanent"]
    {
        assert!(others.contains(expected), "{expected} in {others}");
    }
}
