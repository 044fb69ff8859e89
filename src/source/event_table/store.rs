//! The statements on the event table, which both databases share.
//!
//! What comes from an event's row enters a statement only as a number or a quoted literal.

use std::collections::BTreeMap;

use super::database::{Database, Dialect};
use super::mysql::MySql;
use super::postgres::Postgres;
use super::{options, params};
use crate::catalog::{Catalog, EventTableOptions, SourceDefinition};
use crate::connect::{self, Url, invalid};
use crate::error::{Code, Error, Result};
use crate::event::{Micros, TableName, now};
use crate::sql::TableFilter;

const DEFAULT_TABLE: &str = "aftercommit_events";
const COMMENT_CHARACTERS: usize = 100;
/// Each search wades through the index entries of deleted events, which pile up as a backlog drains.
/// So one search serves several polls.
const LOOK_AHEAD_POLLS: u32 = 20;
const LOOK_AHEAD_EVENTS: u32 = 20_000;

/// WebSphere's values of `event_status`.
const NEW: i8 = 0;
pub const UNSUBSCRIBED: i8 = 2;
const IN_PROGRESS: i8 = 3;
pub const FAILED: i8 = -1;

pub struct Record {
    pub id: i128,
    pub object_name: String,
    pub object_key: String,
    pub function: String,
    pub time: Micros,
}

/// What the table held at one moment: ids up to this one, due by this time.
pub struct Horizon {
    last_id: i128,
    time: String,
}

pub struct Store {
    pub database: Box<dyn Database>,
    dialect: &'static Dialect,
    /// Quoted.
    pub table: String,
    name: TableName,
    default_schema: String,
    options: EventTableOptions,
    filter: TableFilter,
    /// Leaves out other connectors' events, and those of the names that the filter has turned down.
    ours: String,
}

impl Store {
    pub async fn open(catalog: &Catalog, source: &SourceDefinition) -> Result<Store> {
        let params = params(catalog, source)?;
        let url = Url::parse(params.required("url")?)?;
        let mut database: Box<dyn Database> = match &url {
            url if connect::mysql::Endpoint::accepts(url) => Box::new(MySql::connect(&params).await?),
            url if connect::postgres::Endpoint::accepts(url) => Box::new(Postgres::connect(&params).await?),
            _ => {
                return Err(invalid(
                    "the URL must begin with postgresql://, mysql://, mariadb:// or their jdbc: forms",
                ));
            }
        };
        let dialect = database.dialect();
        let default_schema = database.query(&format!("SELECT {}", dialect.default_schema)).await?.concat().concat();
        let connector = params.get("connector_id").map(|id| format!("connector_id = {}", (dialect.quote_literal)(id)));
        let mut store = Store {
            database,
            dialect,
            table: String::new(),
            name: TableName::default(),
            default_schema,
            options: options(source).clone(),
            filter: source.filter.clone(),
            ours: connector.unwrap_or_else(|| "1 = 1".to_owned()),
        };
        let given =
            store.table_name(params.typed("table", "a table's name", is_name)?.as_deref().unwrap_or(DEFAULT_TABLE));
        store.name = store.find_table(&given).await?.ok_or_else(|| {
            Error::new(Code::UNDEFINED_TABLE, format!("the event table {given} does not exist")).with_hint(
                "Create it with sql/event-table-postgres.sql or sql/event-table-mysql.sql, or name yours with table=.",
            )
        })?;
        let quote = dialect.quote_identifier;
        store.table = format!("{}.{}", quote(&store.name.schema), quote(&store.name.name));
        Ok(store)
    }

    /// Fails unless the table has its columns and the user its privileges. Returns a warning if it lacks its index.
    pub async fn check(&mut self) -> Result<Option<Error>> {
        let (table, name) = (self.table.clone(), self.name.clone());
        let rehearsal = async {
            self.database.query(&self.poll_statement(0)).await?;
            self.update(&[], "xid = NULL, event_comment = NULL, event_status = 0", "1 = 0").await?;
            self.delete(&[]).await
        };
        rehearsal.await.map_err(|error| {
            error.context(format!("the event table {name} cannot be used")).with_hint(
                "It needs the columns and the primary key of sql/event-table-postgres.sql or \
                 sql/event-table-mysql.sql, and the user needs SELECT, UPDATE and DELETE on it.",
            )
        })?;
        let is_indexed = self.tables_like(self.dialect.tables_with_status_index, &name).await?.contains(&name);
        Ok((!is_indexed).then(|| {
            Error::new(Code::WARNING, format!("each poll will read all of {name}, which has no index for it"))
                .with_hint(format!(
                    "CREATE INDEX events_due ON {table} (event_status, event_priority, event_time, event_id)"
                ))
        }))
    }

