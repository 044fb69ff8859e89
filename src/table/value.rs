//! Values, and their text as PostgreSQL reads and writes it.
//!
//! A value does not know its type: binding settles that, and passes it to whatever needs it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use super::decimal::Decimal;
use super::interval::Interval;
use super::time::{self, Zone};
use super::{json, number};
use crate::error::{Code, Error, Result};
use crate::event::{Cell, RowBuilder};
use crate::sql::hosted::Type;

/// The most bytes in a row, and in a string that an expression builds.
pub const MAX_ROW_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// Also a date, time or timestamp, in microseconds.
    Int(i64),
    /// Also a `numeric` that is NaN or infinite.
    Float(f64),
    Decimal(Arc<Decimal>),
    /// Also `bytea`, `uuid` and JSON, whose canonical text compares as they do.
    Text(Cow<'a, str>),
    Interval(Interval),
    /// The members of an `IN` list in order, so with any NULL last.
    Set(Arc<[Value<'static>]>),
}

impl<'a> Value<'a> {
    pub fn parse(text: &'a str, ty: Type, zone: Zone<'_>) -> Result<Value<'a>> {
        Ok(match ty {
            Type::Bool => Value::Bool(parse_bool(text).ok_or_else(|| invalid(ty, text))?),
            Type::Int2 | Type::Int4 | Type::Int8 => Value::Int(number::parse_integer(text, ty)?),
            Type::Float4 | Type::Float8 => Value::Float(number::parse_float(text, ty)?),
            Type::Numeric => number::parse_decimal(text)?,
            Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => Value::Int(time::parse(text, ty, zone)?),
            Type::Interval => Value::Interval(Interval::parse(text)?),
            Type::Bytea => parse_bytea(text)?.into(),
            Type::Uuid => Value::Text(parse_uuid(text).ok_or_else(|| invalid(ty, text))?),
            Type::Json => json::check(text).map(|()| Value::Text(text.into()))?,
            Type::Jsonb => json::canonical(text)?.into(),
            _ if text.contains('\0') => return Err(invalid_byte(0)),
            _ => Value::Text(text.into()),
        })
    }

    /// Reads a cell, whose text is canonical already.
    pub fn read(cell: Cell<'a>, ty: Type) -> Result<Value<'a>> {
        match cell.as_str() {
            None => Ok(Value::Null),
            Some(text) if ty.is_string() || matches!(ty, Type::Bytea | Type::Uuid | Type::Json | Type::Jsonb) => {
                Ok(Value::Text(text.into()))
            }
            Some(text) => Value::parse(text, ty, None),
        }
    }

    pub fn into_text(self, ty: Type) -> Option<Cow<'a, str>> {
        Some(match self {
            Value::Null | Value::Set(_) => return None,
            Value::Bool(truth) => if truth { "t" } else { "f" }.into(),
            Value::Int(integer) if ty.is_number() => integer.to_string().into(),
            Value::Int(micros) => time::format(micros, ty).into(),
            Value::Float(float) => number::format_float(float, ty).into(),
            Value::Decimal(decimal) => decimal.text().into(),
            Value::Text(text) => text,
            Value::Interval(interval) => interval.to_string().into(),
        })
    }

    pub fn write(self, ty: Type, row: &mut RowBuilder) {
        match self {
            Value::Int(integer) if ty.is_number() => row.push(Some(itoa::Buffer::new().format(integer)).into()),
            value => row.push(value.into_text(ty).as_deref().into()),
        }
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            value => value.clone(),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Bool(truth) => Value::Bool(truth),
            Value::Int(integer) => Value::Int(integer),
            Value::Float(float) => Value::Float(float),
            Value::Decimal(decimal) => Value::Decimal(decimal),
            Value::Text(text) => text.into_owned().into(),
            Value::Interval(interval) => Value::Interval(interval),
            Value::Set(members) => Value::Set(members),
        }
    }

    /// The memory that it takes outside itself.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            Value::Decimal(number) => size_of::<Decimal>() + number.heap_bytes(),
            _ => 0,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The text of a value whose type is kept as text.
    pub fn as_str(&self) -> &str {
        if let Value::Text(text) = self { text } else { "" }
    }

    /// The number of a value whose type is kept as an integer.
    pub fn as_int(&self) -> i64 {
        if let Value::Int(integer) = self { *integer } else { 0 }
    }

    /// Orders two values of one type. Text goes by code point, NaN after the numbers, and NULL last.
    pub fn compare(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => a.cmp(b),
            (Value::Text(a), Value::Text(b)) => a.as_ref().cmp(b.as_ref()),
            (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
            (Value::Decimal(a), Value::Decimal(b)) => a.compare(b),
            (Value::Interval(a), Value::Interval(b)) => a.span().cmp(&b.span()),
            (Value::Null, _) | (_, Value::Null) => self.is_null().cmp(&other.is_null()),
            _ => {
                let (a, b) = (number::float_or_sign(self), number::float_or_sign(other));
                a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
        }
    }

    /// For values that were not brought into the form in which they compare: `char` keeps its padding.
    pub fn compare_as(&self, other: &Value<'_>, ty: Type) -> Ordering {
        match (self, other, ty) {
            (Value::Text(a), Value::Text(b), Type::Char) => a.trim_end_matches(' ').cmp(b.trim_end_matches(' ')),
            _ => self.compare(other),
        }
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Value::Text(text.into())
    }
}

pub fn invalid(ty: Type, text: &str) -> Error {
    Error::new(Code::INVALID_TEXT, format!("invalid input syntax for type {ty}: \"{}\"", excerpt(text)))
}

pub fn invalid_byte(byte: u8) -> Error {
    Error::new(Code::INVALID_CHARACTER, format!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}"))
}

/// As much of a value as belongs in a message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_ROW_BYTES {
        let message = format!("a row or value of {bytes} bytes is over the limit of {} MB", MAX_ROW_BYTES >> 20);
        return Err(Error::new(Code::LIMIT_EXCEEDED, message));
    }
    Ok(())
}

