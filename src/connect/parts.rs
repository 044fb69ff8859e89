//! Splits `INITPARAMS` into keys and values, and shows it without its secrets.
//!
//! A comma ends a value only where `key=` follows it, or between positional parts.

use std::collections::HashSet;

use super::{HIDDEN, Url, invalid, redact_url};
use crate::error::{Error, Result};

/// The key that names a properties file. Every class has it.
pub(super) const FILE: &str = "file";

/// The parameters that a class takes, spelled as its manual spells them.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// Their values are harmless.
    pub shown: &'static [&'static str],
    /// Shown as [`redact_url`] leaves them.
    pub urls: &'static [&'static str],
    /// Never shown.
    pub hidden: &'static [&'static str],
    /// Such as `header.`. What follows keeps its case, and the values are never shown.
    pub prefixes: &'static [&'static str],
    /// The keys of the leading parts that name none.
    pub positional: &'static [&'static str],
}

pub(super) struct Part<'a> {
    /// As typed.
    pub key: &'a str,
    pub value: &'a str,
}

impl Keys {
    pub const NONE: Keys = Keys { shown: &[], urls: &[], hidden: &[], prefixes: &[], positional: &[] };

    /// The list with only the values that are known to be harmless. It reads no file and no variable.
    pub fn redact(&self, text: &str) -> String {
        let Ok(parts) = self.resolve(text) else { return HIDDEN.to_owned() };
        let shown = parts.iter().map(|(key, value)| match key.as_str() {
            key if self.urls.contains(&key) => format!("{key}={}", redact_url(value)),
            key if self.is_shown(key, value) => format!("{key}={value}"),
            key => format!("{key}={HIDDEN}"),
        });
        shown.collect::<Vec<_>>().join(",")
    }

    /// Each value under the manual's spelling of its key.
    pub(super) fn resolve<'a>(&self, text: &'a str) -> Result<Vec<(String, &'a str)>> {
        let (mut resolved, mut given) = (Vec::<(String, &str)>::new(), HashSet::new());
        for (index, part) in self.split(text).into_iter().enumerate() {
            let Some(key) = self.spelling(part.key) else {
                let follows_secret = resolved.last().is_some_and(|(key, value)| !self.ends_harmlessly(key, value));
                return Err(self.unknown(&part, &format!("part {} of INITPARAMS", index + 1), follows_secret));
            };
            if !given.insert(key.to_ascii_lowercase()) {
                return Err(invalid(format!("parameter \"{key}\" is given twice")));
            }
            resolved.push((key, part.value));
        }
        Ok(resolved)
    }

    /// Leading text that has no key, and no position, gets the key `""`.
    pub(super) fn split<'a>(&self, text: &'a str) -> Vec<Part<'a>> {
        let text = text.trim_end().strip_suffix(',').unwrap_or(text);
        let mut spans: Vec<(&str, usize, usize)> = Vec::new();
        let mut positions = self.positional;
        let mut start = 0;
        for piece in text.split(',') {
            let end = start + piece.len();
            let named = piece.split_once('=').filter(|(key, _)| self.starts_part(key.trim(), positions));
            match (named, spans.last_mut()) {
                (Some((key, value)), _) => {
                    positions = &[];
                    spans.push((key.trim(), end - value.len(), end));
                }
                (None, Some(last)) if positions.is_empty() || continues_hosts(&text[last.1..last.2], piece) => {
                    last.2 = end;
                }
                (None, None) if piece.trim().is_empty() => {}
                (None, _) => {
                    // The driver may be left out.
                    let url = positions.iter().position(|key| self.urls.contains(key) && piece.contains("://"));
                    let (key, rest) = positions[url.unwrap_or(0)..].split_first().unwrap_or((&"", &[]));
                    positions = rest;
                    spans.push((key, start, end));
                }
            }
            start = end + 1;
        }
        spans.into_iter().map(|(key, start, end)| Part { key, value: text[start..end].trim() }).collect()
    }

    /// A positional password may hold a `=`, so among positional parts a key must resemble a known one.
    fn starts_part(&self, key: &str, positions: &[&str]) -> bool {
        let is_word = key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let among_positional = !positions.is_empty() && positions.len() < self.positional.len();
        is_word && (!among_positional || self.spelling(key).is_some() || self.nearest(key).is_some())
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.urls.iter().chain(self.shown).chain(self.hidden).copied().chain([FILE])
    }

    pub(super) fn spelling(&self, key: &str) -> Option<String> {
        let prefixed = |prefix: &&str| {
            let (head, rest) = key.split_at_checked(prefix.len())?;
            (head.eq_ignore_ascii_case(prefix) && !rest.is_empty()).then(|| format!("{prefix}{rest}"))
        };
        let named = self.names().find(|name| name.eq_ignore_ascii_case(key));
        named.map(str::to_owned).or_else(|| self.prefixes.iter().find_map(prefixed))
    }

    fn nearest(&self, key: &str) -> Option<&'static str> {
        let key = key.to_ascii_lowercase();
        let distances = self.names().map(|name| (strsim::osa_distance(&key, &name.to_ascii_lowercase()), name));
        distances.filter(|(distance, name)| *distance <= (name.len() / 3).min(3)).min().map(|(_, name)| name)
    }

    fn ends_harmlessly(&self, key: &str, value: &str) -> bool {
        self.is_shown(key, value) || self.urls.contains(&key) && !value.contains('?') && Url::parse(value).is_ok()
    }

    pub(super) fn is_shown(&self, key: &str, value: &str) -> bool {
        // As in `T20;C250`.
        let is_count = |text: &str| text.get(1..).is_some_and(|digits| digits.parse::<u32>().is_ok());
        let is_plain = value.split(';').all(is_count) || is_one_value(value) && !value.contains(':');
        is_plain && (key == FILE || self.shown.contains(&key))
    }

    /// Names the key only if it cannot well be a password, or the tail of one that holds a comma.
    pub(super) fn unknown(&self, part: &Part, place: &str, follows_secret: bool) -> Error {
        let nearest = self.nearest(part.key);
        let is_plain = part.key.chars().all(|c| c.is_ascii_alphabetic() || "._-".contains(c))
            && !part.value.trim_matches('=').is_empty()
            && !part.value.contains('@');
        let message = match part.key {
            "" => format!("{place} is not of the form key=value"),
            key if is_plain && (nearest.is_some() || !follows_secret) => format!("unknown parameter \"{key}\""),
            _ => format!("unknown parameter in {place}"),
        };
        let prefixes = self.prefixes.iter().map(|prefix| format!("{prefix}<name>"));
        let known = self.names().map(str::to_owned).chain(prefixes).collect::<Vec<_>>().join(", ");
        let advice = match nearest {
            Some(name) => format!("Did you mean \"{name}\"? "),
            None if follows_secret => "A value that holds \",word=\" belongs in a file= or a ${VARIABLE}. ".to_owned(),
            None => String::new(),
        };
        invalid(message).with_hint(format!("{advice}The known parameters are {known}."))
    }
}

/// False where a wrong separator or a missing key may have run another value into this one.
pub(super) fn is_one_value(value: &str) -> bool {
    !value.contains([',', ';', '=', '&']) && !value.contains(char::is_whitespace) && !value.contains("://")
}

/// Whether `piece` is a further host of the positional `url`.
fn continues_hosts(url: &str, piece: &str) -> bool {
    url.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?'])) && piece.contains([':', '/'])
}
