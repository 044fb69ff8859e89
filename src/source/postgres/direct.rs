//! Copies a large table straight into an empty one of a PostgreSQL target, past the journal and the queue.
//!
//! A marker goes through the queue before the rows. Once it is delivered, the table exists and has had all
//! that precedes its copy. Another goes after them, so that a target which loses the rows is found to be
//! behind. Whatever goes wrong, the table is then copied through the queue, which can name a faulty row.

use std::convert::Infallible;
use std::time::Duration;

use futures::SinkExt;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::copied::Table;
use super::pace::{Meter, PATIENCE};
use crate::catalog::{Catalog, Class, Id, ListenerDefinition};
use crate::connect::postgres::{Endpoint, quote_literal};
use crate::dispatch::control::RowMapper;
use crate::error::{Code, Error, Result};
use crate::event::{BlockBuilder, Change, Header, Op, now};
use crate::listener::database::{Database, Load};
use crate::source::Run;
use crate::state::{Command, Health, Part, QueueOrder, SourceStep};

/// A smaller table is through the queue before a load has connected.
const LEAST_ROWS: u64 = 20_000;
const CHUNK_BYTES: usize = 128 << 10;
/// The last message of `COPY`'s binary format.
const BINARY_END: &[u8] = &[0xff, 0xff];
const GUARD_PERIOD: Duration = Duration::from_millis(100);

/// One snapshot's tables, on their way to one listener.
pub struct Direct<'a> {
    pub run: &'a Run,
    pub endpoint: &'a Endpoint,
    pub listener: Id,
    /// As `pg_export_snapshot` names it.
    pub snapshot: &'a str,
}

