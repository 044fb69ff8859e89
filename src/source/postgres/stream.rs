//! Reads the replication stream into the journal, and confirms what the journal has.
//!
//! The two run side by side, so the server hears from us however long reading is held up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_postgres::types::PgLsn;

use super::connection::{Connection, Reader, Writer, lost};
use super::cursor::malformed;
use super::marker::{self, Note};
use super::outbox::Outbox;
use super::pgoutput::{Layout, Message, decode};
use super::publication;
use super::shape::{Repair, Scratch, Shape, owner};
use super::tracker::Tracker;
use crate::catalog::{Recopy, Slot, SourceDefinition};
use crate::connect::postgres::{quote_identifier, quote_literal};
use crate::error::Result;
use crate::event::{Change, Header, Op, Schema};
use crate::source::Run;

/// The walsender sends each message by itself, and pays for a wake-up whenever we are waiting for
/// it. So a read of at least `LARGE_READ` bytes, which shows load, is followed by a `PAUSE`.
const LARGE_READ: usize = 2 << 10;
const PAUSE: Duration = Duration::from_millis(1);

const TICK: Duration = Duration::from_secs(1);
const SHORTEST_STATUS_PERIOD: Duration = Duration::from_millis(10);
const PING_PERIOD: Duration = Duration::from_secs(10);
/// Beyond `wal_sender_timeout`, within which even a busy server answers a ping.
const SILENCE_MARGIN: Duration = Duration::from_secs(30);

pub struct Stream {
    connection: Connection,
    /// The server's `wal_sender_timeout`, if it has one.
    timeout: Option<Duration>,
}

impl Stream {
    pub async fn start(mut connection: Connection, slot: &Slot, position: u64) -> Result<Stream> {
        let setting = connection.query("SELECT setting FROM pg_catalog.pg_settings WHERE name = 'wal_sender_timeout'");
        let milliseconds = setting.await?.first().and_then(|text| text.parse().ok()).ok_or_else(malformed)?;
        let publications: Vec<String> = publication::names(slot).iter().map(|name| quote_identifier(name)).collect();
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', messages 'true', publication_names {})",
            quote_identifier(&slot.name),
            PgLsn::from(position),
            quote_literal(&publications.join(","))
        );
        connection.start_copy(&command).await?;
        Ok(Stream { connection, timeout: (milliseconds > 0).then(|| Duration::from_millis(milliseconds)) })
    }

    pub async fn run(self, run: &Run, tracker: &Tracker<'_>, position: u64, note: Note) -> Result<Infallible> {
        let reply = Notify::new();
        let mut decoder = Decoder {
            run,
            tracker,
            source: run.definition()?,
            outbox: Outbox::new(run, position, note),
            layouts: HashMap::default(),
            shapes: HashMap::default(),
            scratch: Scratch::default(),
            transaction: None,
            last_root: None,
            sends_at_commit: false,
            reply: &reply,
        };
        let Stream { connection: Connection { reader, writer }, timeout } = self;
        let period = timeout.map_or(TICK, |timeout| (timeout / 4).min(TICK));
        tokio::select! {
            biased;
            failure = decoder.read(reader, timeout.map(|timeout| timeout + SILENCE_MARGIN)) => failure,
            failure = keep_confirming(run, writer, period, &reply) => failure,
        }
    }
}

async fn keep_confirming(run: &Run, mut writer: Writer, period: Duration, reply: &Notify) -> Result<Infallible> {
    let mut pinged = Instant::now();
    loop {
        let pings = pinged.elapsed() >= PING_PERIOD;
        if pings {
            pinged = Instant::now();
        }
        writer.confirm(run.cluster.state().source_progress(run.id).position, pings).await?;
        sleep(SHORTEST_STATUS_PERIOD).await;
        tokio::time::timeout(period, reply.notified()).await.ok();
    }
}

struct Decoder<'a> {
    run: &'a Run,
    tracker: &'a Tracker<'a>,
    /// The definition that `shapes` were made from.
    source: Arc<SourceDefinition>,
    outbox: Outbox<'a>,
    /// By table, each with whether a copy was asked for on its account.
    layouts: HashMap<u32, (Box<Layout>, bool)>,
    /// `None` for a table that is not captured.
    shapes: HashMap<u32, Option<Shape>>,
    scratch: Scratch,
    /// What the changes of the open transaction share.
    transaction: Option<Header>,
    /// A partitioned table whose layout has just come. The layout of the partition that changed is next.
    last_root: Option<u32>,
    sends_at_commit: bool,
    reply: &'a Notify,
}

