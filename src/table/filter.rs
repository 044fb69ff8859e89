//! The `WHERE` of a mapping: a condition on the rows of a change.

use std::iter::repeat;

use super::binder::{Binder, Range};
use super::node::{Environment, NOT_SENT, Node};
use crate::error::{Code, Error, Result};
use crate::event::{self, Cell, Row, Schema};
use crate::sql::hosted::Type;
use crate::sql::parse_expression;

pub struct Filter {
    /// Reads the row's cells, and after them those of the old row.
    condition: Node,
    hoisted: Vec<Node>,
    width: usize,
    columns: Vec<usize>,
    old_columns: Vec<usize>,
}

impl Filter {
    pub fn compile(sql: &str, schema: &Schema) -> Result<Filter> {
        let typed = |column: &event::Column| (column.name.clone(), Type::from_oid(column.type_oid).into());
        let range = Range::new(&schema.table.name, schema.columns.iter().map(typed).collect());
        let width = range.columns.len();
        let mut binder = Binder::default();
        binder.ranges = vec![range.again("old", width, true), range.again("new", 0, true), range];
        let condition = binder.condition(&parse_expression(sql)?, "WHERE")?;
        if !binder.parameters.is_empty() {
            return Err(Error::new(Code::UNDEFINED_PARAMETER, "the WHERE of a mapping cannot have parameters"));
        }
        let columns = binder.read.range(..width).copied().collect();
        let old_columns = binder.read.range(width..).map(|cell| cell - width).collect();
        Ok(Filter { condition, hoisted: binder.hoisted, width, columns, old_columns })
    }

    /// The columns that it reads of the row.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The columns that it reads as `OLD.c`.
    pub fn old_columns(&self) -> &[usize] {
        &self.old_columns
    }

    /// `None` if the answer depends on a cell that was not sent. A condition that is NULL does not
    /// match, and without an old row `OLD.c` is NULL.
    pub fn matches(&self, old: Option<&Row>, row: &Row) -> Result<Option<bool>> {
        let mut cells: Vec<Cell> = row.cells().chain(repeat(Cell::Absent)).take(self.width).collect();
        if !self.old_columns.is_empty() {
            cells.extend(old.into_iter().flat_map(Row::cells));
            cells.resize(2 * self.width, if old.is_some() { Cell::Absent } else { Cell::Null });
        }
        let mut environment = Environment { now: event::now(), ..Environment::default() };
        environment.hoist(&self.hoisted)?;
        match self.condition.holds(&cells, &environment) {
            Err(error) if error.code == NOT_SENT => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
