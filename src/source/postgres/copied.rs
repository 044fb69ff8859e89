//! The tables of a copy: how each is read, and in what order.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::catalog::SourceTable;
use crate::connect::postgres::{quote_identifier, quote_table};
use crate::event::{Schema, TableName};

pub struct Table {
    pub known: SourceTable,
    pub schema: Arc<Schema>,
    pub estimated_rows: u64,
}

impl Table {
    pub fn columns(&self) -> std::ops::Range<usize> {
        0..self.schema.columns.len()
    }

    pub fn select(&self, columns: impl Iterator<Item = usize>) -> String {
        let only = if self.known.relation.partitioned { "" } else { "ONLY " };
        format!("SELECT {} FROM {only}{}", self.column_list(columns), quote_table(&self.schema.table))
    }

    pub fn copy_command(&self, columns: impl Iterator<Item = usize>, is_binary: bool) -> String {
        let rows = match self.known.relation.partitioned {
            true => format!("({})", self.select(columns)),
            false => format!("{} ({})", quote_table(&self.schema.table), self.column_list(columns)),
        };
        format!("COPY {rows} TO STDOUT (FORMAT {})", if is_binary { "binary" } else { "text" })
    }

    fn column_list(&self, columns: impl Iterator<Item = usize>) -> String {
        columns.map(|column| quote_identifier(&self.schema.columns[column].name)).collect::<Vec<_>>().join(", ")
    }
}

/// `tables` in their order, but with parents moved ahead. In a circle, the one that is reached first comes last.
pub fn parents_first<'a>(tables: Vec<&'a TableName>, references: &'a [(TableName, TableName)]) -> Vec<&'a TableName> {
    let (wanted, mut ordered, mut seen): (HashSet<_>, _, _) = (tables.iter().collect(), Vec::new(), HashSet::new());
    let mut stack: Vec<(&TableName, bool)> = tables.iter().rev().map(|&table| (table, false)).collect();
    while let Some((table, follows_its_parents)) = stack.pop() {
        if follows_its_parents {
            ordered.extend(wanted.contains(&table).then_some(table));
        } else if seen.insert(table) {
            stack.push((table, true));
            stack.extend(references.iter().filter(|(child, _)| child == table).map(|(_, parent)| (parent, false)));
        }
    }
    ordered
}

/// These tables, and all that foreign keys join them to.
pub fn with_relatives(mut tables: BTreeSet<TableName>, references: &[(TableName, TableName)]) -> BTreeSet<TableName> {
    while let Some((child, parent)) =
        references.iter().find(|(child, parent)| tables.contains(child) != tables.contains(parent))
    {
        tables.extend([child.clone(), parent.clone()]);
    }
    tables
}
