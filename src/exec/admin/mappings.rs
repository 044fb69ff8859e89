//! `MAPPINGS`, `OPTIONS` and `DROP MAPPINGS`.

use super::Admin;
use crate::catalog::{Catalog, MappingEntry, Mappings};
use crate::connect::Url;
use crate::dispatch::checked;
use crate::error::{Code, Error, Result};
use crate::listener::program;
use crate::sql::admin::{Entries, MappingsPart};
use crate::sql::{MappingClauses, MappingOptions, Name, Pattern};

/// Where a `MAPPINGS` statement ended.
pub struct Open {
    listener: Option<Name>,
    source: Option<Pattern>,
}

impl Admin {
    /// The leading clauses of `entries` go to the entry for `continued`.
    pub(super) async fn add_mappings(
        &mut self,
        listener: Option<Name>,
        continued: Option<Pattern>,
        entries: &Entries,
    ) -> Result<()> {
        if let Some([name, ..]) = entries.exit.as_deref() {
            program::command(self.classes.listener_dir(), name)?;
        }
        self.warn_of_hidden_values(entries.exit.as_ref().map(|command| command.concat()).as_deref());
        let edit = |mappings: &mut Mappings, catalog: &mut Catalog| {
            let mut given = entries.sources.clone();
            if entries.leading != MappingClauses::default() {
                let source = continued.clone().ok_or_else(nothing_to_continue)?;
                let earlier = mappings.get(&source).ok_or_else(nothing_to_continue)?;
                given.insert(0, (source, entries.leading.clone().or(earlier.clone())));
            }
            for (source, clauses) in given {
                mappings.insert(MappingEntry { source, clauses }, || catalog.new_id());
            }
            mappings.exit = entries.exit.clone().or(mappings.exit.take());
            Ok(())
        };
        self.edit_mappings(&listener, edit).await?;
        let source = entries.sources.last().map(|(source, _)| source.clone()).or(continued);
        self.open_mappings = Some(Open { listener, source });
        Ok(())
    }

    pub(super) async fn continue_mappings(&mut self, open: Option<Open>, entries: &Entries) -> Result<()> {
        let Open { listener, source } = open.ok_or_else(nothing_to_continue)?;
        self.add_mappings(listener, source, entries).await
    }

    pub(super) async fn set_options(
        &mut self,
        listener: &Option<Name>,
        options: &MappingOptions,
        needless: &[&str],
    ) -> Result<()> {
        let is_web = |text| Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme.as_str()));
        if options.registry.as_deref().is_some_and(|text| !is_web(text)) {
            return Err(Error::new(Code::INVALID_PARAMETER, "CONFLUENT REPOSITORY takes an http:// or https:// URL"));
        }
        let edit = |mappings: &mut Mappings, _: &mut Catalog| {
            mappings.options = options.clone().or(mappings.options.clone());
            Ok(())
        };
        self.edit_mappings(listener, edit).await?;
        self.warn_of_hidden_values(options.registry.as_deref());
        needless.iter().for_each(|option| self.notice(format!("{option} is not needed here, and changes nothing")));
        Ok(())
    }

    pub(super) async fn drop_mappings(&mut self, listener: &Option<Name>, part: &MappingsPart) -> Result<()> {
        let missing = |what: String| {
            Error::new(Code::UNDEFINED_OBJECT, format!("there is no mapping {what}"))
                .with_hint("SELECT * FROM SYS.MAPPINGS lists them. Those of one listener are dropped with FOR.")
        };
        let edit = |mappings: &mut Mappings, _: &mut Catalog| {
            match part {
                MappingsPart::All => *mappings = Mappings::default(),
                MappingsPart::Exit => drop(mappings.exit.take().ok_or_else(|| missing("exit".into()))?),
                MappingsPart::Source(source) => {
                    mappings.remove(source).ok_or_else(|| missing(format!("for SOURCE '{source}'")))?;
                }
            }
            Ok(())
        };
        self.edit_mappings(listener, edit).await
    }

    async fn edit_mappings(
        &self,
        listener: &Option<Name>,
        edit: impl Fn(&mut Mappings, &mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            listener.as_ref().map(|name| catalog.listener(name)).transpose()?;
            let mut mappings = catalog.take_mappings(listener);
            edit(&mut mappings, catalog)?;
            catalog.set_mappings(listener.clone(), mappings);
            Ok(())
        };
        self.cluster.define(checked(&self.classes, edit)).await
    }
}

fn nothing_to_continue() -> Error {
    Error::new(Code::SYNTAX_ERROR, "syntax error: there is no MAPPINGS entry for this to continue")
        .with_hint("A statement that opens with a mapping clause or a comma must follow a MAPPINGS that succeeded.")
}
