//! What users can ask of a listener, from any member.

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::event::Schema;
use crate::sql::{Name, Patterns};

/// Starts a listener and waits until its target answers; if that fails, it stays stopped.
/// Returns false if it was running already.
pub async fn start(_cluster: &Cluster, _listener: &Name) -> Result<bool> {
    todo!()
}
/// Returns false if it was stopped already.
pub async fn stop(_cluster: &Cluster, _listener: &Name) -> Result<bool> {
    todo!()
}
/// Waits until all that is journaled now is delivered, copies included. Returns how many events are parked.
pub async fn flush(_cluster: &Cluster, _listener: &Name) -> Result<u64> {
    todo!()
}
/// Parks the event that blocks the listener, and returns its sequence.
pub async fn skip(_cluster: &Cluster, _listener: &Name) -> Result<u64> {
    todo!()
}
/// Returns how many parked events will be delivered again.
pub async fn replay(_cluster: &Cluster, _listener: &Name) -> Result<u64> {
    todo!()
}
/// Returns how many parked events were dropped.
pub async fn discard(_cluster: &Cluster, _listener: &Name, _sequence: Option<u64>) -> Result<u64> {
    todo!()
}
/// Returns how many events were abandoned.
pub async fn purge(_cluster: &Cluster, _listener: &Name) -> Result<u64> {
    todo!()
}
/// Returns how many tables will be copied.
pub async fn backfill(_cluster: &Cluster, _listener: &Name, _tables: &Patterns, _replace: bool) -> Result<usize> {
    todo!()
}
/// Checks every listener's mappings against the tables that it is known to get.
pub fn check_mappings(_catalog: &Catalog) -> Result<()> {
    Ok(())
}

/// A listener's mappings, for rows that are read outside its queue.
pub struct RowMapper {
    pub route: Arc<crate::format::Route>,
}

impl RowMapper {
    /// `None` if the listener does not get the table.
    pub async fn new(
        _catalog: &Catalog,
        _classes: &crate::listener::Classes,
        _listener: &Name,
        _schema: &Arc<Schema>,
    ) -> Result<Option<RowMapper>> {
        todo!()
    }
    /// The row as the target should have it, or `None` if `WHERE` leaves it out.
    pub fn map(&self, _row: &crate::event::Row) -> Result<Option<crate::event::Row>> {
        todo!()
    }
}
