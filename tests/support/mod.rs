//! Real servers for tests, each in its own temporary directory and on free loopback ports.
//!
//! Everything here stops when it is dropped, and a test that fails prints the logs of its servers.
//! Helpers panic rather than return errors. Tests are `#[tokio::test]`s.

mod certificates;
mod client;
mod manual;
mod mariadb;
mod postgres;
mod process;
mod server;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use certificates::Certificates;
pub use client::{Client, Failure};
pub use manual::{Block, PROJECT, blocks, example, shell};
pub use mariadb::MariaDb;
pub use postgres::{Postgres, pg_program, pgbench, psql};
pub use process::{Output, Process, Signal, free_port, run, wait_for_port};
pub use server::{PASSWORD, Server, aftercommit};

/// How long anything may take, on a machine that is busy with other tests.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Asks again until `check` holds.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || check().await.then_some(())).await;
}

/// Asks again until `find` gives something.
pub async fn eventually_some<T>(what: &str, find: impl AsyncFnMut() -> Option<T>) -> T {
    poll(find).await.unwrap_or_else(|| panic!("timed out waiting for: {what}"))
}

/// Asks again until `read` gives `expected`. A failure shows what it gave last.
pub async fn eventually_eq<T: Debug + PartialEq<E>, E: Debug>(mut read: impl AsyncFnMut() -> T, expected: E) {
    let mut last = None;
    let matched = poll(async || (*last.insert(read().await) == expected).then_some(())).await;
    assert!(matched.is_some(), "timed out waiting for {expected:?}; last saw {:?}", last.unwrap());
}

async fn poll<T>(mut find: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < DEADLINE {
        if let Some(found) = find().await {
            return Some(found);
        }
        tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
    None
}

/// Where the scripts in `tests/services` put what they download.
pub fn tools() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/test-tools")
}
