//! What `MAPPINGS` and `OPTIONS` define, for one listener or for all.

use serde::{Deserialize, Serialize};

use crate::sql::{MappingClauses, MappingOptions, Pattern};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mappings {
    /// In the order given.
    pub entries: Vec<MappingEntry>,
    /// The program that maps other tables, then its arguments.
    pub exit: Option<Vec<String>>,
    pub options: MappingOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappingEntry {
    pub source: Pattern,
    pub clauses: MappingClauses,
}
