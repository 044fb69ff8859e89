//! How listeners and sources are doing. Their members report it through the journal, so that any
//! member can show it. Only changes are reported.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::event::{Micros, TableName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    #[default]
    Working,
    /// An outage, which should pass by itself.
    Retrying,
    /// Somebody has to act.
    Blocked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListenerStatus {
    /// Which start of the listener this speaks of.
    pub start: u64,
    /// Whether the target has answered since that start.
    pub reached: bool,
    pub health: Health,
    pub last_error: Option<Error>,
    /// The sequence of the event that the target rejects.
    pub rejected: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub health: Health,
    pub last_error: Option<Error>,
    pub lag_bytes: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
    /// Copies that are under way.
    pub copies: BTreeMap<TableName, CopyProgress>,
    /// Tables that match but are not captured, and why.
    pub refused_tables: BTreeMap<TableName, Error>,
    /// An event table's XIDs in doubt, each with its number of rows.
    pub pending_transactions: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopyProgress {
    pub rows: u64,
    pub estimated_rows: u64,
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub time: Micros,
    /// Such as `listener ORDERS`.
    pub subject: String,
    /// A fixed word for the kind of trouble, such as `blocked`.
    pub kind: String,
    /// The cause and its remedy.
    pub message: String,
    /// The trouble has ended.
    pub resolved: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceProgress {
    /// The journal has every transaction up to here.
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
