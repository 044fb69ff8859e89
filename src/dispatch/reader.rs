//! Reads a queue ahead of what is acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::event::{Block, BlockBuilder, Change, Header, Row};
use crate::format::{Event, Route};
use crate::queue::{Piece, Queue};

/// An event as it was queued, before mappings.
#[derive(Clone)]
pub struct Queued {
    pub sequence: u64,
    pub header: Header,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

impl Queued {
    pub fn all_of(block: &Block, first_sequence: u64) -> impl Iterator<Item = Queued> {
        (first_sequence..).zip(block.changes()).map(|(sequence, Change { header, before, after })| Queued {
            sequence,
            header,
            before: before.map(|row| block.row(row)),
            after: after.map(|row| block.row(row)),
        })
    }

    pub fn bytes(&self) -> usize {
        [&self.before, &self.after].into_iter().flatten().map(|row| row.encoded().len()).sum()
    }

    pub fn into_event(self, route: Arc<Route>) -> Event {
        let Queued { sequence, header, before, after } = self;
        Event { sequence, route, header, before, after, possible_duplicate: false, precedes_copy: false }
    }

    pub fn to_block(&self) -> Block {
        let mut block = BlockBuilder::default();
        let (before, after) = (self.before.as_ref().map(Row::encoded), self.after.as_ref().map(Row::encoded));
        block.push(Change { header: self.header, before, after });
        block.finish()
    }
}

pub struct Reader {
    /// The sequence of the first event that has not been read.
    next: u64,
    events: VecDeque<Queued>,
    bytes: usize,
}

impl Reader {
    pub fn from(sequence: u64) -> Reader {
        Reader { next: sequence, events: VecDeque::new(), bytes: 0 }
    }

    pub fn count(&self) -> usize {
        self.events.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn peek(&self) -> Option<&Queued> {
        self.events.front()
    }

    pub fn take(&mut self) -> Option<Queued> {
        self.events.pop_front().inspect(|event| self.bytes -= event.bytes())
    }

    /// What to [`Reader::load`] next. Quick, as the queue is locked meanwhile.
    pub fn next_pieces(&self, queue: &Queue) -> Vec<Piece> {
        queue.read(self.next, BlockBuilder::FULL as u64 / 2)
    }

    pub async fn load(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            let first = piece.first;
            let block = match piece.is_on_disk() {
                true => tokio::task::spawn_blocking(move || piece.load()).await.expect("reading does not panic")?,
                false => piece.load()?,
            };
            for event in Queued::all_of(&block, first).skip(self.next.saturating_sub(first) as usize) {
                self.bytes += event.bytes();
                self.events.push_back(event);
            }
            self.next = first + block.count();
        }
        Ok(())
    }
}
