//! A run of numbered events, each stretch of which is either in memory or on disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::disk::{DiskStore, Segment};
use crate::error::Result;
use crate::event::{Block, Micros};

/// What a block in memory costs besides its bytes.
const OVERHEAD: u64 = 128;

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    /// The number of its first event.
    pub first: u64,
    pub count: u64,
    pub bytes: u64,
    /// The timestamp of its first event that has one, or 0.
    time: Micros,
    place: Place,
}

#[derive(Clone, Serialize, Deserialize)]
enum Place {
    Memory(Block),
    Disk {
        number: u64,
        offset: u64,
        /// Missing only between reading a checkpoint and [`Backlog::bind`].
        #[serde(skip)]
        segment: Option<Arc<Segment>>,
    },
}

impl Piece {
    pub fn is_on_disk(&self) -> bool {
        matches!(self.place, Place::Disk { .. })
    }

    /// Blocks on the disk if the piece is there.
    pub fn load(&self) -> Result<Block> {
        match &self.place {
            Place::Memory(block) => Ok(block.clone()),
            Place::Disk { segment, offset, .. } => {
                Ok(Block::from_encoded(self.count, segment.as_ref().expect("bound").read(*offset)?))
            }
        }
    }

    fn memory_bytes(&self) -> u64 {
        if self.is_on_disk() { 0 } else { self.bytes + OVERHEAD }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Backlog {
    pieces: VecDeque<Piece>,
    /// The number of the last event that was ever added. The first is 1.
    last: u64,
    memory_bytes: u64,
    disk_bytes: u64,
}

impl Backlog {
    /// An empty backlog whose first event will follow `last`.
    pub fn after(last: u64) -> Backlog {
        Backlog { last, ..Backlog::default() }
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    pub fn oldest(&self) -> Option<Micros> {
        self.pieces.iter().map(|piece| piece.time).find(|&time| time != 0)
    }

    /// The pieces from the one that holds event `number` on.
    pub fn from(&self, number: u64) -> impl Iterator<Item = &Piece> {
        self.pieces.range(self.pieces.partition_point(|piece| piece.first + piece.count <= number)..)
    }

    pub fn push(&mut self, block: Block) {
        let Some(time) = block.changes().next().map(|change| change.header.timestamp) else { return };
        let (count, bytes) = (block.count(), block.encoded().len() as u64);
        self.push_piece(Piece { first: 0, count, bytes, time, place: Place::Memory(block) });
    }

    /// Moves another's events to the end, without reading or writing any.
    pub fn append(&mut self, other: Backlog) {
        other.pieces.into_iter().for_each(|piece| self.push_piece(piece));
    }

    pub fn push_piece(&mut self, mut piece: Piece) {
        piece.first = self.last + 1;
        self.last += piece.count;
        self.memory_bytes += piece.memory_bytes();
        self.disk_bytes += if piece.is_on_disk() { piece.bytes } else { 0 };
        self.pieces.push_back(piece);
    }

    /// Lets go of the pieces that end at or before event `number`.
    pub fn forget_through(&mut self, number: u64) {
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.first + piece.count <= number + 1) {
            self.memory_bytes -= piece.memory_bytes();
            self.disk_bytes -= if piece.is_on_disk() { piece.bytes } else { 0 };
        }
        if self.pieces.is_empty() {
            self.pieces.shrink_to(64);
        }
    }

    /// Moves one record's worth of the newest events in memory to disk: they are needed last.
    pub fn spill_newest(&mut self, store: &DiskStore, current: &mut Weak<Segment>) -> Result<()> {
        let Some(last) = self.pieces.iter().rposition(|piece| !piece.is_on_disk()) else { return Ok(()) };
        let length = record_length(self.pieces.range(..=last).rev(), store);
        self.spill(last + 1 - length..last + 1, store, current)
    }

    /// As [`Backlog::spill_newest`], for when all is to go: segments are then in the order of delivery.
    pub fn spill_oldest(&mut self, store: &DiskStore, current: &mut Weak<Segment>) -> Result<()> {
        let Some(first) = self.pieces.iter().position(|piece| !piece.is_on_disk()) else { return Ok(()) };
        let length = record_length(self.pieces.range(first..), store);
        self.spill(first..first + length, store, current)
    }

    fn spill(&mut self, range: Range<usize>, store: &DiskStore, current: &mut Weak<Segment>) -> Result<()> {
        let run = || self.pieces.range(range.clone());
        let blocks = run().map(Piece::load).collect::<Result<Vec<Block>>>()?;
        let (segment, offset) = match &blocks[..] {
            [block] => store.write(current, block.encoded())?,
            blocks => store.write(current, &blocks.iter().map(Block::encoded).collect::<Vec<_>>().concat())?,
        };
        let merged = Piece {
            first: self.pieces[range.start].first,
            count: run().map(|piece| piece.count).sum(),
            bytes: run().map(|piece| piece.bytes).sum(),
            time: run().map(|piece| piece.time).find(|&time| time != 0).unwrap_or(0),
            place: Place::Disk { number: segment.number, offset, segment: Some(segment) },
        };
        self.memory_bytes -= run().map(Piece::memory_bytes).sum::<u64>();
        self.disk_bytes += merged.bytes;
        self.pieces[range.start] = merged;
        self.pieces.drain(range.start + 1..range.end);
        Ok(())
    }

    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.pieces.iter().filter_map(|piece| match &piece.place {
            Place::Disk { segment, .. } => segment.as_ref(),
            Place::Memory(_) => None,
        })
    }

    /// Gives the pieces that were read from a checkpoint their files.
    pub fn bind(&mut self, find: &impl Fn(u64) -> Result<Arc<Segment>>) -> Result<()> {
        for piece in &mut self.pieces {
            if let Place::Disk { number, segment, .. } = &mut piece.place {
                *number = segment.insert(find(*number)?).number;
            }
        }
        Ok(())
    }
}

/// How many of these pieces, at least one, are in memory and fit in one record.
fn record_length<'a>(pieces: impl Iterator<Item = &'a Piece>, store: &DiskStore) -> usize {
    let mut bytes = 0;
    let fits = |piece: &&Piece| {
        bytes += piece.bytes;
        !piece.is_on_disk() && bytes <= store.record_bytes()
    };
    pieces.take_while(fits).count().max(1)
}

/// A transaction that is still arriving. Its latest block stays at hand, since only at the end is it
/// known which change to mark as the last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unfinished {
    pub backlog: Backlog,
    latest: Block,
}

impl Unfinished {
    pub fn push(&mut self, block: Block) {
        if !block.is_empty() {
            self.backlog.push(std::mem::replace(&mut self.latest, block));
        }
    }

    pub fn finish(mut self) -> Backlog {
        self.backlog.push(self.latest.ended());
        self.backlog
    }
}
