//! A change on its way to one listener, after mappings.

use std::sync::Arc;

use crate::error::Error;
use crate::event::{Cell, Header, Op, Row, Schema, TableName};
use crate::sql::MappingClauses;

/// How one schema of one table reaches one listener.
#[derive(Debug, Default)]
pub struct Route {
    /// Unique in this process, to key whatever a listener prepares for the route.
    pub id: u64,
    /// The columns and key that the rows have, after `COLUMNS` and `KEY`.
    pub schema: Arc<Schema>,
    /// The clauses that apply, merged.
    pub clauses: MappingClauses,
}

impl Route {
    /// What fills the `*` of a path or a URL.
    pub fn topic(&self) -> String {
        self.clauses.topic.clone().unwrap_or_else(|| self.schema.table.to_string())
    }

    /// The table in a database target.
    pub fn table(&self) -> &TableName {
        self.clauses.table.as_ref().unwrap_or(&self.schema.table)
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    /// Rises within a listener, with gaps where events were merged, filtered out or parked.
    pub sequence: u64,
    pub route: Arc<Route>,
    pub header: Header,
    pub before: Option<Row>,
    pub after: Option<Row>,
    pub possible_duplicate: bool,
    /// A copy of the table follows, so the target may lack this row or have it already. Store what
    /// can be stored, and pass over an update that is too incomplete to make the row.
    pub precedes_copy: bool,
}

impl Event {
    pub fn op(&self) -> Op {
        self.header.op
    }

    pub fn schema(&self) -> &Schema {
        &self.route.schema
    }

    /// The row's key before the change, in the key's order.
    pub fn old_key(&self) -> impl Iterator<Item = Cell<'_>> {
        self.key(&self.before, &self.after)
    }

    /// The row's key after the change; for a delete, the key that it had.
    pub fn new_key(&self) -> impl Iterator<Item = Cell<'_>> {
        self.key(&self.after, &self.before)
    }

    /// [`Event::new_key`], each cell with the position of its column.
    pub fn key_cells(&self) -> impl Iterator<Item = (usize, Cell<'_>)> {
        self.schema().key.iter().copied().zip(self.new_key())
    }

    /// False for a truncate, and for a table without a key.
    pub fn has_key(&self) -> bool {
        !self.schema().key.is_empty() && (self.before.is_some() || self.after.is_some())
    }

    /// The names of the columns that the new row lacks, since the change left them as they were.
    pub fn unchanged(&self) -> impl Iterator<Item = &str> {
        let cells = self.after.iter().flat_map(Row::cells).zip(&self.schema().columns);
        cells.filter(|(cell, _)| *cell == Cell::Absent).map(|(_, column)| column.name.as_str())
    }

    /// It announces a table whose rows are about to come past the queue.
    pub fn announces_load(&self) -> bool {
        self.op() == Op::Reshape && self.header.upsert
    }

    pub fn changes_key(&self) -> bool {
        self.op() == Op::Update && self.before.is_some() && !self.old_key().eq(self.new_key())
    }

    /// For an update that changes the key: the delete of the row under its old key.
    pub fn delete_of_old_key(&self) -> Event {
        let mut before: Vec<Cell<'_>> = self.before.iter().flat_map(Row::cells).collect();
        for (&column, cell) in self.schema().key.iter().zip(self.old_key()) {
            before[column] = cell;
        }
        let header = Header { op: Op::Delete, ..self.header };
        Event { header, before: Some(before.into_iter().collect()), after: None, ..self.clone() }
    }

    /// For an update that changes the key: the insert of the row under its new key.
    pub fn insert_of_new_key(&self) -> Event {
        let mut after: Vec<Cell<'_>> = self.after.iter().flat_map(Row::cells).collect();
        for (&column, cell) in self.schema().key.iter().zip(self.new_key()) {
            after[column] = cell;
        }
        let header = Header { op: Op::Insert, ..self.header };
        Event { header, before: None, after: Some(after.into_iter().collect()), ..self.clone() }
    }

    /// Puts the table and the key in front of an error's message.
    pub fn blame(&self, error: Error) -> Error {
        match self.has_key() {
            true => error.context(format_args!("{} {}", self.schema().table, self.describe_key())),
            false => error.context(&self.schema().table),
        }
    }

    /// The key as `(id, region)=(7, EU)`, for messages.
    pub fn describe_key(&self) -> String {
        let schema = self.schema();
        let names: Vec<&str> = schema.key.iter().map(|&column| schema.columns[column].name.as_str()).collect();
        let values: Vec<&str> = self.old_key().map(|cell| cell.as_str().unwrap_or("null")).collect();
        format!("({})=({})", names.join(", "), values.join(", "))
    }

    fn key<'a>(&'a self, first: &'a Option<Row>, second: &'a Option<Row>) -> impl Iterator<Item = Cell<'a>> {
        let cell = |row: &'a Option<Row>, column| row.as_ref().map_or(Cell::Absent, |row| row.cell(column));
        self.schema().key.iter().map(move |&column| match cell(first, column) {
            Cell::Absent => cell(second, column),
            known => known,
        })
    }
}
