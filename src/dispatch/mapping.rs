//! What one entry of `MAPPINGS` does to the changes of one table.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::reader::Queued;
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Column, Op, Row, Schema};
use crate::format::{Event, Route};
use crate::sql::MappingClauses;
use crate::table::Filter;

static NEXT_ROUTE: AtomicU64 = AtomicU64::new(1);

/// Clauses, checked against one schema.
pub struct Mapping {
    pub route: Arc<Route>,
    /// The source's columns to send, unless that is all of them.
    projection: Option<Vec<usize>>,
    filter: Option<Filter>,
    keeps_rows: bool,
}

impl Mapping {
    /// `keeps_rows` is that of [`crate::listener::Traits`].
    pub(super) fn compile(source: &Arc<Schema>, clauses: MappingClauses, keeps_rows: bool) -> Result<Mapping> {
        let compile = || {
            let (schema, projection) = reshape(source, &clauses)?;
            let filter = clauses.filter.as_deref().map(|sql| Filter::compile(sql, source)).transpose()?;
            let old_columns = filter.as_ref().map_or(&[][..], Filter::old_columns);
            if !old_columns.is_empty() && !source.full_identity {
                return Err(Error::new(Code::WRONG_STATE, "WHERE uses OLD, and the table's updates lack the old row")
                    .with_hint(full_identity_hint(source)));
            }
            Ok((schema, projection, filter))
        };
        let (schema, projection, filter) =
            compile().map_err(|error| error.context(format!("mapping of {}", source.table)))?;
        let route = Arc::new(Route { id: NEXT_ROUTE.fetch_add(1, Relaxed), schema, clauses });
        Ok(Mapping { route, projection, filter, keeps_rows })
    }

    /// `None` if the listener is not to get it.
    pub(super) fn event(&self, queued: Queued) -> Result<Option<Event>> {
        let mut event = queued.into_event(self.route.clone());
        if !self.sends(event.op()) || !self.filter.as_ref().map_or(Ok(true), |filter| self.sift(filter, &mut event))? {
            return Ok(None);
        }
        if self.projection.is_some() {
            event.before = event.before.map(|row| self.project(&row));
            event.after = event.after.map(|row| self.project(&row));
        }
        Ok(Some(event))
    }

    /// A whole row as the target should have it, or `None` if `WHERE` leaves it out.
    pub fn map(&self, row: &Row) -> Result<Option<Row>> {
        let matches = self.filter.as_ref().map_or(Ok(Some(true)), |filter| filter.matches(None, row))?;
        Ok((matches == Some(true)).then(|| self.project(row)))
    }

    /// The source's column for each of the route's, if a copy sends every row.
    pub fn columns_of_every_row(&self) -> Option<Vec<usize>> {
        let all = || (0..self.route.schema.columns.len()).collect();
        (self.filter.is_none() && self.sends(Op::Copy)).then(|| self.projection.clone().unwrap_or_else(all))
    }

    fn sends(&self, op: Op) -> bool {
        let counts_as = if op == Op::Copy { Op::Insert } else { op };
        op == Op::Reshape || self.route.clauses.operations.as_ref().is_none_or(|ops| ops.contains(&counts_as))
    }

    /// Whether `WHERE` lets the event through. One that moves a row in or out is changed to say so.
    fn sift(&self, filter: &Filter, event: &mut Event) -> Result<bool> {
        let (before, after) = match (&event.before, &event.after) {
            (_, Some(after)) => (event.before.as_ref(), after),
            // A delete that has only its key may be of a row that matched.
            (Some(before), None) => return Ok(filter.matches(Some(before), before)? != Some(false)),
            (None, None) => return Ok(true),
        };
        let matches = filter.matches(before, after)?;
        // A condition on OLD chooses changes, not rows, so no row enters or leaves by it.
        if event.op() != Op::Update || !self.keeps_rows || !filter.old_columns().is_empty() {
            return matches.ok_or_else(|| self.undecided());
        }
        let matched = before.map_or(Ok(None), |before| filter.matches(None, before))?;
        match matches {
            Some(true) => event.header.upsert |= matched != Some(true),
            Some(false) if matched == Some(false) => return Ok(false),
            Some(false) => {
                let after = event.after.take();
                (event.header.op, event.header.upsert) = (Op::Delete, false);
                event.before = event.before.take().or(after);
            }
            // What the condition reads is unchanged, so the target has the row if it should.
            None if filter.columns().iter().all(|&column| after.cell(column) == Cell::Absent) => {
                event.precedes_copy = true
            }
            None => return Err(self.undecided()),
        }
        Ok(true)
    }

