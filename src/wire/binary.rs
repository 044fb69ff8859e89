//! PostgreSQL's binary format, to and from the text in which values travel here.

use std::io::Write;

use bytes::{BufMut, BytesMut};

use super::message::{Fields, utf8};
use super::reply::with_length;
use crate::error::{Code, Error, Result};
use crate::event::oid;
use crate::format::{ArrayItem, parse_array};
use crate::sql::hosted::Type;
use crate::table::time::{self, DAY};
use crate::table::{Interval, Value};

/// PostgreSQL counts from 2000, and we from 1970.
const EPOCH: i64 = 10_957 * DAY;
/// The sign and scale that PostgreSQL sends for each `numeric` that has no digits.
const SPECIAL_NUMERICS: [(u16, u16, &str); 3] =
    [(0xC000, 0, "NaN"), (0xD000, 32, "Infinity"), (0xF000, 32, "-Infinity")];
const NEGATIVE: u16 = 0x4000;

/// `pg_type.typlen`.
pub fn size(type_oid: u32) -> i16 {
    match type_oid {
        oid::BOOL | oid::CHAR => 1,
        oid::INT2 => 2,
        oid::INT4 | oid::OID | oid::FLOAT4 | oid::DATE => 4,
        oid::INT8 | oid::FLOAT8 | oid::TIME | oid::TIMESTAMP | oid::TIMESTAMPTZ => 8,
        oid::UUID | oid::INTERVAL => 16,
        _ => -1,
    }
}

/// Appends the text of a binary value.
pub fn decode(type_oid: u32, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut fields = Fields(bytes);
    match read(type_oid, &mut fields, out).and_then(|()| fields.end()) {
        Err(error) if error.code == Code::PROTOCOL_VIOLATION => Err(malformed()),
        result => result,
    }
}

fn read(type_oid: u32, fields: &mut Fields, out: &mut Vec<u8>) -> Result<()> {
    let ty = Type::from_oid(type_oid);
    let mut integer = |integer: i64| out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
    match ty {
        _ if type_oid == oid::OID => integer(u32::from_be_bytes(fields.array()?).into()),
        Type::Int2 => integer(i16::from_be_bytes(fields.array()?).into()),
        Type::Int4 => integer(fields.i32()?.into()),
        Type::Int8 => integer(fields.i64()?),
        Type::Bool => out.push(if fields.array()? == [0] { b'f' } else { b't' }),
        Type::Float4 => write_value(Value::Float(f32::from_be_bytes(fields.array()?).into()), ty, out),
        Type::Float8 => write_value(Value::Float(f64::from_be_bytes(fields.array()?)), ty, out),
        Type::Numeric => read_numeric(fields, out)?,
        Type::Bytea => write!(out, "\\x{}", hex::encode(fields.rest()))?,
        Type::Uuid => write!(out, "{}", uuid::Uuid::from_bytes(fields.array()?))?,
        Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
            write_value(Value::Int(read_time(ty, fields)?), ty, out)
        }
        Type::Interval => {
            let (micros, days, months) = (fields.i64()?, fields.i32()?, fields.i32()?);
            write_value(Value::Interval(Interval { months, days, micros }), ty, out);
        }
        Type::Jsonb if fields.array()? != [1] => return Err(malformed()),
        Type::Other => read_array(type_oid, fields, out)?,
        _ => out.extend_from_slice(utf8(fields.rest())?.as_bytes()),
    }
    Ok(())
}

fn write_value(value: Value, ty: Type, out: &mut Vec<u8>) {
    out.extend_from_slice(value.into_text(ty).unwrap_or_default().as_bytes());
}

fn read_time(ty: Type, fields: &mut Fields) -> Result<i64> {
    let since_2000 = match ty {
        Type::Date => match fields.i32()? {
            i32::MIN => i64::MIN,
            i32::MAX => i64::MAX,
            days => i64::from(days).checked_mul(DAY).ok_or_else(time::out_of_range)?,
        },
        _ => fields.i64()?,
    };
    match since_2000 {
        0..=DAY if ty == Type::Time => Ok(since_2000),
        _ if ty == Type::Time => Err(time::out_of_range()),
        i64::MIN | i64::MAX => Ok(since_2000),
        _ => time::instant(since_2000.checked_add(EPOCH)),
    }
}

/// A `numeric` is digits of base 10,000, the power of the first, a sign, and its decimal places.
fn read_numeric(fields: &mut Fields, out: &mut Vec<u8>) -> Result<()> {
    let (count, weight, sign, scale) = (fields.u16()?, fields.u16()? as i16, fields.u16()?, fields.u16()?);
    let digits = (0..count).map(|_| fields.u16()).collect::<Result<Vec<_>>>()?;
    if let Some((.., text)) = SPECIAL_NUMERICS.iter().find(|special| special.0 == sign) {
        return Ok(write!(out, "{text}")?);
    }
    if sign & !NEGATIVE != 0 || scale > 0x3FFF || digits.iter().any(|&digit| digit > 9999) {
        return Err(malformed());
    }
    let digit_at =
        |power: i32| usize::try_from(i32::from(weight) - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0);
    let top = i32::from(weight.max(0));
    write!(out, "{}{}", if sign == NEGATIVE { "-" } else { "" }, digit_at(top))?;
    (0..top).rev().try_for_each(|power| write!(out, "{:04}", digit_at(power)))?;
    if scale > 0 {
        out.push(b'.');
        let end = out.len() + usize::from(scale);
        (1..=scale.div_ceil(4)).try_for_each(|place| write!(out, "{:04}", digit_at(-i32::from(place))))?;
        out.truncate(end);
    }
    Ok(())
}

