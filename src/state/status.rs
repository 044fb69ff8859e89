//! How listeners and sources are doing. Their members report it through the journal, so that any
//! member can show it. Only changes are reported.

use std::collections::BTreeMap;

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