    fn undecided(&self) -> Error {
        let schema = &self.route.schema;
        Error::new(
            Code::WRONG_STATE,
            format!("the WHERE of {} needs a large value that the update did not send", schema.table),
        )
        .with_hint(full_identity_hint(schema))
    }

    fn project(&self, row: &Row) -> Row {
        let Some(projection) = &self.projection else { return row.clone() };
        let cells: Vec<Cell> = row.cells().collect();
        projection.iter().map(|&column| cells[column]).collect()
    }
}

/// The schema after `KEY` and `COLUMNS`, and which of the source's columns it has.
fn reshape(source: &Arc<Schema>, clauses: &MappingClauses) -> Result<(Arc<Schema>, Option<Vec<usize>>)> {
    if clauses.key.is_none() && clauses.columns.is_none() {
        return Ok((source.clone(), None));
    }
    let mut schema = Schema::clone(source);
    if let Some(key) = &clauses.key {
        schema.key = key.iter().map(|name| position(source, name)).collect::<Result<_>>()?;
        let has_deletes = source.full_identity || !source.key.is_empty();
        let is_carried = |column: &usize| source.full_identity || source.key.contains(column);
        if let Some(&column) = schema.key.iter().find(|column| has_deletes && !is_carried(column)) {
            let message =
                format!("deletes do not carry column \"{}\", so it cannot be in KEY", source.columns[column].name);
            return Err(Error::new(Code::INVALID_COLUMN_REFERENCE, message).with_hint(full_identity_hint(source)));
        }
    }
    let Some(columns) = &clauses.columns else { return Ok((Arc::new(schema), None)) };
    let projection: Vec<usize> = columns.iter().map(|(name, _)| position(source, name)).collect::<Result<_>>()?;
    schema.columns.clear();
    for (&column, (name, sent_as)) in projection.iter().zip(columns) {
        if schema.position(sent_as).is_some() {
            return Err(Error::new(Code::DUPLICATE_COLUMN, format!("COLUMNS sends two columns as \"{sent_as}\"")));
        }
        let mut column = Column { name: sent_as.clone(), ..source.columns[column].clone() };
        column.former_names.retain(|_| name == sent_as);
        schema.columns.push(column);
    }
    for column in &mut schema.key {
        *column = projection.iter().position(|sent| sent == column).ok_or_else(|| {
            let message = format!("COLUMNS leaves out \"{}\", which is in the key", source.columns[*column].name);
            Error::new(Code::INVALID_COLUMN_REFERENCE, message)
                .with_hint("Add it, or choose another key with KEY (...).")
        })?;
    }
    Ok((Arc::new(schema), Some(projection)))
}

/// Other products' mappings write names in another case than the table has.
fn position(schema: &Schema, name: &str) -> Result<usize> {
    let in_any_case = || schema.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    schema.position(name).or_else(in_any_case).ok_or_else(|| {
        let names: Vec<&str> = schema.columns.iter().map(|column| column.name.as_str()).collect();
        Error::new(Code::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"))
            .with_hint(format!("The table has: {}.", names.join(", ")))
    })
}

fn full_identity_hint(schema: &Schema) -> String {
    format!("Give {} REPLICA IDENTITY FULL at the source, or change the mapping.", schema.table)
}
