//! What the target's foreign keys mean for the order in which a table may be written.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::event::TableName;

/// Deeper than this, a table is taken to hang from a cycle.
const DEEPEST: u32 = 32;

#[derive(Clone, Debug, Deserialize)]
pub struct ForeignKey {
    pub child: TableName,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    /// It cascades, or sets NULL or a default, where others only refuse.
    pub acts_on_delete: bool,
    pub acts_on_update: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Links {
    /// The length of the longest chain of parents above it.
    pub depth: u32,
    pub referenced: bool,
    /// Deleting one of its rows changes other rows.
    pub cascades: bool,
    /// A parent's change may have done to its row what an event is about to do.
    pub cascaded_into: bool,
    /// It is in a cycle, or is referenced by other columns than its key: no order but the source's is safe.
    pub tangled: bool,
}

impl Links {
    pub fn of(table: &TableName, key: &[&str], keys: &[ForeignKey]) -> Links {
        let mut links = Links::default();
        for from_child in keys.iter().filter(|it| it.parent == *table) {
            let is_to_key = from_child.parent_columns.iter().all(|column| key.contains(&column.as_str()));
            links.referenced = true;
            links.cascades |= from_child.acts_on_delete;
            links.tangled |= from_child.child == *table || !is_to_key || from_child.parent_columns.len() != key.len();
        }
        links.cascaded_into = keys.iter().any(|it| it.child == *table && (it.acts_on_update || it.acts_on_delete));

        let mut generation = BTreeSet::from([table]);
        while links.depth < DEEPEST {
            let upwards = keys.iter().filter(|it| it.child != it.parent && generation.contains(&it.child));
            generation = upwards.map(|it| &it.parent).collect();
            if generation.is_empty() {
                return links;
            }
            links.depth += 1;
        }
        Links { tangled: true, ..links }
    }

    pub fn exist(&self) -> bool {
        self.referenced || self.depth > 0
    }
}
