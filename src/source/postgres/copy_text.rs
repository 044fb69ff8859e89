//! Turns a line of `COPY`'s text format, as PostgreSQL writes it, into a row.

use super::cursor::{check_utf8, malformed};
use crate::error::Result;
use crate::event::{Cell, RowBuilder};

#[derive(Default)]
pub struct LineDecoder {
    row: RowBuilder,
    unescaped: Vec<u8>,
}

impl LineDecoder {
    /// The encoded row, which lasts until the next call.
    #[inline]
    pub fn decode(&mut self, line: &[u8], columns: usize) -> Result<&[u8]> {
        check_utf8(line)?;
        let line = line.strip_suffix(b"\n").ok_or_else(malformed)?;
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        self.row.clear();
        let (mut start, mut cells) = (0, 0);
        for end in memchr::memchr_iter(b'\t', line).chain([line.len()]) {
            match &line[start..end] {
                b"\\N" => self.row.push(Cell::Null),
                field if has_escapes && field.contains(&b'\\') => {
                    unescape(field, &mut self.unescaped)?;
                    self.row.push(Cell::Text(&self.unescaped));
                }
                field => self.row.push(Cell::Text(field)),
            }
            (start, cells) = (end + 1, cells + 1);
        }
        if cells == columns { Ok(self.row.encoded()) } else { Err(malformed()) }
    }
}

fn unescape(mut field: &[u8], text: &mut Vec<u8>) -> Result<()> {
    text.clear();
    while let Some(backslash) = memchr::memchr(b'\\', field) {
        text.extend_from_slice(&field[..backslash]);
        text.push(match field.get(backslash + 1) {
            Some(b'\\') => b'\\',
            Some(b'b') => 0x08,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'v') => 0x0b,
            Some(b'f') => 0x0c,
            Some(b'r') => b'\r',
            _ => return Err(malformed()),
        });
        field = &field[backslash + 2..];
    }
    text.extend_from_slice(field);
    Ok(())
}
