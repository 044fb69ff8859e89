//! PostgreSQL's binary format, to and from the text in which values travel here.

use bytes::BytesMut;
use jiff::tz::TimeZone;

use super::message::{Fields, utf8};
use crate::error::{Code, Error, Result};
use crate::event::oid;

pub fn size(_type_oid: u32) -> i16 {
    -1
}

pub fn decode(type_oid: u32, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut fields = Fields(bytes);
    match type_oid {
        oid::INT4 => out.extend(fields.i32()?.to_string().bytes()),
        oid::INT8 => out.extend(fields.i64()?.to_string().bytes()),
        oid::TEXT | oid::VARCHAR => out.extend(utf8(fields.rest())?.bytes()),
        _ => return Err(unsupported()),
    }
    fields.end()
}

pub fn encode(_type_oid: u32, _text: &str, _out: &mut BytesMut) -> Result<()> {
    Err(unsupported())
}

pub fn localize(_text: &str, _zone: &TimeZone, _out: &mut BytesMut) -> Result<()> {
    Err(unsupported())
}

fn unsupported() -> Error {
    Error::new(Code::NOT_SUPPORTED, "this type has no binary format yet")
}
