//! What `CREATE TABLE` defines.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Id;
use crate::event::{SchemaId, TableName};
use crate::sql::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub id: Id,
    pub name: TableName,
    /// The table's shape now.
    pub schema: SchemaId,
    pub listeners: BTreeSet<Name>,
}
