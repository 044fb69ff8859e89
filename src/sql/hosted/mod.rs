//! The grammar of hosted tables: a small part of PostgreSQL's, with GemFire XD's clauses.
//!
//! It reads only what the engine can run, so that no clause is ever parsed and then overlooked.

mod ast;
mod copy;
mod definition;
mod expression;
mod names;
mod placement;
mod rows;
mod types;

pub use ast::*;
pub use expression::parse_expr;
pub use names::{MAX_NAME_BYTES, quote};
use sqlparser::tokenizer::Token;
pub use types::{Type, TypeName};

use super::Reader;
use crate::error::{Code, Error, Result};

/// Statements that PostgreSQL has and hosted tables lack.
const UNSUPPORTED: &[&str] = &[
    "WITH", "MERGE", "EXPLAIN", "VALUES", "DECLARE", "FETCH", "DO", "LOCK", "GRANT", "REVOKE", "COMMENT", "LISTEN",
    "NOTIFY", "PREPARE", "EXECUTE", "REFRESH", "TABLE",
];

/// Reads one statement, up to its end.
pub fn parse(reader: &mut Reader) -> Result<Statement> {
    const STARTS: &[&str] = &[
        "SELECT", "INSERT", "UPDATE", "DELETE", "PUT", "COPY", "TRUNCATE", "CREATE", "ALTER", "DROP", "VACUUM",
        "ANALYZE",
    ];
    let Some(start) = STARTS.iter().find(|word| reader.word(word)) else {
        refuse(reader, UNSUPPORTED)?;
        return Err(reader.expected_one_of("a statement", STARTS));
    };
    Ok(match *start {
        "SELECT" => Statement::Select(rows::select(reader)?),

        "INSERT" | "PUT" => Statement::Insert(rows::insert(reader, *start == "PUT")?),
        "UPDATE" => Statement::Update(rows::update(reader)?),
        "DELETE" => Statement::Delete(rows::delete(reader)?),
        "COPY" => copy::parse(reader)?,
        "TRUNCATE" => truncate(reader)?,
        "CREATE" => Statement::Define(definition::create(reader)?),
        "ALTER" => Statement::Define(definition::alter(reader)?),
        "DROP" => Statement::Define(definition::drop(reader)?),
        _ => maintain(reader, start)?,
    })
}

fn truncate(reader: &mut Reader) -> Result<Statement> {
    _ = reader.word("TABLE");
    let tables = separated(reader, names::table)?;
    refuse(reader, &["RESTART"])?;
    _ = reader.words(&["CONTINUE", "IDENTITY"]);
    _ = reader.word("CASCADE") || reader.word("RESTRICT");
    Ok(Statement::Truncate(tables))
}

fn maintain(reader: &mut Reader, tag: &str) -> Result<Statement> {
    if is_next(reader, Token::LParen) {
        skip_group(reader)?;
    }
    while ["FULL", "FREEZE", "VERBOSE", "ANALYZE"].iter().any(|option| reader.word(option)) {}
    let tables = if reader.at_end() { Vec::new() } else { separated(reader, names::table)? };
    Ok(Statement::Maintain { tag: tag.into(), tables })
}

fn is_next(reader: &Reader, token: Token) -> bool {
    reader.peek_token_ref().token == token
}

/// `item, ...`
fn separated<T>(reader: &mut Reader, mut item: impl FnMut(&mut Reader) -> Result<T>) -> Result<Vec<T>> {
    let mut items = vec![item(reader)?];
    while reader.consume_token(&Token::Comma) {
        items.push(item(reader)?);
    }
    Ok(items)
}

/// Passes over parentheses whose content has no effect here.
fn skip_group(reader: &mut Reader) -> Result<()> {
    reader.symbol(Token::LParen)?;
    let mut depth = 1;
    while depth > 0 {
        match reader.next_token().token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return Err(reader.expected(")")),
            _ => {}
        }
    }
    Ok(())
}

fn unsupported(reader: &Reader, what: &str) -> Error {
    Error::new(Code::NOT_SUPPORTED, format!("{what} is not supported on hosted tables"))
        .with_hint(
            "Hosted tables have a small part of SQL. Mirror them to a database with a DBSynchronizer for the rest.",
        )
        .at(reader.position())
}

/// Fails if one of these words is next.
fn refuse(reader: &Reader, words: &[&str]) -> Result<()> {
    words.iter().find(|word| reader.peek_word(word)).map_or(Ok(()), |word| Err(unsupported(reader, word)))
}
