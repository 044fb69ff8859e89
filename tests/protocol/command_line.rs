//! Starting and stopping: the data directory, the first start, logs and the other commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::raw::{Raw, query};
use crate::support::{Client, Postgres, Server, aftercommit, pg_program, run};

fn without_password() -> Server {
    let mut server = Server::stopped();
    server.env.clear();
    server
}

#[tokio::test]
#[ignore = "needs psql"]
async fn the_ready_line_has_a_psql_command_that_works_as_it_stands() {
    let mut server = without_password().with_args(&["--data-dir", "it's my data"]);
    for _start in 0..2 {
        server.launch().await;
        let line = server.ready().await;
        let mut shell = Command::new("sh");
        shell.args(["-c", line.split_once("ready for clients: ").unwrap().1]);
        shell.env("PATH", format!("{}:/usr/bin:/bin", pg_program("").display()));
        assert!(run(shell, "SELECT 6 * 7").await.success().contains("42"));
        server.stop().await;
    }
}

#[tokio::test]
async fn the_data_directory_and_the_made_up_password_are_private() {
    let server = without_password().started().await;
    let mode = |name| fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("data"), mode("data/pgpass"), mode("data/secret-key")], [0o700, 0o600, 0o600]);
    let pgpass = fs::read_to_string(server.path("data/pgpass")).unwrap();
    let password = pgpass.trim_end().rsplit(':').next().unwrap();
    Client::connect(&server.url_as("admin", password)).await;
    assert!(!server.log().contains(password));
}

#[tokio::test]
async fn the_password_in_the_environment_counts_only_on_the_first_start() {
    let mut server = Server::start().await.with_env("AFTERCOMMIT_PASSWORD", "another");
    server.restart().await;
    server.wait_for_log("AFTERCOMMIT_PASSWORD is not the password of admin").await;
    server.client().await;
}

#[tokio::test]
async fn a_directory_or_port_that_is_in_use_is_refused() {
    let first = Server::start().await;
    let mut second = Server::stopped().with_env("AFTERCOMMIT_DATA_DIR", first.data_dir().to_str().unwrap());
    assert!(second.failed_launch().await.contains("another server is using the data directory"));
    first.client().await.run("CREATE TABLE still_works (id int)").await;

    let mut third = Server::stopped();
    third.port = first.port;
    assert!(third.failed_launch().await.contains(&format!("cannot listen on {}", first.address())));

    let mut fourth = Server::stopped();
    fourth.write("data/thesis.txt", "someone's files");
    assert!(fourth.failed_launch().await.contains("neither empty nor a data directory"));
    assert_eq!(fs::read_dir(fourth.data_dir()).unwrap().count(), 1);
}