impl Decoder<'_> {
    async fn read(&mut self, mut reader: Reader, silence_limit: Option<Duration>) -> Result<Infallible> {
        let (mut under_load, mut silence) = (false, Duration::ZERO);
        loop {
            self.refresh()?;
            while let Some((tag, body)) = reader.buffered()? {
                match tag {
                    b'd' => self.take(decode(body)?).await?,
                    b'c' | b'C' => return Err(lost("the server is shutting down")),
                    _ => {}
                }
            }
            if self.outbox.is_due(under_load) {
                match self.transaction {
                    Some(_) => self.sends_at_commit = true,
                    None => self.outbox.send(true).await?,
                }
            }
            let patience = if under_load { PAUSE } else { TICK };
            tokio::select! {
                biased;
                outcome = self.outbox.in_flight.oldest() => outcome?,
                read = reader.fill() => {
                    let read = read?;
                    (under_load, silence) = (read.bytes >= LARGE_READ, Duration::ZERO);
                    match read.is_full {
                        true => tokio::task::yield_now().await,
                        false if under_load => sleep(PAUSE).await,
                        false => {}
                    }
                }
                () = sleep(patience) => {
                    (under_load, silence) = (false, silence + patience);
                    if silence_limit.is_some_and(|limit| silence > limit) {
                        return Err(lost(format!("the server has been silent for {} s", silence.as_secs())));
                    }
                }
            }
        }
    }

    #[inline]
    async fn take(&mut self, message: Message<'_>) -> Result<()> {
        match message {
            Message::Row(change) => {
                let header = self.transaction.ok_or_else(malformed)?;
                self.last_root = None;
                let shape = match self.shapes.get(&change.table) {
                    Some(shape) => shape,
                    None => {
                        Box::pin(self.make_shape(change.table)).await?;
                        &self.shapes[&change.table]
                    }
                };
                if let Some(shape) = shape {
                    shape.push(header, &change, &mut self.scratch, &mut self.outbox.block)?;
                }
                if self.outbox.overflows() {
                    self.outbox.send(false).await?;
                }
            }
            Message::Begin { commit_lsn, timestamp, xid } => {
                self.transaction = Some(Header { transaction: commit_lsn, timestamp, xid, ..Header::default() });
            }
            Message::Commit { end_lsn } => {
                self.transaction = None;
                self.outbox.block.end_transaction();
                self.outbox.reached = self.outbox.reached.max(end_lsn);
                if std::mem::take(&mut self.sends_at_commit) || self.outbox.is_full() {
                    self.outbox.send(true).await?;
                }
            }
            Message::Keepalive { position, wants_reply } => {
                if self.transaction.is_none() {
                    self.outbox.reached = self.outbox.reached.max(position);
                }
                // A server that is shutting down asks until all that it has sent is confirmed.
                if wants_reply {
                    self.outbox.is_awaited = true;
                    self.reply.notify_one();
                }
            }
            Message::Layout(layout) => Box::pin(self.take_layout(layout)).await?,
            Message::Truncate { lsn, tables } => Box::pin(self.take_truncate(lsn, tables)).await?,
            Message::Emitted { lsn, prefix: marker::PREFIX, content }
                if content == self.source.slot.name.as_bytes() =>
            {
                Box::pin(self.take_marker(lsn)).await?
            }
            Message::Emitted { .. } | Message::Other => {}
        }
        Ok(())
    }

    async fn take_layout(&mut self, layout: Box<Layout>) -> Result<()> {
        self.catch_up().await?;
        let source = self.source.clone();
        let root = self.last_root.take().and_then(|root| source.tables.values().find(|it| it.relation.oid == root));
        match (owner(&layout, &source), root) {
            (Some((_, table)), _) => self.last_root = table.relation.partitioned.then_some(layout.oid),
            (None, Some(root)) => {
                self.scratch.has_narrow_partition |= !layout.full_identity;
                let relation = &root.relation;
                if !relation.storage.contains_key(&layout.oid) && !relation.insert_only && !relation.leaving {
                    let repair = Repair { recopy: Recopy::Replace, stray_names: Default::default() };
                    self.tracker.repair(relation.oid, &repair, "a partition has come and gone").await?;
                }
            }
            (None, None) => {}
        }
        self.shapes.remove(&layout.oid);
        self.layouts.insert(layout.oid, (layout, false));
        Ok(())
    }

    async fn take_truncate(&mut self, lsn: u64, tables: Vec<u32>) -> Result<()> {
        let header = Header { op: Op::Truncate, place: lsn, ..self.transaction.ok_or_else(malformed)? };
        self.last_root = None;
        for oid in tables {
            self.make_shape(oid).await?;
            if let Some(shape) = self.shapes[&oid].as_ref().filter(|shape| !shape.inserts_only) {
                self.outbox.block.push(Change {
                    header: Header { schema: shape.id, ..header },
                    before: None,
                    after: None,
                });
            }
        }
        Ok(())
    }

    /// Announces what surveys have found since the last marker.
    async fn take_marker(&mut self, lsn: u64) -> Result<()> {
        let header = Header { op: Op::Reshape, place: lsn, ..self.transaction.ok_or_else(malformed)? };
        self.catch_up().await?;
        let since = self.outbox.note.marker;
        let is_due = |changed_at| since < changed_at && changed_at <= lsn;
        for table in self.source.tables.values().filter(|table| is_due(table.relation.changed_at)) {
            if table.relation.leaving {
                self.shapes.clear();
            } else {
                self.outbox.block.push(Change {
                    header: Header { schema: table.schema, ..header },
                    before: None,
                    after: None,
                });
            }
        }
        self.outbox.note.marker = since.max(lsn);
        self.sends_at_commit = true;
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        self.tracker.catch_up_with(self.transaction.ok_or_else(malformed)?.xid).await?;
        self.refresh()
    }

    fn refresh(&mut self) -> Result<()> {
        let source = self.run.definition()?;
        if !Arc::ptr_eq(&source, &self.source) {
            self.source = source;
            self.shapes.clear();
        }
        Ok(())
    }

    async fn make_shape(&mut self, oid: u32) -> Result<()> {
        let (layout, is_repaired) = self.layouts.get_mut(&oid).ok_or_else(malformed)?;
        let catalog = self.run.cluster.state().catalog();
        let shape = Shape::of(layout, &catalog, &self.source, self.outbox.note.marker, &self.tracker.client).await?;
        if let Some(shape) = &shape {
            if !catalog.schemas.contains_key(&shape.id) {
                self.run.define(|catalog, _| catalog.add_schema(Schema::clone(&shape.schema))).await?;
            }
            if let Some(repair) = shape.repair.as_ref().filter(|_| !std::mem::replace(is_repaired, true)) {
                self.tracker.repair(layout.oid, repair, "a column or its name has come and gone").await?;
            }
        }
        self.shapes.insert(oid, shape);
        Ok(())
    }
}
