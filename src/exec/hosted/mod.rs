//! Runs statements on hosted tables.

use std::sync::Arc;

use super::{Description, Notice, Outcome};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::event::Row;
use crate::sql::Role;
use crate::sql::hosted::{Expr, Statement};

/// What the connections of a member share.
pub struct Engine {}

impl Engine {
    /// Also serves the statements that other members forward.
    pub fn start(_cluster: Arc<Cluster>, _max_table_bytes: u64) -> Arc<Engine> {
        todo!()
    }

    pub fn connect(self: &Arc<Self>, _settings: Settings) -> Connection {
        todo!()
    }
}

/// What statements need to know of their session.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    pub user: String,
    pub database: String,
    pub role: Role,
    /// The schemas in which tables are looked for. New ones go to the first that exists.
    pub search_path: Vec<String>,
    pub read_only: bool,
    /// A name that [`crate::table::time_zone`] takes. `None` is UTC.
    pub time_zone: Option<String>,
}

pub struct Prepared {
    pub description: Description,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Savepoint {}

/// One client's work. A transaction begins with the first statement after a commit or a rollback.
///
/// To cancel a statement, drop its future. After that, as after any error, roll back wholly or to a
/// savepoint. Dropping the connection rolls back.
pub struct Connection {
    pub settings: Settings,
    /// For the caller to take after each call.
    pub notices: Vec<Notice>,
}

impl Connection {
    /// A parameter whose type is 0, or is not given, takes it from its use.
    pub async fn prepare(&mut self, _statement: Statement, _parameter_oids: &[u32]) -> Result<Prepared> {
        todo!()
    }

    pub async fn execute(&mut self, _prepared: &Prepared, _parameters: &Row) -> Result<Outcome> {
        todo!()
    }

    /// Takes the data that [`Outcome::CopyIn`] asked for, cut anywhere.
    pub async fn copy_data(&mut self, _data: &[u8]) -> Result<()> {
        todo!()
    }

    pub async fn copy_done(&mut self) -> Result<Outcome> {
        todo!()
    }

    /// Ends the transaction, also if it fails. It goes on if the future is dropped.
    pub async fn commit(&mut self) -> Result<()> {
        todo!()
    }

    pub async fn rollback(&mut self) {
        todo!()
    }

    pub fn savepoint(&self) -> Savepoint {
        todo!()
    }

    pub async fn rollback_to(&mut self, _savepoint: Savepoint) -> Result<()> {
        todo!()
    }

    pub fn has_written(&self) -> bool {
        todo!()
    }

    /// Whether others may be waiting for this transaction.
    pub fn holds_locks(&self) -> bool {
        todo!()
    }
}

/// Rows that are not a hosted table's, such as those of a view.
pub struct Relation {
    pub columns: Vec<RelationColumn>,
    pub rows: Vec<Row>,
}

pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    /// Whether it holds names that compare without case.
    pub ignore_case: bool,
}

impl Relation {
    /// Describes a `SELECT` or `COPY TO` that reads these rows, whichever table it names.
    pub fn describe(&self, _statement: &Statement, _parameter_oids: &[u32]) -> Result<Description> {
        todo!()
    }

    pub async fn query(
        &self,
        _statement: &Statement,
        _parameter_oids: &[u32],
        _parameters: &Row,
        _settings: &Settings,
    ) -> Result<Outcome> {
        todo!()
    }
}

/// The value, as text, of an expression that reads no table. Its parameters are strings.
pub fn evaluate(_expr: &Expr, _parameters: &Row) -> Result<Option<String>> {
    todo!()
}
