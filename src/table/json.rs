//! `json`, which is kept as it was written, and `jsonb`, which is kept as PostgreSQL prints it.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::value::{Value, check_size};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::Type;

const MAX_DEPTH: usize = 100;

fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        Error::new(Code::INVALID_TEXT, "invalid input syntax for type json").with_detail(cause.to_string())
    })
}

pub fn check(text: &str) -> Result<()> {
    read::<&RawValue>(text).map(drop)
}

pub fn canonical(text: &str) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    write(read(text)?, 0, &mut out)?;
    Ok(out)
}

fn write(json: &RawValue, depth: usize, out: &mut String) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::new(Code::TOO_COMPLEX, format!("jsonb is nested more than {MAX_DEPTH} deep")));
    }
    check_size(out.len())?;
    let text = json.get();
    match text.as_bytes()[0] {
        b'{' => {
            let members = read::<HashMap<String, &RawValue>>(text)?;
            let by_length: BTreeMap<_, _> = members.iter().map(|(key, value)| ((key.len(), key), value)).collect();
            out.push('{');
            for (number, ((_, key), value)) in by_length.into_iter().enumerate() {
                out.push_str(if number > 0 { ", " } else { "" });
                write_string(key, out)?;
                out.push_str(": ");
                write(value, depth + 1, out)?;
            }
            out.push('}');
        }
        b'[' => {
            out.push('[');
            for (number, element) in read::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                out.push_str(if number > 0 { ", " } else { "" });
                write(element, depth + 1, out)?;
            }
            out.push(']');
        }
        b'"' => write_string(&read::<String>(text)?, out)?,
        b't' | b'f' | b'n' => out.push_str(text),
        _ => out.extend(super::number::parse_decimal(text)?.into_text(Type::Numeric)),
    }
    Ok(())
}

fn write_string(text: &str, out: &mut String) -> Result<()> {
    out.push_str(&serde_json::Value::from(without_nul(text)?).to_string());
    Ok(())
}

fn without_nul(text: &str) -> Result<&str> {
    match text.contains('\0') {
        true => Err(Error::new(Code::from_text("22P05"), "\\u0000 cannot be converted to text")),
        false => Ok(text),
    }
}

/// `||`: two objects merge, and the second wins. Otherwise each side is an array, or an element of one.
pub fn concatenate(a: &str, b: &str) -> Result<Value<'static>> {
    let (open, close) = if a.starts_with('{') && b.starts_with('{') { ('{', '}') } else { ('[', ']') };
    let contents = [a, b].map(|side| side.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)).unwrap_or(side));
    let separator = if contents.contains(&"") { "" } else { "," };
    canonical(&format!("{open}{}{close}", contents.join(separator))).map(Value::from)
}

/// The text of a `jsonb` that is to become a boolean or a number.
pub fn scalar(jsonb: &str, to: Type) -> Result<&str> {
    let starts: &[u8] = if to == Type::Bool { b"tf" } else { b"-0123456789" };
    match jsonb.bytes().next().is_some_and(|first| starts.contains(&first)) {
        true => Ok(jsonb),
        false => Err(Error::new(Code::INVALID_PARAMETER, format!("cannot cast this jsonb value to type {to}"))),
    }
}

/// `->`: an object's member by name, or an array's element by number.
pub fn member(json: &str, selector: &Value<'_>) -> Result<Value<'static>> {
    let found = match (json.trim_ascii_start().bytes().next(), selector) {
        (Some(b'{'), Value::Text(key)) => read::<HashMap<String, &RawValue>>(json)?.remove(key.as_ref()),
        (Some(b'['), &Value::Int(index)) => {
            let elements = read::<Vec<&RawValue>>(json)?;
            let index = if index < 0 { index + elements.len() as i64 } else { index };
            usize::try_from(index).ok().and_then(|index| elements.get(index).copied())
        }
        _ => None,
    };
    Ok(found.map_or(Value::Null, |found| found.get().to_owned().into()))
}

/// `->>`: as [`member`], with a string out of its quotes.
pub fn member_text(json: &str, selector: &Value<'_>) -> Result<Value<'static>> {
    Ok(match member(json, selector)? {
        Value::Text(text) if text == "null" => Value::Null,
        Value::Text(text) if text.starts_with('"') => without_nul(&read::<String>(&text)?)?.to_owned().into(),
        value => value,
    })
}

/// Canonical `jsonb` without the zeros that end its fractions, so that equal values have equal text.
pub fn comparable(jsonb: &str) -> String {
    let (mut out, mut in_string, mut escaped, mut in_fraction) = (String::new(), false, false, false);
    for character in jsonb.chars().chain([' ']) {
        if in_fraction && !character.is_ascii_digit() {
            out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
            in_fraction = false;
        }
        in_fraction |= character == '.' && !in_string;
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        out.push(character);
    }
    out
}
