//! Turns pgoutput's messages into the changes that go to the journal.

use std::sync::Arc;

use foldhash::HashMap;

use super::cursor::malformed;
use super::marker;
use super::outbox::Outbox;
use super::pgoutput::{Layout, Message};
use super::shape::{Repair, Scratch, Shape, owner};
use super::tracker::Tracker;
use crate::catalog::{Recopy, SourceDefinition};
use crate::error::Result;
use crate::event::{Change, Header, Op, Schema};
use crate::source::Run;

/// Serves one pass of the server over its WAL.
pub struct Decoder<'a> {
    pub run: &'a Run,
    tracker: &'a Tracker<'a>,
    /// The definition that `shapes` were made from.
    pub source: Arc<SourceDefinition>,
    pub outbox: Outbox<'a>,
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
}

impl<'a> Decoder<'a> {
    /// Goes on from where the journal stands.
    pub fn new(run: &'a Run, tracker: &'a Tracker<'a>) -> Result<Decoder<'a>> {
        let source = run.definition()?;
        let (position, note) = marker::standing(run.cluster.state(), &source);
        let outbox = Outbox::new(run, position, note.ok_or_else(|| marker::superseded(&source))?);
        let (layouts, shapes, scratch, transaction, last_root, sends_at_commit) = Default::default();
        Ok(Decoder { run, tracker, source, outbox, layouts, shapes, scratch, transaction, last_root, sends_at_commit })
    }

    pub fn is_between_transactions(&self) -> bool {
        self.transaction.is_none()
    }

    /// Notes that the server has sent every transaction that committed before `position`.
    pub fn reach(&mut self, position: u64) {
        if self.is_between_transactions() {
            self.outbox.reached = self.outbox.reached.max(position);
        }
    }

    /// Proposes what is gathered, now or at the end of the open transaction.
    pub async fn send_soon(&mut self) -> Result<()> {
        self.sends_at_commit = !self.is_between_transactions();
        if self.sends_at_commit { Ok(()) } else { self.outbox.send(true).await }
    }

    #[inline]
    pub async fn take(&mut self, message: Message<'_>) -> Result<()> {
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
            if let Some(shape) = self.shapes[&oid].as_ref().filter(|shape| shape.takes(Op::Truncate)) {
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

    /// Follows changes to the source's definition.
    pub fn refresh(&mut self) -> Result<()> {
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
