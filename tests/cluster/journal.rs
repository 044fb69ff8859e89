//! The journal of a lone server.

use std::fs;
use std::path::PathBuf;

use super::group::{FLUSH, audited_table};
use crate::support::*;

fn segments(server: &Server) -> Vec<PathBuf> {
    let files = fs::read_dir(server.data_dir().join("journal")).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "journal")).collect();
    files.sort();
    files
}

/// A server that was killed after three commits, and its last segment.
async fn crashed() -> (Server, PathBuf) {
    let mut server = Server::start().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (word text)").await;
    for word in ["first", "second", "third"] {
        client.run(&format!("INSERT INTO t VALUES ('{word}')")).await;
    }
    server.kill();
    let segment = segments(&server).pop().unwrap();
    (server, segment)
}

#[tokio::test]
async fn a_torn_tail_is_trimmed_and_every_commit_is_there() {
    let (mut server, segment) = crashed().await;
    let mut bytes = fs::read(&segment).unwrap();
    bytes.extend(b"half of a record");
    fs::write(&segment, bytes).unwrap();
    server.launch().await;
    server.wait_for_log("trimming").await;
    assert_eq!(server.client().await.value("SELECT count(*) FROM t").await, "3");
}

#[tokio::test]
async fn damage_within_the_journal_stops_the_start_and_names_the_file() {
    let (mut server, segment) = crashed().await;
    let mut bytes = fs::read(&segment).unwrap();
    bytes[40] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let log = server.failed_launch().await;
    assert!(log.contains(&format!("{} is damaged", segment.file_name().unwrap().display())), "{log}");
}

#[tokio::test]
async fn a_data_directory_that_lacks_a_part_does_not_start_as_a_new_one() {
    let (mut server, _) = crashed().await;
    server.launch().await;
    server.stop().await;
    for part in ["member", "journal", "checkpoint"] {
        let (path, aside) = (server.data_dir().join(part), server.path("aside"));
        fs::rename(&path, &aside).unwrap();
        let log = server.failed_launch().await;
        assert!(log.contains("is damaged"), "{part}: {log}");
        fs::rename(&aside, &path).unwrap();
    }
    server.launch().await;
    assert_eq!(server.client().await.value("SELECT count(*) FROM t").await, "3");
}

#[tokio::test]
async fn checkpoints_trim_the_journal() {
    let mut server = Server::start().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, note text)").await;
    let put = client.prepare("PUT INTO t VALUES (1, $1)").await.unwrap();
    for round in 0..90 {
        client.execute(&put, &[&(round.to_string() + &"x".repeat(1 << 20))]).await.unwrap();
    }
    eventually("a short journal", async || segments(&server).len() <= 4).await;
    server.crash_and_restart().await;
    assert!(server.client().await.value("SELECT note FROM t").await.starts_with("89x"));
}

#[tokio::test]
async fn a_failed_write_stops_the_server_and_loses_nothing_that_was_acknowledged() {
    let mut server = Server::stopped();
    let (serve, mut limited) = (server.command(), std::process::Command::new("bash"));
    limited.args(["-c", "trap '' XFSZ; ulimit -f 2048; exec \"$@\"", "bash"]).arg(serve.get_program());
    limited.args(serve.get_args()).current_dir(server.path("")).envs(server.env.clone());
    server.spawn_as(limited);
    server.ready().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (note text); INSERT INTO t VALUES ('small')").await;
    assert!(client.execute("INSERT INTO t VALUES ($1)", &[&"x".repeat(3 << 20)]).await.is_err());
    assert!(!server.exited().await.success());
    assert!(server.wait_for_log("storage failed").await.contains(".journal"));
    server.launch().await;
    assert_eq!(server.client().await.rows("SELECT note FROM t").await, ["small"]);
}

#[tokio::test]
async fn a_failed_sync_stops_the_server_before_the_commit_is_acknowledged() {
    const FAILING_DISK: &str = r#"
        #define _GNU_SOURCE
        #include <errno.h>
        #include <fcntl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
            ssize_t written = syscall(SYS_pwrite64, file, bytes, count, offset);
            int syncs = fcntl(file, F_GETFL) & O_DSYNC;
            return syncs && !access("broken", F_OK) ? (errno = EIO, -1) : written;
        }
    "#;
    let server = Server::stopped();
    let (library, mut compile) = (server.path("disk.so"), std::process::Command::new("cc"));
    compile.args(["-shared", "-fPIC", "-x", "c", "-", "-o"]).arg(&library);
    run(compile, FAILING_DISK).await.success();
    let mut server = server.with_env("LD_PRELOAD", library.to_str().unwrap()).started().await;
    let client = server.client().await;
    client.run("CREATE TABLE t (id int)").await;
    server.write("broken", "");
    assert_eq!(client.sqlstate("INSERT INTO t VALUES (1)").await, "08006");
    assert!(!server.exited().await.success());
    assert!(server.wait_for_log("storage failed").await.contains(".journal: Input/output error"));
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_written_raises_an_alert_and_is_tried_again() {
    let server = Server::start().await;
    let (client, obstacle) = (server.client().await, server.data_dir().join("checkpoint.draft"));
    eventually("the first checkpoint to end", async || fs::create_dir(&obstacle).is_ok()).await;
    client.run(&format!("{}; INSERT INTO t VALUES (1)", audited_table("", "default"))).await;
    server.wait_for_log("no checkpoint can be written").await;
    client.run("INSERT INTO t VALUES (2)").await;

    // What the attempts have written must go once it is delivered: the disk may be full.
    let files = || fs::read_dir(server.data_dir().join("queues")).unwrap().count();
    eventually("a segment", async || files() > 0).await;
    client.run(&format!("CALL SYS.START_ASYNC_EVENT_LISTENER('audit'); {FLUSH}")).await;
    eventually("no segment", async || files() == 0).await;
    fs::remove_dir(&obstacle).unwrap();
    client.wait_for_rows("SELECT count(*) FROM sys.alerts WHERE kind = 'checkpoint'", &["2"]).await;
}
