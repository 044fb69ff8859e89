//! The journal as a Raft group, its members, and the placement of primaries.

mod alarm;
mod config;
mod supervisor;

use std::marker::PhantomData;
use std::sync::Arc;

pub use alarm::{Alarm, Backoff};
pub use config::{Config, SECRET_VARIABLE};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use supervisor::supervise;
use tokio::sync::{oneshot, watch};

use crate::catalog::{Catalog, Id};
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

/// Who orders the journal now.
#[derive(Clone, Debug, PartialEq)]
pub struct Leader {
    pub name: Name,
    pub term: u64,
    /// It is this member, which has applied all of earlier terms.
    pub is_local: bool,
}

/// A row of `SYS.MEMBERS`.
#[derive(Clone, Debug)]
pub struct MemberView {
    pub name: Name,
    /// `RUNNING`, `JOINING` or `UNREACHABLE`.
    pub status: &'static str,
    pub groups: Vec<Name>,
    pub is_leader: bool,
    pub peer_address: Option<String>,
    pub client_address: String,
    pub host: String,
    pub pid: u32,
}

/// The sending half of a stream between two members. Dropping it ends the stream.
pub struct Sender<T>(PhantomData<fn(T)>);

impl<T: Serialize> Sender<T> {
    /// Fails with 08006 if the stream is broken, and with 54000 if the message is too large.
    pub async fn send(&mut self, _message: &T) -> Result<()> {
        todo!()
    }
}

/// The receiving half of a stream between two members.
pub struct Receiver<T>(PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Receiver<T> {
    /// Fails with 08006 once the stream has ended or the other member is lost. Safe to cancel.
    pub async fn receive(&mut self) -> Result<T> {
        todo!()
    }
}

impl Cluster {
    /// Opens the journal, and founds or joins a cluster if the data directory is new. A lone server
    /// has replayed its journal on return, and a member that joins has caught up.
    pub async fn start(_config: Config, _state: Arc<State>) -> Result<Arc<Cluster>> {
        todo!()
    }

    /// Gives this member's roles and its leadership to others. Stop listeners and sources first.
    pub async fn hand_over(&self) {
        todo!()
    }

    /// Writes a checkpoint and closes the journal.
    pub async fn shutdown(&self) -> Result<()> {
        todo!()
    }

    /// Resolves when this member cannot go on, as after `REMOVE_MEMBER`. The server should then stop.
    pub async fn failure(&self) -> crate::error::Error {
        todo!()
    }

    /// Whether this member is in touch with a quorum and has caught up with it. Cheap.
    pub fn is_ready(&self) -> bool {
        todo!()
    }

    /// `None` while there is no leader.
    pub fn watch_leader(&self) -> watch::Receiver<Option<Leader>> {
        todo!()
    }

    /// Waits a few seconds for a leader, and then fails with 57P03.
    pub async fn leader(&self) -> Result<Leader> {
        todo!()
    }

    /// Opens a stream to the handler that `leader` was given with [`Cluster::accept_streams`]. Each
    /// is a connection of its own, and breaks when this member sees the term end.
    pub async fn open_stream<Out, In>(&self, _leader: &Leader) -> Result<(Sender<Out>, Receiver<In>)> {
        todo!()
    }

    /// Has `handler` serve each stream that another member opens, in a task of its own.
    pub fn accept_streams<Out, In, F>(&self, _handler: impl Fn(Sender<Out>, Receiver<In>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        todo!()
    }

    pub fn members(&self) -> Vec<MemberView> {
        todo!()
    }

    /// The live members that could take over a listener or source.
    pub fn secondaries(&self, _id: Id) -> Vec<Name> {
        todo!()
    }

    /// Returns false if the member was the listener's primary already.
    pub async fn move_primary(&self, _listener: &Name, _member: &Name) -> Result<bool> {
        todo!()
    }

    pub async fn remove_member(&self, _member: &Name) -> Result<()> {
        todo!()
    }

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
