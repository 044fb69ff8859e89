//! The examples of the README and of `docs/`. Those that need Kafka, Redis or a cluster are with their areas' tests.

mod alone;
mod databases;
mod layers;

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

/// These run the tests themselves, or need a Docker engine.
const NOT_RUN: &[&str] =
    &["run-tests", "run-faults", "run-kafka-tls", "docker-image", "docker-compose", "docker-failover"];

async fn flush(client: &Client, listener: &str) {
    client.run(&format!("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('{listener}', true, 100)")).await;
}

#[tokio::test]
async fn every_block_is_run_by_a_test_or_marked_as_no_example() {
    let mut sources = Command::new("sh");
    sources.current_dir(PROJECT).args(["-c", "cat tests/*/*.rs | tr -d ' \n'"]);
    let (sources, mut names) = (run(sources, "").await.success(), BTreeSet::new());
    for Block { page, language, name, text } in blocks() {
        if matches!(language.as_str(), "syntax" | "text") {
            continue;
        }
        assert!(
            sources.contains(&format!("example(\"{name}\",")) != NOT_RUN.contains(&name.as_str()),
            "No test runs this block of {}. Put a name after its language, and pass that to example() in a test. \
             A summary of syntax has the language `syntax`, and output or a diagram `text`.\n{text}",
            page.display()
        );
        assert!(names.insert(name.clone()), "two examples are named {name}");
    }
    assert!(NOT_RUN.iter().all(|name| names.contains(*name)));
}
