use std::fs;
use std::path::{Path, PathBuf};

use super::{Recording, insert};
use crate::support::eventually;

fn segments(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Queues about 100 KB a round, and returns the number of events.
async fn queue_up(it: &Recording, rounds: std::ops::Range<u64>) -> u64 {
    for round in rounds.clone() {
        it.client.run(&insert(round * 10..round * 10 + 10, &"x".repeat(10_000))).await;
    }
    rounds.end * 10
}

#[tokio::test]
async fn a_backlog_beyond_its_memory_survives_restarts_and_drains_in_order() {
    let mut it = Recording::start("MAXQUEUEMEMORY 1").await;
    queue_up(&it, 0..30).await;
    assert_eq!(it.queue("memory_bytes <= 1048576, disk_bytes > 1900000").await, "t|t");
    it.server.restart().await;
    it.client = it.server.client().await;
    let count = queue_up(&it, 30..60).await;
    it.crash_and_restart().await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    let ids: Vec<u64> = it.events().iter().map(|event| event["key"]["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(0..count));
    assert_eq!(it.sequences(), Vec::from_iter(1..=count));
    assert_eq!(it.queue("memory_bytes, disk_bytes").await, "0|0");
}

#[tokio::test]
async fn a_transaction_larger_than_the_queue_s_memory_arrives_whole() {
    let it = Recording::start("MANUALSTART FALSE MAXQUEUEMEMORY 1").await;
    it.client.run("BEGIN").await;
    let count = queue_up(&it, 0..40).await;
    assert_eq!(it.queue("queued, delivered").await, "0|0");
    it.client.run("COMMIT").await;
    it.flush().await;
    assert_eq!(it.sequences(), Vec::from_iter(1..=count));
}

#[tokio::test]
async fn a_full_store_refuses_only_the_writes_that_feed_it_and_still_drains() {
    let it = Recording::with_setup("CREATE DISKSTORE small 'spill' 2", "DISKSTORENAME small MAXQUEUEMEMORY 1").await;
    let mut accepted = 0;
    let refusal = loop {
        match it.client.try_rows(&insert(accepted..accepted + 10, &"x".repeat(10_000))).await {
            Ok(_) => accepted += 10,
            Err(refusal) => break refusal,
        }
        assert!(accepted < 220, "2 MB cannot hold {accepted} rows of 10 KB");
    };
    assert_eq!((refusal.code.as_str(), accepted > 150), ("53100", true));
    assert_eq!(it.client.value("SELECT count(*) FROM t").await, accepted.to_string());
    it.run(&["CREATE TABLE other (id int)", "INSERT INTO other VALUES (1)"]).await;
    it.server.wait_for_log("alert: disk store SMALL").await;

    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.sequences(), Vec::from_iter(1..=accepted));
    eventually("its files to go", async || segments(&it.server.data_dir().join("spill")).is_empty()).await;
    it.run(&["INSERT INTO t VALUES (-1, 'fits')"]).await;
}

#[tokio::test]
async fn a_backlog_without_persistence_is_lost_in_a_restart_and_counted() {
    let mut it = Recording::start("ENABLEPERSISTENCE FALSE").await;
    it.run(&[&insert(1..4, "a")]).await;
    it.crash_and_restart().await;
    assert_eq!(it.queue("queued, lost").await, "0|3");
    it.server.wait_for_log("listener L lost 3 events").await;
    assert_eq!(it.client.value("SELECT count(*) FROM t").await, "3");
}

#[tokio::test]
async fn a_purge_abandons_the_backlog_and_later_events_flow() {
    let it = Recording::start("MANUALSTART FALSE BATCHTIMEINTERVAL 0").await;
    it.server.write("poison", "bad");
    it.run(&["INSERT INTO t VALUES (1, 'bad')", "INSERT INTO t VALUES (2, 'a')"]).await;
    it.wait_for_queue("state", "blocked").await;
    it.call("PURGE_QUEUE").await;
    it.run(&["INSERT INTO t VALUES (3, 'a')"]).await;
    it.wait_for_queue("state, queued, lost", "running|0|2").await;
    assert_eq!(it.story(), "I3=a");
}

#[tokio::test]
async fn damaged_files_are_named_and_nothing_is_skipped() {
    let mut it = Recording::start("").await;
    queue_up(&it, 0..1).await;
    it.server.stop().await;
    let flip = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let checkpoint = it.server.data_dir().join("checkpoint");
    flip(&checkpoint);
    assert!(it.server.failed_launch().await.contains("checkpoint is damaged"));
    flip(&checkpoint);

    let segment = segments(&it.server.data_dir().join("queues")).remove(0);
    let (name, aside) = (segment.file_name().unwrap().to_str().unwrap(), it.server.path("aside"));
    fs::rename(&segment, &aside).unwrap();
    assert!(it.server.failed_launch().await.contains(name));
    fs::rename(&aside, &segment).unwrap();

    // A start does not read the backlog, so damage within it shows when its turn comes.
    flip(&segment);
    it.server.launch().await;
    it.client = it.server.client().await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.wait_for_queue("state, queued", "blocked|10").await;
    assert!(it.queue("last_error").await.contains(name));
}

#[tokio::test]
async fn a_store_spreads_over_its_directories_in_files_within_maxlogsize() {
    let store = "CREATE DISKSTORE s MAXLOGSIZE 1 ('one' 20, 'two' 20)";
    let it = Recording::with_setup(store, "DISKSTORENAME s MAXQUEUEMEMORY 0").await;
    queue_up(&it, 0..30).await;
    for directory in ["one", "two"] {
        let files = segments(&it.server.data_dir().join(directory));
        assert!(!files.is_empty() && files.iter().all(|file| file.metadata().unwrap().len() <= 1 << 20), "{files:?}");
    }
}

#[tokio::test]
async fn a_store_keeps_its_backlog_when_its_directory_is_given_by_another_path() {
    let mut it = Recording::with_setup("CREATE DISKSTORE s 'spill'", "DISKSTORENAME s MAXQUEUEMEMORY 1").await;
    let count = queue_up(&it, 0..12).await;
    it.client.run("ALTER DISKSTORE s ('./spill' 100)").await;
    it.server.restart().await;
    it.client = it.server.client().await;
    it.client.run(&format!("ALTER DISKSTORE s ('{}')", it.server.data_dir().join("spill").display())).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.sequences(), Vec::from_iter(1..=count));
}

#[tokio::test]
async fn a_store_that_could_not_be_written_takes_writes_again_once_it_can() {
    let it = Recording::with_setup("CREATE DISKSTORE s 'spill'", "DISKSTORENAME s MAXQUEUEMEMORY 1").await;
    let directory = it.server.data_dir().join("spill");
    fs::remove_dir(&directory).unwrap();
    fs::write(&directory, "in the way").unwrap();
    it.client.run(&insert(0..120, &"x".repeat(10_000))).await;
    it.server.wait_for_log("alert").await;
    let write = "INSERT INTO t VALUES (-1, 'a') RETURNING id";
    assert_eq!(it.client.sqlstate(write).await, "53100");

    fs::remove_file(&directory).unwrap();
    it.client.wait_for_rows(write, &["-1"]).await;
    it.call("START_ASYNC_EVENT_LISTENER").await;
    it.flush().await;
    assert_eq!(it.sequences(), Vec::from_iter(1..=121));
}
