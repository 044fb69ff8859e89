//! Decides which copies to make: listeners that want the same tables share one read of them.
//!
//! A copy that fails is tried again without holding up the stream, or another listener's copy.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::copy::{Job, WINDOW_BYTES};
use super::tracker::Tracker;
use crate::catalog::Id;
use crate::cluster::Backoff;
use crate::connect::postgres::Endpoint;
use crate::error::Result;
use crate::event::TableName;
use crate::source::Run;
use crate::state::Health;

const LOOKING_PERIOD: Duration = Duration::from_millis(50);
/// Each holds a WAL sender of the source.
const MAX_JOBS: usize = 3;

pub async fn keep_copying(run: &Run, endpoint: &Endpoint, tracker: &Tracker<'_>) -> Result<Infallible> {
    let mut jobs = FuturesUnordered::new();
    let mut busy: HashSet<Id> = HashSet::new();
    let mut failed: HashMap<Id, (Backoff, Instant)> = HashMap::new();
    let mut applied = run.cluster.state().watch_applied();
    loop {
        let is_free = |id: &Id| !busy.contains(id) && failed.get(id).is_none_or(|(_, retry)| *retry <= Instant::now());
        let due = due(run, is_free)?;
        for (tables, listeners) in due.into_iter().take(MAX_JOBS - jobs.len()) {
            busy.extend(&listeners);
            let job = Job { run, endpoint, tracker, tables, listeners: listeners.clone() };
            jobs.push(async move { (listeners, job.run().await) });
        }
        let is_idle = failed.is_empty();
        let news = async {
            tokio::time::sleep(LOOKING_PERIOD).await;
            if is_idle {
                applied.changed().await.ok();
            }
        };
        let had_failures = !is_idle;
        tokio::select! {
            () = news => {}
            Some((listeners, outcome)) = jobs.next() => {
                for id in listeners {
                    busy.remove(&id);
                    if let (Err(_), (mut backoff, _)) = (&outcome, failed.remove(&id).unwrap_or((Backoff::default(), Instant::now()))) {
                        let retry = Instant::now() + backoff.next_pause();
                        failed.insert(id, (backoff, retry));
                    }
                }
                outcome.unwrap_or_else(|error| run.troubled(error));
            }
        }
        if !failed.is_empty() {
            let wanted = run.cluster.state().wanted_copies(run.id);
            failed.retain(|id, _| wanted.iter().any(|copy| copy.listener == *id));
        }
        if had_failures && failed.is_empty() {
            run.working();
        }
    }
}

/// The listeners that can take rows now, by the tables that they want.
fn due(run: &Run, is_free: impl Fn(&Id) -> bool) -> Result<BTreeMap<BTreeSet<TableName>, Vec<Id>>> {
    let (state, source) = (run.cluster.state(), run.definition()?);
    let mut wants: HashMap<Id, BTreeSet<TableName>> = HashMap::new();
    for copy in state.wanted_copies(run.id) {
        if source.tables.get(&copy.table).is_some_and(|table| !table.relation.leaving) {
            wants.entry(copy.listener).or_default().insert(copy.table);
        }
    }
    let mut due: BTreeMap<_, Vec<Id>> = BTreeMap::new();
    for listener in state.catalog().listeners.values().filter(|listener| listener.started && is_free(&listener.id)) {
        let Some(tables) = wants.remove(&listener.id) else { continue };
        let queue = state.queue_summary(listener.id).unwrap_or_default();
        if queue.deliverable_bytes < WINDOW_BYTES || queue.status.health == Health::Working {
            due.entry(tables).or_default().push(listener.id);
        }
    }
    Ok(due)
}
