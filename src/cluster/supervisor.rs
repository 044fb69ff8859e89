//! Keeps one task running for each role that the catalog gives this member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Cluster, PATIENCE};
use crate::catalog::{Catalog, Id};

const LOOK_GAP: Duration = Duration::from_millis(50);

/// Waits for another catalog, or for `limit`. Whoever then goes through every listener takes a burst of edits in one look.
pub async fn next_look(catalogs: &mut watch::Receiver<Arc<Catalog>>, limit: Duration) {
    tokio::join!(tokio::time::sleep(LOOK_GAP.min(limit)), tokio::time::timeout(limit, catalogs.changed())).1.ok();
}

/// Lets a role be stopped before it is given away, so that its successor repeats nothing.
#[derive(Default)]
pub struct Roles {
    running: watch::Sender<BTreeSet<Id>>,
    paused: watch::Sender<BTreeSet<Id>>,
}

/// Keeps an id in a set for as long as it lives.
pub struct Listed(watch::Sender<BTreeSet<Id>>, Id);

impl Listed {
    fn new(set: &watch::Sender<BTreeSet<Id>>, id: Id) -> Listed {
        set.send_if_modified(|set| set.insert(id));
        Listed(set.clone(), id)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.send_if_modified(|set| set.remove(&self.1));
    }
}

impl Roles {
    /// Stops a role until the result is dropped. One that is slow to stop is left to its fence.
    pub async fn pause(&self, id: Id) -> Listed {
        let paused = Listed::new(&self.paused, id);
        let mut running = self.running.subscribe();
        tokio::time::timeout(PATIENCE, running.wait_for(|running| !running.contains(&id))).await.ok();
        paused
    }
}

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
    let mut paused = cluster.roles.paused.subscribe();
    let mut tasks: BTreeMap<Id, Task<K>> = BTreeMap::new();
    while !shutdown.is_cancelled() {
        // Read before the catalog, since a pause ends after the edit that takes the role away.
        let withheld = paused.borrow_and_update().clone();
        let catalog = catalogs.borrow_and_update().clone();
        let mut wanted = roles(&catalog);
        wanted.retain(|id, _| !withheld.contains(id));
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
            let running = cluster.roles.running.clone();
            let handle = tokio::spawn(async move {
                if let Some(previous) = previous {
                    previous.await.ok();
                }
                let _running = Listed::new(&running, id);
                work.await;
            });
            tasks.insert(id, Task { role: Some(role), stop, handle });
        }
        tokio::select! {
            () = shutdown.cancelled() => {}
            _ = catalogs.changed() => {}
            _ = paused.changed() => {}
        }
    }
    for task in tasks.into_values() {
        task.handle.await.ok();
    }
}
