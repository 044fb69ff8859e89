//! The statements of an operator: definitions, procedures, and questions about the server.

mod definitions;
mod mappings;
mod queries;

use std::collections::BTreeSet;

pub use definitions::{ListenerOption, SourceOption, SourceType, StoreOption};
pub use mappings::{Entries, MappingsPart, has_bare_values};
pub use queries::{Argument, Call, Introspection, parse_query, view_of};

use super::{MappingOptions, Name, Reader, Role, hosted};
use crate::error::Result;

#[derive(Debug)]
pub enum Statement {
    Define(Box<Definition>),
    Call(Call),
    /// A query of one view in `SYS`.
    Select {
        view: String,
        query: Box<hosted::Statement>,
    },
    Introspect(Introspection),
    ShowTables {
        schema: Option<String>,
    },
    Describe {
        schema: Option<String>,
        table: String,
    },
    ShowCreate(Object),
    Help {
        topic: Option<String>,
    },
}

impl Statement {
    /// Whether it acts at once, outside any transaction.
    pub fn changes_state(&self) -> bool {
        matches!(self, Statement::Define(_) | Statement::Call(_))
    }
}

/// A `listener` of `None` stands for every listener.
#[derive(Debug, PartialEq)]
pub enum Definition {
    CreateListener {
        name: Name,
        if_not_exists: bool,
        class_name: String,
        settings: Settings<ListenerOption>,
    },
    AlterListener {
        name: Name,
        settings: Settings<ListenerOption>,
    },
    DropListener {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    CreateStore {
        name: Name,
        if_not_exists: bool,
        options: Vec<StoreOption>,
    },
    AlterStore {
        name: Name,
        options: Vec<StoreOption>,
    },
    DropStore {
        name: Name,
        if_exists: bool,
    },
    CreateSource {
        name: Name,
        if_not_exists: bool,
        source_type: SourceType,
        settings: Settings<SourceOption>,
    },
    AlterSource {
        name: Name,
        settings: Settings<SourceOption>,
    },
    DropSource {
        name: Name,
        if_exists: bool,
    },
    CreateUser {
        name: String,
        if_not_exists: bool,
        /// `None` for `PASSWORD NULL`.
        password: Option<String>,
        role: Role,
    },
    AlterUser {
        name: String,
        password: Option<String>,
        role: Option<Role>,
    },
    DropUser {
        name: String,
        if_exists: bool,
    },
    Mappings {
        listener: Option<Name>,
        entries: Entries,
    },
    /// What follows a stray `;` in `MAPPINGS`.
    MoreMappings(Entries),
    /// `needless` names the options that were given and that have nothing to do here.
    Options {
        listener: Option<Name>,
        options: MappingOptions,
        needless: Vec<&'static str>,
    },
    DropMappings {
        listener: Option<Name>,
        part: MappingsPart,
    },
}

/// What was given for a listener or a source.
#[derive(Debug, PartialEq)]
pub struct Settings<O> {
    pub init_params: Option<String>,
    pub options: Vec<O>,
    pub groups: Option<BTreeSet<Name>>,
}

/// What `SHOW CREATE` is asked for.
#[derive(Debug, PartialEq)]
pub enum Object {
    All,
    Listener(Name),
    Store(Name),
    Source(Name),
    User(String),
    Table { schema: Option<String>, table: String },
    Mappings(Option<Name>),
}

/// Takes nothing, and returns `None`, if the statement is of another grammar.
pub fn parse(reader: &mut Reader) -> Result<Option<Statement>> {
    if has_bare_values(reader.text()) {
        return Ok(Some(Statement::Define(mappings::parse(reader)?.into())));
    }
    match definitions::parse(reader)? {
        Some(definition) => Ok(Some(Statement::Define(definition.into()))),
        None => queries::parse(reader),
    }
}
