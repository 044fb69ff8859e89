//! Definitions of schemas and tables. They act at once, under the exclusive lock of each table that
//! they change, so its rows are as they were checked when the definition is applied.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::plan::{Planner, has_schema, no_table, range};
use super::transaction::{Snapshot, Transaction};
use super::write::positions;
use super::{Settings, pace};
use crate::catalog::{Catalog, Check, TableDefinition};
use crate::dispatch::checked;
use crate::error::{Code, Error, Result};
use crate::event::{Column, Row, Schema, TableName};
use crate::exec::{Notice, Outcome};
use crate::sql::hosted::{CreateTable, Definition, MAX_NAME_BYTES, TableChange, TableRef, Type};
use crate::sql::parse_expression;
use crate::table::{Binder, Environment, Key, Range, Varies, check_size};

const MAX_COLUMNS: usize = 1600;
const MAX_KEY_COLUMNS: usize = 32;

pub struct Definer<'a> {
    pub transaction: Transaction,
    pub settings: &'a Settings,
    pub environment: Environment<'a>,
    pub notices: &'a mut Vec<Notice>,
}

impl Definer<'_> {
    pub async fn run(mut self, definition: &Definition) -> Result<Outcome> {
        self.transaction.term()?;
        match definition {
            Definition::CreateSchema { name, if_not_exists, ignored } => {
                self.ignore(ignored);
                self.create_schema(name.clone(), *if_not_exists).await
            }
            Definition::DropSchema { names, if_exists, cascade } => {
                self.drop_schemas(names, *if_exists, *cascade).await
            }
            Definition::CreateTable(create) => self.create_table(create).await,
            Definition::AlterTable { table, if_exists, changes } => self.alter_table(table, *if_exists, changes).await,
            Definition::DropTable { tables, if_exists } => {
                let tables = self.lock(tables, *if_exists).await?;
                self.journal(move |catalog| {
                    tables.iter().for_each(|table| _ = catalog.tables.remove(&table.name));
                    Ok(())
                })
                .await
            }
            Definition::CreateIndex { table } => {
                Planner::new(&self.catalog(), &self.settings.search_path).table(table)?;
                self.notice("no index is built: hosted tables are searched by their primary key, or scanned");
                Ok(())
            }
            Definition::DropIndex => {
                self.notice("hosted tables have no indexes, so there is none to drop");
                Ok(())
            }
        }?;
        Ok(Outcome::done(definition.tag()))
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.transaction.engine.cluster.state().catalog()
    }

    fn notice(&mut self, message: impl Into<String>) {
        self.notices.push(Notice::new(Code::NOTICE, message));
    }

    /// Fails, or if the statement allows for that, only says so.
    fn skip(&mut self, allowed: bool, error: Error) -> Result<()> {
        if !allowed {
            return Err(error);
        }
        self.notice(format!("{}, skipping", error.message));
        Ok(())
    }

    fn ignore(&mut self, clauses: &[String]) {
        if !clauses.is_empty() {
            let clauses = clauses.join(", ");
            self.notice(format!("{clauses}: no effect, since every member holds every row, in memory and durably"));
        }
    }

    async fn journal(mut self, edit: impl FnMut(&mut Catalog) -> Result<()> + Send + 'static) -> Result<()> {
        let (term, cluster) = (self.transaction.term()?.0.number, self.transaction.engine.cluster.clone());
        let edit = checked(&self.transaction.engine.classes, edit);
        self.transaction.conclude(async move { cluster.define_in_term(term, edit).await }).await
    }

    /// The tables as they are once their locks are held.
    async fn lock(&mut self, tables: &[TableRef], if_exists: bool) -> Result<Vec<Arc<TableDefinition>>> {
        loop {
            let catalog = self.catalog();
            let planner = Planner::new(&catalog, &self.settings.search_path);
            let found: Vec<_> = tables.iter().filter_map(|table| planner.find(table).cloned()).collect();
            if !self.lock_all(found.clone()).await? {
                for table in tables.iter().filter(|table| planner.find(table).is_none()) {
                    // The hint of the planner's error takes a search of every table.
                    if if_exists { self.skip(true, no_table(table)) } else { planner.table(table).map(drop) }?;
                }
                return Ok(found);
            }
        }
    }

    /// Returns whether any lock is new, in which case its table may have changed meanwhile.
    async fn lock_all(&mut self, mut tables: Vec<Arc<TableDefinition>>) -> Result<bool> {
        tables.sort_by_key(|table| table.id);
        let mut any_is_new = false;
        for table in &tables {
            any_is_new |= self.transaction.lock_table(table, true).await?;
        }
        Ok(any_is_new)
    }

    async fn create_schema(mut self, name: String, if_not_exists: bool) -> Result<()> {
        if name == "sys" || name == "information_schema" || name.starts_with("pg_") {
            return Err(Error::new(Code::from_text("42939"), format!("the schema name \"{name}\" is reserved")));
        }
        let exists = Error::new(Code::DUPLICATE_SCHEMA, format!("schema \"{name}\" already exists"));
        if has_schema(&self.catalog(), &name) {
            return self.skip(if_not_exists, exists);
        }
        self.journal(move |catalog| match catalog.namespaces.insert(name.clone(), Arc::new(())) {
            Some(_) if !if_not_exists => Err(exists.clone()),
            _ => Ok(()),
        })
        .await
    }

    async fn drop_schemas(mut self, names: &[String], if_exists: bool, cascade: bool) -> Result<()> {
        for name in names {
            if name == "public" {
                return Err(Error::new(Code::NOT_SUPPORTED, "the schema public cannot be dropped"));
            } else if !has_schema(&self.catalog(), name) {
                self.skip(if_exists, no_schema(name))?;
            }
        }
        let names: HashSet<String> = names.iter().cloned().collect();
        let mut tables: Vec<_> = self.catalog().tables.values().cloned().collect();
        tables.retain(|table| cascade && names.contains(&table.name.schema));
        self.lock_all(tables.clone()).await?;
        let locked: HashSet<_> = tables.iter().map(|table| table.id).collect();
        self.journal(move |catalog| {
            let is_locked = |table: &TableDefinition| locked.contains(&table.id);
            if let Some(table) = catalog.tables.values().find(|it| names.contains(&it.name.schema) && !is_locked(it)) {
                let message =
                    format!("cannot drop schema {} because it has the table {}", table.name.schema, table.name.name);
                return Err(Error::new(Code::DEPENDENT_OBJECTS, message).with_hint("CASCADE drops its tables too."));
            }
            tables.iter().for_each(|table| _ = catalog.tables.remove(&table.name));
            names.iter().for_each(|name| _ = catalog.namespaces.remove(name));
            Ok(())
        })
        .await
    }

    async fn create_table(mut self, create: &CreateTable) -> Result<()> {
        let catalog = self.catalog();
        let planner = Planner::new(&catalog, &self.settings.search_path);
        let schema = create.table.schema.as_deref().or(planner.current_schema()).ok_or_else(|| {
            Error::new(Code::UNDEFINED_SCHEMA, "no schema has been selected to create in")
                .with_hint("No schema of the search path exists: CREATE SCHEMA makes one.")
        })?;
        let name = TableName::new(schema, &create.table.name);
        let exists = Error::new(Code::DUPLICATE_TABLE, format!("relation \"{}\" already exists", name.name));
        if catalog.tables.contains_key(&name) {
            return self.skip(create.if_not_exists, exists);
        }
        if let Some(store) = &create.disk_store
            && !catalog.disk_stores.contains_key(store)
            && !store.as_str().ends_with("DEFAULT-DISKSTORE")
        {
            return Err(Error::new(Code::UNDEFINED_OBJECT, format!("disk store \"{store}\" does not exist")));
        }
        let empty = TableDefinition { name, max_rows: create.max_rows, ..TableDefinition::default() };
        let (table, schema) = self.changed(&empty, &create.changes, &Snapshot::default()).await?;
        self.ignore(&create.ignored);
        let if_not_exists = create.if_not_exists;
        self.journal(move |catalog| match catalog.tables.contains_key(&table.name) {
            _ if !has_schema(catalog, &table.name.schema) => Err(no_schema(&table.name.schema)),
            true if if_not_exists => Ok(()),
            true => Err(exists.clone()),
            false => {
                let id = catalog.new_id();
                store(catalog, TableDefinition { id, ..table.clone() }, &schema)
            }
        })
        .await
    }

    async fn alter_table(mut self, table: &TableRef, if_exists: bool, changes: &[TableChange]) -> Result<()> {
        let Some(old) = self.lock(std::slice::from_ref(table), if_exists).await?.pop() else { return Ok(()) };
        let only_attaches = changes.iter().all(|change| matches!(change, TableChange::SetListeners(_)));
        let rows = if only_attaches { Snapshot::default() } else { self.transaction.snapshot(old.id, None) };
        let (table, schema) = self.changed(&old, changes, &rows).await?;
        self.journal(move |catalog| store(catalog, table.clone(), &schema)).await
    }

    /// A table with these changes, which its rows must allow.
    async fn changed(
        &mut self,
        old: &TableDefinition,
        changes: &[TableChange],
        rows: &Snapshot,
    ) -> Result<(TableDefinition, Schema)> {
        let (catalog, mut table) = (self.catalog(), old.clone());
        let mut names = Names::of(&table);
        changes.iter().try_for_each(|change| self.change(&mut table, &mut names, change))?;
        table.checks.sort_by(|a, b| a.name.cmp(&b.name));

        // Positions in stored SQL mean nothing in the statement.
        let mut planner = Planner::new(&catalog, &[]);
        let maker = planner.maker(Arc::new(table.clone()), |_, _| true).map_err(Error::without_position)?;
        if !planner.binder.parameters.is_empty() {
            return Err(Error::new(Code::UNDEFINED_PARAMETER, "a definition cannot have parameters"));
        }
        self.environment.hoist(&planner.binder.hoisted)?;
        self.refuse_local_times(&table, old)?;

        let mut fillers: Vec<Option<String>> = match catalog.schemas.get(&old.schema) {
            Some(schema) => schema.columns.iter().map(|column| column.value_in_old_rows.clone()).collect(),
            None => vec![None; table.columns.len()],
        };
        let is_empty = rows.rows().next().is_none();
        for (column, default) in table.columns.iter().zip(&maker.defaults).skip(fillers.len()) {
            fillers.push(match default {
                Some(node) if node.varies < Varies::ByRow => {
                    node.evaluate(&[], &self.environment)?.into_text(node.ty.base).map(Into::into)
                }
                _ if is_empty => None,
                _ => {
                    let message =
                        format!("cannot add \"{}\", which differs in each row, to a table that has rows", column.name);
                    return Err(Error::new(Code::NOT_SUPPORTED, message)
                        .with_hint("Copy the rows to a new table with INSERT ... SELECT."));
                }
            });
        }

        let (mut keys, mut growth) = (HashSet::default(), 0);
        for (number, (_, narrow)) in rows.rows().enumerate() {
            let row: Row = narrow
                .cells()
                .chain(fillers[old.columns.len()..].iter().map(|filler| filler.as_deref().into()))
                .collect();
            growth += (row.encoded().len() - narrow.encoded().len()) as u64;
            check_size(row.encoded().len())?;
            maker.check(&row, &self.environment)?;
            if table.key != old.key && !keys.insert(Key::of_row(&table, row.encoded())) {
                return Err(maker.duplicate(&row));
            }
            pace(number).await;
        }
        self.transaction.reserve(growth)?;
        let schema = schema_of(&table, fillers);
        Ok((table, schema))
    }

    /// A definition is kept as text and read in UTC, so what is new in it must not rely on another zone.
    fn refuse_local_times(&self, table: &TableDefinition, old: &TableDefinition) -> Result<()> {
        if self.environment.zone.is_none() {
            return Ok(());
        }
        let (catalog, mut added) = (self.catalog(), table.clone());
        added.checks.retain(|check| old.checks.binary_search_by(|known| known.name.cmp(&check.name)).is_err());
        let mut planner = Planner::new(&catalog, &[]);
        planner.maker(Arc::new(added), |column, _| column >= old.columns.len())?;
        planner.binder.assumed_utc.map_or(Ok(()), |text| {
            Err(Error::new(Code::NOT_SUPPORTED, format!("'{text}' needs a time zone in a definition"))
                .with_hint("Add its offset, as in '2027-01-31 00:00+01'."))
        })
    }

    fn change(&mut self, table: &mut TableDefinition, names: &mut Names, change: &TableChange) -> Result<()> {
        match change {
            TableChange::SetListeners(listeners) => table.listeners.clone_from(listeners),
            TableChange::AddColumn { column, if_not_exists } if names.columns.contains(&column.name) => {
                self.skip(
                    *if_not_exists,
                    Error::new(Code::DUPLICATE_COLUMN, format!("column \"{}\" already exists", column.name)),
                )?;
            }
            TableChange::AddColumn { .. } if table.columns.len() == MAX_COLUMNS => {
                return Err(Error::new(
                    Code::from_text("54011"),
                    format!("tables can have at most {MAX_COLUMNS} columns"),
                ));
            }
            TableChange::AddColumn { column, .. } => {
                names.columns.insert(column.name.clone());
                table.columns.push(column.clone());
            }
            TableChange::AddKey { .. } if !table.key.is_empty() => {
                let message = format!("multiple primary keys for table \"{}\" are not allowed", table.name.name);
                return Err(Error::new(Code::INVALID_TABLE_DEFINITION, message));
            }
            TableChange::AddKey { columns, .. } if columns.len() > MAX_KEY_COLUMNS => {
                let message = format!("a primary key can have at most {MAX_KEY_COLUMNS} columns");
                return Err(Error::new(Code::from_text("54011"), message));
            }
            TableChange::AddKey { name, columns } => {
                table.key = positions(table, columns, Code::DUPLICATE_COLUMN)?;
                table.key_name = names.constraint(name, format!("{}_pkey", table.name.name))?;
                for &column in &table.key {
                    table.columns[column].not_null = true;
                    if let ty @ (Type::Json | Type::Jsonb) = table.columns[column].type_name.base {
                        return Err(Error::new(
                            Code::UNDEFINED_OBJECT,
                            format!("a primary key cannot have a column of type {ty}"),
                        ));
                    }
                }
            }
            TableChange::AddCheck { name, sql } => {
                let stem = match names.only_column_of(sql, table)? {
                    Some(column) => format!("{}_{}_check", table.name.name, table.columns[column].name),
                    None => format!("{}_check", table.name.name),
                };
                table.checks.push(Check { name: names.constraint(name, stem)?, sql: sql.clone() });
            }
        }
        Ok(())
    }
}

