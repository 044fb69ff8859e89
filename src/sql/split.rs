//! Cuts a text into statements, at each `;` that is outside quotes and comments.
//!
//! Outside quotes, a no-break space or a byte-order mark becomes a space: sqlparser would take
//! either for a letter. Each is one character before and after, so positions stay true.

use std::ops::Range;

use super::reader::syntax_error;
use crate::error::Result;

pub struct Piece {
    pub text: String,
    /// In characters.
    pub offset: usize,
}

/// What stands at some place in a text, and is to be passed over whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Enclosed {
    Quoted,
    Comment,
    /// `/+ program arguments +/`
    Command,
}

pub fn statements(text: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let (mut at, mut counted, mut offset) = (0, 0, 0);
    let mut odd_spaces = Vec::new();
    while let Some(start) = skip_blanks(text, at)? {
        let in_mappings = super::admin::has_bare_values(&text[start..]);
        at = start;
        while let Some(&byte) = text.as_bytes().get(at).filter(|&&byte| byte != b';') {
            if !byte.is_ascii() {
                let character = text[at..].chars().next().expect("at a character");
                let end = at + character.len_utf8();
                odd_spaces.extend(is_space(character).then_some(at..end));
                at = end;
            } else if matches!(byte, b'\'' | b'"' | b'$' | b'-' | b'/') {
                at = enclosed(text, at, in_mappings)?.map_or(at + 1, |(_, end)| end);
            } else {
                at += 1;
            }
        }
        offset += text[counted..start].chars().count();
        counted = start;
        pieces.push(Piece { text: with_plain_spaces(text, start..at, odd_spaces.drain(..)), offset });
    }
    Ok(pieces)
}

fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

/// Where the next statement starts.
fn skip_blanks(text: &str, mut at: usize) -> Result<Option<usize>> {
    while let Some(blanks) = text[at..].find(|character| character != ';' && !is_space(character)) {
        at += blanks;
        match enclosed(text, at, false)? {
            Some((Enclosed::Comment, end)) => at = end,
            _ => return Ok(Some(at)),
        }
    }
    Ok(None)
}

fn with_plain_spaces(text: &str, mut rest: Range<usize>, odd_spaces: impl Iterator<Item = Range<usize>>) -> String {
    let mut plain = String::with_capacity(rest.len());
    for space in odd_spaces {
        plain.extend([&text[rest.start..space.start], " "]);
        rest.start = space.end;
    }
    plain + &text[rest]
}

/// What opens at byte `at`, if anything does, and where it ends.
pub fn enclosed(text: &str, at: usize, in_mappings: bool) -> Result<Option<(Enclosed, usize)>> {
    let (before, rest) = text.split_at(at);
    let (kind, length, closer) = match rest.as_bytes() {
        [b'\'', ..] => (Enclosed::Quoted, quoted_length(rest, takes_escapes(before)), "'"),
        [b'"', ..] => (Enclosed::Quoted, quoted_length(rest, false), "\""),
        [b'-', b'-', ..] => (Enclosed::Comment, Some(rest.find(['\n', '\r']).unwrap_or(rest.len())), ""),
        [b'/', b'*', ..] => (Enclosed::Comment, comment_length(rest), "*/"),
        [b'/', b'+', ..] if in_mappings => (Enclosed::Command, rest[2..].find("+/").map(|inner| inner + 4), "+/"),
        [b'$', ..] => match dollar_tag(before, rest) {
            Some(tag) => (Enclosed::Quoted, rest[tag.len()..].find(tag).map(|inner| inner + 2 * tag.len()), "$"),
            None => return Ok(None),
        },
        _ => return Ok(None),
    };
    let unclosed = || syntax_error(&format!("a closing {closer} for what opens here")).at(before.chars().count() + 1);
    Ok(Some((kind, at + length.ok_or_else(unclosed)?)))
}

fn is_word_part(character: char) -> bool {
    character.is_ascii_alphanumeric()
        || matches!(character, '_' | '$')
        || !(character.is_ascii() || is_space(character))
}

/// Whether a string that follows `before` is an `E'...'`.
pub fn takes_escapes(before: &str) -> bool {
    before.strip_suffix(['E', 'e']).is_some_and(|earlier| !earlier.ends_with(is_word_part))
}

fn quoted_length(text: &str, escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let (quote, mut at) = (bytes[0], 1);
    loop {
        at += memchr::memchr2(quote, if escapes { b'\\' } else { quote }, bytes.get(at..)?)?;
        if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Comments nest.
fn comment_length(text: &str) -> Option<usize> {
    let (mut depth, mut at) = (0, 0);
    loop {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" if depth == 1 => return Some(at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
}

/// The `$tag$` at the start of `rest`, unless the `$` belongs to a word or a parameter.
fn dollar_tag<'a>(before: &str, rest: &'a str) -> Option<&'a str> {
    if before.ends_with(is_word_part) || rest[1..].starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let name = rest[1..].find(|character| character == '$' || !is_word_part(character))?;
    rest[1 + name..].starts_with('$').then(|| &rest[..name + 2])
}
