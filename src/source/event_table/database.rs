//! What differs between the databases that can hold an event table.

use async_trait::async_trait;

use crate::error::Result;
use crate::event::{Cell, Row, Schema, TableName};
use crate::sql::Name;

/// A value of each key column, as an event gave it.
pub type Key = Vec<String>;

#[derive(Clone)]
pub struct Found {
    /// A row with only the key that was asked for, in the text of the key's types. Under a collation
    /// that ignores case, it may differ from the key of the row that it finds.
    pub key: Row,
    /// `None` if it is gone.
    pub row: Option<Row>,
}

/// The error is the reason why the event cannot be delivered.
pub type Answer = Result<Found, String>;

/// Pieces of SQL.
pub struct Dialect {
    pub quote_identifier: fn(&str) -> String,
    /// Safe for any text.
    pub quote_literal: fn(&str) -> String,
    pub default_schema: &'static str,
    pub now: &'static str,
    /// `event_time` as seconds since 1970.
    pub event_seconds: &'static str,
    /// Follows the table's name where rows are chosen by id, so that no other row is waited for.
    pub by_primary_key: &'static str,
    /// Deletes from the table named `e`.
    pub delete: &'static str,
    /// Has the `table_schema` and `table_name` of each table that events may name.
    pub tables: &'static str,
    /// Has the `table_schema` and `table_name` of each table with an index that begins with `event_status`.
    pub tables_with_status_index: &'static str,
}

/// One session, in which each statement commits by itself.
#[async_trait]
pub trait Database: Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    /// The rows, with NULL as the empty text.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Returns the number of rows that it matched.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// `None` if the table does not exist.
    async fn describe(&mut self, source: &Name, table: &TableName) -> Result<Option<Schema>>;

    /// One answer for each key, from the table that was described last. A key that the database
    /// cannot read as its column's type may instead fail them all, with a SQLSTATE of class 22.
    async fn read(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Answer>>;
}

pub const UNFIT_KEY: &str = "object_key holds a value that does not fit the key's type";

/// A row of the table that has only these cells of the key.
pub fn key_row<'a>(schema: &Schema, cell_of_part: impl Fn(usize) -> Cell<'a>) -> Row {
    let part_of = |column| schema.key.iter().position(|&it| it == column);
    (0..schema.columns.len()).map(|column| part_of(column).map_or(Cell::Absent, &cell_of_part)).collect()
}
