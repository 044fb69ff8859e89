//! sqlparser's parser over one statement, with what our own grammars need besides.
//!
//! Words are matched by their spelling, since most of ours are not among sqlparser's keywords.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Name, tokens};
use crate::error::{Code, Error, Result};

const MAX_NAME_LENGTH: usize = 128;

pub struct Reader<'a> {
    text: &'a str,
    /// Where [`Reader::text_since`] last began, in characters and in bytes, to count on from there.
    mark: Cell<(usize, usize)>,
    parser: Parser<'static>,
}

impl Deref for Reader<'_> {
    type Target = Parser<'static>;

    fn deref(&self) -> &Parser<'static> {
        &self.parser
    }
}

impl DerefMut for Reader<'_> {
    fn deref_mut(&mut self) -> &mut Parser<'static> {
        &mut self.parser
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(text: &'a str, tokens: Vec<TokenWithSpan>) -> Result<Reader<'a>> {
        tokens::check_chains(&tokens)?;
        Ok(Reader {
            text,
            mark: Cell::default(),
            parser: Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens),
        })
    }

    /// The whole statement.
    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The text from an earlier [`Reader::position`] to the end of the last token that was read.
    pub fn text_since(&self, position: usize) -> String {
        let end = self.get_current_token().span.end.column as usize;
        let (characters, bytes) = Some(self.mark.get()).filter(|mark| mark.0 < position).unwrap_or_default();
        let skipped: usize = self.text[bytes..].chars().take(position - 1 - characters).map(char::len_utf8).sum();
        self.mark.set((position - 1, bytes + skipped));
        self.text[bytes + skipped..].chars().take(end.saturating_sub(position)).collect()
    }

    /// Where the next token starts.
    pub fn position(&self) -> usize {
        match self.at_end() {
            true => self.text.trim_end().chars().count() + 1,
            false => self.peek_token_ref().span.start.column as usize,
        }
    }

    pub fn at_end(&self) -> bool {
        self.peek_token_ref().token == Token::EOF
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.expected("the end of the statement")) }
    }

    /// A syntax error at the next token.
    pub fn expected(&self, what: &str) -> Error {
        syntax_error(what).at(self.position())
    }

    /// As [`Reader::expected`], with a hint that names the nearest of `words`, or else all of them.
    pub fn expected_one_of(&self, what: &str, words: &[&str]) -> Error {
        self.expected(what).with_hint(match self.next_word().and_then(|found| nearest(found, words.iter().copied())) {
            Some(word) => format!("Did you mean {word}?"),
            None => format!("The choices are {}.", words.join(", ")),
        })
    }

    /// The next token, if it is a word without quotes.
    pub fn next_word(&self) -> Option<&str> {
        bare_word(&self.peek_token_ref().token)
    }

    pub fn peek_word(&self, word: &str) -> bool {
        self.peek_words(&[word])
    }

    pub fn peek_words(&self, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(ahead, word)| is_word(&self.peek_nth_token_ref(ahead).token, word))
    }

    /// Takes this word, if it is next.
    pub fn word(&mut self, word: &str) -> bool {
        self.words(&[word])
    }

    /// Takes all of these words, or none.
    pub fn words(&mut self, words: &[&str]) -> bool {
        let found = self.peek_words(words);
        if found {
            words.iter().for_each(|_| self.advance_token());
        }
        found
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.word(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    /// Takes whichever of `words` is next.
    pub fn one_of<'w>(&mut self, what: &str, words: &[&'w str]) -> Result<&'w str> {
        words.iter().copied().find(|word| self.word(word)).ok_or_else(|| self.expected_one_of(what, words))
    }

    /// The name of a table, column, schema or user, folded as PostgreSQL does.
    pub fn identifier(&mut self) -> Result<String> {
        self.take("a name", |token| match token {
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_lowercase()),
            Token::Word(word) if !word.value.is_empty() => Some(word.value.clone()),
            _ => None,
        })
    }

    /// `[schema.]name`
    pub fn qualified_name(&mut self) -> Result<(Option<String>, String)> {
        let first = self.identifier()?;
        Ok(if self.consume_token(&Token::Period) { (Some(first), self.identifier()?) } else { (None, first) })
    }

    /// The name of a listener, source, disk store or server group.
    pub fn name(&mut self) -> Result<Name> {
        let position = self.position();
        let text = self.value("a name")?;
        let error = if text.chars().count() > MAX_NAME_LENGTH {
            Error::new(Code::NAME_TOO_LONG, format!("a name may have at most {MAX_NAME_LENGTH} characters"))
        } else if text.trim().is_empty() || text.contains(char::is_control) {
            Error::new(Code::INVALID_NAME, "a name may not be blank or hold control characters")
        } else {
            return Ok(Name::new(&text));
        };
        Err(error.at(position))
    }

    /// `([name, ...])`
    pub fn names(&mut self) -> Result<BTreeSet<Name>> {
        if self.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(BTreeSet::new());
        }
        Ok(self.list(Reader::name)?.into_iter().collect())
    }

    /// `(item, ...)`
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.symbol(Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        if self.consume_token(&Token::RParen) { Ok(items) } else { Err(self.expected("a comma or )")) }
    }

    pub fn symbol(&mut self, symbol: Token) -> Result<()> {
        if self.consume_token(&symbol) { Ok(()) } else { Err(self.expected(&symbol.to_string())) }
    }

    pub fn string(&mut self) -> Result<String> {
        self.take("a string in single quotes", |token| string_of(token).map(str::to_owned))
    }

    /// A string or a word, in the case that it was typed in.
    pub fn value(&mut self, what: &str) -> Result<String> {
        self.take(what, |token| match token {
            Token::Word(word) => Some(word.value.clone()),
            other => string_of(other).map(str::to_owned),
        })
    }

    /// A whole number that fits PostgreSQL's `integer` and is not negative.
    pub fn number(&mut self) -> Result<u32> {
        self.take("a whole number from 0 to 2147483647", |token| {
            let digits = if let Token::Number(digits, false) = token { digits } else { bare_word(token)? };
            digits.parse::<i32>().ok()?.try_into().ok()
        })
    }

    pub fn boolean(&mut self) -> Result<bool> {
        self.take("TRUE or FALSE", |token| bare_word(token)?.to_ascii_lowercase().parse().ok())
    }

    fn take<T>(&mut self, what: &str, read: impl FnOnce(&Token) -> Option<T>) -> Result<T> {
        let value = read(&self.peek_token_ref().token).ok_or_else(|| self.expected(what))?;
        self.advance_token();
        Ok(value)
    }
}

