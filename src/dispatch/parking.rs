//! Setting rejected events aside, with every later event for their rows behind them.
//!
//! An event is parked in the journal before the target gets anything that follows it.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use super::primary::Primary;
use super::pump::Interruption;
use super::reader::Queued;
use crate::catalog::Catalog;
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Op, Row, TableName, now};
use crate::format::{Event, Route, event_json};
use crate::listener::Failure;
use crate::queue::{Ledger, Parked};
use crate::state::DeliveryStep;

/// Parked events stay in memory on every member. Past either limit the listener blocks instead.
const MOST_EVENTS: usize = 100_000;
const MOST_BYTES: u64 = 64 << 20;

/// A row's key, all its cells if it has none, or `None` for the whole table.
type RowId = Option<Row>;

pub struct Parking {
    error_file: Option<PathBuf>,
    /// The rows of parked events, each with the sequence of its first.
    held: HashMap<TableName, HashMap<RowId, u64>>,
    /// The [`Ledger::parked_version`] that `held` reflects.
    version: Option<u64>,
}

impl Parking {
    pub fn new(error_file: Option<PathBuf>) -> Parking {
        Parking { error_file, held: HashMap::default(), version: None }
    }

    /// Takes out the events that were parked before, and parks those that belong behind them.
    pub async fn divert(
        &mut self,
        primary: &Primary,
        ledger: &Ledger,
        events: &mut Vec<Queued>,
    ) -> Result<(), Interruption> {
        if ledger.parked.is_empty() && ledger.passed_over.is_empty() {
            return Ok(());
        }
        let catalog = primary.cluster.state().catalog();
        self.refresh(&catalog, ledger);
        let (mut kept, mut parked) = (Vec::<Queued>::new(), Vec::new());
        for event in events.drain(..) {
            let table = &catalog.schemas[&event.header.schema].table;
            let was_parked = ledger.passed_over.contains(&event.sequence);
            if !was_parked && event.header.op == Op::Truncate && self.has_parked_before(table, event.sequence) {
                self.journal(primary, &catalog, std::mem::take(&mut parked)).await?;
                primary.journal(DeliveryStep::Supersede { table: table.clone(), sequence: event.sequence }).await?;
                self.refresh(&catalog, &primary.queue(|queue| queue.ledger().clone())?);
            }
            match self.first_ahead(&catalog, &event).filter(|_| !was_parked) {
                None if !was_parked => {
                    kept.push(event);
                    continue;
                }
                None => {}
                Some(first) => {
                    let error = Error::new(Code::WRONG_STATE, format!("waits behind parked event {first}"));
                    self.hold(&catalog, &event);
                    parked.push(Parked { sequence: event.sequence, change: event.to_block(), error, time: now() });
                }
            }
            kept.last_mut().into_iter().for_each(|last| last.header.ends_transaction |= event.header.ends_transaction);
        }
        *events = kept;
        self.journal(primary, &catalog, parked).await
    }

    pub async fn park(&mut self, primary: &Primary, event: &Queued, error: Error) -> Result<(), Interruption> {
        let catalog = primary.cluster.state().catalog();
        self.refresh(&catalog, &primary.queue(|queue| queue.ledger().clone())?);
        self.hold(&catalog, event);
        let parked = Parked { sequence: event.sequence, change: event.to_block(), error: error.clone(), time: now() };
        self.journal(primary, &catalog, vec![parked]).await?;
        tracing::warn!("listener {} parked event {} in SYS.FAILED_EVENTS: {error}", primary.name(), event.sequence);
        Ok(())
    }

