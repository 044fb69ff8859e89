//! The journal as a Raft group, its members, and the placement of primaries.
//!
//! A command waits in the `outbox`, the `proposer` takes it to the leader's `journal`,
//! `replication` takes it to the others, and each member's `machine` applies it. A lone server is
//! a group of one, and takes the same path.
//!
//! Beside that path, `membership` says who is in the group, `leader` who leads it, `lease` who is
//! live, and `placement` who runs each listener and source.

mod alarm;
mod backoff;
mod config;
mod journal;
mod leader;
mod lease;
mod lifecycle;
mod machine;
mod membership;
mod outbox;
mod peers;
mod placement;
mod proposer;
mod raft;
mod replication;
mod strand;
mod supervisor;
mod survivor;
#[cfg(test)]
mod tests;
mod threads;
mod transport;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use alarm::Alarm;
pub use backoff::Backoff;
pub use config::{Config, SECRET_VARIABLE};
pub use leader::Leader;
use openraft::RaftMetrics;
use openraft::async_runtime::watch::WatchReceiver;
use openraft::type_config::alias::WatchReceiverOf;
pub use outbox::Proposal;
use raft::{Node, NodeId, Raft, Types};
pub use supervisor::{next_look, supervise};
use threads::blocking;
use tokio::sync::{Mutex, SetOnce, watch};
use tokio_util::sync::CancellationToken;
pub use transport::{Receiver, Sender};

use crate::catalog::{Catalog, Edit, Member};
use crate::error::{Code, Error, Result};
use crate::sql::Name;
use crate::state::{Command, State};

/// How long a statement waits for a quorum: enough for an election that has to be repeated.
const PATIENCE: Duration = Duration::from_secs(3);
/// The pause between looks at something that is rarely waited for.
const POLL: Duration = Duration::from_millis(5);

pub struct Cluster {
    this: Weak<Cluster>,
    state: Arc<State>,
    node: NodeId,
    /// What the Raft group should say of this member.
    description: Node,
    /// What the catalog should say of it, without the parts that change.
    record: Member,

    threads: threads::Threads,
    raft: Raft,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    journal: journal::Journal,
    checkpoints: machine::Checkpoints,
    outbox: Arc<outbox::Outbox>,
    transport: Option<Arc<transport::Transport>>,
    stream_handler: SetOnce<peers::StreamHandler>,

    leader: watch::Sender<Option<Leader>>,
    /// The term of `leader` if that is this member, and otherwise 0. Every statement asks.
    leading_term: AtomicU64,
    leases: parking_lot::Mutex<lease::Leases>,
    roles: supervisor::Roles,
    has_served: AtomicBool,
    is_leaving: AtomicBool,
    /// The last term in which this member gave up leading.
    resigned_term: AtomicU64,
    /// [`Member::start`], once the catalog has it.
    registered: SetOnce<u64>,

    defining: Mutex<()>,
    changing_members: Mutex<()>,
    importing: Mutex<()>,
    failure: SetOnce<Error>,
    stopping: CancellationToken,
}

impl Cluster {
    pub fn state(&self) -> &Arc<State> {
        &self.state
    }

    /// This member's name.
    pub fn name(&self) -> &Name {
        &self.description.name
    }

    /// Journals a command, from any member. Commands are applied in the order of these calls, though
    /// one may fail where the next succeeds. The proposal resolves once *this* member has applied it.
    /// 57P03 means that it was not journaled, and 40003 that it may have been, or may yet be.
    pub fn propose(&self, command: Command) -> Proposal {
        self.outbox.push(command)
    }

    /// Returns once each command that failed with 40003 is applied or never will be.
    pub async fn settled(&self) {
        self.state.wait_for(|_| (!self.outbox.is_in_doubt()).then_some(())).await
    }

    /// Edits the latest catalog and journals the difference. `edit` runs again if another came first.
    pub async fn define<T>(&self, edit: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        self.edit_catalog(None, edit).await
    }

    /// As [`Cluster::define`], for an edit that was checked under the locks of `term`.
    pub async fn define_in_term<T>(&self, term: u64, edit: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        self.edit_catalog(Some(term), edit).await
    }

    async fn edit_catalog<T>(&self, term: Option<u64>, mut edit: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        self.catch_up().await?;
        let _turn = self.defining.lock().await;
        loop {
            let before = self.state.catalog();
            let mut after = Catalog::clone(&before);
            let outcome = edit(&mut after)?;
            // In the same edit, so that a listener is never seen without its primary.
            placement::place_edited(&mut after, &before, &self.live());
            let records = after.records_since(&before);
            if records.is_empty() {
                return Ok(outcome);
            }
            match self.propose(Command::Define(Edit { base: before.edits, term, records })).await {
                Err(error)
                    if error.code == Code::SERIALIZATION_FAILURE && self.state.catalog().edits != before.edits => {}
                applied => return applied.map(|()| outcome),
            }
        }
    }

    fn arc(&self) -> Arc<Cluster> {
        self.this.upgrade().expect("a cluster lives in an Arc")
    }

    /// Raft waits while `look` runs.
    fn metrics<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.metrics.borrow_watched())
    }

    /// Runs a task until it ends or this member shuts down.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.threads.raft.run(self.stopping.clone().run_until_cancelled_owned(task)).detach();
    }
}

fn no_quorum() -> Error {
    Error::new(Code::NO_QUORUM, "this member is not in touch with a quorum of its cluster")
        .with_hint("More than half of the members must be running and reach each other. SYS.MEMBERS lists them.")
}

fn shutting_down() -> Error {
    Error::new(Code::SHUTTING_DOWN, "the server is shutting down")
}