#[tokio::test]
async fn init_runs_once_and_from_its_top_after_a_failure() {
    let mut server = Server::stopped().with_args(&["--init", "setup.sql"]);
    let start = "\u{feff}-- Größe\r\nCREATE SCHEMA app;\r\nCREATE TABLE app.t (id int PRIMARY KEY);  \r\n\r\n\
        CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS 'path=out.json' MANUALSTART false);\r\n\
        CREATE USER u PASSWORD 'p';\r\nINSERT INTO app.t VALUES (1);\r\n";
    assert!(server.failed_launch().await.contains("setup.sql"));
    for (end, complaint) in [
        ("\r\nINSERT INTO app.t\r\nVALUES (1);", "setup.sql, line 9: duplicate key"),
        ("SELECT *\r\n  FROM missing;", "setup.sql, line 9: relation \"missing\" does not exist"),
        ("\r\n\r\nCREATE TABEL u (id int);", "setup.sql, line 10: syntax error"),
        ("BEGIN; DELETE FROM app.t;", "ends within a transaction"),
    ] {
        server.write("setup.sql", format!("{start}{end}"));
        let log = server.failed_launch().await;
        assert!(log.contains(complaint) && !log.contains("ready for clients"), "{log}");
    }
    server.write("setup.sql", b"SELECT 1;\r\nSELECT 'caf\xe9';");
    assert!(server.failed_launch().await.contains("setup.sql, line 2: this is not UTF-8"));
    server.write("setup.sql", format!("{start}INSERT INTO app.t VALUES (2)"));
    server.launch().await;
    server.crash_and_restart().await;
    assert_eq!(server.client().await.rows("SELECT id FROM app.t ORDER BY id").await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_init_that_is_cut_short_leaves_no_slot_behind() {
    let postgres = Postgres::start().await;
    let source = postgres.client("postgres").await;
    source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let mut server = Server::stopped().with_args(&["--init", "setup.sql"]).with_env("URL", &postgres.url("postgres"));
    let start = "CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS 'path=out.json');
        CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS 'url=${URL}' INCLUDE 'public.t') ASYNCEVENTLISTENER (l);
        DROP TABLE IF EXISTS halfway;";
    server.write("setup.sql", format!("{start} CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('l', true, 0)"));
    server.spawn();
    server.wait_for_log("halfway").await;
    server.kill();
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE NOT temporary";
    assert_eq!(source.value(slots).await, "1");
    server.write("setup.sql", format!("{start} SELECT 1 / 0"));
    assert!(server.failed_launch().await.contains("division by zero"));
    assert_eq!(source.value(slots).await, "0");
}

#[tokio::test]
async fn sigterm_tells_clients_and_keeps_only_what_was_committed() {
    let mut server = Server::start().await;
    let (mut holder, mut waiter) = (Raw::admin(&server).await, Raw::admin(&server).await);
    holder.exchange(&[query("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")]).await;
    holder.exchange(&[query("BEGIN; INSERT INTO t VALUES (2)")]).await;
    waiter.exchange(&[query("BEGIN"), query("INSERT INTO t VALUES (2)")]).await;
    server.stop().await;
    assert_eq!(holder.replies().await, ["E 57P01", "closed"]);
    // The holder's end may have let the waiter's statement through first.
    assert!([waiter.replies().await, waiter.replies().await].concat().contains(&"E 57P01".into()));
    assert!(!server.log().contains("WARN") && !server.log().contains("ERROR"));
    server.launch().await;
    assert_eq!(server.client().await.rows("SELECT id FROM t").await, ["1"]);
}

#[tokio::test]
async fn logs_are_plain_text_or_json_lines() {
    let mut server = Server::start().await;
    server.stop().await;
    assert!(!server.log().contains('\x1b'));
    server = server.with_env("AFTERCOMMIT_LOG_FORMAT", "json").started().await;
    server.stop().await;
    for line in server.process().log().lines() {
        let entry: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| entry[field].is_string()), "{line}");
    }
}

#[tokio::test]
async fn an_encrypted_password_reaches_a_listener_in_clear_and_only_for_its_user() {
    let server = Server::start().await;
    let mut command = aftercommit();
    command.current_dir(server.path("")).args(["encrypt-password", "--user", "app"]);
    let secret = run(command, "hunter 2\r\n").await.success();
    let program = "#!/bin/sh\nhead -n 1 > \"$0.seen\"; echo '{\"id\":0,\"status\":\"ok\"}'; exec cat > /dev/null\n";
    server.install_program("spy", program);
    let client = server.client().await;
    let create = |user| {
        let parameters = format!("user={user},secret={}", secret.trim_end());
        format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'spy' INITPARAMS '{parameters}' MANUALSTART false)")
    };
    assert!(client.error(&create("other")).await.message.contains("not encrypted by this cluster for this user"));
    client.run(&create("app")).await;
    assert!(fs::read_to_string(server.path("listeners/spy.seen")).unwrap().contains("\"hunter 2\""));
}

#[tokio::test]
async fn every_flag_has_its_variable_and_its_line_in_the_manual_and_the_completions() {
    let output = async |args: &[&str]| {
        let mut command = aftercommit();
        command.args(args);
        run(command, "").await.success()
    };
    let (help, completions) = (output(&["serve", "--help"]).await, output(&["completions", "bash"]).await);
    assert!(help.contains("Examples:") && output(&["--help"]).await.contains("Examples:"));
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next()).collect();
    assert!(flags.len() >= 13, "{help}");
    for flag in flags {
        assert!(help.contains(&format!("AFTERCOMMIT_{}=", flag.to_uppercase().replace('-', "_"))), "{flag}");
        assert!(completions.contains(&format!("--{flag}")), "{flag}");
        assert!(include_str!("../../docs/command-line.md").contains(&format!("`--{flag}")), "{flag}");
    }
}