    /// Journals events that `held` already has.
    async fn journal(&mut self, primary: &Primary, catalog: &Catalog, events: Vec<Parked>) -> Result<(), Interruption> {
        if events.is_empty() {
            return Ok(());
        }
        let version = self.version.take();
        let (count, bytes) = primary.queue(|queue| (queue.ledger().parked.len(), queue.ledger().parked_bytes))?;
        if count >= MOST_EVENTS || bytes >= MOST_BYTES {
            let error = Error::new(Code::LIMIT_EXCEEDED, format!("{count} events are parked, and no more can be"))
                .with_hint("Empty SYS.FAILED_EVENTS with SYS.REPLAY_FAILED_EVENTS or SYS.DISCARD_FAILED_EVENTS.");
            return Err(Failure::Blocked(error).into());
        }
        if let Some(path) = &self.error_file {
            append_to_file(path, primary, catalog, &events).map_err(Failure::Blocked)?;
        }
        let added = events.len() as u64;
        primary.journal(DeliveryStep::Park(events)).await?;
        self.version = version.map(|version| version + added);
        Ok(())
    }

    fn refresh(&mut self, catalog: &Catalog, ledger: &Ledger) {
        if self.version.replace(ledger.parked_version) != Some(ledger.parked_version) {
            self.held.clear();
            for parked in ledger.parked.values() {
                Queued::all_of(&parked.change, parked.sequence).for_each(|event| self.hold(catalog, &event));
            }
        }
    }

    fn hold(&mut self, catalog: &Catalog, event: &Queued) {
        let rows = self.held.entry(catalog.schemas[&event.header.schema].table.clone()).or_default();
        for row in rows_of(catalog, event) {
            rows.entry(row).or_insert(event.sequence);
        }
    }

    fn has_parked_before(&self, table: &TableName, sequence: u64) -> bool {
        self.held.get(table).is_some_and(|rows| rows.values().any(|&first| first < sequence))
    }

    /// The parked event behind which this one has to wait.
    fn first_ahead(&self, catalog: &Catalog, event: &Queued) -> Option<u64> {
        let held = self.held.get(&catalog.schemas[&event.header.schema].table)?;
        let rows = rows_of(catalog, event).into_iter().chain([None]);
        rows.filter_map(|row| held.get(&row).copied()).filter(|&first| first < event.sequence).min()
    }
}

/// The rows that an event touches: two if it changes a key.
fn rows_of(catalog: &Catalog, event: &Queued) -> Vec<RowId> {
    let key = &catalog.schemas[&event.header.schema].key;
    let identify = |row: &Row| {
        let cell = |&column: &usize| match (row.cell(column), &event.before) {
            (Cell::Absent, Some(before)) => before.cell(column),
            (cell, _) => cell,
        };
        Some(if key.is_empty() { row.clone() } else { key.iter().map(cell).collect() })
    };
    let rows: Vec<RowId> = [&event.before, &event.after].into_iter().flatten().map(identify).collect();
    if rows.is_empty() { vec![None] } else { rows }
}

/// A parked event as it was queued, before mappings.
pub fn parked_event(catalog: &Catalog, parked: &Parked) -> Event {
    let queued = Queued::all_of(&parked.change, parked.sequence).next().expect("one change is parked");
    let route = Arc::new(Route { schema: catalog.schemas[&queued.header.schema].clone(), ..Route::default() });
    queued.into_event(route)
}

/// `errorFile`: a line of JSON for each event.
fn append_to_file(path: &Path, primary: &Primary, catalog: &Catalog, events: &[Parked]) -> Result<()> {
    let line = |parked: &Parked| {
        let text = |text: &str| serde_json::Value::from(text);
        format!(
            "{{\"listener\":{},\"sqlstate\":{},\"error\":{},\"event\":{}}}\n",
            text(primary.name().as_str()),
            text(parked.error.code.as_str()),
            text(&parked.error.to_string()),
            event_json(&parked_event(catalog, parked)),
        )
    };
    let lines: String = events.iter().map(line).collect();
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(lines.as_bytes()).and_then(|()| file.sync_data())).map_err(|cause| {
        Error::io(path, cause).context("cannot write errorFile").with_hint("Correct the path, or its permissions.")
    })
}