fn read_array(array_oid: u32, fields: &mut Fields, out: &mut Vec<u8>) -> Result<()> {
    let element_oid = element_of(array_oid)?;
    let (dimensions, _has_nulls, given_oid) = (fields.i32()?, fields.i32()?, fields.i32()?);
    let count = match dimensions {
        _ if given_oid as u32 != element_oid => return Err(Error::new(Code::DATATYPE_MISMATCH, "wrong element type")),
        0 => 0,
        1 => (fields.i32()?, fields.i32()?).0,
        _ => return Err(Error::new(Code::NOT_SUPPORTED, "an array can have only one dimension")),
    };
    let mut element = Vec::new();
    out.push(b'{');
    for index in 0..count {
        out.extend((index > 0).then_some(b','));
        let Some(value) = fields.value()? else {
            out.extend(b"NULL");
            continue;
        };
        decode(element_oid, value, &mut element)?;
        out.push(b'"');
        for byte in element.drain(..) {
            out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            out.push(byte);
        }
        out.push(b'"');
        // A few bytes can spell a numeric of 100,000 digits.
        if out.len() > super::socket::MAX_MESSAGE_BYTES {
            return Err(Error::new(Code::LIMIT_EXCEEDED, "the array is too large"));
        }
    }
    out.push(b'}');
    Ok(())
}

/// Appends the binary form of a value's text.
pub fn encode(type_oid: u32, text: &str, out: &mut BytesMut) -> Result<()> {
    let ty = Type::from_oid(type_oid);
    let unreadable = || Error::new(Code::INTERNAL, format!("a result is not a valid {ty}"));
    let integer = || Value::parse(text, ty, None).map(|value| value.as_int());
    match ty {
        _ if type_oid == oid::OID => out.put_u32(integer()? as u32),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Time => out.put_int(integer()?, size(type_oid) as usize),
        Type::Bool => out.put_u8((text == "t").into()),
        Type::Float4 => out.put_f32(text.parse().map_err(|_| unreadable())?),
        Type::Float8 => out.put_f64(text.parse().map_err(|_| unreadable())?),
        Type::Numeric => write_numeric(text, out),
        Type::Bytea => out.extend(hex::decode(text.trim_start_matches("\\x")).map_err(|_| unreadable())?),
        Type::Uuid => out.extend_from_slice(uuid::Uuid::try_parse(text).map_err(|_| unreadable())?.as_bytes()),
        Type::Date => out.put_i32(match integer()? {
            i64::MIN => i32::MIN,
            i64::MAX => i32::MAX,
            micros => ((micros - EPOCH) / DAY) as i32,
        }),
        Type::Timestamp | Type::Timestamptz => out.put_i64(match integer()? {
            infinite @ (i64::MIN | i64::MAX) => infinite,
            micros => micros - EPOCH,
        }),
        Type::Interval => {
            let interval = Interval::parse(text)?;
            out.put_i64(interval.micros);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }
        Type::Other => write_array(element_of(type_oid)?, &parse_array(text, b',').ok_or_else(unreadable)?, out)?,
        _ => {
            out.extend((ty == Type::Jsonb).then_some(1));
            out.extend_from_slice(text.as_bytes());
        }
    }
    Ok(())
}

fn write_numeric(text: &str, out: &mut BytesMut) {
    if let Some(&(sign, scale, _)) = SPECIAL_NUMERICS.iter().find(|special| special.2 == text) {
        return [0, 0, sign, scale].into_iter().for_each(|word| out.put_u16(word));
    }
    let (sign, magnitude) = text.strip_prefix('-').map_or((0, text), |magnitude| (NEGATIVE, magnitude));
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let number = |decimals: &[u8]| decimals.iter().fold(0, |sum, decimal| sum * 10 + u16::from(decimal & 15));
    let after_point = fraction.as_bytes().chunks(4).map(|chunk| number(chunk) * 10u16.pow(4 - chunk.len() as u32));
    let digits: Vec<u16> = whole.as_bytes().rchunks(4).rev().map(number).chain(after_point).collect();
    let first = digits.iter().position(|&digit| digit > 0);
    let significant = first.zip(digits.iter().rposition(|&digit| digit > 0)).map_or(&[][..], |(a, b)| &digits[a..=b]);
    let weight = first.map_or(0, |first| whole.len().div_ceil(4) as isize - 1 - first as isize);
    let header = [significant.len() as u16, weight as u16, sign, fraction.len() as u16];
    header.iter().chain(significant).for_each(|&word| out.put_u16(word));
}

fn write_array(element_oid: u32, items: &[ArrayItem], out: &mut BytesMut) -> Result<()> {
    out.put_i32((!items.is_empty()).into());
    out.put_i32(items.contains(&ArrayItem::Null).into());
    out.put_u32(element_oid);
    if !items.is_empty() {
        out.put_i32(items.len() as i32);
        out.put_i32(1);
    }
    for item in items {
        match item {
            ArrayItem::Null => out.put_i32(-1),
            ArrayItem::Text(text) => with_length(out, 0, |out| encode(element_oid, text, out))?,
            ArrayItem::Nested(_) => {
                return Err(Error::new(Code::NOT_SUPPORTED, "an array can have only one dimension"));
            }
        }
    }
    Ok(())
}

fn element_of(array_oid: u32) -> Result<u32> {
    Type::from_array_oid(array_oid).map(Type::oid).ok_or_else(|| {
        Error::new(Code::NOT_SUPPORTED, format!("type {array_oid} has no binary format here"))
            .with_hint("Use the text format.")
    })
}

fn malformed() -> Error {
    Error::new(Code::INVALID_BINARY, "incorrect binary data format")
}
