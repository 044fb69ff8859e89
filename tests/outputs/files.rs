use std::fs;
use std::process::Command;

use super::{files, flush, ids, insert, listen, parse_lines, read_lines, serve, trouble};
use crate::support::{Server, eventually, eventually_eq};

#[tokio::test]
async fn a_path_of_dash_is_standard_output() {
    let (server, client) = serve(Server::stopped(), "FileWriter", "path=-", "").await;
    insert(&client, [7]).await;
    assert_eq!(ids(&parse_lines(&(server.wait_for_log("\"change_op\"").await + "\n"))), [7]);
}

#[tokio::test]
async fn crashes_leave_no_torn_line_and_no_repeat() {
    const ROWS: u64 = 40_000;
    let mut server = Server::start().await;
    let mut client = server.client().await;
    for (name, path) in [("plain", "plain/*.jsonl"), ("rotated", "rotated/all.jsonl")] {
        client
            .run(&format!("CREATE ASYNCEVENTLISTENER {name} (LISTENERCLASS 'FileWriter' INITPARAMS 'path={path}')"))
            .await;
    }
    client.run("OPTIONS FOR rotated ROTATE SIZE 64K").await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (plain, rotated)").await;
    for start in (0..ROWS).step_by(2000) {
        insert(&client, start..start + 2000).await;
    }
    client.run("CALL SYS.START_ASYNC_EVENT_LISTENER('plain'); CALL SYS.START_ASYNC_EVENT_LISTENER('rotated')").await;
    let rotated = server.path("rotated");
    for _ in 0..5 {
        let earlier = files(&rotated, "").len();
        let is_writing = || files(&rotated, "").len() > earlier;
        let is_done = async || client.value("SELECT sum(queued) FROM sys.queues").await == "0";
        eventually("another file", async || is_writing() || is_done().await).await;
        server.crash_and_restart().await;
        client = server.client().await;
    }
    flush(&client, "plain").await;
    flush(&client, "rotated").await;
    server.stop().await;

    for directory in [server.path("plain"), rotated.clone()] {
        assert!(ids(&read_lines(&files(&directory, ""))).into_iter().eq(0..ROWS), "{directory:?}");
    }
    assert!(files(&rotated, ".part").is_empty());
    assert!(files(&rotated, "").iter().all(|file| file.metadata().unwrap().len() < 65 << 10));
}

#[tokio::test]
async fn a_file_may_have_had_content_and_may_be_moved_emptied_or_deleted() {
    let server = Server::stopped();
    let path = server.write("out/public.t.jsonl", "{\"key\":{\"id\":100}}");
    let (mut server, _) = serve(server, "FileWriter", "path=out/*.jsonl", "").await;
    let moved = server.path("moved");
    let meddling: [(&dyn Fn(), &[u64]); 5] = [
        (&|| (), &[100, 0]),
        (
            &|| fs::write(&path, fs::read_to_string(&path).unwrap() + "{\"key\":{\"id\":200}}\n").unwrap(),
            &[100, 0, 200, 1],
        ),
        (&|| fs::rename(&path, &moved).unwrap(), &[2]),
        (&|| fs::write(&path, "").unwrap(), &[3]),
        (&|| fs::remove_dir_all(path.parent().unwrap()).unwrap(), &[4]),
    ];
    for (id, (meddle, expected)) in (0..).zip(meddling) {
        meddle();
        if id % 2 == 1 {
            server.crash_and_restart().await;
        }
        let client = server.client().await;
        insert(&client, [id]).await;
        flush(&client, "l").await;
        assert_eq!(ids(&read_lines(std::slice::from_ref(&path))), expected);
    }
    assert_eq!(ids(&read_lines(&[moved])), [100, 0, 200, 1]);
}

#[tokio::test]
async fn a_write_that_fails_half_way_through_a_commit_repeats_nothing() {
    let (server, client) = serve(Server::stopped(), "FileWriter", "path=out/*", "").await;
    std::os::unix::fs::symlink("../missing/u", server.path("out/public.u")).unwrap();
    client.run("CREATE TABLE u (id int PRIMARY KEY) ASYNCEVENTLISTENER (l)").await;
    client.run("INSERT INTO t VALUES (1); INSERT INTO u VALUES (2); INSERT INTO t VALUES (3)").await;
    trouble(&client, "retrying", "public.u").await;
    fs::create_dir(server.path("missing")).unwrap();
    insert(&client, [4]).await;
    flush(&client, "l").await;
    assert_eq!(ids(&read_lines(&files(&server.path("out"), ""))), [1, 3, 4, 2]);
}

