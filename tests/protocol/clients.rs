//! The real drivers and tools.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Command;
use std::time::{Duration, SystemTime};

use futures::{SinkExt, TryStreamExt};

use crate::support::{PASSWORD, Process, Server, Signal, psql, run, tools};

const LISTENER: &str = "CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.json')";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/protocol").join(name)
}

#[tokio::test]
#[ignore = "needs psql"]
async fn psql_runs_files_copies_and_describes() {
    let server = Server::start().await;
    server.write("in.csv", "id,name\r\n1,\"Zoë, \"\"Z\"\"\"\r\n2,\r\n");
    server.write(
        "script.sql",
        "CREATE TABLE people (id int PRIMARY KEY, name varchar(20));\r\n\
         \\copy people from 'in.csv' csv header\r\n\
         COPY people FROM stdin;\n3\tinline\n\\.\n\
         \\copy (SELECT name, id FROM people WHERE id <> 2 ORDER BY id) to 'out.csv' csv header\n",
    );
    let mut command = psql(&server.url());
    command.current_dir(server.path("")).args(["-f", "script.sql"]);
    run(command, "").await.success();
    let exported = std::fs::read_to_string(server.path("out.csv")).unwrap();
    assert_eq!(exported, "name,id\n\"Zoë, \"\"Z\"\"\",1\ninline,3\n");
    assert!(server.psql("\\dt").await.success().contains("public|people|table|"));
    assert!(server.psql("\\d people").await.success().contains("name|character varying(20)|"));
    assert!(server.psql("\\l").await.success().contains("aftercommit|"));
}

#[tokio::test]
#[ignore = "needs psql"]
async fn ctrl_c_in_psql_cancels_the_statement() {
    let server = Server::start().await;
    let holder = server.client().await;
    holder.run("CREATE TABLE t (id int PRIMARY KEY); BEGIN; INSERT INTO t VALUES (1)").await;
    let mut command = psql(&server.url());
    command.args(["-c", "DROP TABLE IF EXISTS under_way; INSERT INTO t VALUES (1)"]);
    let mut psql = Process::spawn(&mut command, &server.path("psql.log"));
    psql.wait_for_log("under_way").await;
    psql.signal(Signal::INT);
    // psql waits for the statement to end, and the lock is still held.
    assert!(!psql.exited().await.success());
    assert!(psql.log().contains("Cancel request sent"), "{}", psql.log());
}

#[tokio::test]
#[ignore = "needs pgbench"]
async fn pgbench_keeps_its_balances_in_every_mode_and_in_pipelines() {
    let server = Server::start().await;
    server.pgbench(&["-i", "-q"]).await.success();
    for mode in ["simple", "extended", "prepared"] {
        server.pgbench(&["-M", mode, "-c", "4", "-t", "25", "--no-vacuum"]).await.success();
    }
    let client = server.client().await;
    assert_eq!(client.value("SELECT count(*) FROM pgbench_history").await, "300");
    let total = client.value("SELECT sum(delta) FROM pgbench_history").await;
    for (balance, table) in [("abalance", "accounts"), ("tbalance", "tellers"), ("bbalance", "branches")] {
        assert_eq!(client.value(&format!("SELECT sum({balance}) FROM pgbench_{table}")).await, total);
    }

    client.run("CREATE TABLE hits (id int PRIMARY KEY, n int)").await;
    let upsert = "INSERT INTO hits VALUES (:client_id, 1) ON CONFLICT (id) DO UPDATE SET n = hits.n + 1;\n";
    let script = server.write("pipeline.sql", format!("\\startpipeline\n{}\\endpipeline\n", upsert.repeat(20)));
    for mode in ["extended", "prepared"] {
        server.pgbench(&["-M", mode, "-c", "3", "-t", "5", "-f", script.to_str().unwrap()]).await.success();
    }
    assert_eq!(client.rows("SELECT n FROM hits").await, ["200"; 3]);
}

#[tokio::test]
#[ignore = "needs Java and pgjdbc"]
async fn pgjdbc_works_in_a_time_zone_of_its_own() {
    let server = Server::start().await;
    server.client().await.run(LISTENER).await;
    let mut java = Command::new("java");
    java.args(["-Duser.timezone=America/New_York", "-XX:TieredStopAtLevel=1", "-cp"])
        .arg(tools().join("pgjdbc/postgresql.jar"));
    java.arg(fixture("Jdbc.java"))
        .arg(format!("jdbc:postgresql://{}/any?user=admin&password={PASSWORD}", server.address()));
    assert_eq!(run(java, "").await.success(), "done\n");
}

#[tokio::test]
#[ignore = "needs psycopg"]
async fn psycopg_works_with_text_and_binary_values() {
    let server = Server::start().await;
    server.client().await.run(LISTENER).await;
    let mut python = Command::new(tools().join("psycopg/bin/python"));
    python.arg(fixture("use_psycopg.py")).arg(server.url());
    assert_eq!(run(python, "").await.success(), "done\n");
}

#[tokio::test]
async fn tokio_postgres_works_with_inferred_types_portals_and_copy() {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.run("CREATE TABLE t (id bigint PRIMARY KEY, name text, score float8, photo bytea, seen timestamptz)").await;
    let seen = SystemTime::UNIX_EPOCH + Duration::from_micros(1_798_884_000_000_001);
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5)").await.unwrap();
    let add =
        async |id: i64| client.execute(&insert, &[&id, &"Zoë", &None::<f64>, &&b"\0\xff"[..], &seen]).await.unwrap();
    assert_eq!(futures::future::join_all((1..=5).map(add)).await, [1; 5]);
    let rows = client.query("SELECT * FROM t WHERE id = ANY($1) ORDER BY id", &[&vec![4i64, 2, 9]]).await.unwrap();
    let read = |row: &tokio_postgres::Row| (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4));
    let expected = |id: i64| (id, "Zoë".to_owned(), None::<f64>, vec![0u8, 255], seen);
    assert_eq!(Vec::from_iter(rows.iter().map(read)), [expected(2), expected(4)]);

    let mut transaction = client.transaction().await.unwrap();
    let undone = transaction.savepoint("attempt").await.unwrap();
    undone.execute("DELETE FROM t", &[]).await.unwrap();
    undone.rollback().await.unwrap();
    let portal = transaction.bind("SELECT id FROM t ORDER BY id", &[]).await.unwrap();
    for expected in [3, 2, 0] {
        assert_eq!(transaction.query_portal(&portal, 3).await.unwrap().len(), expected);
    }
    transaction.commit().await.unwrap();

    let mut sink = pin!(client.copy_in("COPY t (id, name) FROM STDIN").await.unwrap());
    sink.send(&b"6\tsix\n"[..]).await.unwrap();
    assert_eq!(sink.finish().await.unwrap(), 1);
    let lines = client.copy_out("COPY (SELECT id, name FROM t WHERE id = 6) TO STDOUT").await.unwrap();
    assert_eq!(lines.try_collect::<Vec<_>>().await.unwrap().concat(), b"6\tsix\n");
}
