//! The state that the journal builds, the same on every member.

mod command;
mod status;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
pub use command::*;
use parking_lot::RwLockReadGuard;
pub use status::*;
use tokio::sync::watch;

use crate::catalog::{Catalog, Id};
use crate::error::Result;
use crate::event::{Micros, TableName};
use crate::queue::Parked;
use crate::sql::Name;
use crate::table::Tables;

pub struct State {}

/// Where a command stands in the journal.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub term: u64,
    pub index: u64,
}

/// Holds the state still while journal entries are applied. Readers are told when it is dropped.
pub struct Applier<'a>(&'a State);

impl Applier<'_> {
    /// Call before each entry's commands, also for an entry that has none.
    pub fn begin_entry(&mut self, _stamp: Stamp) {}
    /// An error is a refusal, the same on every member, and nothing has changed.
    pub fn apply(&mut self, _command: &Command) -> Result<()> {
        todo!()
    }
    /// Keeps the journal's own note of what is applied (last log id, membership) for checkpoints.
    pub fn mark(&mut self, _mark: Bytes) {
        let _ = self.0;
    }
}

/// A durable image of the state. Its files last as long as this handle.
pub struct Checkpoint {
    pub mark: Bytes,
}

impl Checkpoint {
    /// All that another member needs, as chunks of about a megabyte. Blocks on the disk.
    pub fn export(self: Arc<Self>) -> Box<dyn Iterator<Item = Result<Bytes>> + Send> {
        todo!()
    }
}

/// Another member's checkpoint, arriving. Dropping it removes its files.
pub struct Import {}

impl Import {
    /// Takes the chunks of [`Checkpoint::export`] in order. Blocks on the disk.
    pub fn write(&mut self, _chunk: &[u8]) -> Result<()> {
        todo!()
    }
}

#[derive(Clone, Debug, Default)]
pub struct SourceProgress {
    pub position: u64,
    pub note: Bytes,
    pub status: SourceStatus,
}

#[derive(Clone, Debug, Default)]
pub struct QueueSummary {
    pub queued: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// What the target can take now, without what is held back or unfinished. Paces copies.
    pub deliverable_bytes: u64,
    /// When the oldest waiting event was committed.
    pub oldest: Option<Micros>,
    pub delivered: u64,
    pub conflated: u64,
    pub parked: u64,
    pub lost: u64,
    pub status: ListenerStatus,
}

/// A copy of a source's table that a listener is owed.
#[derive(Clone, Debug, PartialEq)]
pub struct WantedCopy {
    pub listener: Id,
    pub table: TableName,
    pub replace: bool,
    /// Between `BeginCopy` and `EndTable`. Asking for the copy anew clears it.
    pub begun: bool,
}

impl State {
    /// Loads the last checkpoint, if there is one. Blocks on the disk.
    pub fn open(_data_dir: &Path) -> Result<Arc<State>> {
        todo!()
    }
    pub fn data_dir(&self) -> &PathBuf {
        todo!()
    }
    pub fn applier(&self) -> Applier<'_> {
        Applier(self)
    }
    /// Writes a checkpoint of the state as it is at some moment during the call. Blocks on the disk.
    pub fn checkpoint(&self) -> Result<Arc<Checkpoint>> {
        todo!()
    }
    pub fn last_checkpoint(&self) -> Option<Arc<Checkpoint>> {
        todo!()
    }
    /// Whether enough was applied, or enough disk would be freed, to be worth a checkpoint. Cheap.
    pub fn wants_checkpoint(&self) -> bool {
        todo!()
    }
    pub fn import(&self) -> Result<Import> {
        todo!()
    }
    /// Durably replaces the whole state. Blocks on the disk.
    pub fn install(&self, _import: Import) -> Result<Arc<Checkpoint>> {
        todo!()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        todo!()
    }
    pub fn watch_catalog(&self) -> watch::Receiver<Arc<Catalog>> {
        todo!()
    }
    /// Changes whenever something was applied.
    pub fn watch_applied(&self) -> watch::Receiver<()> {
        todo!()
    }
    /// Waits until `check` finds what it looks for. It is asked again whenever something was applied.
    pub async fn wait_for<T>(&self, mut _check: impl FnMut(&State) -> Option<T>) -> T {
        todo!()
    }
    /// The committed rows. Applying waits for the guard: clone them for a long read.
    pub fn tables(&self) -> RwLockReadGuard<'_, Tables> {
        todo!()
    }
    /// Refuses with 53100 if the journal's disk, or the store of one of these listeners, has no room
    /// for `bytes` more on some member. Ask before proposing data. Cheap.
    pub fn admit<'a>(&self, _listeners: impl IntoIterator<Item = &'a Name>, _bytes: u64) -> Result<()> {
        todo!()
    }
    /// The disk stores that have no room on this member.
    pub fn full_stores(&self) -> BTreeSet<Name> {
        todo!()
    }
    pub fn queue_summary(&self, _listener: Id) -> Option<QueueSummary> {
        todo!()
    }
    pub fn parked(&self, _listener: Id) -> Vec<Parked> {
        todo!()
    }
    pub fn source_progress(&self, _source: Id) -> SourceProgress {
        todo!()
    }
    pub fn wanted_copies(&self, _source: Id) -> Vec<WantedCopy> {
        todo!()
    }
    /// The latest, oldest first.
    pub fn alerts(&self) -> Vec<Alert> {
        todo!()
    }
}
