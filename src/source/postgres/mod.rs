//! Capture from PostgreSQL's write-ahead log.

use tokio_postgres::Client;

use crate::error::Result;
use crate::event::{Schema, TableName};
use crate::sql::Name;

/// A table or view as the source `source` finds it now, with every column. `None` if there is none.
pub async fn describe(_client: &Client, _source: &Name, _table: &TableName) -> Result<Option<Schema>> {
    todo!()
}

pub(super) async fn resync(
    _cluster: &crate::cluster::Cluster,
    _source: &crate::catalog::SourceDefinition,
) -> Result<()> {
    todo!()
}