impl Direct<'_> {
    /// Returns whether the table's copy has ended.
    pub async fn copy(&self, table: &Table) -> bool {
        let catalog = self.run.cluster.state().catalog();
        let Some(listener) = self.suitable_listener(&catalog, table) else { return false };
        let outcome = tokio::select! {
            biased;
            Err(error) = self.guard(&catalog, listener, table) => Err(error),
            outcome = self.load(&catalog, listener, table) => outcome,
        };
        outcome.unwrap_or_else(|error| {
            tracing::info!("source {}: {} goes through the queue: {error}", self.run.name, table.schema.table);
            false
        })
    }

    fn suitable_listener<'c>(&self, catalog: &'c Catalog, table: &Table) -> Option<&'c ListenerDefinition> {
        let listener = catalog.listeners.values().find(|listener| listener.id == self.listener)?;
        let member = catalog.members.get(self.run.cluster.name())?;
        let may_deliver_here = listener.groups.is_empty() || !listener.groups.is_disjoint(&member.groups);
        // Only with a key can an interrupted copy be done again over its rows.
        let is_worth_it = table.estimated_rows >= LEAST_ROWS && !table.schema.key.is_empty();
        (listener.class() == Class::Database && may_deliver_here && is_worth_it).then_some(listener)
    }

    async fn load(&self, catalog: &Catalog, listener: &ListenerDefinition, table: &Table) -> Result<bool> {
        let (run, name) = (self.run, &table.schema.table);
        let Some(mapper) = RowMapper::new(catalog, &run.classes, &listener.name, &table.schema).await? else {
            return Ok(false);
        };
        let setup = run.classes.setup(catalog, listener, 0);
        let takes_loads = Database::of(&setup)?.takes_loads();
        let Some(sent_columns) = mapper.columns_of_every_row().filter(|_| takes_loads) else { return Ok(false) };
        // Other tables may be mapped to the same one, and need its key meanwhile.
        let position = self.mark(table, mapper.route.clauses.table.is_none()).await?;
        let Some(load) = Load::open(&setup, &mapper.route).await? else { return Ok(false) };

        let mut meter = Meter::start(run, name, table.estimated_rows);
        let columns = load.columns().iter().map(|&column| sent_columns[column]);
        self.pipe(&table.copy_command(columns, load.is_binary()), &load, &mut meter).await?;
        load.add_key().await?;

        patiently(load.hold_listener(position)).await?;
        // If the copy is still this one's now, all that another may let out will wait for the commit.
        run.cluster.catch_up().await?;
        self.check(catalog, listener, table)?;
        load.commit().await?;
        load.check_position(self.mark(table, false).await?).await?;
        run.propose(SourceStep::EndTable { listeners: vec![self.listener], table: name.clone() }).await?;
        meter.finish();
        Ok(true)
    }

    async fn pipe(&self, command: &str, load: &Load, meter: &mut Meter<'_>) -> Result<()> {
        let mut source = Connection::open_plain(self.endpoint).await?;
        let snapshot = quote_literal(self.snapshot);
        source
            .query(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {snapshot}"))
            .await?;
        source.start_copy(command).await?;
        let (mut sink, mut is_finished) = (load.begin().await?, false);
        while !is_finished {
            let (mut chunk, mut rows) = (Vec::with_capacity(2 * CHUNK_BYTES), 0);
            while chunk.len() < CHUNK_BYTES && !is_finished {
                match source.reader.buffered()? {
                    Some((b'd', row)) => {
                        chunk.extend_from_slice(row);
                        rows += u64::from(row != BINARY_END);
                    }
                    Some((tag, _)) => is_finished = tag == b'Z',
                    None => _ = source.reader.fill().await?,
                }
            }
            patiently(async { Ok(sink.feed(chunk.into()).await?) }).await?;
            meter.count(rows);
        }
        patiently(async { Ok(sink.as_mut().finish().await.map(drop)?) }).await
    }

    /// Has the listener deliver a marker of the table, and returns the target's position after it.
    async fn mark(&self, table: &Table, announces_load: bool) -> Result<u64> {
        let (cluster, listener) = (&self.run.cluster, self.listener);
        let header = Header { op: Op::Reshape, schema: table.known.schema, timestamp: now(), ..Header::default() };
        let mut block = BlockBuilder::default();
        block.push(Change {
            header: Header { upsert: announces_load, ends_transaction: true, ..header },
            before: None,
            after: None,
        });
        let (listeners, table, changes) = (vec![listener], table.schema.table.clone(), block.finish());
        self.run.propose(SourceStep::CopyRows { listeners, table, part: Part::WHOLE, changes }).await?;
        let marker = cluster.state().with_queue(listener, |queue| queue.last_sequence()).ok_or_else(unwanted)?;
        cluster.propose(Command::Queue { listener, order: QueueOrder::Hurry }).await?;
        let delivered = cluster.state().wait_for(|state| {
            state.with_queue(listener, |queue| queue.ledger().acknowledged).filter(|done| done.through >= marker)
        });
        patiently(async { Ok(delivered.await.stored) }).await
    }

    async fn guard(&self, catalog: &Catalog, listener: &ListenerDefinition, table: &Table) -> Result<Infallible> {
        loop {
            self.check(catalog, listener, table)?;
            sleep(GUARD_PERIOD).await;
        }
    }

    /// Fails unless the listener is well, is as `catalog` had it, and still waits for this member's copy.
    fn check(&self, catalog: &Catalog, listener: &ListenerDefinition, table: &Table) -> Result<()> {
        self.run.definition()?;
        let (state, name) = (self.run.cluster.state(), &listener.name);
        let latest = state.catalog();
        let is_unchanged = latest.listeners.get(name).is_some_and(|latest| **latest == *listener)
            && latest.mappings_of(name) == catalog.mappings_of(name);
        // A row must not overtake a parked change to its key.
        let is_well =
            state.queue_summary(self.listener).is_some_and(|it| it.status.health == Health::Working && it.parked == 0);
        let is_awaited = state.with_queue(self.listener, |queue| queue.is_copying(self.run.id, &table.schema.table));
        if listener.started && is_unchanged && is_well && is_awaited == Some(true) { Ok(()) } else { Err(unwanted()) }
    }
}

fn unwanted() -> Error {
    Error::new(Code::WRONG_STATE, "its listener has stopped, changed or run into trouble")
}

/// The snapshot keeps the source from vacuuming, so no wait for the target is endless.
async fn patiently<T>(wait: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, wait)
        .await
        .unwrap_or_else(|_| Err(Error::new(Code::CONNECTION_FAILURE, "the target has stalled")))
}
