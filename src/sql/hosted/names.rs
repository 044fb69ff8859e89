//! The names of tables, columns and types.

use std::borrow::Cow;

use sqlparser::tokenizer::Token;

use super::{Identifier, TableRef, Type, TypeName, is_next, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::Reader;

/// PostgreSQL's, so that a name that works here works in a mirror.
pub const MAX_NAME_BYTES: usize = 63;
const MAX_STRING_LENGTH: u32 = 10 << 20;

/// The words that PostgreSQL takes as the name of a table or column only in quotes, in order.
const RESERVED: &[&str] = &[
    "all",
    "analyse",
    "analyze",
    "and",
    "any",
    "array",
    "as",
    "asc",
    "asymmetric",
    "authorization",
    "binary",
    "both",
    "case",
    "cast",
    "check",
    "collate",
    "collation",
    "column",
    "concurrently",
    "constraint",
    "create",
    "cross",
    "current_catalog",
    "current_date",
    "current_role",
    "current_schema",
    "current_time",
    "current_timestamp",
    "current_user",
    "default",
    "deferrable",
    "desc",
    "distinct",
    "do",
    "else",
    "end",
    "except",
    "false",
    "fetch",
    "for",
    "foreign",
    "freeze",
    "from",
    "full",
    "grant",
    "group",
    "having",
    "ilike",
    "in",
    "initially",
    "inner",
    "intersect",
    "into",
    "is",
    "isnull",
    "join",
    "lateral",
    "leading",
    "left",
    "like",
    "limit",
    "localtime",
    "localtimestamp",
    "natural",
    "not",
    "notnull",
    "null",
    "offset",
    "on",
    "only",
    "or",
    "order",
    "outer",
    "overlaps",
    "placing",
    "primary",
    "references",
    "returning",
    "right",
    "select",
    "session_user",
    "similar",
    "some",
    "symmetric",
    "table",
    "tablesample",
    "then",
    "to",
    "trailing",
    "true",
    "union",
    "unique",
    "user",
    "using",
    "variadic",
    "verbose",
    "when",
    "where",
    "window",
    "with",
];

fn is_reserved(word: &str) -> bool {
    RESERVED
        .binary_search_by(|reserved| reserved.bytes().cmp(word.bytes().map(|byte| byte.to_ascii_lowercase())))
        .is_ok()
}

/// A name as it must be written in SQL.
pub fn quote(name: &str) -> Cow<'_, str> {
    let plain = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '_');
    match name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(plain) && !is_reserved(name) {
        true => name.into(),
        false => format!("\"{}\"", name.replace('"', "\"\"")).into(),
    }
}

pub fn is_name_next(reader: &Reader) -> bool {
    matches!(reader.peek_token_ref().token, Token::Word(_)) && !reader.next_word().is_some_and(is_reserved)
}

pub fn name(reader: &mut Reader) -> Result<String> {
    if reader.next_word().is_some_and(is_reserved) {
        return Err(reader.expected("a name").with_hint("A reserved word is a name only in double quotes."));
    }
    label(reader)
}

/// A name where even a reserved word is one.
pub fn label(reader: &mut Reader) -> Result<String> {
    let (position, name) = (reader.position(), reader.identifier()?);
    if name.len() > MAX_NAME_BYTES {
        return Err(
            Error::new(Code::NAME_TOO_LONG, format!("a name may have at most {MAX_NAME_BYTES} bytes")).at(position)
        );
    }
    Ok(name)
}

pub fn column(reader: &mut Reader) -> Result<Identifier> {
    Ok(Identifier { position: reader.position(), name: name(reader)? })
}

pub fn table(reader: &mut Reader) -> Result<TableRef> {
    _ = reader.word("ONLY");
    let (position, first) = (reader.position(), name(reader)?);
    Ok(match reader.consume_token(&Token::Period) {
        true => TableRef { schema: Some(first), name: label(reader)?, position },
        false => TableRef { schema: None, name: first, position },
    })
}

/// `[[AS] name]`
pub fn alias(reader: &mut Reader) -> Result<Option<String>> {
    let is_bare = is_name_next(reader) && !reader.peek_word("SET");
    (is_bare || reader.word("AS")).then(|| label(reader)).transpose()
}

/// Longer spellings come before those that they begin with.
const SPELLINGS: &[(&[&str], Type)] = &[
    (&["INTEGER"], Type::Int4),
    (&["INT"], Type::Int4),
    (&["BIGINT"], Type::Int8),
    (&["SMALLINT"], Type::Int2),
    (&["BOOLEAN"], Type::Bool),
    (&["DECIMAL"], Type::Numeric),
    (&["DEC"], Type::Numeric),
    (&["REAL"], Type::Float4),
    (&["DOUBLE", "PRECISION"], Type::Float8),
    (&["DOUBLE"], Type::Float8),
    (&["FLOAT"], Type::Float8),
    (&["CHARACTER", "VARYING"], Type::Varchar),
    (&["CHAR", "VARYING"], Type::Varchar),
    (&["CHARACTER"], Type::Char),
    (&["CHAR"], Type::Char),
];

