//! A statement, bound to one version of the catalog.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::query::{Output, Query};
use super::transaction::Transaction;
use super::write::{Change, Insertion};
use super::{Relation, Settings};
use crate::catalog::{Catalog, TableDefinition};
use crate::error::{Code, Error, Result};
use crate::event::{Micros, Row, TableName};
use crate::exec::{Description, Outcome};
use crate::sql::hosted::{CopyFormat, Definition, Delete, Statement, TableRef, Type, Update};
use crate::sql::nearest;
use crate::table::{Binder, Environment, Node, Parameter, Range, Value};

pub struct Plan {
    pub action: Action,
    pub description: Description,
    /// To be locked first: exclusively by `TRUNCATE`, and otherwise shared.
    pub locks: Vec<Arc<TableDefinition>>,
    parameters: Vec<Parameter>,
    hoisted: Vec<Node>,
    catalog_edits: u64,
    search_path: Vec<String>,
    current_schema: String,
}

pub enum Action {
    Rows(RowAction),
    CopyFrom(Insertion, CopyFormat),
    Truncate,
    Define(Definition),
    Maintain(String),
}

pub enum RowAction {
    /// With a format, it is `COPY TO`.
    Query(Query, Option<CopyFormat>),
    Insert(Insertion),
    Change(Change),
}

impl RowAction {
    pub async fn run(&self, transaction: &mut Transaction, environment: &Environment<'_>) -> Result<Outcome> {
        match self {
            RowAction::Query(query, copy) => {
                Ok(query.outcome(query.run(transaction, environment).await?, copy.as_ref()))
            }
            RowAction::Insert(insertion) => insertion.run(transaction, environment).await,
            RowAction::Change(change) => change.run(transaction, environment).await,
        }
    }

    fn output(&self) -> Option<&Output> {
        match self {
            RowAction::Query(query, copy) => copy.is_none().then_some(&query.output),
            RowAction::Insert(Insertion { returning, .. }) | RowAction::Change(Change { returning, .. }) => {
                returning.as_ref()
            }
        }
    }
}