    /// `schema.table`, or a table of the session's default schema.
    pub fn table_name(&self, object_name: &str) -> TableName {
        let (schema, name) = object_name.trim().split_once('.').unwrap_or((&self.default_schema, object_name.trim()));
        TableName::new(schema, name)
    }

    /// The table of this name, or else the only one that differs from it in case alone.
    pub async fn find_table(&mut self, name: &TableName) -> Result<Option<TableName>> {
        let mut found = self.tables_like(self.dialect.tables, name).await?;
        if found.len() > 1 {
            found.retain(|table| table == name);
        }
        Ok(found.pop())
    }

    async fn tables_like(&mut self, tables: &str, name: &TableName) -> Result<Vec<TableName>> {
        let (schema, table) = (self.literal(&name.schema), self.literal(&name.name));
        let sql = format!(
            "SELECT table_schema, table_name FROM {tables} known \
             WHERE lower(table_schema) = lower({schema}) AND lower(table_name) = lower({table})"
        );
        Ok(self.database.query(&sql).await?.iter().map(|row| TableName::new(&row[0], &row[1])).collect())
    }

    /// The events of the next few polls, in order, and whether more may be waiting. Those that the
    /// filter turns down stay as they are.
    pub async fn look_ahead(&mut self) -> Result<(Vec<Record>, bool)> {
        let quantity = self.options.poll_quantity;
        let limit = quantity * (LOOK_AHEAD_EVENTS / quantity).clamp(1, LOOK_AHEAD_POLLS);
        let rows = self.database.query(&self.poll_statement(limit)).await?;
        let is_full = rows.len() >= limit as usize;
        let mut wanted = BTreeMap::new();
        let mut records = Vec::with_capacity(rows.len());
        for row in rows {
            let [id, object_name, object_key, function, seconds] = row.try_into().expect("five columns");
            if !wanted.contains_key(&object_name) {
                wanted.insert(object_name.clone(), self.is_wanted(&object_name));
            }
            if wanted[&object_name] {
                let seconds = seconds.parse::<f64>().ok().filter(|seconds| seconds.abs() < 2.5e11);
                let time = seconds.map_or_else(now, |seconds| (seconds * 1e6).round() as Micros);
                records.push(Record { id: whole_number(&id)?, object_name, object_key, function, time });
            }
        }
        Ok((records, is_full))
    }

    fn poll_statement(&self, quantity: u32) -> String {
        let Store { table, ours, dialect, options, .. } = self;
        let order = if options.ordered { "ORDER BY event_priority, event_time, event_id" } else { "" };
        format!(
            "SELECT event_id, object_name, object_key, object_function, {} FROM {table} \
             WHERE event_status = {NEW} AND {ours} AND {} {order} LIMIT {quantity}",
            dialect.event_seconds,
            self.is_due_by(dialect.now),
        )
    }

    fn is_due_by(&self, time: &str) -> String {
        if self.options.filter_future_events { format!("event_time <= {time}") } else { "1 = 1".to_owned() }
    }

    /// Has later statements leave out a name that is not.
    fn is_wanted(&mut self, object_name: &str) -> bool {
        let is_wanted = self.filter.accepts(&self.table_name(object_name));
        if !is_wanted {
            self.ours = format!("{} AND coalesce(object_name, '') <> {}", self.ours, self.literal(object_name));
        }
        is_wanted
    }

    /// Returns whether all of the events were still new.
    pub async fn stamp(&mut self, ids: &[i128], xid: &str) -> Result<bool> {
        let stamp = format!("event_status = {IN_PROGRESS}, xid = {}", self.literal(xid));
        // The sum keeps the planner from the index on the status, which has the whole backlog.
        Ok(self.update(ids, &stamp, &format!("event_status + 0 = {NEW}")).await? == ids.len() as u64)
    }