fn bare_word(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
        _ => None,
    }
}

pub(super) fn is_word(token: &Token, word: &str) -> bool {
    bare_word(token).is_some_and(|found| found.eq_ignore_ascii_case(word))
}

pub(super) fn string_of(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) | Token::UnicodeStringLiteral(text) => {
            Some(text)
        }
        Token::DollarQuotedString(quoted) => Some(&quoted.value),
        _ => None,
    }
}

/// The word that `found` is most likely a slip for, if any is close. Case is ignored.
pub fn nearest<'w>(found: &str, words: impl IntoIterator<Item = &'w str>) -> Option<&'w str> {
    let found: String = found.chars().take(MAX_NAME_LENGTH).flat_map(char::to_uppercase).collect();
    let scored =
        words.into_iter().map(|word| (strsim::normalized_damerau_levenshtein(&found, &word.to_uppercase()), word));
    scored.filter(|&(likeness, _)| likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

pub(super) fn syntax_error(expected: &str) -> Error {
    Error::new(Code::SYNTAX_ERROR, format!("syntax error: expected {expected}"))
}

impl From<ParserError> for Error {
    fn from(cause: ParserError) -> Error {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = cause else {
            return Error::new(Code::TOO_COMPLEX, "the statement is nested too deeply");
        };
        let located = text.rsplit_once(" at Line: 1, Column: ").and_then(|(text, at)| Some((text, at.parse().ok()?)));
        let message = located.map_or(text.as_str(), |(text, _)| text);
        let error = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
            Some((expected, "EOF")) => syntax_error(&format!("{expected} before the end of the statement")),
            Some((expected, _)) => syntax_error(expected),
            None => Error::new(Code::SYNTAX_ERROR, format!("syntax error: {message}")),
        };
        match located {
            Some((_, position)) => error.at(position),
            None => error,
        }
    }
}
