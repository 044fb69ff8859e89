//! What has become of a queue's events, and what users have asked of its primary.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::event::{Block, Micros, TableName};
use crate::sql::Name;

/// An event that is set aside, so that the rest can flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub sequence: u64,
    /// The one change, as it was queued.
    pub change: Block,
    pub error: Error,
    pub time: Micros,
}

impl Parked {
    pub fn bytes(&self) -> usize {
        self.change.encoded().len() + self.error.message.len()
    }
}

/// How far delivery has come. The counts are totals, so one that is lost or repeated does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// Every event up to this sequence is delivered, merged, filtered out, parked or purged.
    pub through: u64,
    /// The sequence of the last event that the target has.
    pub stored: u64,
    pub delivered: u64,
    pub conflated: u64,
    /// The timestamp of the next event, if the primary had read it.
    pub next_time: Option<Micros>,
}

/// One stretch of delivery by one member.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// Rises with each run: the epoch by which targets fence.
    pub number: u64,
    pub placement_epoch: u64,
    pub open: bool,
    /// Events may have left of which the journal knows nothing.
    pub is_sending: bool,
}

/// Cheap to clone.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub acknowledged: Acknowledgement,
    pub lost: u64,
    pub run: Run,
    /// The member whose run was the last to begin sending.
    pub sender: Name,
    /// Events up to here may have been sent by an earlier run.
    pub in_doubt_through: u64,
    /// Rises when events are purged or renumbered, which voids what the primary has read.
    pub generation: u64,
    /// Counts users' orders, any of which is a reason to try again at once.
    pub orders: u64,
    /// Somebody waits for the events up to here, so they should not wait for a batch to fill.
    pub hurry_through: u64,
    pub skip: Option<u64>,
    pub replay_requested: bool,
    pub parked: OrdMap<u64, Parked>,
    pub parked_bytes: u64,
    /// Rises whenever `parked` changes.
    pub parked_version: u64,
    /// Unacknowledged events that were parked, even if they have been discarded since.
    pub passed_over: OrdSet<u64>,
    /// By table, the last event that comes before a copy of it.
    pub precedes_copy: Arc<BTreeMap<TableName, u64>>,
}

impl Ledger {
    pub fn open(&mut self, placement_epoch: u64, last_sequence: u64) {
        if self.run.is_sending {
            self.in_doubt_through = last_sequence;
        }
        self.run = Run { number: self.run.number + 1, placement_epoch, open: true, is_sending: false };
    }

    pub fn begin_sending(&mut self, member: &Name) {
        (self.run.is_sending, self.sender) = (true, member.clone());
    }

    pub fn close(&mut self, sent: u64) {
        self.in_doubt_through = sent;
        (self.run.open, self.run.is_sending) = (false, false);
    }

    pub fn park(&mut self, event: &Parked) {
        if event.sequence > self.acknowledged.through && self.passed_over.insert(event.sequence).is_none() {
            self.parked_bytes += event.bytes() as u64;
            self.parked.insert(event.sequence, event.clone());
            self.parked_version += 1;
            self.skip.take_if(|skip| *skip == event.sequence);
        }
    }

    /// Forgets the parked events that `matches` picks.
    pub fn unpark(&mut self, matches: impl Fn(&Parked) -> bool) {
        for event in self.parked.clone().values().filter(|event| matches(event)) {
            self.parked_bytes -= event.bytes() as u64;
            self.parked.remove(&event.sequence);
        }
        self.parked_version += 1;
        self.replay_requested &= !self.parked.is_empty();
    }

    pub(super) fn advance(&mut self, acknowledged: Acknowledgement) {
        self.acknowledged = acknowledged;
        while self.passed_over.get_min().is_some_and(|&first| first <= acknowledged.through) {
            self.passed_over.remove_min();
        }
        if self.precedes_copy.values().any(|&last| last <= acknowledged.through) {
            Arc::make_mut(&mut self.precedes_copy).retain(|_, last| *last > acknowledged.through);
        }
    }

    pub(super) fn set_precedes_copy(&mut self, table: &TableName, last: u64) {
        Arc::make_mut(&mut self.precedes_copy).insert(table.clone(), last);
    }

    /// Follows the events that wait, as `count` are put in front of them.
    pub(super) fn shift(&mut self, count: u64) {
        self.generation += 1;
        self.hurry_through = self.hurry_through.max(self.acknowledged.through) + count;
        self.skip = None;
        Arc::make_mut(&mut self.precedes_copy).values_mut().for_each(|last| *last = last.saturating_add(count));
    }
}
