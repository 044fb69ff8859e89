//! What a database says of one of its tables, in terms that both dialects share.

use serde::Deserialize;

use crate::error::{Code, Error, Result};
use crate::event::{Column, Schema, TableName};

/// The comment on the tables that `createTables` made. Only those get wider types and new keys.
pub const CREATED_HERE: &str = "Created by aftercommit";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Description {
    pub name: TableName,
    pub(super) kind: Kind,
    pub(super) created_here: bool,
    /// Its statistics show many rows, so the planner finds the key's index by itself.
    pub(super) is_large: bool,
    /// Names of columns ignore case.
    pub(super) case_blind: bool,
    pub(super) columns: Vec<TargetColumn>,
    pub(super) indexes: Vec<Index>,
    pub(super) triggers: Vec<Trigger>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Kind {
    #[default]
    Table,
    Partitioned,
    /// Or a foreign table.
    View,
    /// Its engine cannot roll back.
    NotTransactional,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TargetColumn {
    pub name: String,
    /// As it was declared.
    pub type_name: String,
    /// With no domain and no modifier, so that a cast to it cuts nothing off.
    pub base_type: String,
    /// PostgreSQL's numbers, as in [`Column`].
    pub type_oid: u32,
    pub element_oid: Option<u32>,
    pub type_modifier: i32,
    /// MySQL's sizes: characters, bytes or digits, and digits after the point.
    pub length: u64,
    pub scale: u64,
    /// MySQL limits the length of such a column.
    pub is_in_key: bool,
    /// Its collation takes unlike texts for equal.
    pub compares_loosely: bool,
    /// MySQL stores the time or the next number where it is given NULL.
    pub replaces_null: bool,
    /// An insert must give it a value.
    pub required: bool,
    /// The database computes it from other columns.
    pub generated: bool,
    /// The database numbers it, unless it is given a value.
    pub identity: bool,
    /// `GENERATED ALWAYS AS IDENTITY`: no update may name it.
    pub fixed: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    /// Its columns, and those in its expressions and its predicate.
    pub reads: Vec<String>,
    /// It is a valid B-tree of whole columns over every row.
    pub plain: bool,
    /// Or an exclusion constraint.
    pub unique: bool,
    pub deferrable: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub fires_at_origin: bool,
    pub fires_at_replica: bool,
    /// Its owner has said that it is meant for replicated changes.
    pub wanted_at_replica: bool,
}

impl Description {
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| self.is_same_name(&column.name, name))
    }

    pub(super) fn is_same_name(&self, one: &str, other: &str) -> bool {
        one == other || self.case_blind && one.to_lowercase() == other.to_lowercase()
    }

    /// Its column for each of a schema's.
    pub(super) fn columns_for(&self, schema: &Schema) -> Result<Vec<&TargetColumn>> {
        let find = |name: &str| {
            let missing = || format!("table {} has no column \"{name}\"", self.name);
            self.position(name).map(|at| &self.columns[at]).ok_or_else(|| Error::new(Code::UNDEFINED_COLUMN, missing()))
        };
        schema.columns.iter().map(|column| find(&column.name)).collect()
    }

    /// Whether a column's values are read back in the very text that they were written in.
    pub fn keeps_text_of(&self, column: &Column) -> bool {
        self.position(&column.name).map(|at| &self.columns[at]).is_some_and(|found| {
            let is_text =
                found.base_type.ends_with("text") || matches!(&*found.base_type, "varchar" | "character varying");
            is_text || (found.type_oid, found.type_modifier) == (column.type_oid, column.type_modifier)
        })
    }
}

impl Index {
    /// Whether it makes exactly these columns unique.
    pub fn is_key(&self, key: &[&str]) -> bool {
        self.unique && self.columns.len() == key.len() && self.includes(key)
    }

    pub fn includes(&self, key: &[&str]) -> bool {
        self.plain && !key.is_empty() && key.iter().all(|name| self.columns.iter().any(|column| column == name))
    }
}