#[tokio::test]
async fn there_may_be_more_tables_than_file_descriptors() {
    let mut server = Server::stopped();
    let (serve, mut limited) = (server.command(), Command::new("sh"));
    limited.args(["-c", "ulimit -n 100 && exec \"$@\"", "sh"]).arg(serve.get_program()).args(serve.get_args());
    limited.current_dir(server.path("")).envs(server.env.clone());
    server.spawn_as(limited);
    server.ready().await;
    let client = server.client().await;
    listen(&client, "l", "FileWriter", "path=out/*.jsonl", "").await;
    for table in 0..150 {
        client.run(&format!("CREATE TABLE t{table} (id int PRIMARY KEY) ASYNCEVENTLISTENER (l)")).await;
    }
    client.run(&(0..150).map(|table| format!("INSERT INTO t{table} VALUES (1);")).collect::<String>()).await;
    flush(&client, "l").await;
    assert_eq!(ids(&read_lines(&files(&server.path("out"), ""))), [1; 150]);
}

#[tokio::test]
async fn no_name_leaves_the_directory_or_shares_a_file() {
    let (server, client) = serve(Server::stopped(), "FileWriter", "path=out/deep/*", "").await;
    let slashes = "/".repeat(62);
    let long = [format!("public.\"{slashes}a\""), format!("public.\"{slashes}b\"")];
    let tables =
        [r#""..".".""#, r#""../..".x"#, r#""a.b".c"#, r#"a."b.c""#, r#""a%2Eb".c"#, "a.\"倉\n庫\"", &long[0], &long[1]];
    client
        .run(
            r#"CREATE SCHEMA ".."; CREATE SCHEMA "../.."; CREATE SCHEMA "a.b"; CREATE SCHEMA a; CREATE SCHEMA "a%2Eb""#,
        )
        .await;
    for table in tables {
        client.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY) ASYNCEVENTLISTENER (l)")).await;
        client.run(&format!("INSERT INTO {table} VALUES (1)")).await;
    }
    flush(&client, "l").await;
    assert_eq!(files(&server.path("out"), ""), [server.path("out/deep")]);
    let written = files(&server.path("out/deep"), "");
    assert_eq!((written.len(), read_lines(&written).len()), (tables.len(), tables.len()));
}

#[tokio::test]
async fn a_file_is_finished_once_its_first_record_is_old_enough() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run("OPTIONS ROTATE DELAY 1").await;
    listen(&client, "l", "FileWriter", "path=out/*.jsonl", "").await;
    client.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (l)").await;
    for round in 1..=2 {
        insert(&client, [round]).await;
        let finished =
            || files(&server.path("out"), "").into_iter().filter(|file| file.extension().unwrap() == "jsonl");
        eventually_eq(async || ids(&read_lines(&finished().collect::<Vec<_>>())), Vec::from_iter(1..=round)).await;
    }
    assert_eq!(files(&server.path("out"), "public.t.").len(), 2);
}

#[tokio::test]
async fn a_path_that_cannot_work_is_refused() {
    let server = Server::start().await;
    let client = server.client().await;
    let create =
        |params: &str| format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS '{params}')");
    for params in ["", "path=out/", "path=-,format=avro", "path=x,format=xml", "path=x,schemas=true", "path=hdfs://x/y"]
    {
        assert_eq!(client.sqlstate(&create(params)).await, "22023", "{params}");
    }
    client.run(&create("path=data")).await;
    let error = client.error("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await;
    assert!(error.message.contains("not a regular file"), "{error:?}");
}

#[tokio::test]
async fn a_rotated_file_keeps_its_topic_whole_where_the_path_has_no_extension() {
    let (server, client) = serve(Server::stopped(), "FileWriter", "path=out/pre_*_post", "").await;
    client.run("OPTIONS ROTATE SIZE 1").await;
    insert(&client, [7]).await;
    flush(&client, "l").await;
    let finished = files(&server.path("out"), "pre_public.t_post.");
    assert_eq!(ids(&read_lines(&finished)), [7]);
    assert!(finished[0].to_str().unwrap().ends_with("Z-000000000001"), "{finished:?}");
}
