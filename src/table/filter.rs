//! The `WHERE` of a mapping: a condition on the rows of a change.

use crate::error::Result;
use crate::event::{Row, Schema};

pub struct Filter {}

impl Filter {
    pub fn compile(_sql: &str, _schema: &Schema) -> Result<Filter> {
        todo!()
    }

    /// The columns that it reads of the row.
    pub fn columns(&self) -> &[usize] {
        todo!()
    }

    /// The columns that it reads as `OLD.c`.
    pub fn old_columns(&self) -> &[usize] {
        todo!()
    }

    /// `None` if the answer depends on a cell that was not sent. A condition that is NULL does not
    /// match, and without an old row `OLD.c` is NULL.
    pub fn matches(&self, _old: Option<&Row>, _row: &Row) -> Result<Option<bool>> {
        todo!()
    }
}
