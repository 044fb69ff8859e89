//! Runs the sources that are placed on this member: retries, alerts and status reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::kind_of;
use crate::catalog::{Catalog, Id, SourceDefinition};
use crate::cluster::{Alarm, Backoff, Cluster, Proposal, supervise};
use crate::error::{Code, Error, Result};
use crate::listener::Classes;
use crate::sql::Name;
use crate::state::{Command, Health, SourceStatus, SourceStep};

const REPORT_PERIOD: Duration = Duration::from_secs(1);
const ADMISSION_PERIOD: Duration = Duration::from_millis(100);
/// An outage is alerted once it has lasted this long. A run that lasts as long ends the outage.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a run is made from: when any of it changes, the run starts again.
#[derive(Clone, PartialEq)]
struct Role {
    epoch: u64,
    settings: SourceDefinition,
}

/// Runs until `shutdown`.
pub async fn run(cluster: Arc<Cluster>, classes: Classes, shutdown: CancellationToken) {
    let role = |catalog: &Catalog, source: &SourceDefinition| {
        let placement = catalog.placement_on(source.id, cluster.name())?;
        Some((source.id, Role { epoch: placement.epoch, settings: source.settings() }))
    };
    let roles = |catalog: &Catalog| catalog.sources.values().filter_map(|source| role(catalog, source)).collect();
    supervise(&cluster, shutdown, roles, |Role { epoch, settings }, stop| {
        let status =
            Mutex::new(SourceStatus { copies: BTreeMap::new(), ..cluster.state().source_progress(settings.id).status });
        let run = Run {
            cluster: cluster.clone(),
            classes: classes.clone(),
            id: settings.id,
            name: settings.name.clone(),
            epoch,
            status,
        };
        async move {
            stop.run_until_cancelled(async { tokio::join!(run.keep_capturing(&settings), run.keep_reporting()) }).await;
        }
    })
    .await;
}

/// One source on the member that runs it. A run ends when the source's parameters, filter or options
/// change, but not its listeners or tables.
pub struct Run {
    pub cluster: Arc<Cluster>,
    pub classes: Classes,
    pub id: Id,
    pub name: Name,
    epoch: u64,
    status: Mutex<SourceStatus>,
}

impl Run {
    /// The source as it is defined now.
    pub fn definition(&self) -> Result<Arc<SourceDefinition>> {
        self.find(&self.cluster.state().catalog())
    }

    fn find(&self, catalog: &Catalog) -> Result<Arc<SourceDefinition>> {
        let placed = catalog.placements.get(&self.id).is_some_and(|placement| placement.epoch == self.epoch);
        let source = catalog.sources.get(&self.name).filter(|source| placed && source.id == self.id);
        source.cloned().ok_or_else(|| Error::new(Code::SERIALIZATION_FAILURE, "the source was dropped or moved"))
    }

    /// Edits the source's definition, and the catalog around it, unless another member has taken over.
    pub async fn define<T>(&self, mut edit: impl FnMut(&mut Catalog, &mut SourceDefinition) -> T) -> Result<T> {
        let edit = |catalog: &mut Catalog| {
            let mut source = self.find(catalog)?;
            let outcome = edit(catalog, Arc::make_mut(&mut source));
            catalog.sources.insert(self.name.clone(), source);
            Ok(outcome)
        };
        self.cluster.define(edit).await
    }

    pub fn propose(&self, step: SourceStep) -> Proposal {
        self.cluster.propose(Command::Source { source: self.id, epoch: self.epoch, step })
    }

    /// Waits until these listeners' stores have room for `bytes`, and shows the wait in the status.
    pub async fn admit(&self, listeners: impl IntoIterator<Item = &Name> + Clone, bytes: usize) {
        let mut waited = false;
        while let Err(full) = self.cluster.state().admit(listeners.clone(), bytes as u64) {
            self.troubled(full);
            waited = true;
            tokio::time::sleep(ADMISSION_PERIOD).await;
        }
        if waited {
            self.working();
        }
    }

    /// Changes the status, which is reported within a second if it differs.
    pub fn update_status(&self, update: impl FnOnce(&mut SourceStatus)) {
        update(&mut self.status.lock());
    }

    /// Puts the status in the journal now, if it differs.
    pub async fn report(&self) -> Result<()> {
        let status = self.status.lock().clone();
        match status == self.cluster.state().source_progress(self.id).status {
            true => Ok(()),
            false => self.propose(SourceStep::Report(status)).await,
        }
    }

    /// Call once the database has answered and capture is under way.
    pub fn working(&self) {
        self.set_health(Health::Working, None);
    }

    /// Shows trouble until the next call of [`Run::working`].
    pub fn troubled(&self, error: Error) {
        if self.status.lock().last_error.as_ref() != Some(&error) {
            tracing::warn!("source {}: {error}", self.name);
        }
        self.set_health(if is_passing(&error) { Health::Retrying } else { Health::Blocked }, Some(error));
    }

    pub fn alarm(&self, kind: &'static str) -> Alarm {
        Alarm::new(&self.cluster, format!("source {}", self.name), kind)
    }

    fn set_health(&self, health: Health, error: Option<Error>) {
        self.update_status(|status| (status.health, status.last_error) = (health, error));
    }

    async fn keep_capturing(&self, settings: &SourceDefinition) {
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let Err(error) = kind_of(settings).capture(self).await;
            if started.elapsed() >= PATIENCE {
                backoff.reset();
            }
            self.troubled(error);
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    async fn keep_reporting(&self) {
        let (mut blocked, mut unavailable) = (self.alarm("blocked"), self.alarm("unavailable"));
        let mut last_worked = Instant::now();
        loop {
            tokio::time::sleep(REPORT_PERIOD).await;
            let status = self.status.lock().clone();
            match (status.health, &status.last_error) {
                (Health::Blocked, Some(error)) => blocked.raise(&self.cluster, error),
                (Health::Retrying, Some(_)) if last_worked.elapsed() < PATIENCE => {}
                (Health::Retrying, Some(error)) => unavailable.raise(&self.cluster, error),
                _ => {
                    last_worked = Instant::now();
                    blocked.clear(&self.cluster);
                    unavailable.clear(&self.cluster);
                }
            }
            // A report that fails still differs from the journal's, and goes again next time.
            self.report().await.ok();
        }
    }
}

/// Lost connections, conflicts, shortages and shutdowns pass by themselves. All else needs somebody.
pub(super) fn is_passing(error: &Error) -> bool {
    ["08", "40", "53", "57", "58030", "55006", "55P03"].iter().any(|class| error.code.as_str().starts_with(class))
}
