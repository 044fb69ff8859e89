//! Who is live, and for how long a member may act on its roles.
//!
//! The leader's lease is Raft's: a quorum has promised to elect no other for now. Under it, the
//! leader grants the others theirs. A member counts its lease from when it asked and the leader
//! from when it answered, so the member's ends first, and only after that are its roles taken.
//! Leases rest on clocks that run at about the same rate, never on the time of day.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use openraft::{Instant as _, LogIdOptionExt};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::peers::Request;
use super::raft::{HEARTBEAT, LEADER_LEASE, NodeId};
use super::{Cluster, Leader, POLL, no_quorum};
use crate::error::Result;

pub const LEASE: Duration = Duration::from_millis(1200);
/// Allows for clocks that run at different rates.
const MARGIN: Duration = Duration::from_millis(50);
/// Lets a leader that was deposed, but is well, keep its roles.
const PREDECESSOR_GRACE: Duration = Duration::from_millis(200);
/// A member that takes longer than this to apply what the leader has is no use as a primary.
const LAG_LIMIT: Duration = Duration::from_secs(3);

/// What the leader says when it is asked for a lease.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    /// With the member that asked, if it has its lease.
    live: BTreeSet<NodeId>,
    /// The lease holds for a catalog with this many edits, and no older one.
    edits: u64,
    applied: u64,
    /// The first entry that some member still needs.
    needed: u64,
}

#[derive(Default)]
pub struct Leases {
    /// What this member last heard from a leader, and when its own lease ends.
    heard: Grant,
    held_until: Option<Instant>,
    /// A count of entries that a leader had applied, and when.
    goal: Option<(u64, Instant)>,
    /// When this member last applied all that a leader had.
    current_at: Option<Instant>,
    /// As the leader: when each other member's lease has surely ended.
    granted: BTreeMap<NodeId, Instant>,
    /// The same for leases from earlier leaders.
    inherited: BTreeMap<NodeId, Instant>,
    /// Roles are being taken from the members whose leases have ended, so those get no new one.
    is_revoking: bool,
}

impl Leases {
    /// Any member may have a lease from an earlier leader, except that leader itself: its own had
    /// ended before another could be elected.
    pub fn take_office(&mut self, others: impl Iterator<Item = NodeId>, predecessor: Option<NodeId>) {
        let wait = |node| if Some(node) == predecessor { PREDECESSOR_GRACE } else { LEASE + MARGIN };
        let inherited = others.map(|node| (node, Instant::now() + wait(node))).collect();
        *self = Leases { inherited, ..Leases::default() };
    }

    pub fn may_be_held_by(&self, node: NodeId) -> bool {
        let ends = self.granted.get(&node).or(self.inherited.get(&node));
        ends.is_some_and(|ends| Instant::now() < *ends)
    }

    /// Whether some member that may be well has not been heard from in this term.
    pub fn awaits_anyone(&self) -> bool {
        self.inherited.keys().any(|node| !self.granted.contains_key(node) && self.may_be_held_by(*node))
    }

    pub fn set_revoking(&mut self, is_revoking: bool) {
        self.is_revoking = is_revoking;
    }

    fn is_held(&self) -> bool {
        self.held_until.is_some_and(|until| Instant::now() < until)
    }

    fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.granted.keys().copied().filter(|node| self.may_be_held_by(*node))
    }

    /// Whether a member that has applied this many entries keeps up.
    fn is_current(&mut self, applied: u64) -> bool {
        if let Some((_, set_at)) = self.goal.take_if(|(goal, _)| applied >= *goal) {
            self.current_at = Some(set_at);
        }
        self.current_at.is_some_and(|current_at| current_at.elapsed() < LAG_LIMIT)
    }
}

impl Cluster {
    /// Whether no other member can have been given this one's roles. Cheap.
    pub fn has_lease(&self) -> bool {
        match self.leading_term() {
            Some(term) => self.has_quorum(term),
            None => self.leases.lock().is_held(),
        }
    }

