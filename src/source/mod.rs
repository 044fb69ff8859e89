//! Brings changes in from other databases, and does what users ask of a source.
//!
//! What differs between the kinds of source is behind [`Kind`]. Placement, retries, alerts and
//! status reports are written once, in [`run`].

pub mod event_table;
pub mod postgres;
mod runner;

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
pub use runner::{Run, run};
use tokio_postgres::Client;

use crate::catalog::{Catalog, SourceDefinition, SourceKind};
use crate::cluster::Cluster;
use crate::error::{Code, Error, Result};
use crate::sql::Name;

/// For the client: a notice if its code is 00000, and otherwise a warning.
pub type Notices = Vec<Error>;

/// One `SOURCETYPE`.
#[async_trait]
trait Kind: Sync {
    /// Checks a definition against its database and readies what it needs there, before it is
    /// journaled. `earlier` is the definition that it replaces. On failure nothing is left behind.
    async fn prepare(
        &self,
        catalog: &Catalog,
        earlier: Option<&SourceDefinition>,
        source: &mut SourceDefinition,
    ) -> Result<Notices>;

    /// Removes what `prepare` made.
    async fn remove(&self, _catalog: &Catalog, _source: &SourceDefinition) -> Result<()> {
        Ok(())
    }

    /// Captures until something fails, and is then called again. It may be dropped at any await.
    async fn capture(&self, run: &Run) -> Result<Infallible>;

    async fn wait_until_captured(&self, cluster: &Cluster, source: &SourceDefinition) -> Result<()>;

    async fn connect(&self, catalog: &Catalog, source: &SourceDefinition) -> Result<Client>;

    fn redact(&self, init_params: &str) -> String;
}

fn kind_of(source: &SourceDefinition) -> &'static dyn Kind {
    match source.kind {
        SourceKind::Postgres(_) => todo!(),
        SourceKind::EventTable(_) => &event_table::EventTable,
    }
}

/// Makes a source; its `id` and `tables` are filled in here. 42710 if the name is taken.
pub async fn create(_cluster: &Arc<Cluster>, _source: SourceDefinition) -> Result<Notices> {
    todo!()
}

/// Changes a source's parameters, filter, options, listeners or groups while it runs.
pub async fn alter(
    _cluster: &Arc<Cluster>,
    _name: &Name,
    _edit: impl Fn(&mut SourceDefinition) -> Result<()> + Send + Sync,
) -> Result<Notices> {
    todo!()
}

/// Drops a source, and what it made in its database.
pub async fn drop(_cluster: &Arc<Cluster>, _name: &Name) -> Result<Notices> {
    todo!()
}

/// Starts a source afresh after a gap, and has its tables copied again.
pub async fn resync(_cluster: &Arc<Cluster>, _name: &Name) -> Result<Notices> {
    Err(Error::new(Code::NOT_SUPPORTED, "not yet"))
}

/// Returns once all that is committed at the source now is in this member's journal.
pub async fn wait_until_captured(cluster: &Cluster, name: &Name) -> Result<()> {
    let source = cluster.state().catalog().source(name)?.clone();
    kind_of(&source).wait_until_captured(cluster, &source).await
}

/// An ordinary connection to a source's database, which writes values as the source does.
pub async fn connect(catalog: &Catalog, source: &SourceDefinition) -> Result<Client> {
    kind_of(source).connect(catalog, source).await
}

/// `INITPARAMS` with only the values that are known to be harmless, for views and logs.
pub fn redact(source: &SourceDefinition) -> String {
    kind_of(source).redact(&source.init_params)
}
