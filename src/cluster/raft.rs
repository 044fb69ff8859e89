//! The types and timing of the Raft group.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use openraft::type_config::alias;
use openraft::{EntryPayload, SnapshotPolicy};
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::sql::Name;
use crate::state::Command;

// Commands are fenced by term, so a term must have one leader at most: openraft's default allows several.
openraft::declare_raft_types!(
    pub Types: D = Batch, R = (), Node = Node, LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>,
    AsyncRuntime = super::strand::Runtime
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = alias::StoredMembershipOf<Types>;

/// Names a data directory. It is random, so a member that rejoins empty is another voter.
pub type NodeId = u64;

pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// How long a voter refuses other candidates after it heard from the leader. It then waits for
/// two thirds of this to as much again before it stands itself.
pub const LEADER_LEASE: Duration = Duration::from_millis(600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    /// Where other members reach it, if it has a peer port.
    pub address: Option<String>,
}

/// The commands of one journal entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// Names the process that proposed it.
    pub origin: u64,
    /// Counts the origin's batches within a term. One that is not the next is passed over, so an
    /// origin that is in doubt can send them all again.
    pub number: u64,
    pub commands: Arc<[Command]>,
    /// It is one small command, and seems to come from the only client, who waits with nothing else to do.
    #[serde(skip)]
    pub is_solitary: bool,
}

impl Batch {
    pub fn weight(&self) -> usize {
        self.commands.iter().map(Command::weight).sum()
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

/// Roughly the memory that an entry takes.
pub fn weight(entry: &Entry) -> usize {
    const BOOKKEEPING: usize = 512;
    match &entry.payload {
        EntryPayload::Normal(batch) => BOOKKEEPING + batch.weight(),
        _ => BOOKKEEPING,
    }
}

pub fn is_solitary(entry: &Entry) -> bool {
    matches!(&entry.payload, EntryPayload::Normal(batch) if batch.is_solitary)
}

pub fn term(id: &LogId) -> u64 {
    id.leader_id.term
}

pub fn settings() -> Arc<openraft::Config> {
    let lease = LEADER_LEASE.as_millis() as u64;
    let settings = openraft::Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: lease * 2 / 3,
        election_timeout_max: lease,
        enable_pre_vote: Some(true),
        // A leader that can send but not hear would otherwise keep the rest from electing another.
        quorum_loss_probe_interval: Some(lease * 2),
        backoff: Some("10ms 20ms ...200ms".into()),
        // A snapshot is as large as the backlog, so each of its chunks has a deadline instead.
        install_snapshot_timeout: Duration::from_hours(7 * 24).as_millis() as u64,
        // Checkpoints and trimming go by bytes, which openraft does not count.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 4096,
        ..Default::default()
    };
    Arc::new(settings.validate().expect("the settings are constants"))
}