pub struct Planner<'a> {
    pub catalog: &'a Catalog,
    pub search_path: &'a [String],
    /// Read in place of whichever table is named.
    pub relation: Option<&'a Relation>,
    pub binder: Binder,
    locks: Vec<Arc<TableDefinition>>,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: &'a Catalog, search_path: &'a [String]) -> Planner<'a> {
        Planner { catalog, search_path, relation: None, binder: Binder::default(), locks: Vec::new() }
    }

    pub fn plan(mut self, statement: &Statement, parameter_oids: &[u32]) -> Result<Plan> {
        self.binder = Binder::new(parameter_oids);
        let action = self.action(statement)?;
        let output = if let Action::Rows(action) = &action { action.output() } else { None };
        let type_oid = |(index, parameter): (usize, &Parameter)| match parameter_oids.get(index) {
            Some(&declared) if Type::from_oid(declared) != Type::Unknown => declared,
            _ if parameter.is_array => parameter.ty.array_oid(),
            _ => parameter.ty.oid(),
        };
        let description = Description {
            parameter_oids: self.binder.parameters.iter().enumerate().map(type_oid).collect(),
            fields: output.map(|output| output.fields.clone()),
        };
        Ok(Plan {
            action,
            description,
            catalog_edits: self.catalog.edits,
            search_path: self.search_path.into(),
            current_schema: self.current_schema().unwrap_or_default().into(),
            locks: self.locks,
            parameters: self.binder.parameters,
            hoisted: self.binder.hoisted,
        })
    }

    fn action(&mut self, statement: &Statement) -> Result<Action> {
        Ok(match statement {
            Statement::Select(select) => Action::Rows(RowAction::Query(self.query(select, &[])?, None)),
            Statement::CopyTo { query, format } => {
                Action::Rows(RowAction::Query(self.query(query, &[])?, Some(format.clone())))
            }
            Statement::Insert(insert) => Action::Rows(RowAction::Insert(self.insert(insert)?)),
            Statement::Update(Update { target, assignments, filter, returning }) => {
                Action::Rows(RowAction::Change(self.change(target, Some(assignments), filter, returning)?))
            }
            Statement::Delete(Delete { target, filter, returning }) => {
                Action::Rows(RowAction::Change(self.change(target, None, filter, returning)?))
            }
            Statement::CopyFrom { table, columns, format } => {
                Action::CopyFrom(self.copy(table, columns)?, format.clone())
            }
            Statement::Truncate(tables) => {
                tables.iter().try_for_each(|table| self.written(table).map(drop))?;
                self.locks.sort_by_key(|table| table.id);
                Action::Truncate
            }
            Statement::Maintain { tag, tables } => {
                tables.iter().try_for_each(|table| self.table(table).map(drop))?;
                Action::Maintain(tag.clone())
            }
            Statement::Define(definition) => Action::Define(definition.clone()),
        })
    }

    pub fn current_schema(&self) -> Option<&str> {
        self.search_path.iter().map(String::as_str).find(|schema| has_schema(self.catalog, schema))
    }

    pub fn find(&self, table: &TableRef) -> Option<&'a Arc<TableDefinition>> {
        let schemas = if table.schema.is_some() { table.schema.as_slice() } else { self.search_path };
        schemas.iter().find_map(|schema| self.catalog.tables.get(&TableName::new(schema, &table.name)))
    }

    pub fn table(&self, table: &TableRef) -> Result<&'a Arc<TableDefinition>> {
        self.find(table).ok_or_else(|| {
            let tables = || self.catalog.tables.keys();
            let closest = nearest(&table.name, tables().map(|known| known.name.as_str()));
            let hint = match tables().find(|known| Some(known.name.as_str()) == closest) {
                Some(known) => format!("Did you mean {known}?"),
                None => "SHOW TABLES lists those that do.".into(),
            };
            no_table(table).with_hint(hint)
        })
    }

    /// Finds a table whose rows are to be written or locked.
    pub fn written(&mut self, table: &TableRef) -> Result<Arc<TableDefinition>> {
        if table.schema.as_deref() == Some("sys") {
            return Err(
                Error::new(Code::INSUFFICIENT_PRIVILEGE, "the views of SYS can only be read").at(table.position)
            );
        }
        let definition = self.table(table)?;
        self.locks.push(definition.clone());
        Ok(definition.clone())
    }
}

pub fn no_table(table: &TableRef) -> Error {
    Error::new(Code::UNDEFINED_TABLE, format!("relation \"{table}\" does not exist")).at(table.position)
}

pub fn has_schema(catalog: &Catalog, schema: &str) -> bool {
    schema == "public" || catalog.namespaces.contains_key(schema)
}

pub fn range(table: &TableDefinition, alias: Option<&str>) -> Range {
    let columns = table.columns.iter().map(|column| (column.name.clone(), column.type_name)).collect();
    Range::new(alias.unwrap_or(&table.name.name), columns)
}

impl Plan {
    pub fn is_current(&self, catalog_edits: u64, settings: &Settings) -> bool {
        self.catalog_edits == catalog_edits && self.search_path == settings.search_path
    }

    pub fn environment<'a>(
        &'a self,
        parameters: Option<&'a Row>,
        settings: &'a Settings,
        zone: Option<&'a TimeZone>,
        now: Micros,
    ) -> Result<Environment<'a>> {
        let mut values = Vec::with_capacity(self.parameters.len());
        let mut cells = parameters.into_iter().flat_map(Row::cells);
        for &Parameter { ty, is_array } in &self.parameters {
            let missing =
                || Error::new(Code::UNDEFINED_PARAMETER, format!("there is no parameter ${}", values.len() + 1));
            let text = cells.next().ok_or_else(missing)?.as_str();
            values.push(
                text.map_or(Ok(Value::Null), |text| Value::parse(text, if is_array { Type::Text } else { ty }, zone))?,
            );
        }
        let (user, database, schema) = (&settings.user, &settings.database, &self.current_schema);
        let mut environment =
            Environment { parameters: values, hoisted: Vec::new(), now, user, database, schema, zone };
        environment.hoist(&self.hoisted)?;
        Ok(environment)
    }
}
