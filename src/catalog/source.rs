//! What `CREATE SOURCE` defines, and what the source has found since.

use std::collections::BTreeSet;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::Id;
use crate::event::{SchemaId, TableName};
use crate::sql::{Name, Patterns, TableFilter};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceDefinition {
    pub id: Id,
    pub name: Name,
    /// As typed, so it may hold passwords.
    pub init_params: String,
    pub filter: TableFilter,
    pub kind: SourceKind,
    pub listeners: BTreeSet<Name>,
    pub groups: BTreeSet<Name>,
    /// The tables that are captured now.
    pub tables: OrdMap<TableName, SourceTable>,
}

impl SourceDefinition {
    /// A source that has no id yet, and takes every table for no listener.
    pub fn new(name: Name, init_params: String, kind: SourceKind) -> SourceDefinition {
        let (filter, listeners, groups, tables) = Default::default();
        SourceDefinition { id: 0, name, init_params, filter, kind, listeners, groups, tables }
    }

    /// Only what decides how the source reads its database.
    pub fn settings(&self) -> SourceDefinition {
        let bare = SourceDefinition::new(self.name.clone(), self.init_params.clone(), self.kind.clone());
        SourceDefinition { id: self.id, filter: self.filter.clone(), ..bare }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourceKind {
    Postgres(PostgresOptions),
    EventTable(EventTableOptions),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PostgresOptions {
    pub insert_only: Patterns,
    pub exclude_columns: Patterns,
    /// `None` copies existing rows unless the source adopted a slot.
    pub snapshot: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTableOptions {
    pub poll_period_ms: u32,
    pub poll_quantity: u32,
    pub ordered: bool,
    pub assured_once: bool,
    pub filter_future_events: bool,
}

impl Default for EventTableOptions {
    fn default() -> EventTableOptions {
        EventTableOptions {
            poll_period_ms: 500,
            poll_quantity: 1000,
            ordered: true,
            assured_once: true,
            filter_future_events: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    /// The table's latest shape.
    pub schema: SchemaId,
    /// Whether a listener that begins to get this table is owed its existing rows.
    pub snapshot: bool,
}

impl SourceTable {
    pub fn new(schema: SchemaId, snapshot: bool) -> SourceTable {
        SourceTable { schema, snapshot }
    }
}