fn no_schema(name: &str) -> Error {
    Error::new(Code::UNDEFINED_SCHEMA, format!("schema \"{name}\" does not exist"))
}

/// The names that a table has, kept at hand while a statement adds to them.
#[derive(Default)]
struct Names {
    columns: HashSet<String>,
    constraints: HashSet<String>,
    /// For each stem of the names that are made up, the first number that may be free.
    numbers: HashMap<String, usize>,
    /// Made for the first check, which comes after every column.
    range: Option<Range>,
}

impl Names {
    fn of(table: &TableDefinition) -> Names {
        Names {
            columns: table.columns.iter().map(|column| column.name.clone()).collect(),
            constraints: table.checks.iter().map(|check| &check.name).chain([&table.key_name]).cloned().collect(),
            ..Names::default()
        }
    }

    /// Takes the given name, or else the first that is free of `stem`, `stem1`, `stem2` and so on.
    fn constraint(&mut self, given: &Option<String>, stem: String) -> Result<String> {
        if let Some(name) = given {
            let exists = || Error::new(Code::DUPLICATE_OBJECT, format!("constraint \"{name}\" already exists"));
            return self.constraints.insert(name.clone()).then(|| name.clone()).ok_or_else(exists);
        }
        let stem = &stem[..stem.floor_char_boundary(MAX_NAME_BYTES)];
        let number = self.numbers.entry(stem.into()).or_default();
        loop {
            let digits = if *number > 0 { number.to_string() } else { String::new() };
            let name = format!("{}{digits}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - digits.len())]);
            *number += 1;
            if self.constraints.insert(name.clone()) {
                return Ok(name);
            }
        }
    }

    /// The column that a check reads, if it reads just one.
    fn only_column_of(&mut self, sql: &str, table: &TableDefinition) -> Result<Option<usize>> {
        let mut binder = Binder::default();
        binder.ranges.push(self.range.take().unwrap_or_else(|| range(table, None)));
        // Only the columns matter here: a fault shows when the whole table is bound.
        _ = binder.bind(&parse_expression(sql)?);
        self.range = binder.ranges.pop();
        Ok(binder.read.first().copied().filter(|_| binder.read.len() == 1))
    }
}

fn schema_of(table: &TableDefinition, fillers: Vec<Option<String>>) -> Schema {
    let columns = table.columns.iter().zip(fillers).map(|(column, value_in_old_rows)| Column {
        name: column.name.clone(),
        type_oid: column.type_name.base.oid(),
        type_modifier: column.type_name.modifier(),
        type_name: column.type_name.to_string(),
        not_null: column.not_null,
        value_in_old_rows,
        ..Column::default()
    });
    Schema {
        table: table.name.clone(),
        columns: columns.collect(),
        key: table.key.clone(),
        full_identity: true,
        ..Schema::default()
    }
}

fn store(catalog: &mut Catalog, mut table: TableDefinition, schema: &Schema) -> Result<()> {
    table.listeners.iter().try_for_each(|listener| catalog.listener(listener).map(drop))?;
    table.schema = catalog.add_schema(schema.clone());
    catalog.tables.insert(table.name.clone(), Arc::new(table));
    Ok(())
}
