//! The recipe of the README.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process_group};
use tempfile::TempDir;

use crate::support::*;

/// A shell in a process group of its own, so that its servers end with it.
struct Shell(Child);

impl Drop for Shell {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.0), Signal::KILL).ok();
        self.0.wait().unwrap();
    }
}

/// The shell blocks of the recipe as they are typed, but on ports that are free, with a look at the status page.
fn recipe() -> String {
    let page = "curl -fsS --cacert tls.crt -u admin:change-me https://127.0.0.1:1563/\n".into();
    let mut script =
        [example("cluster-start", &[]), example("cluster-mirror", &[]), page, example("cluster-failover", &[])]
            .concat();
    let ports: BTreeMap<_, _> = [1541, 1542, 1543, 1551, 1552, 1553, 1563].map(|port| (port, free_port())).into();
    for port in ports.keys() {
        script = script.replace(&port.to_string(), &format!("<{port}>"));
    }
    ports.iter().fold(script, |script, (port, free)| script.replace(&format!("<{port}>"), &free.to_string()))
}

#[tokio::test]
#[ignore = "needs PostgreSQL, openssl and curl"]
async fn the_recipe_ends_with_an_equal_target_after_its_primary_is_killed_under_load() {
    let (postgres, directory) = (Postgres::start().await, TempDir::with_prefix("aftercommit-test-").unwrap());
    let target = postgres.create_database("target").await;
    let log = directory.path().join("output");
    let output = File::create(&log).unwrap();
    let mut shell = shell(directory.path(), &recipe());
    shell.env("TARGET", postgres.url("target")).process_group(0);
    let mut shell =
        Shell(shell.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap());

    let status = eventually_some("the end of the recipe", async || shell.0.try_wait().unwrap()).await;
    let text = std::fs::read_to_string(&log).unwrap();
    assert!(status.success() && text.contains("member B takes over listener MIRROR from A"), "{text}");
    assert!(text.contains("public.pgbench_accounts</"), "the status page lacks the tables: {text}");
    assert_eq!(text.replace(' ', "").matches("|0|0|0|").count(), 4, "{text}");
    let balances =
        "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = sum(delta), count(*) > 0 FROM pgbench_history";
    assert_eq!(target.value(balances).await, "t|t");
}
