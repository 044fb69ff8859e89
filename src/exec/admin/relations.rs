//! Hosted tables and the views of `SYS` as one list, and `SHOW TABLES` and `DESCRIBE` over it.

use std::sync::Arc;

use super::answer::Kind::{Boolean, Caseless, Text};
use super::answer::{Columns, answer, row};
use super::views::{VIEWS, name_list};
use crate::catalog::{Catalog, TableDefinition};
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::exec::Outcome;
use crate::exec::hosted::Settings;
use crate::sql::hosted::{ColumnDefinition, Type};

pub const SYS: &str = "sys";
pub const SHOW_TABLES: Columns = &[("table_schema", Text), ("table_name", Text), ("asynclisteners", Caseless)];
pub const DESCRIBE: Columns =
    &[("column_name", Text), ("type", Text), ("nullable", Boolean), ("default", Text), ("primary_key", Boolean)];

/// A view stands as a table of the schema [`SYS`], with an id that no hosted table has.
pub fn all(catalog: &Catalog) -> impl Iterator<Item = Arc<TableDefinition>> {
    let views = (1 << 31..).zip(VIEWS).map(|(id, view)| {
        let columns = view.columns.iter().map(|(name, kind)| ColumnDefinition {
            name: name.to_string(),
            type_name: Type::from_oid(kind.oid()).into(),
            not_null: false,
            default: None,
            sequence: None,
        });
        let name = TableName::new(SYS, view.name);
        Arc::new(TableDefinition { id, name, columns: columns.collect(), ..TableDefinition::default() })
    });
    catalog.tables.values().cloned().chain(views)
}

fn find(
    among: impl Iterator<Item = Arc<TableDefinition>>,
    schema: Option<&str>,
    name: &str,
    settings: &Settings,
) -> Result<Arc<TableDefinition>> {
    let place = |table: &TableDefinition| match schema {
        Some(schema) => (schema == table.name.schema).then_some(0),
        None => settings.search_path.iter().position(|schema| *schema == table.name.schema),
    };
    let found =
        among.filter(|table| table.name.name == name && place(table).is_some()).min_by_key(|table| place(table));
    found.ok_or_else(|| {
        let schema = schema.map_or(String::new(), |schema| format!("{schema}."));
        Error::new(Code::UNDEFINED_TABLE, format!("relation \"{schema}{name}\" does not exist"))
            .with_hint("SHOW TABLES lists the hosted tables.")
    })
}

pub fn table(catalog: &Catalog, schema: Option<&str>, name: &str, settings: &Settings) -> Result<Arc<TableDefinition>> {
    find(catalog.tables.values().cloned(), schema, name, settings)
}

pub fn schemas(catalog: &Catalog) -> impl Iterator<Item = &str> {
    catalog.namespaces.keys().map(String::as_str).chain(["public", SYS])
}

pub fn show_tables(catalog: &Catalog, schema: Option<&str>) -> Result<Outcome> {
    if let Some(schema) = schema.filter(|&schema| schemas(catalog).all(|known| known != schema)) {
        return Err(Error::new(Code::UNDEFINED_SCHEMA, format!("schema \"{schema}\" does not exist")));
    }
    let tables =
        all(catalog).filter(|table| schema.map_or(table.name.schema != SYS, |schema| table.name.schema == schema));
    Ok(answer(SHOW_TABLES, tables.map(|table| row![table.name.schema, table.name.name, name_list(&table.listeners)])))
}

pub fn describe(catalog: &Catalog, schema: Option<&str>, name: &str, settings: &Settings) -> Result<Outcome> {
    let table = find(all(catalog), schema, name, settings)?;
    let rows = table.columns.iter().enumerate().map(|(index, column)| {
        let identity = column
            .sequence
            .map(|it| format!("generated {} as identity", if it.always { "always" } else { "by default" }));
        let default = identity.or(column.default.clone());
        row![column.name, column.type_name.to_string(), !column.not_null, default, table.key.contains(&index)]
    });
    Ok(answer(DESCRIBE, rows))
}
