//! `VERIFY` and `SYNC_SEQUENCES`: what makes a cut-over to a database target safe.

use crate::cluster::Cluster;
use crate::error::Result;
use crate::listener::Classes;
use crate::sql::{Name, Patterns};

/// How one table of the target compares with its origin.
#[derive(Debug, Default)]
pub struct Verdict {
    pub table_name: String,
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub sample_keys: Option<String>,
}

/// Compares the tables that match, or with `None` all that the listener gets.
pub async fn verify(
    _cluster: &Cluster,
    _classes: &Classes,
    _listener: &Name,
    _tables: Option<&Patterns>,
) -> Result<Vec<Verdict>> {
    todo!()
}

/// Moves the target's sequences past its rows, and returns how many were moved.
pub async fn sync_sequences(_cluster: &Cluster, _classes: &Classes, _listener: &Name) -> Result<u64> {
    todo!()
}
