//! The committed rows of every hosted table.

use crate::catalog::{Catalog, Id};
use crate::error::Result;
use crate::event::{Block, Row};
use crate::storage::{RecordReader, RecordWriter};

/// Cheap to clone. Changed only by applying the journal, so nothing here may read a clock or fail.
#[derive(Clone, Default)]
pub struct Tables {}

impl Tables {
    /// Follows an edit of the catalog: adds, reshapes and drops tables.
    pub fn reconcile(&mut self, _catalog: &Catalog) {}

    /// Applies changes whose schemas are those that their tables have now.
    pub fn apply(&mut self, _changes: &Block) {}

    pub fn raise_counter(&mut self, _table: Id, _column: usize, _value: i64) {}

    /// A table's rows in its present schema, in an order that every member shares.
    pub fn rows(&self, _table: Id) -> impl Iterator<Item = Row> + '_ {
        std::iter::empty()
    }

    /// The memory that the rows take.
    pub fn bytes(&self) -> u64 {
        0
    }

    pub fn save(&self, _file: &mut RecordWriter) -> Result<()> {
        Ok(())
    }

    pub fn load(_catalog: &Catalog, _file: &mut RecordReader) -> Result<Tables> {
        Ok(Tables {})
    }
}
