//! Inserts by `COPY`. Its binary form spares the target the parsing, and serves where every column
//! is of a common type that is the same at both ends.

use std::pin::Pin;

use bytes::{BufMut, Bytes};
use futures::SinkExt;
use tokio_postgres::{Client, CopyInSink, Statement};

use crate::connect::postgres::{quote_identifier, quote_table};
use crate::error::Result;
use crate::event::{Cell, oid};
use crate::format::value::{self, integer, parse, split_fraction, unfit};
use crate::listener::database::set::{Split, Write};

/// Small enough that the target works on one while the next is encoded.
const CHUNK: usize = 128 << 10;
/// The signature, then no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// From 1970 to 2000, where PostgreSQL's time begins.
const EPOCH_DAYS: i64 = 10_957;

/// Appends a value's binary form. `None` if the text is not one that PostgreSQL writes.
type Encoder = fn(&[u8], &mut Vec<u8>) -> Option<()>;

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
        let table = &self.write.table;
        let names: Vec<_> = self.write.written.iter().map(|&it| quote_identifier(&table.columns[it].name)).collect();
        let format = if self.encoders.is_some() { "binary" } else { "text" };
        format!("COPY {} ({}) FROM STDIN (FORMAT {format})", quote_table(&table.name), names.join(", "))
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
        for (&column, encode) in self.write.written.iter().zip(encoders) {
            out.put_i32(-1);
            if let Cell::Text(text) = cells[column] {
                let start = out.len();
                encode(text, out).ok_or_else(|| unfit(&self.write.table.schema.columns[column], text, "COPY"))?;
                let length = (out.len() - start) as u32;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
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

fn encoder(source: u32, target: u32) -> Option<Encoder> {
    Some(match target {
        oid::TEXT | oid::VARCHAR | oid::BPCHAR | oid::JSON => |text, out| put(out, text),
        _ if source != target => return None,
        oid::BOOL => |text, out| put(out, [[b"f", b"t"].iter().position(|it| *it == text)? as u8]),
        oid::INT2 => |text, out| put(out, i16::try_from(integer(text)?).ok()?.to_be_bytes()),
        oid::INT4 => |text, out| put(out, i32::try_from(integer(text)?).ok()?.to_be_bytes()),
        oid::INT8 => |text, out| put(out, integer(text)?.to_be_bytes()),
        oid::FLOAT4 => |text, out| put(out, parse::<f32>(text)?.to_be_bytes()),
        oid::FLOAT8 => |text, out| put(out, parse::<f64>(text)?.to_be_bytes()),
        oid::NUMERIC => numeric,
        oid::JSONB => |text, out| put(out, [1]).and(put(out, text)),
        oid::BYTEA => |text, out| unhex(text.strip_prefix(b"\\x")?, out),
        oid::UUID => |text, out| put(out, uuid::Uuid::try_parse_ascii(text).ok()?),
        oid::DATE => |text, out| match text {
            b"infinity" => put(out, i32::MAX.to_be_bytes()),
            b"-infinity" => put(out, i32::MIN.to_be_bytes()),
            _ => put(out, i32::try_from(value::date(text)? - EPOCH_DAYS).ok()?.to_be_bytes()),
        },
        oid::TIMESTAMP | oid::TIMESTAMPTZ => |text, out| match text {
            b"infinity" => put(out, i64::MAX.to_be_bytes()),
            b"-infinity" => put(out, i64::MIN.to_be_bytes()),
            _ => put(out, (value::timestamp(text)? - EPOCH_DAYS * 86_400_000_000).to_be_bytes()),
        },
        _ => return None,
    })
}

fn put(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) -> Option<()> {
    out.extend_from_slice(bytes.as_ref());
    Some(())
}

fn unhex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).ok()
}

/// The count of digits, the first one's weight, the sign and the scale, then digits of base 10,000.
fn numeric(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (sign, digits): (u16, &[u8]) = match text {
        b"NaN" => (0xC000, b""),
        b"Infinity" => (0xD000, b""),
        b"-Infinity" => (0xF000, b""),
        [b'-', digits @ ..] => (0x4000, digits),
        digits => (0, digits),
    };
    let (whole, fraction) = split_fraction(digits);
    let (before, after) = (whole.rchunks(4).rev(), fraction.chunks(4));
    out.put_u16(u16::try_from(before.len() + after.len()).ok()?);
    out.put_i16(i16::try_from(before.len() as i64 - 1).ok()?);
    out.put_u16(sign);
    out.put_u16(u16::try_from(fraction.len()).ok()?);
    for group in before {
        out.put_u16(u16::try_from(integer(group)?).ok()?);
    }
    for group in after {
        out.put_u16(u16::try_from(integer(group)?).ok()? * 10u16.pow(4 - group.len() as u32));
    }
    Some(())
}
