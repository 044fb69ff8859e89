//! Encodes events into what the next commit will append, and decides where rotated files end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::disk::{Piece, Stream};
use super::names::Template;
use crate::error::Result;
use crate::format::avro::{self, Container, Fit};
use crate::format::{Event, Format, PerRoute};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Rotation {
    pub bytes: Option<u64>,
    /// Counted from a file's first record.
    pub delay: Option<Duration>,
}

pub struct Buffers {
    template: Template,
    format: Format,
    rotation: Rotation,
    /// The events that an interrupted run had written already.
    ahead: BTreeMap<Stream, u64>,
    routes: PerRoute<Destination>,
    positions: HashMap<Stream, usize>,
    outputs: Vec<Output>,
    /// The ends of files, which come before whatever `outputs` hold.
    ended: Vec<Piece>,
    /// The buffers of the last commit, to be filled again.
    spare: HashMap<Stream, Vec<u8>>,
    record: Vec<u8>,
    bytes: usize,
}

struct Destination {
    output: usize,
    skips_through: u64,
    /// The plain and the wide one, for Avro.
    schemas: Option<[Arc<str>; 2]>,
}

/// The current file of a stream.
struct Output {
    stream: Stream,
    /// When its first record came, if one has.
    opened: Option<Instant>,
    size: u64,
    container: Option<(Arc<str>, Container)>,
    buffer: Vec<u8>,
    /// The first and the last in the buffer.
    sequences: Option<(u64, u64)>,
}

impl Buffers {
    pub fn new(template: Template, format: Format, rotation: Rotation) -> Buffers {
        let (ahead, routes, positions, outputs, ended, spare, record) = Default::default();
        Buffers { template, format, rotation, ahead, routes, positions, outputs, ended, spare, record, bytes: 0 }
    }

    /// Forgets all that waits, and starts every file anew.
    pub fn reset(&mut self, ahead: BTreeMap<Stream, u64>) {
        self.ahead = ahead;
        (self.routes, self.positions, self.outputs, self.ended, self.bytes) = Default::default();
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn rotates(&self) -> bool {
        self.rotation != Rotation::default()
    }

    /// How much waits for a commit.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// After an error, nothing of the event was taken.
    pub fn push(&mut self, event: &Event) -> Result<()> {
        let is_avro = matches!(self.format, Format::Avro(_));
        let destination = self.routes.get(&event.route, |route| {
            // A container has one schema.
            let stream = Stream { path: self.template.path(route), table: is_avro.then(|| route.schema.table.clone()) };
            let skips_through = self.ahead.get(&stream).copied().unwrap_or(0);
            let output = *self.positions.entry(stream).or_insert_with_key(|stream| {
                self.outputs.push(Output::new(stream.clone()));
                self.outputs.len() - 1
            });
            let schemas = is_avro.then(|| [Fit::Plain, Fit::Wide].map(|fit| avro::event_schema(route, fit).into()));
            Destination { output, skips_through, schemas }
        });
        if event.sequence <= destination.skips_through {
            return Ok(());
        }
        let output = &mut self.outputs[destination.output];
        if output.sequences.is_none() {
            output.buffer = self.spare.remove(&output.stream).unwrap_or_default();
        }
        let added = match &mut self.format {
            Format::Text(encoder) => {
                let start = output.buffer.len();
                encoder.write_all(event, b'\n', &mut output.buffer)?;
                output.buffer.len() - start
            }
            Format::Avro(encoder) => {
                self.record.clear();
                let fit = encoder.write(event, &mut self.record)?;
                let fitting = &destination.schemas.as_ref().expect("Avro has schemas")[fit as usize..];
                if output.container.as_ref().is_some_and(|(schema, _)| !fitting.contains(schema)) {
                    self.ended.push(output.take(true));
                }
                let (_, container) =
                    output.container.get_or_insert_with(|| (fitting[0].clone(), Container::new(&fitting[0])));
                container.push(&self.record, &mut output.buffer);
                self.record.len()
            }
        };
        self.bytes += added;
        output.size += added as u64;
        output.opened.get_or_insert_with(Instant::now);
        output.sequences.get_or_insert((event.sequence, 0)).1 = event.sequence;
        if self.rotation.bytes.is_some_and(|limit| output.size >= limit) {
            self.ended.push(output.take(true));
        }
        Ok(())
    }

    /// All that waits, and the ends of the files that are old enough.
    pub fn take(&mut self) -> Vec<Piece> {
        let now = Instant::now();
        for output in &mut self.outputs {
            let is_due = output.opened.zip(self.rotation.delay).is_some_and(|(opened, delay)| now - opened >= delay);
            if is_due || output.sequences.is_some() {
                self.ended.push(output.take(is_due));
            }
        }
        if self.ended.is_empty() {
            self.spare.clear();
        }
        self.bytes = 0;
        std::mem::take(&mut self.ended)
    }

    /// Takes back the buffers that were well used.
    pub fn recycle(&mut self, pieces: Vec<Piece>) {
        let well_used = pieces.into_iter().filter(|piece| piece.bytes.len() >= piece.bytes.capacity() / 4);
        self.spare = well_used.map(|piece| (piece.stream, piece.bytes)).collect();
        self.spare.values_mut().for_each(Vec::clear);
    }
}

impl Output {
    fn new(stream: Stream) -> Output {
        Output { stream, opened: None, size: 0, container: None, buffer: Vec::new(), sequences: None }
    }

    fn take(&mut self, ends_file: bool) -> Piece {
        let mut header = Vec::new();
        if let Some((_, container)) = &mut self.container {
            container.flush(&mut self.buffer);
            header.extend(container.header());
        }
        if ends_file {
            (self.opened, self.size, self.container) = (None, 0, None);
        }
        let (first_sequence, last_sequence) = self.sequences.take().unwrap_or_default();
        let bytes = std::mem::take(&mut self.buffer);
        Piece { stream: self.stream.clone(), first_sequence, last_sequence, header, bytes, ends_file }
    }
}