/// Reads a type, if the next word names one.
pub fn known_type(reader: &mut Reader) -> Result<Option<TypeName>> {
    let position = reader.position();
    let (word, mut base) = match SPELLINGS.iter().find(|(words, _)| reader.words(words)) {
        Some((words, base)) => (words[0], *base),
        None => match reader.next_word().and_then(|word| Type::from_short_name(&word.to_ascii_lowercase())) {
            Some(base) => (reader.identifier().map(|_| "")?, base),
            None => return Ok(None),
        },
    };
    let signed = |reader: &mut Reader| {
        let sign = if reader.consume_token(&Token::Minus) { -1 } else { 1 };
        Ok(sign * i64::from(reader.number()?))
    };
    let sizes = if is_next(reader, Token::LParen) { reader.list(signed)? } else { Vec::new() };
    if matches!(base, Type::Timestamp | Type::Time) && !reader.words(&["WITHOUT", "TIME", "ZONE"]) {
        match (reader.words(&["WITH", "TIME", "ZONE"]), base) {
            (true, Type::Time) => return Err(unsupported(reader, "time with time zone")),
            (true, _) => base = Type::Timestamptz,
            (false, _) => {}
        }
    }
    let sized = |size: i64, scale: i64| TypeName { base, size: Some(size as u32), scale: scale as i16 };
    Ok(Some(match (base, &sizes[..]) {
        (Type::Char, []) if !word.is_empty() => sized(1, 0),
        (_, []) => base.into(),
        (_, [1..=24]) if word == "FLOAT" => Type::Float4.into(),
        (_, [25..=53]) if word == "FLOAT" => Type::Float8.into(),
        (Type::Char | Type::Varchar, &[length]) if (1..=MAX_STRING_LENGTH.into()).contains(&length) => sized(length, 0),
        (Type::Numeric, &[digits @ 1..=1000]) => sized(digits, 0),
        (Type::Numeric, &[digits @ 1..=1000, scale @ -1000..=1000]) => sized(digits, scale),
        (Type::Time | Type::Timestamp | Type::Timestamptz, &[digits @ (0..)]) => sized(digits.min(6), 0),
        _ => return Err(Error::new(Code::INVALID_PARAMETER, format!("invalid size for type {base}")).at(position)),
    }))
}

/// The type of a column, in GemFire XD's spellings too. Where PostgreSQL's type has no size for one
/// that is given, that comes back beside it.
pub fn column_type(reader: &mut Reader) -> Result<(TypeName, Option<u64>)> {
    const LARGE_OBJECTS: [(&[&str], Type); 5] = [
        (&["CLOB"], Type::Text),
        (&["CHARACTER", "LARGE", "OBJECT"], Type::Text),
        (&["LONG", "VARCHAR"], Type::Text),
        (&["BLOB"], Type::Bytea),
        (&["BINARY", "LARGE", "OBJECT"], Type::Bytea),
    ];
    let large = LARGE_OBJECTS.iter().find(|(words, _)| reader.words(words));
    let ty = large.map_or_else(|| type_name(reader), |(_, ty)| Ok((*ty).into()))?;
    let mut length = None;
    if large.is_some() && reader.consume_token(&Token::LParen) {
        let count = u64::from(reader.number()?);
        length = Some(
            count << [("K", 10), ("M", 20), ("G", 30)].iter().find(|unit| reader.word(unit.0)).map_or(0, |unit| unit.1),
        );
        reader.symbol(Token::RParen)?;
    }
    if ty.base == Type::Interval || is_next(reader, Token::LBracket) || reader.peek_word("ARRAY") {
        return Err(unsupported(reader, "a column of intervals or arrays").with_hint("Use text or jsonb."));
    }
    Ok(match ty.base.is_string() && reader.words(&["FOR", "BIT", "DATA"]) {
        true => (Type::Bytea.into(), ty.size.map(u64::from).or(length)),
        false => (ty, length),
    })
}

pub fn type_name(reader: &mut Reader) -> Result<TypeName> {
    if reader.word("pg_catalog") {
        reader.symbol(Token::Period)?;
    }
    if let Some(ty) = known_type(reader)? {
        return Ok(ty);
    }
    let (position, name) = (reader.position(), reader.identifier()?);
    const LACKED: &str = "bit cidr inet macaddr money name oid point regclass timetz tsvector varbit xml";
    let code =
        if LACKED.split(' ').any(|lacked| lacked == name) { Code::NOT_SUPPORTED } else { Code::UNDEFINED_OBJECT };
    Err(Error::new(code, format!("type \"{name}\" does not exist in hosted tables")).at(position).with_hint(
        "The types are boolean, smallint, integer, bigint, numeric, real, double precision, char, varchar, text, \
         bytea, date, time, timestamp, timestamptz, uuid, json and jsonb.",
    ))
}
