//! What an event does to the cache: the entry's key, its value, and the table of modes.
//!
//! A key is the map's name and then, for each key column, `:` and its value in PostgreSQL's text.
//! Within a value `:` and `\` follow a `\`, and NULL is `\N`.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::map::{Claim, Map};
use super::script::{Action, Script};
use super::settings::Settings;
use crate::connect::postgres::quote_literal;
use crate::error::{Code, Error};
use crate::event::{Cell, Op, Row};
use crate::format::RowJson;
use crate::listener::{Event, Failure, Route};
use crate::sql::CacheMode;

pub fn is_partial(event: &Event) -> bool {
    event.op() == Op::Update && event.after.as_ref().is_some_and(|row| !row.is_complete())
}

/// How the events of one route become entries.
pub struct Layout {
    pub claim: Claim,
    mode: CacheMode,
    convert_to_upsert: bool,
    json: RowJson,
    /// The key and the value at hand.
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Layout {
    pub fn new(route: &Route, settings: &Settings) -> Result<Layout, Failure> {
        let name = route.clauses.map.clone().unwrap_or_else(|| route.schema.table.to_string());
        let (server, prefix) = settings.locate(name).map_err(Failure::Blocked)?;
        let map = Map { server, prefix, key_columns: route.schema.key.len() };
        Ok(Layout {
            claim: Claim { table: route.schema.table.clone(), map },
            mode: route.clauses.mode.unwrap_or(settings.mode),
            convert_to_upsert: route.clauses.convert_to_upsert.unwrap_or(settings.convert_to_upsert),
            json: RowJson::new(&route.schema),
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    /// The entry that has the rest of a partial row.
    pub fn key_to_merge(&mut self, event: &Event) -> Result<Option<Vec<u8>>, Failure> {
        self.write_key(event, event.old_key())?;
        Ok((self.mode != CacheMode::Invalidate).then(|| self.key.clone()))
    }

    pub fn stage(&mut self, event: &Event, script: &mut Script) -> Result<(), Failure> {
        let Some(mut action) = self.action(event) else { return Ok(()) };
        script.record(event.route.id, &self.claim);
        self.write_key(event, event.old_key())?;
        self.value.clear();
        if let Some(row) = event.after.as_ref().filter(|_| action != Action::Remove)
            && !self.json.write_cells(row.cells().enumerate(), &mut self.value)
            && script.fetched(&self.key).and_then(|cached| self.merge(event, row, cached)).is_none()
        {
            script.count_miss();
            action = Action::Remove;
        }
        if event.changes_key() {
            script.push(Action::Remove, &self.key, &[]);
            self.write_key(event, event.new_key())?;
            if action == Action::Replace {
                action = Action::Put;
            }
        }
        script.push(action, &self.key, &self.value);
        Ok(())
    }

    fn action(&self, event: &Event) -> Option<Action> {
        // Such an insert may stand for an update, so no mode can pass it over.
        let may_exist = event.header.upsert || event.precedes_copy || event.op() == Op::Copy;
        match (self.mode, event.op()) {
            (_, Op::Truncate | Op::Reshape) => None,
            (_, Op::Delete) | (CacheMode::Invalidate, Op::Update) => Some(Action::Remove),
            (CacheMode::Refresh, Op::Update) => Some(Action::Put),
            (CacheMode::Invalidate | CacheMode::Refresh, _) => may_exist.then_some(Action::Remove),
            (CacheMode::Push, _) if may_exist || self.convert_to_upsert => Some(Action::Put),
            (CacheMode::Push, Op::Update) => Some(Action::Replace),
            (CacheMode::Push, _) => Some(Action::Add),
        }
    }

    fn write_key<'a>(&mut self, event: &Event, cells: impl Iterator<Item = Cell<'a>>) -> Result<(), Failure> {
        if !event.has_key() {
            return Err(keyless(event));
        }
        self.key.clear();
        self.key.extend_from_slice(self.claim.map.prefix.as_bytes());
        for cell in cells {
            self.key.push(b':');
            match cell {
                Cell::Text(text) => text.iter().for_each(|&byte| {
                    if byte == b':' || byte == b'\\' {
                        self.key.push(b'\\');
                    }
                    self.key.push(byte);
                }),
                Cell::Null => self.key.extend(b"\\N"),
                Cell::Absent => return Err(keyless(event)),
            }
        }
        Ok(())
    }

    /// Completes the value with the cached entry's members, as text, so that numbers keep their digits.
    fn merge(&mut self, event: &Event, row: &Row, cached: &[u8]) -> Option<()> {
        let members = |json| serde_json::from_slice::<HashMap<String, &RawValue>>(json).ok();
        let (new, old) = (members(&self.value)?, members(cached)?);
        let mut merged = Vec::with_capacity(cached.len());
        for (column, cell) in event.schema().columns.iter().zip(row.cells()) {
            let member = if cell == Cell::Absent { &old } else { &new }.get(&column.name)?;
            merged.push(if merged.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut merged, &column.name).ok()?;
            merged.push(b':');
            merged.extend_from_slice(member.get().as_bytes());
        }
        merged.push(b'}');
        self.value = merged;
        Some(())
    }
}

fn keyless(event: &Event) -> Failure {
    let table = quote_literal(&event.schema().table.to_string());
    let error = Error::new(Code::INVALID_TABLE_DEFINITION, "the change carries no key to cache the row under")
        .with_hint(format!("Name a key with MAPPINGS SOURCE {table} KEY (...), or EXCLUDE the table."));
    Failure::rejected(event, error)
}
