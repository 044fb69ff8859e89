//! Runs an operator's statements: definitions, and the procedures and views of `SYS`.

use std::sync::Arc;

use super::hosted::Settings;
use super::{Description, Notice, Outcome};
use crate::cluster::Cluster;
use crate::error::Result;
use crate::event::Row;
use crate::listener::Classes;
use crate::sql::admin::Statement;

/// One for each connection.
pub struct Admin {
    /// For the caller to take after each call.
    pub notices: Vec<Notice>,
}

impl Admin {
    pub fn new(_cluster: Arc<Cluster>, _classes: Classes) -> Admin {
        Admin { notices: Vec::new() }
    }

    /// Call when a statement fails to parse, so that what follows cannot continue an earlier `MAPPINGS`.
    pub fn forget_mappings(&mut self) {}

    pub fn describe(&self, _statement: &Statement, _parameter_oids: &[u32]) -> Result<Description> {
        todo!()
    }

    /// Checks the role in `settings`. To cancel, drop the future.
    pub async fn run(
        &mut self,
        _statement: &Statement,
        _parameter_oids: &[u32],
        _parameters: &Row,
        _settings: &Settings,
    ) -> Result<Outcome> {
        todo!()
    }
}
