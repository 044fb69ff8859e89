//! The journal as a Raft group, its members, and the placement of primaries.

mod alarm;
mod supervisor;

use std::sync::Arc;

pub use alarm::{Alarm, Backoff};
pub use supervisor::supervise;
use tokio::sync::oneshot;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::sql::Name;
use crate::state::{Command, State};

pub struct Cluster {
    state: Arc<State>,
    name: Name,
}

/// The outcome of a command. Dropping it does not withdraw the command.
pub struct Proposal(oneshot::Receiver<Result<()>>);

impl Future for Proposal {
    type Output = Result<()>;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<Result<()>> {
        std::pin::Pin::new(&mut self.0).poll(context).map(|outcome| outcome.expect("answered"))
    }
}

impl Cluster {
    pub fn state(&self) -> &Arc<State> {
        &self.state
    }

    /// This member's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Journals a command, from any member. Commands are applied in the order of these calls, though
    /// one may fail where the next succeeds. The proposal resolves once *this* member has applied it.
    /// 57P03 means that it was not journaled, and 40003 that it may have been.
    pub fn propose(&self, _command: Command) -> Proposal {
        todo!()
    }

    /// Edits the latest catalog and journals the difference. `edit` runs again if another came first.
    pub async fn define<T>(&self, mut _edit: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        todo!()
    }

    /// As [`Cluster::define`], for an edit that was checked under the locks of `term`.
    pub async fn define_in_term<T>(&self, _term: u64, mut _edit: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        todo!()
    }

    /// Returns once this member has applied all that was committed before the call.
    pub async fn catch_up(&self) -> Result<()> {
        todo!()
    }

    /// The term, if this member leads and has applied all of earlier terms. Cheap.
    pub fn leading_term(&self) -> Option<u64> {
        todo!()
    }

    /// Whether no other member can have been given this one's roles. Cheap.
    pub fn has_lease(&self) -> bool {
        todo!()
    }
}
