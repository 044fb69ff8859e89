//! Where a connection's transaction stands, and what ending it does to rows and settings.
//!
//! Outside `BEGIN`, statements share an implicit transaction that the protocol ends: at a Sync, or
//! after the last statement of a simple query. As in PostgreSQL, a rollback also undoes `SET`.

use super::{Settings, hosted};
use crate::error::{Code, Error, Result};

const MAX_SAVEPOINTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Implicit,
    Open,
    /// Refuses all but a rollback.
    Failed,
}

#[derive(Clone)]
struct Scopes {
    current: Settings,
    /// What stays after a commit: `current` without `SET LOCAL`.
    lasting: Settings,
}

struct Savepoint {
    name: String,
    rows: hosted::Savepoint,
    scopes: Scopes,
}

pub(super) struct Transaction {
    pub status: Status,
    pub hosted: hosted::Connection,
    scopes: Scopes,
    /// What a rollback goes back to, once a setting has changed.
    settings_before: Option<Settings>,
    savepoints: Vec<Savepoint>,
}

impl Transaction {
    pub fn new(hosted: hosted::Connection, settings: Settings) -> Transaction {
        let scopes = Scopes { current: settings.clone(), lasting: settings };
        let mut transaction =
            Transaction { status: Status::Implicit, hosted, scopes, settings_before: None, savepoints: Vec::new() };
        transaction.adopt(transaction.scopes.clone());
        transaction
    }

    pub fn settings(&self) -> &Settings {
        &self.scopes.current
    }

    /// A `local` change lasts until the transaction ends.
    pub fn change_settings(&mut self, local: bool, change: impl Fn(&mut Settings) -> Result<()>) -> Result<()> {
        let mut scopes = self.scopes.clone();
        change(&mut scopes.current)?;
        if !local {
            change(&mut scopes.lasting)?;
        }
        self.settings_before.get_or_insert_with(|| self.scopes.lasting.clone());
        self.adopt(scopes);
        Ok(())
    }

    fn adopt(&mut self, scopes: Scopes) {
        scopes.current.pass_to(&mut self.hosted.settings);
        self.scopes = scopes;
    }

    pub async fn commit(&mut self) -> Result<()> {
        let committed = self.hosted.commit().await;
        self.end(committed.is_ok());
        committed
    }

    pub async fn rollback(&mut self) {
        self.hosted.rollback().await;
        self.end(false);
    }

    fn end(&mut self, committed: bool) {
        self.status = Status::Implicit;
        self.savepoints.clear();
        if let Some(before) = self.settings_before.take() {
            let settings = if committed { self.scopes.lasting.clone() } else { before };
            self.adopt(Scopes { current: settings.clone(), lasting: settings });
        }
    }

    /// After an error. Frees at once the locks that no savepoint can bring back.
    pub async fn fail(&mut self) {
        match self.status {
            Status::Implicit => self.rollback().await,
            Status::Failed => {}
            Status::Open => {
                if self.savepoints.is_empty() || self.restore(self.savepoints.len() - 1).await.is_err() {
                    self.rollback().await;
                }
                self.status = Status::Failed;
            }
        }
    }

    pub fn savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("SAVEPOINT")?;
        if self.savepoints.len() >= MAX_SAVEPOINTS {
            let message = format!("a transaction can have at most {MAX_SAVEPOINTS} savepoints");
            return Err(Error::new(Code::LIMIT_EXCEEDED, message).with_hint("RELEASE those that are done with."));
        }
        self.savepoints.push(Savepoint {
            name: name.into(),
            rows: self.hosted.savepoint(),
            scopes: self.scopes.clone(),
        });
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<()> {
        self.require_block("RELEASE SAVEPOINT")?;
        self.savepoints.truncate(self.find(name)?);
        Ok(())
    }

    pub async fn rollback_to(&mut self, name: &str) -> Result<()> {
        self.require_block("ROLLBACK TO SAVEPOINT")?;
        self.restore(self.find(name)?).await?;
        self.status = Status::Open;
        Ok(())
    }

    async fn restore(&mut self, savepoint: usize) -> Result<()> {
        self.savepoints.truncate(savepoint + 1);
        self.hosted.rollback_to(self.savepoints[savepoint].rows).await?;
        self.adopt(self.savepoints[savepoint].scopes.clone());
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| Error::new(Code::UNDEFINED_SAVEPOINT, format!("savepoint \"{name}\" does not exist")))
    }

    pub fn require_block(&self, command: &str) -> Result<()> {
        if self.status == Status::Implicit {
            let message = format!("{command} can only be used in transaction blocks");
            return Err(Error::new(Code::NO_ACTIVE_TRANSACTION, message));
        }
        Ok(())
    }
}
