//! `MAPPINGS`, `OPTIONS` and `DROP MAPPINGS`, as SQData's Replicator spells them.
//!
//! Its manual puts a `;` after each `SUBJECT`, where clients cut the statement. So a statement may
//! open with a clause or a comma, and then continues the one before.

use sqlparser::tokenizer::Token;

use super::Definition;
use super::definitions::{named, once, positive};
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::sql::{CacheMode, MappingClauses, MappingOptions, Name, Pattern, Reader, hosted};

#[derive(Debug, Default, PartialEq)]
pub struct Entries {
    /// In a continuation: further clauses for the entry that was cut short.
    pub leading: MappingClauses,
    pub sources: Vec<(Pattern, MappingClauses)>,
    /// A program, then its arguments.
    pub exit: Option<Vec<String>>,
}

#[derive(Debug, PartialEq)]
pub enum MappingsPart {
    All,
    Source(Pattern),
    Exit,
}

const CLAUSES: [&str; 13] = [
    "TOPIC",
    "SUBJECT",
    "ALIAS",
    "NAMESPACE",
    "ROOTKEYLEN",
    "TABLE",
    "KEY",
    "COLUMNS",
    "OPERATIONS",
    "WHERE",
    "MAP",
    "MODE",
    "CONVERTTOUPSERT",
];

/// Whether `text` opens as one of the vendor's statements, in which values need no quotes.
pub fn has_bare_values(text: &str) -> bool {
    let first = &text[..text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()];
    let mut openers = CLAUSES.iter().chain(&["MAPPINGS", "OPTIONS", "SOURCE", "REPLICATE"]);
    text.starts_with(',') || openers.any(|word| word.eq_ignore_ascii_case(first))
}

pub fn parse(reader: &mut Reader) -> Result<Definition> {
    if reader.peek_word("REPLICATE") {
        return Err(Error::new(Code::NOT_SUPPORTED, "REPLICATE is not a statement here")
            .with_hint("Name the origin with CREATE SOURCE, and the target with CREATE ASYNCEVENTLISTENER."));
    }
    if reader.word("OPTIONS") {
        return options(reader);
    }
    if !reader.word("MAPPINGS") {
        let leading = clauses(reader)?;
        return Ok(Definition::MoreMappings(entries(reader, Entries { leading, ..Entries::default() })?));
    }
    let listener = owner(reader)?;
    if reader.at_end() {
        return Err(reader.expected("SOURCE or EXIT"));
    }
    Ok(Definition::Mappings { listener, entries: entries(reader, Entries::default())? })
}

pub fn drop(reader: &mut Reader) -> Result<Definition> {
    let listener = owner(reader)?;
    let part = if reader.at_end() {
        MappingsPart::All
    } else if reader.one_of("SOURCE, EXIT or the end of the statement", &["SOURCE", "EXIT"])? == "EXIT" {
        MappingsPart::Exit
    } else {
        // These are ordinary tokens, so a pattern without quotes is several of them.
        let start = reader.position();
        let quoted = reader.string().ok();
        while quoted.is_none() && !reader.at_end() {
            reader.advance_token();
        }
        MappingsPart::Source(pattern(&quoted.unwrap_or_else(|| reader.text_since(start)), start)?)
    };
    Ok(Definition::DropMappings { listener, part })
}

pub fn owner(reader: &mut Reader) -> Result<Option<Name>> {
    reader.word("FOR").then(|| reader.name()).transpose()
}

fn entries(reader: &mut Reader, mut entries: Entries) -> Result<Entries> {
    while !reader.at_end() {
        let _ = reader.consume_token(&Token::Comma);
        let is_exit = reader.one_of("SOURCE or EXIT", &["SOURCE", "EXIT"])? == "EXIT";
        let position = reader.position();
        if is_exit {
            let command = reader.string().map_err(|_| reader.expected("/+ program arguments +/"))?;
            entries.exit = Some(command_line(&command).map_err(|error| error.at(position))?);
        } else {
            let source = pattern(&reader.value("a table's name or a pattern")?, position)?;
            entries.sources.push((source, clauses(reader)?));
        }
    }
    Ok(entries)
}

fn pattern(text: &str, position: usize) -> Result<Pattern> {
    if text.trim().is_empty() || text.contains(',') {
        return Err(Error::new(Code::INVALID_PARAMETER, "SOURCE takes one table's name or one pattern").at(position));
    }
    Ok(Pattern::new(text))
}

