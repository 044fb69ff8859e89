//! The server's messages, written one after another into one buffer.

use bytes::{BufMut, BytesMut};
use jiff::tz::TimeZone;
use pgwire::messages::Message;

use super::binary;
use super::message::Formats;
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Row, oid};
use crate::exec::{Field, Notice, Status};
use crate::sql::hosted::Type;
use crate::table::time;

pub const RESULT_TYPE_CHANGED: &str = "cached plan must not change result type";

/// The messages that have no body, by their tags.
#[derive(Clone, Copy)]
pub enum Signal {
    ParseComplete = b'1' as isize,
    BindComplete = b'2' as isize,
    CloseComplete = b'3' as isize,
    CopyDone = b'c' as isize,
    EmptyQuery = b'I' as isize,
    NoData = b'n' as isize,
    PortalSuspended = b's' as isize,
}

#[derive(Default)]
pub struct Replies {
    pub buffer: BytesMut,
    /// Whether the client may be waiting for what the buffer holds.
    pub awaited: bool,
}

impl Replies {
    fn frame<T>(&mut self, tag: u8, write_body: impl FnOnce(&mut BytesMut) -> T) -> T {
        self.buffer.put_u8(tag);
        with_length(&mut self.buffer, 4, write_body)
    }

    pub fn message(&mut self, message: impl Message) {
        message.encode(&mut self.buffer).expect("the server's own messages are short");
    }

    /// The answer to a request for encryption.
    pub fn bare_byte(&mut self, byte: u8) {
        self.buffer.put_u8(byte);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.buffer.extend_from_slice(&[signal as u8, 0, 0, 0, 4]);
    }

    pub fn ready(&mut self, status: Status) {
        let status = match status {
            Status::Implicit => b'I',
            Status::Open => b'T',
            Status::Failed => b'E',
        };
        self.buffer.extend_from_slice(&[b'Z', 0, 0, 0, 5, status]);
        self.awaited = true;
    }

    pub fn setting(&mut self, name: &str, value: &str) {
        self.frame(b'S', |body| [name, value].into_iter().for_each(|text| put_string(body, text)));
    }

    pub fn complete(&mut self, tag: &str, count: Option<u64>) {
        self.frame(b'C', |body| {
            body.extend_from_slice(tag.as_bytes());
            if let Some(count) = count {
                body.put_u8(b' ');
                body.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
            }
            body.put_u8(0);
        });
    }

    pub fn error(&mut self, severity: &str, error: &Error) {
        self.report(b'E', severity, error);
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.report(b'N', if notice.code == Code::NOTICE { "NOTICE" } else { "WARNING" }, notice);
    }

    fn report(&mut self, tag: u8, severity: &str, error: &Error) {
        self.awaited = true;
        let position = error.position.map(|position| position.to_string());
        // pgjdbc prepares a statement anew only when PostgreSQL's routine is named.
        let routine = (error.message == RESULT_TYPE_CHANGED).then_some("RevalidateCachedQuery");
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(error.code.as_str())),
            (b'M', Some(&error.message)),
            (b'D', error.detail.as_deref()),
            (b'H', error.hint.as_deref()),
            (b'P', position.as_deref()),
            (b'R', routine),
        ];
        self.frame(tag, |body| {
            for (code, text) in fields.into_iter().filter_map(|(code, text)| Some((code, text?))) {
                body.put_u8(code);
                put_string(body, text);
            }
            body.put_u8(0);
        });
    }

    pub fn parameter_types(&mut self, oids: &[u32]) {
        self.frame(b't', |body| {
            body.put_u16(oids.len() as u16);
            oids.iter().for_each(|&oid| body.put_u32(oid));
        });
    }

    pub fn row_description(&mut self, fields: Option<&[Field]>, formats: &Formats) {
        let Some(fields) = fields else { return self.signal(Signal::NoData) };
        self.frame(b'T', |body| {
            body.put_u16(fields.len() as u16);
            for (index, field) in fields.iter().enumerate() {
                put_string(body, &field.name);
                // The number of the table and of the column, which clients may do without.
                body.put_bytes(0, 6);
                body.put_u32(field.type_oid);
                body.put_i16(binary::size(field.type_oid));
                body.put_i32(field.type_modifier);
                body.put_u16(formats.is_binary(index).into());
            }
        });
    }

    pub fn row(&mut self, row: &Row, fields: &[Field], formats: &Formats, zone: Option<&TimeZone>) -> Result<()> {
        let start = self.buffer.len();
        let written = self.frame(b'D', |body| {
            body.put_u16(fields.len() as u16);
            for (index, (cell, field)) in row.cells().zip(fields).enumerate() {
                let Cell::Text(text) = cell else {
                    body.put_i32(-1);
                    continue;
                };
                let as_str = || cell.as_str().unwrap_or_default();
                with_length(body, 0, |value| match zone {
                    _ if formats.is_binary(index) => binary::encode(field.type_oid, as_str(), value),
                    Some(zone) if field.type_oid == oid::TIMESTAMPTZ => {
                        let instant = time::parse(as_str(), Type::Timestamptz, None)?;
                        time::format_in(instant, Some(zone)).map(|local| value.extend_from_slice(local.as_bytes()))
                    }
                    _ => {
                        value.extend_from_slice(text);
                        Ok(())
                    }
                })?;
            }
            Ok(())
        });
        written.inspect_err(|_| self.buffer.truncate(start))
    }

    pub fn copy_in(&mut self, columns: usize) {
        self.copy_response(b'G', columns);
    }

    pub fn copy_out(&mut self, columns: usize) {
        self.copy_response(b'H', columns);
    }

    fn copy_response(&mut self, tag: u8, columns: usize) {
        self.frame(tag, |body| {
            body.put_u8(0);
            body.put_u16(columns as u16);
            body.put_bytes(0, 2 * columns);
        });
    }

    pub fn copy_data(&mut self, line: &[u8]) {
        self.frame(b'd', |body| body.extend_from_slice(line));
    }
}

/// Puts before what `write` adds its length plus `extra`.
pub fn with_length<T>(buffer: &mut BytesMut, extra: usize, write: impl FnOnce(&mut BytesMut) -> T) -> T {
    buffer.put_u32(0);
    let start = buffer.len();
    let result = write(buffer);
    let length = (buffer.len() - start + extra) as u32;
    buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// A zero byte would end the string early, and what followed would be read as other fields.
fn put_string(buffer: &mut BytesMut, text: &str) {
    text.split('\0').for_each(|part| buffer.extend_from_slice(part.as_bytes()));
    buffer.put_u8(0);
}
