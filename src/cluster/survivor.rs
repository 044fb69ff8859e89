//! Lets one of two members go on when the other is gone for good.
//!
//! Raft cannot remove a member without a quorum, so the loss of one disk would strand the other.
//! But a quorum of two is both: the survivor has every commit, and the other can commit nothing
//! without it. Neither holds for a minority of three or more, which is therefore never offered this.

use std::collections::BTreeMap;

use openraft::raft::AppendEntriesRequest;
use openraft::storage::RaftLogStorage;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{EntryPayload, LogIdOptionExt};

use super::raft::{Entry, LogId, Membership, Vote};
use super::{Cluster, no_quorum};
use crate::error::Result;
use crate::sql::Name;

impl Cluster {
    /// Removes `name` if it is this member's only partner and stays away. Returns whether it did.
    pub(super) async fn outlive(&self, name: &Name) -> Result<bool> {
        if !self.is_only_partner(name) || self.leader().await.is_ok() {
            return Ok(false);
        }
        // The change comes as from a leader of a term that no election has reached.
        let term = self.metrics(|metrics| metrics.current_term) + 2;
        let vote = Vote::new_committed(term, rand::random());
        let append = async |prev_log_id, entries| {
            let request = AppendEntriesRequest { vote, prev_log_id, entries, leader_commit: None };
            self.raft.append_entries(request).await.ok().and_then(|answer| answer.ok()).ok_or_else(no_quorum)
        };
        // This shuts out any real leader, so that the journal stands still.
        append(None, Vec::new()).await?;
        let last = self.journal.clone().get_log_state().await?.last_log_id;
        let alone = BTreeMap::from([(self.node, self.description.clone())]);
        let log_id = LogId::new(CommittedLeaderId::new(term), last.next_index());
        append(last, vec![Entry { log_id, payload: EntryPayload::Membership(alone.into()) }]).await?;
        tracing::warn!("member {name} is removed without its consent, and this one goes on alone");
        self.leader().await.map(|_| true)
    }

    fn is_only_partner(&self, name: &Name) -> bool {
        let is_pair = |members: &Membership| {
            members.voter_ids().any(|voter| voter == self.node)
                && members.nodes().all(|(id, node)| *id == self.node || node.name == *name)
        };
        self.metrics(|metrics| {
            let (latest, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
            latest.nodes().count() == 2 && is_pair(latest) && is_pair(committed)
        })
    }
}
