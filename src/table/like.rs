//! `LIKE` and `ILIKE`.
//!
//! Each part between two `%` is taken at its earliest place, which leaves the most room for the
//! rest. So the time is linear, unless such a part has a `_`, and must be tried at every place.

use crate::error::{Code, Error, Result};

/// Stands for `_`, since no text holds it.
const ANY: char = '\0';
/// One match cannot be cancelled, so it must end soon.
const MAX_STEPS: usize = 1 << 28;

/// `fold` is applied to the pattern once its escapes are read, and has been to the text.
pub fn like(text: &str, pattern: &str, escape: &str, fold: fn(String) -> String) -> Result<bool> {
    let bad_escape = |message| Error::new(Code::from_text("22025"), message);
    if escape.chars().count() > 1 {
        return Err(bad_escape("invalid escape string"));
    }
    let (mut parts, mut part, mut escaped) = (Vec::new(), String::new(), false);
    for symbol in pattern.chars() {
        match symbol {
            _ if std::mem::take(&mut escaped) => part.push(symbol),
            _ if escape.starts_with(symbol) => escaped = true,
            '%' => parts.push(fold(std::mem::take(&mut part))),
            '_' => part.push(ANY),
            _ => part.push(symbol),
        }
    }
    if !escaped {
        return matches(text, &parts, &fold(part));
    }
    // As in PostgreSQL, this is a fault only if the match gets that far.
    parts.push(format!("{}{ANY}", fold(part)));
    if matches(text, &parts, "")? {
        Err(bad_escape("LIKE pattern must not end with escape character"))
    } else {
        Ok(false)
    }
}

/// A `%` follows each of `parts`.
fn matches(text: &str, parts: &[String], last: &str) -> Result<bool> {
    let (mut rest, mut steps) = (text.chars(), 0);
    if !take(rest.by_ref().rev(), last.chars().rev(), &mut steps) {
        return Ok(false);
    }
    let Some((first, between)) = parts.split_first() else { return Ok(rest.next().is_none()) };
    if !take(&mut rest, first.chars(), &mut steps) {
        return Ok(false);
    }
    for part in between {
        if !part.contains(ANY) {
            let Some((_, after)) = rest.as_str().split_once(part.as_str()) else { return Ok(false) };
            rest = after.chars();
            continue;
        }
        let mut start = rest.clone();
        while !take(&mut rest, part.chars(), &mut steps) {
            if steps > MAX_STEPS {
                return Err(Error::new(Code::TOO_COMPLEX, "the LIKE pattern takes too long on this text"));
            } else if start.next().is_none() {
                return Ok(false);
            }
            rest = start.clone();
        }
    }
    Ok(true)
}

fn take(mut text: impl Iterator<Item = char>, mut part: impl Iterator<Item = char>, steps: &mut usize) -> bool {
    part.all(|wanted| {
        *steps += 1;
        text.next().is_some_and(|found| found == wanted || wanted == ANY)
    })
}