    /// Whether this member is in touch with a quorum and has caught up with it. Cheap.
    pub fn is_ready(&self) -> bool {
        self.has_lease()
    }

    fn has_quorum(&self, term: u64) -> bool {
        let has_quorum = self.metrics(|metrics| {
            let voters = metrics.membership_config.get_joint_config();
            let is_sole_voter = voters.iter().all(|voters| voters.len() == 1);
            let is_backed = || metrics.last_quorum_acked.is_some_and(|acked| acked.elapsed() < LEADER_LEASE - MARGIN);
            (metrics.state.is_leader() && metrics.current_term == term)
                && voters.iter().all(|voters| voters.contains(&self.node))
                && (is_sole_voter || is_backed())
        });
        // Voters break their promise for a successor whom the leader has named.
        has_quorum && self.resigned_term.load(Relaxed) != term
    }

    /// This member, and the others that are known to have a lease.
    pub(super) fn live(&self) -> BTreeSet<NodeId> {
        let is_leader = self.leading_term().is_some();
        let leases = self.leases.lock();
        let mut live = match is_leader {
            true => leases.holders().collect(),
            false if leases.is_held() => leases.heard.live.clone(),
            false => BTreeSet::new(),
        };
        live.insert(self.node);
        live
    }

    /// The first entry that some member has not stored, as far as this one knows.
    pub(super) fn first_needed(&self) -> u64 {
        let slowest = self.metrics(|metrics| {
            let others = metrics.replication.as_ref()?.iter().filter(|(node, _)| **node != self.node);
            Some(others.map(|(_, stored)| stored.next_index()).min().unwrap_or(u64::MAX))
        });
        slowest.unwrap_or_else(|| self.leases.lock().heard.needed)
    }

    pub(super) fn grant(&self, node: NodeId, is_current: bool) -> Result<Grant> {
        if self.leading_term().is_none_or(|term| !self.has_quorum(term)) {
            return Err(no_quorum());
        }
        let is_member = self.membership().get_node(&node).is_some();
        let mut leases = self.leases.lock();
        let is_granted = is_current && is_member && (!leases.is_revoking || leases.may_be_held_by(node));
        if is_granted {
            leases.granted.insert(node, Instant::now() + LEASE + MARGIN);
        }
        let live = leases.holders().filter(|holder| is_granted || *holder != node).chain([self.node]).collect();
        drop(leases);
        let (edits, applied, needed) = (self.state.catalog().edits, self.applied_count(), self.first_needed());
        Ok(Grant { live, edits, applied, needed })
    }

    /// Renews this member's lease for as long as it is polled.
    pub(super) async fn keep_lease(&self, leader: &Leader) {
        loop {
            let is_renewed = self.renew(leader).await.unwrap_or(false);
            sleep(if is_renewed { HEARTBEAT } else { 2 * POLL }).await;
        }
    }

    async fn renew(&self, leader: &Leader) -> Result<bool> {
        let (asked, applied) = (Instant::now(), self.applied_count());
        let contact = self.metrics(|metrics| metrics.last_leader_contact);
        let hears_leader = contact.is_some_and(|contact| contact.elapsed() < LEADER_LEASE);
        let is_current = self.leases.lock().is_current(applied) && hears_leader;
        let grant: Grant = self.call(leader.node, Request::Renew { is_current }, LEASE).await?;
        self.leases.lock().goal.get_or_insert((grant.applied, asked));
        let knows_roles = self.state.wait_for(|state| (state.catalog().edits >= grant.edits).then_some(()));
        let is_granted = timeout(LEASE, knows_roles).await.is_ok() && grant.live.contains(&self.node);
        if is_granted {
            self.has_served.store(true, Relaxed);
            let mut leases = self.leases.lock();
            (leases.held_until, leases.heard) = (Some(asked + LEASE), grant);
        }
        Ok(is_granted)
    }
}
