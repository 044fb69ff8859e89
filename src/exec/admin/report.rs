//! How each listener and source is doing, for the views, the metrics and the status page alike.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::joined;
use crate::catalog::{Catalog, ListenerDefinition, SourceDefinition, SourceKind};
use crate::cluster::Cluster;
use crate::error::{Code, Error};
use crate::event::{TableName, now};
use crate::sql::Name;
use crate::state::{CopyProgress, Health, QueueSummary, SourceStatus};

pub struct ListenerReport {
    pub definition: Arc<ListenerDefinition>,
    /// One of [`ListenerReport::STATES`].
    pub state: &'static str,
    pub primary: Option<Name>,
    pub secondaries: Vec<Name>,
    pub queue: QueueSummary,
    /// The age of the oldest waiting event; 0 if none waits.
    pub oldest_ms: u64,
    pub last_error: Option<Error>,
}

impl ListenerReport {
    pub const STATES: [&str; 4] = ["stopped", "running", "retrying", "blocked"];

    pub fn all(cluster: &Cluster, catalog: &Catalog) -> Vec<ListenerReport> {
        catalog.listeners.values().map(|listener| ListenerReport::of(cluster, catalog, listener)).collect()
    }

    pub fn of(cluster: &Cluster, catalog: &Catalog, listener: &Arc<ListenerDefinition>) -> ListenerReport {
        let queue = cluster.state().queue_summary(listener.id).unwrap_or_default();
        let primary = catalog.placements.get(&listener.id).map(|placement| placement.member.clone());
        // What an earlier start reported is no longer true.
        let status = Some(queue.status.clone()).filter(|status| status.start == listener.starts).unwrap_or_default();
        let (state, last_error) = match &primary {
            _ if !listener.started => ("stopped", status.last_error),
            None => ("retrying", Some(unplaced(&listener.groups))),
            Some(_) => (trouble(status.health).unwrap_or("running"), status.last_error),
        };
        ListenerReport {
            definition: listener.clone(),
            state,
            primary,
            secondaries: cluster.secondaries(listener.id),
            oldest_ms: queue.oldest.map_or(0, |committed| (now() - committed).max(0) as u64 / 1000),
            queue,
            last_error,
        }
    }
}

pub struct SourceReport {
    pub definition: Arc<SourceDefinition>,
    /// One of [`SourceReport::STATES`].
    pub state: &'static str,
    pub member: Option<Name>,
    pub status: SourceStatus,
    pub tables: Vec<TableReport>,
}

pub struct TableReport {
    pub name: TableName,
    /// `waiting` for its copy, `copying`, `streaming` or `refused`.
    pub state: &'static str,
    pub copy: Option<CopyProgress>,
    /// The listeners that are owed its existing rows.
    pub owed_to: BTreeSet<Name>,
    pub error: Option<Error>,
}

impl TableReport {
    /// Below 100 while the copy lasts, since its total is an estimate.
    pub fn percent(&self) -> Option<u64> {
        self.copy.and_then(|copy| (100 * copy.rows).checked_div(copy.estimated_rows)).map(|percent| percent.min(99))
    }
}

impl SourceReport {
    pub const STATES: [&str; 4] = ["copying", "streaming", "retrying", "blocked"];

    pub fn all(cluster: &Cluster, catalog: &Catalog) -> Vec<SourceReport> {
        catalog.sources.values().map(|source| SourceReport::of(cluster, catalog, source)).collect()
    }

    fn of(cluster: &Cluster, catalog: &Catalog, source: &Arc<SourceDefinition>) -> SourceReport {
        let mut status = cluster.state().source_progress(source.id).status;
        let member = catalog.placements.get(&source.id).map(|placement| placement.member.clone());
        if member.is_none() {
            (status.health, status.last_error) = (Health::Retrying, Some(unplaced(&source.groups)));
        }
        let names: BTreeSet<&TableName> = source.tables.keys().chain(status.refused_tables.keys()).collect();
        let report = |name: &TableName| {
            let error = status.refused_tables.get(name).cloned();
            let state = if error.is_some() { "refused" } else { "streaming" };
            TableReport { name: name.clone(), state, copy: None, owed_to: BTreeSet::new(), error }
        };
        let mut tables: Vec<TableReport> = names.into_iter().map(report).collect();

        let wanted = cluster.state().wanted_copies(source.id);
        for copy in &wanted {
            let Ok(place) = tables.binary_search_by(|table| table.name.cmp(&copy.table)) else { continue };
            let table = &mut tables[place];
            let listener = catalog.listeners.values().find(|listener| listener.id == copy.listener);
            table.owed_to.extend(listener.map(|listener| listener.name.clone()));
            table.copy = status.copies.get(&copy.table).copied();
            table.state = if table.copy.is_some() { "copying" } else { "waiting" };
        }
        let state = trouble(status.health).unwrap_or(if wanted.is_empty() { "streaming" } else { "copying" });
        SourceReport { definition: source.clone(), state, member, status, tables }
    }
}

pub fn source_type(source: &SourceDefinition) -> &'static str {
    match source.kind {
        SourceKind::Postgres(_) => "postgres",
        SourceKind::EventTable(_) => "eventtable",
    }
}

fn trouble(health: Health) -> Option<&'static str> {
    match health {
        Health::Working => None,
        Health::Retrying => Some("retrying"),
        Health::Blocked => Some("blocked"),
    }
}

fn unplaced(groups: &BTreeSet<Name>) -> Error {
    Error::new(Code::WRONG_STATE, format!("no member of server groups {} is running", joined(groups, ", ")))
        .with_hint("Start one, or give it other SERVER GROUPS with ALTER.")
}
