//! Inserts by `COPY`. Its binary form serves where every column is of a common type that is the same at both ends.

use std::pin::Pin;

use bytes::{BufMut, Bytes};
use futures::SinkExt;
use tokio_postgres::{Client, CopyInSink, Statement};

use super::binary::{Encoder, encoder, put_cell};
use crate::connect::postgres::{quote_identifier, quote_table};
use crate::error::Result;
use crate::event::Cell;
use crate::format::value::unfit;
use crate::listener::database::set::{Split, Write};
use crate::listener::database::table::Table;

/// Small enough that the target works on one while the next is encoded.
const CHUNK: usize = 128 << 10;
/// The signature, then no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct Copy<'a> {
    write: &'a Write,
    /// `None` for the text form.
    encoders: Option<Vec<Encoder>>,
}

impl<'a> Copy<'a> {
    pub fn new(write: &'a Write) -> Copy<'a> {
        let (source, target) = (&write.table.schema.columns, &write.table.columns);
        let choose = |&column: &usize| encoder(source[column].type_oid, target[column].type_oid);
        Copy { write, encoders: write.written.iter().map(choose).collect() }
    }

    pub fn sql(&self) -> String {
        statement(&self.write.table, &self.write.written, self.encoders.is_some())
    }

    /// Sends the rows, and leaves it to the caller to finish.
    pub async fn send(
        &self,
        client: &Client,
        statement: &Statement,
        rows: &[u8],
    ) -> Result<Pin<Box<CopyInSink<Bytes>>>> {
        let mut sink = Box::pin(client.copy_in(statement).await?);
        let mut chunk = Vec::with_capacity(2 * CHUNK);
        if self.encoders.is_some() {
            chunk.extend_from_slice(BINARY_HEADER);
        }
        let mut split = Split::default();
        for item in &self.write.items {
            let cells = split.of(rows, &item.new);
            match &self.encoders {
                Some(encoders) => self.binary_row(encoders, cells, &mut chunk)?,
                None => self.text_row(cells, &mut chunk),
            }
            if chunk.len() >= CHUNK {
                sink.feed(std::mem::replace(&mut chunk, Vec::with_capacity(2 * CHUNK)).into()).await?;
            }
        }
        if self.encoders.is_some() {
            chunk.put_i16(-1);
        }
        sink.feed(chunk.into()).await?;
        Ok(sink)
    }

    fn binary_row(&self, encoders: &[Encoder], cells: &[Cell<'_>], out: &mut Vec<u8>) -> Result<()> {
        out.put_u16(encoders.len() as u16);
        for (&column, &encode) in self.write.written.iter().zip(encoders) {
            let text = || cells[column].as_str().unwrap_or_default().as_bytes();
            put_cell(cells[column], encode, out)
                .ok_or_else(|| unfit(&self.write.table.schema.columns[column], text(), "COPY"))?;
        }
        Ok(())
    }

    fn text_row(&self, cells: &[Cell<'_>], out: &mut Vec<u8>) {
        for &column in &self.write.written {
            match cells[column] {
                Cell::Text(text) => escape(text, out),
                Cell::Null | Cell::Absent => out.extend_from_slice(b"\\N"),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
}

pub fn statement(table: &Table, columns: &[usize], is_binary: bool) -> String {
    let names: Vec<_> = columns.iter().map(|&column| quote_identifier(&table.columns[column].name)).collect();
    let format = if is_binary { "binary" } else { "text" };
    format!("COPY {} ({}) FROM STDIN (FORMAT {format})", quote_table(&table.name), names.join(", "))
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    // With no early exit, the search is vectorised.
    if !text.iter().fold(false, |found, &byte| found | (byte <= b'\r') | (byte == b'\\')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}
