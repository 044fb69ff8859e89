//! Which types convert to which, and the conversions.

use std::borrow::Cow;

use super::time::{self, DAY, Zone};
use super::value::{Value, is_canonical_uuid};
use super::{json, number};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::{Type, TypeName};

/// How plainly a conversion was asked for. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

impl Coercion {
    pub fn allows(self, from: Type, to: Type) -> bool {
        let related = from.is_number() && to.is_number() || from.is_instant() && to.is_instant();
        let needed = match (from, to) {
            _ if from == to || from == Type::Unknown || from.is_string() && to.is_string() => Coercion::Implicit,
            _ if related && from < to => Coercion::Implicit,
            _ if related || to.is_string() => Coercion::Assignment,
            (Type::Timestamp | Type::Timestamptz, Type::Time) => Coercion::Assignment,
            (Type::Json, Type::Jsonb) | (Type::Jsonb, Type::Json) => Coercion::Assignment,
            (Type::Bool, Type::Int4) | (Type::Int4 | Type::Jsonb, Type::Bool) => Coercion::Explicit,
            _ if from.is_string() || from == Type::Other || from == Type::Jsonb && to.is_number() => Coercion::Explicit,
            _ => return false,
        };
        self >= needed
    }
}

/// Whether every value of one type is, as it stands and with the same text, a value of the other.
pub fn is_free(from: TypeName, to: TypeName) -> bool {
    let widens = match (from.base, to.base) {
        // As `char`, values that differ in trailing spaces become one.
        (Type::Varchar | Type::Text | Type::Name, to) => to.is_string() && to != Type::Char,
        (from, to) => from < to && from.is_integer() && to.is_integer(),
    };
    from == to || to.size.is_none() && (from.base == to.base || widens)
}

pub fn cast<'a>(value: Value<'a>, from: Type, to: TypeName, coercion: Coercion, zone: Zone<'_>) -> Result<Value<'a>> {
    let converted = match (value, to.base) {
        (Value::Null, _) => Value::Null,
        (value, to) if from == to => value,
        (value, to) if from.is_number() && to.is_number() => number::convert(value, from, to)?,
        (Value::Bool(truth), Type::Int4) => Value::Int(truth.into()),
        (Value::Bool(truth), _) => truth.to_string().into(),
        (Value::Int(integer), Type::Bool) => Value::Bool(integer != 0),
        (Value::Int(micros), Type::Timestamptz) => Value::Int(time::from_local(micros, zone)?),
        (Value::Int(micros), base) if from == Type::Timestamptz => match base.is_string() {
            true => time::format_in(micros, zone)?.into(),
            false => return cast(Value::Int(time::to_local(micros, zone)?), Type::Timestamp, to, coercion, zone),
        },
        (Value::Int(micros), Type::Time) if time::is_infinite(micros) => Value::Null,
        (Value::Int(micros), Type::Time) => Value::Int(micros.rem_euclid(DAY)),
        (Value::Int(micros), Type::Date) if !time::is_infinite(micros) => Value::Int(micros - micros.rem_euclid(DAY)),
        (Value::Int(micros), to) if to.is_instant() => Value::Int(micros),
        (Value::Text(text), to) if from == Type::Char && to.is_string() => {
            let length = text.trim_end_matches(' ').len();
            Value::Text(shorten(text, length))
        }
        (Value::Text(text), to) if from == Type::Jsonb && to.is_number() => {
            number::convert(number::parse_decimal(json::scalar(&text, to)?)?, Type::Numeric, to)?
        }
        (Value::Text(text), Type::Bool) if from == Type::Jsonb => {
            Value::Bool(json::scalar(&text, Type::Bool)? == "true")
        }
        (value, to) => match value.into_text(from).unwrap_or_default() {
            Cow::Borrowed(text) => Value::parse(text, to, zone)?,
            Cow::Owned(text) => Value::parse(&text, to, zone)?.into_owned(),
        },
    };
    fit(converted, to, coercion)
}

/// A quick test for the usual text that reading, fitting and writing would leave as it is.
pub fn is_canonical(text: &[u8], ty: TypeName) -> bool {
    let is_whole = |digits: &[u8], most: usize| {
        (1..=most).contains(&digits.len())
            && digits.iter().all(u8::is_ascii_digit)
            && (digits[0] != b'0' || digits.len() == 1)
    };
    // Zero has no sign, so whatever might be zero is left to the long way.
    let unsigned = text.strip_prefix(b"-").filter(|digits| !digits.starts_with(b"0")).unwrap_or(text);
    match (ty.base, ty.size.map(|size| size as usize)) {
        (Type::Bool, _) => matches!(text, b"t" | b"f"),
        (Type::Uuid, _) => is_canonical_uuid(text),
        (Type::Date | Type::Timestamp | Type::Timestamptz, None) => time::is_canonical(text, ty.base),
        (Type::Int2, _) => is_whole(unsigned, 4),
        (Type::Int4, _) => is_whole(unsigned, 9),
        (Type::Int8, _) => is_whole(unsigned, 18),
        (Type::Numeric, size) => {
            let (whole, point) =
                unsigned.split_at(unsigned.iter().position(|byte| *byte == b'.').unwrap_or(unsigned.len()));
            let fraction = point.get(1..).unwrap_or_default();
            let fits =
                |digits| usize::try_from(ty.scale) == Ok(fraction.len()) && whole.len() + fraction.len() <= digits;
            is_whole(whole, 100)
                && point != b"."
                && point.len() <= 100
                && fraction.iter().all(u8::is_ascii_digit)
                && size.is_none_or(fits)
        }
        (Type::Text | Type::Varchar, size) => {
            size.is_none_or(|size| text.len() <= size) && memchr::memchr(0, text).is_none()
        }
        _ => false,
    }
}

/// Rounds, pads or refuses a value as the size of its type says.
pub fn fit(value: Value<'_>, ty: TypeName, coercion: Coercion) -> Result<Value<'_>> {
    let Some(size) = ty.size else { return Ok(value) };
    match value {
        Value::Null => Ok(Value::Null),
        Value::Text(text) => fit_text(text, size as usize, ty, coercion).map(Value::Text),
        Value::Int(micros) if ty.base == Type::Time || time::is_infinite(micros) => {
            Ok(Value::Int(time::round(micros, size, ty.base)))
        }
        Value::Int(micros) => time::instant(Some(time::round(micros, size, ty.base))).map(Value::Int),
        value => number::fit(value, size, ty.scale),
    }
}

fn fit_text(text: Cow<'_, str>, size: usize, ty: TypeName, coercion: Coercion) -> Result<Cow<'_, str>> {
    let length = text.chars().count();
    if length < size && ty.base == Type::Char {
        return Ok([&text, " ".repeat(size - length).as_str()].concat().into());
    }
    if length <= size {
        return Ok(text);
    }
    let end = text.char_indices().nth(size).map_or(text.len(), |(end, _)| end);
    if coercion != Coercion::Explicit && text[end..].bytes().any(|byte| byte != b' ') {
        return Err(Error::new(Code::STRING_TOO_LONG, format!("value too long for type {ty}")));
    }
    Ok(shorten(text, end))
}

fn shorten(text: Cow<'_, str>, length: usize) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => text[..length].into(),
        Cow::Owned(text) => text[..length].to_owned().into(),
    }
}
