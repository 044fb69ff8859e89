//! One statement's text to sqlparser's tokens.
//!
//! Every span is on line 1 and its columns count characters from the start of the statement, so
//! the column of a token, of a node or of a parser's error is a position as PostgreSQL gives them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::escapes::unescape;
use super::lexicon::Lexicon;
use super::split::{Enclosed, enclosed, takes_escapes};
use crate::error::{Code, Error, Result};

/// sqlparser builds `a OR b OR ...` into a tree as deep as the chain is long, and drops it by recursion.
pub const MAX_OPERATOR_CHAIN: usize = 4000;

/// For a `text` that has `offset` characters of its statement before it.
///
/// sqlparser takes the start of `||/*` for an operator and misreads some escapes, so where either
/// may occur, comments and `E'...'` are kept from it.
pub fn of_sql(text: &str, mut offset: usize) -> Result<Vec<TokenWithSpan>> {
    if !text.contains('\\') && !text.contains("|/*") {
        return by_sqlparser(text, offset);
    }
    let (mut tokens, mut done, mut at) = (Vec::new(), 0, 0);
    while let Some(start) = text[at..].find(['\'', '"', '$', '-', '/']).map(|skipped| at + skipped) {
        let found = enclosed(text, start, false)?;
        at = found.map_or(start + 1, |(_, end)| end);
        let is_string = text[start..].starts_with('\'') && takes_escapes(&text[..start]);
        if is_string || matches!(found, Some((Enclosed::Comment, _))) {
            let (plain, kept) = text[done..at].split_at(start - done - usize::from(is_string));
            tokens.extend(by_sqlparser(plain, offset)?);
            let before = offset + plain.chars().count();
            (done, offset) = (at, before + kept.chars().count());
            if is_string {
                let string = unescape(&text[start + 1..at - 1]).map_err(|error| error.at(before + 1))?;
                tokens.push(TokenWithSpan::at(Token::EscapedStringLiteral(string), location(before), location(offset)));
            }
        }
    }
    tokens.extend(by_sqlparser(&text[done..], offset)?);
    Ok(tokens)
}

/// Of the character that has `offset` others before it.
fn location(offset: usize) -> Location {
    Location::new(1, offset as u64 + 1)
}

fn by_sqlparser(text: &str, offset: usize) -> Result<Vec<TokenWithSpan>> {
    let mut line_starts = Vec::new();
    if text.contains('\n') {
        line_starts.extend((1..).zip(text.chars()).filter(|&(_, character)| character == '\n').map(|(count, _)| count));
    }
    let flatten = |at: Location| {
        let line_start = at.line.checked_sub(2).map_or(0, |line| line_starts[line as usize]);
        Location::new(1, offset as u64 + line_start + at.column)
    };
    let mut tokens = Vec::with_capacity((text.len() / 2).min(256));
    Tokenizer::new(&Lexicon, text)
        .tokenize_with_location_into_buf_with_mapper(&mut tokens, |TokenWithSpan { token, span }| {
            TokenWithSpan::at(token, flatten(span.start), flatten(span.end))
        })
        .map_err(|cause| {
            let error = Error::new(Code::SYNTAX_ERROR, format!("syntax error: {}", cause.message));
            error.at(flatten(cause.location).column as usize)
        })?;
    Ok(tokens)
}

/// For `MAPPINGS` and `OPTIONS`, where names and URLs need no quotes. Outside parentheses, a word
/// runs to the next space, comma, quote, parenthesis or comment, and `/+ ... +/` is a string.
pub fn with_bare_values(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    let (mut at, mut offset) = (0, 0);
    while let Some(first) = text[at..].chars().next() {
        let (end, token) = match enclosed(text, at, true)? {
            Some((Enclosed::Command, end)) => (end, Some(Token::SingleQuotedString(text[at + 2..end - 2].into()))),
            Some((_, end)) => (end, None),
            None if first == '(' => (end_of_parentheses(text, at)?, None),
            None if matches!(first, '‘' | '’' | '“' | '”') => {
                return Err(Error::new(Code::SYNTAX_ERROR, format!("syntax error: {first} is not a quote in SQL"))
                    .with_hint("Write straight quotes, as in 'ORDERS'.")
                    .at(offset + 1));
            }
            None if ends_word(first) => (at + first.len_utf8(), None),
            None => {
                let rest = &text[at..];
                let stops = |&(index, character): &(usize, char)| {
                    ends_word(character) || rest[index..].starts_with("--") || rest[index..].starts_with("/*")
                };
                let length = rest.char_indices().find(stops).map_or(rest.len(), |(index, _)| index);
                match &rest[..length] {
                    "E" | "e" if rest[1..].starts_with('\'') => {
                        (enclosed(text, at + 1, true)?.map_or(at, |it| it.1), None)
                    }
                    word => (at + length, Some(Token::make_word(word, None))),
                }
            }
        };
        let length = text[at..end].chars().count();
        match token {
            Some(token) => tokens.push(TokenWithSpan::at(token, location(offset), location(offset + length))),
            None => tokens.extend(of_sql(&text[at..end], offset)?),
        }
        (at, offset) = (end, offset + length);
    }
    Ok(tokens)
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || matches!(character, ',' | '(' | ')' | '\'' | '"')
}

/// The end of the text, if they never close.
fn end_of_parentheses(text: &str, mut at: usize) -> Result<usize> {
    let mut depth = 0;
    while let Some(character) = text[at..].chars().next() {
        at = enclosed(text, at, false)?.map_or(at + character.len_utf8(), |(_, end)| end);
        depth += i64::from(character == '(') - i64::from(character == ')');
        if depth == 0 {
            break;
        }
    }
    Ok(at)
}

/// What the tokens inside one pair of parentheses or brackets add to the depth of the tree.
#[derive(Default)]
struct Level {
    /// Since the last comma.
    operators: usize,
    /// The deepest group since the last comma.
    inner: usize,
    /// `UNION` and its like chain across commas.
    set_operators: usize,
    deepest: usize,
}

/// Counts every keyword and symbol as an operator, so that no kind of chain is missed.
pub fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    if tokens.len() <= MAX_OPERATOR_CHAIN {
        return Ok(());
    }
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => continue,
            Token::Comma => (level.operators, level.inner) = (0, 0),
            Token::LParen | Token::LBracket => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket => {
                let Some(around) = outer.pop() else { continue };
                level = Level { inner: around.inner.max(level.deepest + 1), ..around };
            }
            Token::Word(word) => match word.keyword {
                Keyword::NoKeyword => continue,
                Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS => level.set_operators += 1,
                _ => level.operators += 1,
            },
            _ => level.operators += 1,
        }
        level.deepest = level.deepest.max(level.operators + level.inner + level.set_operators);
        if level.deepest.max(outer.len()) > MAX_OPERATOR_CHAIN {
            let message = format!("an expression has more than {MAX_OPERATOR_CHAIN} operators and keywords");
            let error =
                Error::new(Code::TOO_COMPLEX, message).with_hint("Write a long list of alternatives as IN (...).");
            return Err(error.at(span.start.column as usize));
        }
    }
    Ok(())
}
