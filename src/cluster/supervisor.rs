//! Keeps one task running for each role that the catalog gives this member.

use std::collections::BTreeMap;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Cluster;
use crate::catalog::{Catalog, Id};

struct Task<K> {
    /// `None` once it has been told to stop.
    role: Option<K>,
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

/// Runs until `shutdown`, and then waits for the tasks. When the value that `roles` gives for an
/// id changes, its task is told to stop, and the next starts once it has.
pub async fn supervise<K, F>(
    cluster: &Cluster,
    shutdown: CancellationToken,
    roles: impl Fn(&Catalog) -> BTreeMap<Id, K>,
    run: impl Fn(K, CancellationToken) -> F,
) where
    K: Clone + PartialEq,
    F: Future<Output = ()> + Send + 'static,
{
    let mut catalogs = cluster.state().watch_catalog();
    let mut tasks: BTreeMap<Id, Task<K>> = BTreeMap::new();
    while !shutdown.is_cancelled() {
        let catalog = catalogs.borrow_and_update().clone();
        let wanted = roles(&catalog);
        tasks.retain(|id, task| {
            if task.role.as_ref() != wanted.get(id) {
                task.role = None;
                task.stop.cancel();
            }
            task.role.is_some() || !task.handle.is_finished()
        });
        for (id, role) in wanted {
            if tasks.get(&id).is_some_and(|task| task.role.is_some()) {
                continue;
            }
            let previous = tasks.remove(&id).map(|task| task.handle);
            let stop = shutdown.child_token();
            let work = run(role.clone(), stop.clone());
            let handle = tokio::spawn(async move {
                if let Some(previous) = previous {
                    previous.await.ok();
                }
                work.await;
            });
            tasks.insert(id, Task { role: Some(role), stop, handle });
        }
        shutdown.run_until_cancelled(catalogs.changed()).await;
    }
    for task in tasks.into_values() {
        task.handle.await.ok();
    }
}