fn parse_bool(text: &str) -> Option<bool> {
    const WORDS: [(&str, usize, bool); 8] = [
        ("true", 1, true),
        ("false", 1, false),
        ("yes", 1, true),
        ("no", 1, false),
        ("on", 2, true),
        ("off", 2, false),
        ("1", 1, true),
        ("0", 1, false),
    ];
    let text = text.trim_ascii();
    let abbreviates = |word: &str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    WORDS.iter().find(|(word, shortest, _)| text.len() >= *shortest && abbreviates(word)).map(|entry| entry.2)
}

fn parse_bytea(text: &str) -> Result<String> {
    let mut bytes = Vec::with_capacity(text.len());
    if let Some(digits) = text.strip_prefix("\\x") {
        for run in digits.split_ascii_whitespace() {
            let failure = |cause| Error::new(Code::INVALID_PARAMETER, format!("invalid hexadecimal data: {cause}"));
            bytes.extend(hex::decode(run).map_err(failure)?);
        }
    } else {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let (byte, length) = match *rest {
                [b'\\', b'\\', ..] => (b'\\', 2),
                [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => (a << 6 | (b & 7) << 3 | c & 7, 4),
                [b'\\', ..] => return Err(invalid(Type::Bytea, text)),
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }
    Ok(format!("\\x{}", hex::encode(bytes)))
}

pub fn is_canonical_uuid(text: &[u8]) -> bool {
    let digits = text.iter().map(|byte| u8::from(byte.is_ascii_digit() | (b'a'..=b'f').contains(byte)));
    text.len() == 36 && [8, 13, 18, 23].iter().all(|&at| text[at] == b'-') && digits.sum::<u8>() == 32
}

/// A hyphen may follow any group of four digits.
fn parse_uuid(text: &str) -> Option<Cow<'_, str>> {
    if is_canonical_uuid(text.as_bytes()) {
        return Some(text.into());
    }
    let bare = text.strip_prefix('{').map_or(Some(text), |rest| rest.strip_suffix('}'))?;
    let digits = bare.replace('-', "");
    let grouped = digits.len() == 32 && bare.split('-').all(|group| !group.is_empty() && group.len() % 4 == 0);
    uuid::Uuid::try_parse(&digits).ok().filter(|_| grouped).map(|uuid| uuid.to_string().into())
}

/// The elements of a one-dimensional array such as `{1,"a b",NULL}`.
pub fn parse_array(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || Error::new(Code::INVALID_TEXT, format!("malformed array literal: \"{}\"", excerpt(text)));
    let inner = text.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    let mut elements = Vec::new();
    let mut characters = inner.trim_ascii().chars();
    let mut more = !characters.as_str().is_empty();
    while more {
        // `literal` is how much of the element is safe from trimming, once any was quoted or escaped.
        let (mut element, mut literal, mut quoting) = (String::new(), None, false);
        more = loop {
            match characters.next() {
                None if quoting => return Err(malformed()),
                None => break false,
                Some(',') if !quoting => break true,
                Some('{' | '}') if !quoting => return Err(malformed()),
                Some(space) if space.is_ascii_whitespace() && !quoting && element.is_empty() => {}
                Some('"') => (quoting, literal) = (!quoting, Some(element.len())),
                Some('\\') => {
                    element.push(characters.next().ok_or_else(malformed)?);
                    literal = Some(element.len());
                }
                Some(character) => element.push(character),
            }
        };
        element.truncate(element.trim_ascii_end().len().max(literal.unwrap_or(0)));
        elements.push(match literal {
            None if element.is_empty() => return Err(malformed()),
            None if element.eq_ignore_ascii_case("null") => None,
            _ => Some(element),
        });
    }
    Ok(elements)
}