fn clauses(reader: &mut Reader) -> Result<MappingClauses> {
    let (mut clauses, mut given) = (MappingClauses::default(), Vec::new());
    let ends_entry = |reader: &Reader| {
        matches!(reader.peek_token_ref().token, Token::Comma | Token::EOF)
            || reader.peek_word("SOURCE")
            || reader.peek_word("EXIT")
    };
    while !ends_entry(reader) {
        match once(reader, "a mapping clause", &CLAUSES, &mut given)? {
            "TOPIC" => clauses.topic = Some(filled(reader)?),
            "SUBJECT" => clauses.subject = Some(filled(reader)?),
            "ALIAS" => clauses.alias = Some(filled(reader)?),
            "NAMESPACE" => clauses.namespace = Some(filled(reader)?),
            "MAP" => clauses.map = Some(filled(reader)?),
            "ROOTKEYLEN" => clauses.root_key_length = Some(positive(reader)?),
            "TABLE" => clauses.table = Some(table(reader)?),
            "KEY" => clauses.key = Some(reader.list(column)?),
            "COLUMNS" => clauses.columns = Some(reader.list(renamed_column)?),
            "OPERATIONS" => clauses.operations = Some(reader.list(|reader| named(reader, MappingClauses::OPERATIONS))?),
            "WHERE" => clauses.filter = Some(filter(reader)?),
            "MODE" => clauses.mode = Some(named(reader, CacheMode::NAMES)?),
            _ => clauses.convert_to_upsert = Some(named(reader, [("TRUE", true), ("FALSE", false)])?),
        }
    }
    Ok(clauses)
}

fn filled(reader: &mut Reader) -> Result<String> {
    match (reader.position(), reader.value("a value")?) {
        (position, value) if value.is_empty() => Err(reader.expected("a value that is not empty").at(position)),
        (_, value) => Ok(value),
    }
}

fn table(reader: &mut Reader) -> Result<TableName> {
    let position = reader.position();
    let text = match &reader.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_some() => format!("\"{}\"", filled(reader)?.replace('"', "\"\"")),
        _ => filled(reader)?,
    };
    MappingClauses::parse_table(&text).ok_or_else(|| reader.expected("'schema.table'").at(position))
}

fn column(reader: &mut Reader) -> Result<String> {
    reader.string().or_else(|_| reader.identifier())
}

fn renamed_column(reader: &mut Reader) -> Result<(String, String)> {
    let name = column(reader)?;
    Ok((name.clone(), if reader.word("AS") { column(reader)? } else { name }))
}

fn filter(reader: &mut Reader) -> Result<String> {
    reader.symbol(Token::LParen).map_err(|error| error.with_hint("Put the condition in parentheses."))?;
    let start = reader.position();
    hosted::parse_expr(reader)?;
    let text = reader.text_since(start);
    reader.symbol(Token::RParen)?;
    Ok(text)
}

/// Words, in which quotes keep spaces. No shell ever sees them, so nothing else is special.
fn command_line(text: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for character in text.chars() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '"') => (quote, word) = (Some(character), Some(word.unwrap_or_default())),
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    if quote.is_some() || words.is_empty() {
        return Err(Error::new(Code::SYNTAX_ERROR, "syntax error: expected a program, with every quote closed"));
    }
    Ok(words)
}

fn options(reader: &mut Reader) -> Result<Definition> {
    const OPTIONS: [&str; 11] =
        ["IGNORE", "CONFLUENT", "NAMESPACE", "ROTATE", "MAX", "LOGICAL", "USE", "AVRO", "STRIP", "ISO8601", "METADATA"];
    let listener = owner(reader)?;
    let (mut options, mut needless, mut given) = (MappingOptions::default(), Vec::new(), Vec::new());
    loop {
        let position = reader.position();
        match once(reader, "an option", &OPTIONS, &mut given)? {
            "IGNORE" => {
                reader.one_of("NOMAPPINGS", &["NOMAPPINGS", "NOMAPPING"])?;
                options.ignore_unmapped = Some(!reader.word("FALSE"));
            }
            "CONFLUENT" => {
                reader.one_of("REPOSITORY", &["REPOSITORY"])?;
                options.registry = Some(filled(reader)?);
            }
            "NAMESPACE" => options.namespace = Some(filled(reader)?),
            "ROTATE" => {
                given.pop();
                match once(reader, "SIZE or DELAY", &["SIZE", "DELAY"], &mut given)? {
                    "SIZE" => options.rotate_bytes = Some(size(reader)?),
                    _ => options.rotate_seconds = Some(positive(reader)?.into()),
                }
            }
            "MAX" => {
                ["IN", "FLIGHT"].into_iter().try_for_each(|word| reader.expect_word(word))?;
                reader.number()?;
                needless.push("MAX IN FLIGHT");
            }
            "LOGICAL" => {
                ["DECIMAL", "TYPE"].into_iter().try_for_each(|word| reader.expect_word(word))?;
                needless.push("LOGICAL DECIMAL TYPE");
            }
            other => {
                let message = format!("the option that starts with {other} is not supported");
                let hint =
                    "Values and the fields of an event are sent as they are. COLUMNS (c AS name) renames columns.";
                return Err(Error::new(Code::NOT_SUPPORTED, message).with_hint(hint).at(position));
            }
        }
        if reader.at_end() {
            return Ok(Definition::Options { listener, options, needless });
        }
        let _ = reader.consume_token(&Token::Comma);
    }
}

fn size(reader: &mut Reader) -> Result<u64> {
    let wrong = reader.expected("a size such as 65536, 512K, 64M or 1G");
    let text = reader.value("").map_err(|_| wrong.clone())?.to_ascii_uppercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let power = ["", "K", "M", "G"].iter().position(|known| *known == unit.strip_suffix('B').unwrap_or(unit));
    let bytes = power.and_then(|power| digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)));
    bytes.filter(|&bytes| bytes > 0).ok_or(wrong)
}
