//! What `CREATE TABLE` defines.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Id;
use crate::event::{SchemaId, TableName};
use crate::sql::Name;
use crate::sql::hosted::ColumnDefinition;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub id: Id,
    pub name: TableName,
    /// The table's shape now.
    pub schema: SchemaId,
    pub listeners: BTreeSet<Name>,
    pub columns: Vec<ColumnDefinition>,
    /// The columns of the primary key, in its order. Empty if there is none.
    pub key: Vec<usize>,
    /// The name of the primary key's constraint.
    pub key_name: String,
    /// In the order of their names, which is the order in which they are tested.
    pub checks: Vec<Check>,
    /// How many of the rows written last are kept, if not all.
    pub max_rows: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub sql: String,
}

impl TableDefinition {
    /// A `CREATE TABLE` that defines this table again.
    pub fn ddl(&self) -> String {
        todo!()
    }
}
