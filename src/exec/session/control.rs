//! Runs the statements that concern the connection itself.

use std::sync::Arc;

use super::Session;
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Row, oid};
use crate::exec::{Description, Field, Notice, Outcome, Settings, Status};
use crate::sql::session::{Modes, Statement, quote_schema};

impl Session {
    pub(super) fn describe(&self, statement: &Statement) -> Result<Description> {
        let fields = if let Statement::Show(name) = statement { Some(self.show(name.as_deref())?.0) } else { None };
        Ok(Description { parameter_oids: Vec::new(), fields })
    }

    /// Prepared statements and portals are the protocol's, and so is forgetting them.
    pub(super) async fn control(&mut self, statement: &Statement) -> Result<Outcome> {
        let transaction = &mut self.transaction;
        let tag = match statement {
            Statement::Begin { tag, modes } => self.begin(*modes).map(|()| *tag)?,
            Statement::Commit { chain } => self.end(true, *chain).await?,
            Statement::Rollback { chain } => self.end(false, *chain).await?,
            Statement::Savepoint(name) => transaction.savepoint(name).map(|()| "SAVEPOINT")?,
            Statement::Release(name) => transaction.release(name).map(|()| "RELEASE")?,
            Statement::RollbackTo(name) => transaction.rollback_to(name).await.map(|()| "ROLLBACK")?,
            Statement::SetTransaction(modes) => self.set_modes("", *modes).map(|()| "SET")?,
            Statement::SetCharacteristics(modes) => self.set_modes("default_", *modes).map(|()| "SET")?,
            Statement::SetSchema(schema) => self.set_schema(schema).await.map(|()| "SET")?,
            Statement::Set { name, value, local } => self.set(name, value.as_deref(), *local).map(|()| "SET")?,
            Statement::Reset(Some(name)) => self.set(name, None, false).map(|()| "RESET")?,
            Statement::Reset(None) => self.reset_all().map(|()| "RESET")?,
            Statement::DiscardAll if transaction.status != Status::Implicit => {
                return Err(Error::new(Code::ACTIVE_TRANSACTION, "DISCARD ALL cannot run inside a transaction block"));
            }
            Statement::DiscardAll => self.reset_all().map(|()| "DISCARD ALL")?,
            Statement::Deallocate(Some(_)) => "DEALLOCATE",
            Statement::Deallocate(None) => "DEALLOCATE ALL",
            Statement::Close(Some(_)) => "CLOSE CURSOR",
            Statement::Close(None) => "CLOSE CURSOR ALL",
            Statement::ClearNothing(tag) => tag,
            Statement::Show(name) => {
                let (fields, rows) = self.show(name.as_deref())?;
                return Ok(Outcome::Rows { tag: "SHOW".into(), fields, rows });
            }
        };
        Ok(Outcome::done(tag))
    }

    fn begin(&mut self, modes: Modes) -> Result<()> {
        if self.status() == Status::Open {
            self.notify(Notice::new(Code::ACTIVE_TRANSACTION, "there is already a transaction in progress"));
        }
        // A refused mode fails the block: a script that goes on must not commit statement by statement.
        self.transaction.status = Status::Open;
        self.set_modes("", modes)
    }

    async fn end(&mut self, commit: bool, chain: bool) -> Result<&'static str> {
        if chain {
            self.transaction.require_block("AND CHAIN")?;
        } else if self.status() == Status::Implicit {
            self.notify(Notice::new(Code::NO_ACTIVE_TRANSACTION, "there is no transaction in progress"));
        }
        let read_only = Some(self.settings().read_only());
        let tag = if commit && self.status() != Status::Failed {
            self.transaction.commit().await?;
            "COMMIT"
        } else {
            self.transaction.rollback().await;
            "ROLLBACK"
        };
        if chain {
            self.begin(Modes { isolation: None, read_only })?;
        }
        Ok(tag)
    }

    fn set_modes(&mut self, prefix: &str, modes: Modes) -> Result<()> {
        let read_only = modes.read_only.map(|read_only| if read_only { "on" } else { "off" });
        for (name, value) in [("isolation", modes.isolation), ("read_only", read_only)] {
            if value.is_some() {
                self.set(&format!("{prefix}transaction_{name}"), value, false)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let local = local || matches!(name, "transaction_isolation" | "transaction_read_only");
        self.transaction.change_settings(local, |settings| match value {
            Some(value) => settings.set(name, value),
            None => settings.reset(name, &self.login.settings),
        })
    }

    fn reset_all(&mut self) -> Result<()> {
        self.transaction.change_settings(false, |settings: &mut Settings| {
            settings.clone_from(&self.login.settings);
            Ok(())
        })
    }

    async fn set_schema(&mut self, schema: &str) -> Result<()> {
        let exists = || ["public", "sys"].contains(&schema) || self.catalog.borrow().namespaces.contains_key(schema);
        if !exists() {
            self.interrupt.guard(None, std::pin::pin!(self.cluster.catch_up())).await?;
        }
        if !exists() {
            return Err(Error::new(Code::UNDEFINED_SCHEMA, format!("schema \"{schema}\" does not exist"))
                .with_hint("CREATE SCHEMA makes one."));
        }
        self.set("search_path", Some(&quote_schema(schema)), false)
    }

    fn show(&self, name: Option<&str>) -> Result<(Arc<[Field]>, Vec<Row>)> {
        let field = |name: &str| Field { name: name.into(), type_oid: oid::TEXT, type_modifier: -1 };
        let row = |values: &[&str]| values.iter().map(|value| Cell::Text(value.as_bytes())).collect();
        Ok(match name {
            Some(name) => {
                let (name, value) = self.settings().show(name)?;
                ([field(&name)].into(), vec![row(&[value])])
            }
            None => {
                let rows = self.settings().all().map(|(name, value)| row(&[name, value]));
                ([field("name"), field("setting")].into(), rows.collect())
            }
        })
    }
}
