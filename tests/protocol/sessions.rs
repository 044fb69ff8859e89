//! Where sessions differ from PostgreSQL's: DDL in transactions, and settings that are refused.

use crate::support::{Client, Server};

#[tokio::test]
async fn ddl_and_calls_are_refused_once_a_block_has_written() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run("BEGIN; CREATE TABLE t (id int); ROLLBACK").await;
    for statement in ["CREATE TABLE u (id int)", "CREATE USER u PASSWORD 'p'"] {
        assert_eq!(client.sqlstate(&format!("BEGIN; INSERT INTO t VALUES (1); {statement}")).await, "25001");
        client.run("COMMIT").await;
    }
    assert_eq!(client.value("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_query_that_fails_after_its_ddl_says_what_was_committed() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (id int)").await;
    client.error("INSERT INTO t VALUES (1); CREATE TABLE u (id int); INSERT INTO t VALUES (2); SELECT 1 / 0").await;
    assert!(client.take_notices()[0].message.contains("were committed"));
    assert_eq!(client.rows("SELECT id FROM t").await, ["1"]);
}

#[tokio::test]
async fn settings_that_would_change_results_are_refused() {
    let server = Server::start().await;
    let client = server.client().await;
    for statement in [
        "SET DateStyle = 'German'",
        "SET DateStyle = ISO, DMY",
        "SET NAMES 'LATIN1'",
        "SET bytea_output = escape",
        "SET extra_float_digits = -3",
        "SET standard_conforming_strings = off",
        "SET lock_timeout = '1s'",
        "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
    ] {
        let failure = client.error(statement).await;
        assert!(failure.code == "0A000" && !failure.hint.is_empty(), "{statement}: {failure:?}");
    }
    // The statements of a script that ignores the refusal must not commit one by one.
    assert_eq!(client.sqlstate("SELECT 1").await, "25P02");

    let with_options = async |options| Client::try_connect(&format!("{}?options={options}", server.url())).await;
    assert_eq!(with_options("-c%20DateStyle%3DSQL").await.err().unwrap().code, "0A000");
    let client = with_options("-c%20TimeZone%3D-8%20--my.name%3Da%5C%20b").await.unwrap();
    let shown = client.rows("RESET ALL; SHOW my.name; SELECT '2027-01-02 10:00+00'::timestamptz").await;
    assert_eq!(shown, ["a b", "2027-01-02 02:00:00-08"]);
}

#[tokio::test]
async fn set_schema_chooses_where_tables_are_made_and_found() {
    let server = Server::start().await;
    let client = server.client().await;
    assert_eq!(client.sqlstate("SET SCHEMA app").await, "3F000");
    client.run("CREATE SCHEMA app; SET CURRENT SCHEMA = APP; CREATE TABLE t (id int); INSERT INTO t VALUES (7)").await;
    assert_eq!(client.rows("SELECT current_schema(); SET SCHEMA 'public'; SELECT id FROM app.t").await, ["app", "7"]);
    assert_eq!(client.sqlstate("SELECT id FROM t").await, "42P01");
}

#[tokio::test]
async fn an_error_points_into_the_whole_query() {
    let server = Server::start().await;
    let client = server.client().await;
    assert_eq!(client.error("SELECT 'é'; SELECT * FROM missing").await.position, Some(27));
    assert_eq!(client.error("SELECT 'é'; BEGIN ISOLATION LEVEL high").await.position, Some(35));
}

#[tokio::test]
async fn client_min_messages_silences_notices() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run("DROP TABLE IF EXISTS t").await;
    assert_eq!(client.take_notices().len(), 1);
    client.run("SET client_min_messages = warning; DROP TABLE IF EXISTS t; COMMIT").await;
    assert_eq!(Vec::from_iter(client.take_notices().into_iter().map(|notice| notice.code)), ["25P01"]);
}