    /// Leaves the events in the table with this status, until somebody deletes or resets them.
    pub async fn set_aside(&mut self, ids: &[i128], status: i8, reason: &str) -> Result<()> {
        let comment = self.literal(&reason.chars().take(COMMENT_CHARACTERS).collect::<String>());
        self.update(ids, &format!("event_status = {status}, xid = NULL, event_comment = {comment}"), "1 = 1").await?;
        Ok(())
    }

    pub async fn reset(&mut self, ids: &[i128], xid: &str) -> Result<()> {
        let stamped = format!("xid = {}", self.literal(xid));
        self.update(ids, &format!("event_status = {NEW}, xid = NULL"), &stamped).await.map(drop)
    }

    pub async fn delete(&mut self, ids: &[i128]) -> Result<()> {
        let Dialect { delete, by_primary_key, .. } = self.dialect;
        let sql = format!("{delete} {} e {by_primary_key} WHERE {}", self.table, among(ids));
        self.database.execute(&sql).await.map(drop)
    }

    async fn update(&mut self, ids: &[i128], changes: &str, condition: &str) -> Result<u64> {
        let (table, by_primary_key) = (&self.table, self.dialect.by_primary_key);
        let sql = format!("UPDATE {table} {by_primary_key} SET {changes} WHERE {} AND {condition}", among(ids));
        self.database.execute(&sql).await
    }

    /// The events in progress, by their XID. Those that `is_ours` turns down count only if they are in our scope.
    pub async fn pending(&mut self, is_ours: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Vec<i128>>> {
        let sql = format!(
            "SELECT event_id, xid, object_name, CASE WHEN {} THEN 1 END FROM {} WHERE event_status = {IN_PROGRESS}",
            self.ours, self.table
        );
        let mut pending: BTreeMap<String, Vec<i128>> = BTreeMap::new();
        for row in self.database.query(&sql).await? {
            let [id, xid, object_name, in_scope] = row.try_into().expect("four columns");
            if is_ours(xid.trim_end()) || !in_scope.is_empty() && self.filter.accepts(&self.table_name(&object_name)) {
                pending.entry(xid.trim_end().to_owned()).or_default().push(whole_number(&id)?);
            }
        }
        Ok(pending)
    }

    /// The id and the comment of one event with this status.
    pub async fn example(&mut self, status: i8) -> Result<Option<Vec<String>>> {
        let Store { table, ours, .. } = self;
        let sql =
            format!("SELECT event_id, event_comment FROM {table} WHERE event_status = {status} AND {ours} LIMIT 1");
        Ok(self.database.query(&sql).await?.pop())
    }

    /// `None` if the table is empty.
    pub async fn horizon(&mut self) -> Result<Option<Horizon>> {
        let sql = format!("SELECT event_id, {} FROM {} ORDER BY event_id DESC LIMIT 1", self.dialect.now, self.table);
        let Some(row) = self.database.query(&sql).await?.pop() else { return Ok(None) };
        Ok(Some(Horizon { last_id: whole_number(&row[0])?, time: self.literal(&row[1]) }))
    }

    pub async fn has_events_before(&mut self, horizon: &Horizon) -> Result<bool> {
        loop {
            let sql = format!(
                "SELECT object_name FROM {} WHERE event_status IN ({NEW}, {IN_PROGRESS}) AND event_id <= {} AND {} AND {} \
                 LIMIT 1",
                self.table,
                horizon.last_id,
                self.ours,
                self.is_due_by(&horizon.time)
            );
            match self.database.query(&sql).await?.pop() {
                None => return Ok(false),
                Some(row) if self.is_wanted(&row[0]) => return Ok(true),
                Some(_) => {}
            }
        }
    }

    fn literal(&self, text: &str) -> String {
        (self.dialect.quote_literal)(text)
    }
}

/// A parameter with anything else in it may have run on into a password.
fn is_name(text: &str) -> Option<String> {
    (!text.contains([',', ';', '='])).then(|| text.to_owned())
}

fn among(ids: &[i128]) -> String {
    let mut list = String::from(if ids.is_empty() { "event_id IN (NULL," } else { "event_id IN (" });
    ids.iter().for_each(|id| list.extend([itoa::Buffer::new().format(*id), ","]));
    list.pop();
    list + ")"
}

fn whole_number(id: &str) -> Result<i128> {
    id.parse().map_err(|_| Error::new(Code::DATATYPE_MISMATCH, format!("event_id {id} is not a whole number")))
}
