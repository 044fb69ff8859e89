//! What a statement can reach: the server's services, and its own connection's state.

use std::sync::Arc;

use super::{Notice, Settings};
use crate::cluster::Cluster;
use crate::error::{Code, Error, Result};
use crate::listener::Classes;
use crate::sql::Role;

/// Shared by every connection.
pub struct Services {
    pub cluster: Arc<Cluster>,
    pub classes: Classes,
}

/// One for each connection.
///
/// A statement is cancelled by dropping its future, so it must be safe to drop at every `await`.
/// The session then undoes it as it would a failed one. A commit is never dropped.
pub struct Context {
    pub services: Arc<Services>,
    pub user: String,
    /// As of the statement's start.
    pub role: Role,
    /// Whatever the client asked for: every name leads to the same data.
    pub database: String,
    /// What the client names to cancel a statement, and `pg_backend_pid()`.
    pub process_id: i32,
    pub settings: Settings,
    /// Sent before the statement's result or error.
    pub notices: Vec<Notice>,
}

impl Context {
    /// The schema of tables that are named without one.
    pub fn schema(&self) -> &str {
        self.settings.schema()
    }

    pub fn notice(&mut self, message: impl Into<String>) {
        self.notices.push(Notice::new(Code::NOTICE, message));
    }

    pub fn warn(&mut self, message: impl Into<String>) {
        self.notices.push(Notice::new(Code::WARNING, message));
    }

    /// Refuses with 42501 unless the user has `role`. `action` reads as in "to drop a table".
    pub fn require(&self, role: Role, action: &str) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        let (user, role) = (&self.user, format!("{role:?}").to_lowercase());
        Err(Error::new(Code::INSUFFICIENT_PRIVILEGE, format!("permission denied to {action}")).with_hint(format!(
            "It takes the role {role}, which an admin can give: ALTER USER \"{user}\" ROLE {role}."
        )))
    }

    /// Refuses with 25006 in a read-only transaction.
    pub fn require_writable(&self, command: &str) -> Result<()> {
        if self.settings.read_only() {
            let message = format!("cannot execute {command} in a read-only transaction");
            return Err(Error::new(Code::READ_ONLY_TRANSACTION, message));
        }
        Ok(())
    }
}
