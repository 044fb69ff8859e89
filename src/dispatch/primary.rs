//! Being a listener's primary: what this member may see of the queue, and tell the journal.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::catalog::{Catalog, ListenerDefinition, Mappings};
use crate::cluster::{Backoff, Cluster};
use crate::error::Code;
use crate::queue::{Acknowledgement, Queue};
use crate::sql::Name;
use crate::state::{Command, DeliveryStep};

/// Each acknowledgement costs the journal a write, which writers would otherwise have had.
const ACKNOWLEDGEMENT_GAP: Duration = Duration::from_millis(10);

/// All that a run depends on. When any of it changes, the run ends and another begins.
#[derive(Clone, PartialEq)]
pub struct Role {
    pub listener: Arc<ListenerDefinition>,
    pub placement_epoch: u64,
    /// The listener's own first.
    pub mappings: Vec<Arc<Mappings>>,
}

impl Role {
    pub fn of(catalog: &Catalog, listener: &Arc<ListenerDefinition>, member: &Name) -> Option<Role> {
        let placement = catalog.placement_on(listener.id, member)?;
        let mappings = catalog.mappings_of(&listener.name);
        Some(Role { listener: listener.clone(), placement_epoch: placement.epoch, mappings })
    }
}

/// The listener was dropped, or has another primary. Its run has been told to stop, or soon will be.
pub struct Deposed;

pub struct Primary {
    pub cluster: Arc<Cluster>,
    pub role: Role,
    pub stop: CancellationToken,
    /// How far delivery has come, which the journal may not know yet.
    pub done: watch::Sender<Acknowledgement>,
}

impl Primary {
    pub fn name(&self) -> &Name {
        &self.role.listener.name
    }

    pub fn has_role_in(&self, catalog: &Catalog) -> bool {
        let listener = catalog.listeners.get(self.name());
        listener.and_then(|listener| Role::of(catalog, listener, self.cluster.name())).as_ref() == Some(&self.role)
    }

    pub fn queue<T>(&self, look: impl FnOnce(&Queue) -> T) -> Result<T, Deposed> {
        self.cluster.state().with_queue(self.role.listener.id, look).ok_or(Deposed)
    }

    /// How many orders users have given so far.
    pub fn orders(&self) -> Result<u64, Deposed> {
        self.queue(|queue| queue.ledger().orders)
    }

    /// Journals a step, however long that takes. Repeating any step is harmless.
    pub async fn journal(&self, step: DeliveryStep) -> Result<(), Deposed> {
        let command = Command::Delivery { listener: self.role.listener.id, epoch: self.role.placement_epoch, step };
        let mut backoff = Backoff::default();
        loop {
            match self.cluster.propose(command.clone()).await {
                Ok(()) => return Ok(()),
                Err(error) if error.code == Code::SERIALIZATION_FAILURE => return Err(Deposed),
                Err(_) => sleep(backoff.next_pause()).await,
            }
        }
    }

    /// Journals what is done, if the journal does not know it yet.
    pub async fn acknowledge(&self) -> Result<(), Deposed> {
        let done = *self.done.borrow();
        if done.through > self.queue(|queue| queue.ledger().acknowledged.through)? {
            self.journal(DeliveryStep::Acknowledge(done)).await?;
        }
        Ok(())
    }

    /// Keeps the journal up with delivery, which never waits for it.
    pub async fn acknowledge_continually(&self) -> Deposed {
        let mut done = self.done.subscribe();
        while done.changed().await.is_ok() && self.acknowledge().await.is_ok() {
            sleep(ACKNOWLEDGEMENT_GAP).await;
        }
        Deposed
    }

    /// Returns when this member's lease is as given.
    pub async fn lease_is(&self, held: bool) {
        while self.cluster.has_lease() != held {
            if !held && self.cluster.state().catalog().members.len() == 1 {
                // A lone server cannot lose it, so there is no need to keep looking.
                let mut catalogs = self.cluster.state().watch_catalog();
                if catalogs.wait_for(|catalog| catalog.members.len() > 1).await.is_err() {
                    pending::<()>().await;
                }
            }
            sleep(Duration::from_millis(if held { 10 } else { 100 })).await;
        }
    }
}
