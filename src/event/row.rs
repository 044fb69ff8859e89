//! One row in one buffer.
//!
//! The layout is that of pgoutput's `TupleData`, so that capture copies a row without decoding it:
//! a big-endian `u16` count of cells, then for each the byte `n` (NULL), `u` (not sent) or `t`
//! followed by a big-endian `u32` length and that much UTF-8.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cell<'a> {
    Null,
    /// Not sent: an unchanged out-of-line value, or a column outside the replica identity.
    Absent,
    Text(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Cell::Text(text) => Some(str::from_utf8(text).expect("rows hold UTF-8")),
            Cell::Null | Cell::Absent => None,
        }
    }
}

impl<'a> From<Option<&'a str>> for Cell<'a> {
    fn from(value: Option<&'a str>) -> Cell<'a> {
        value.map_or(Cell::Null, |text| Cell::Text(text.as_bytes()))
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row(Bytes);

impl Row {
    /// Wraps bytes that are known to have the layout of a row.
    pub fn from_encoded(bytes: Bytes) -> Row {
        Row(bytes)
    }

    pub fn copy_of(encoded: &[u8]) -> Row {
        Row(Bytes::copy_from_slice(encoded))
    }

    /// As `clone`, but a small row is copied. That is cheaper than sharing it between threads.
    pub fn detach(&self) -> Row {
        if self.0.len() <= 512 { Row::copy_of(&self.0) } else { self.clone() }
    }

    /// Reuses the buffer if it fits and is not shared.
    pub fn overwrite(&mut self, encoded: &[u8]) {
        *self = match std::mem::take(&mut self.0).try_into_mut() {
            Ok(mut buffer) if buffer.len() == encoded.len() => {
                buffer.copy_from_slice(encoded);
                Row(buffer.freeze())
            }
            _ => Row::copy_of(encoded),
        };
    }

    pub fn encoded(&self) -> &[u8] {
        &self.0
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells::of(&self.0)
    }

    /// Walks the row from its start: prefer [`Row::cells`] for more than a cell or two.
    pub fn cell(&self, column: usize) -> Cell<'_> {
        self.cells().nth(column).unwrap_or(Cell::Absent)
    }

    pub fn is_complete(&self) -> bool {
        self.cells().all(|cell| cell != Cell::Absent)
    }

    /// This row, with the cells that it lacks taken from an earlier image.
    pub fn over(&self, earlier: &Row) -> Row {
        if self.is_complete() {
            return self.clone();
        }
        let pairs = self.cells().zip(earlier.cells());
        pairs.map(|(new, old)| if new == Cell::Absent { old } else { new }).collect()
    }
}

impl<'a> FromIterator<Cell<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Row {
        let mut builder = RowBuilder::default();
        cells.into_iter().for_each(|cell| builder.push(cell));
        builder.finish()
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.cells().map(|cell| match cell {
            Cell::Null => "NULL".into(),
            Cell::Absent => "not sent".into(),
            Cell::Text(text) => String::from_utf8_lossy(text),
        });
        f.debug_list().entries(shown).finish()
    }
}

#[derive(Clone)]
pub struct Cells<'a>(&'a [u8]);

impl<'a> Cells<'a> {
    pub fn of(encoded_row: &'a [u8]) -> Cells<'a> {
        Cells(&encoded_row[2..])
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let (&tag, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(match tag {
            b'n' => Cell::Null,
            b'u' => Cell::Absent,
            _ => {
                let (length, rest) = rest.split_first_chunk()?;
                let (text, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
                self.0 = rest;
                Cell::Text(text)
            }
        })
    }
}

/// Builds rows one after another in the same scratch buffer.
pub struct RowBuilder {
    buffer: Vec<u8>,
    cells: u16,
}

impl Default for RowBuilder {
    fn default() -> RowBuilder {
        let mut buffer = Vec::with_capacity(256);
        buffer.extend([0, 0]);
        RowBuilder { buffer, cells: 0 }
    }
}

impl RowBuilder {
    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        self.cells += 1;
        match cell {
            Cell::Null => self.buffer.push(b'n'),
            Cell::Absent => self.buffer.push(b'u'),
            Cell::Text(text) => {
                self.buffer.push(b't');
                self.buffer.extend((text.len() as u32).to_be_bytes());
                self.buffer.extend_from_slice(text);
            }
        }
    }

    /// The row so far, for a caller that copies it elsewhere and then calls [`RowBuilder::clear`].
    pub fn encoded(&mut self) -> &[u8] {
        self.buffer[..2].copy_from_slice(&self.cells.to_be_bytes());
        &self.buffer
    }

    pub fn clear(&mut self) {
        self.buffer.truncate(2);
        self.cells = 0;
    }

    pub fn finish(&mut self) -> Row {
        let row = Row::copy_of(self.encoded());
        self.clear();
        row
    }
}
