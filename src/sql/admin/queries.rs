//! `CALL`, `SHOW`, `DESCRIBE`, `HELP`, and the queries that are not of hosted tables.

use sqlparser::ast::{Expr, UnaryOperator, Value};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::{Object, Statement, mappings};
use crate::error::Result;
use crate::sql::reader::{is_word, string_of};
use crate::sql::{Reader, hosted};

#[derive(Debug, PartialEq)]
pub struct Call {
    /// In upper case, without `SYS.`.
    pub procedure: String,
    pub arguments: Vec<Argument>,
    /// Written as a `SELECT`, which has to return rows.
    pub as_query: bool,
}

#[derive(Debug, PartialEq)]
pub enum Argument {
    Constant(Option<String>),
    /// `$1` is 0.
    Parameter(usize),
}

/// A query of PostgreSQL's own catalogs, such as psql sends for `\d`.
#[derive(Debug, PartialEq)]
pub struct Introspection {
    /// With one space between words.
    pub text: String,
    /// The last word of each item that it selects.
    pub headings: Vec<String>,
    pub strings: Vec<String>,
}

pub fn parse(reader: &mut Reader) -> Result<Option<Statement>> {
    Ok(Some(if reader.word("CALL") {
        Statement::Call(call(reader, false)?)
    } else if reader.words(&["SHOW", "TABLES"]) {
        let schema = (reader.word("IN") || reader.word("FROM")).then(|| reader.identifier()).transpose()?;
        Statement::ShowTables { schema }
    } else if reader.words(&["SHOW", "CREATE"]) {
        Statement::ShowCreate(object(reader)?)
    } else if reader.word("DESCRIBE") || reader.word("DESC") {
        let (schema, table) = reader.qualified_name()?;
        Statement::Describe { schema, table }
    } else if reader.word("HELP") {
        let mut words = Vec::new();
        while !reader.at_end() {
            words.push(reader.value("a word to look for")?);
            let _ = reader.consume_token(&Token::Period);
        }
        Statement::Help { topic: (!words.is_empty()).then(|| words.join(" ")) }
    } else {
        return Ok(None);
    }))
}

/// Takes a `SELECT` of a procedure or of PostgreSQL's catalogs, and nothing of any other statement.
pub fn parse_query(reader: &mut Reader) -> Result<Option<Statement>> {
    if !reader.peek_word("SELECT") {
        return Ok(None);
    }
    let is_call_at = |ahead: usize| {
        let token = |further| &reader.peek_nth_token_ref(ahead + further).token;
        is_word(token(0), "SYS") && *token(1) == Token::Period && *token(3) == Token::LParen
    };
    let is_star_from =
        reader.peek_nth_token_ref(1).token == Token::Mul && is_word(&reader.peek_nth_token_ref(2).token, "FROM");
    // JDBC sends `{call sys.p(?)}` as `select * from sys.p($1) as result`.
    if let Some(ahead) = Some(if is_star_from { 3 } else { 1 }).filter(|&ahead| is_call_at(ahead)) {
        (0..ahead).for_each(|_| reader.advance_token());
        let call = call(reader, true)?;
        if reader.word("AS") {
            reader.identifier()?;
        }
        return Ok(Some(Statement::Call(call)));
    }
    Ok(reads_postgres_catalog(reader).then(|| Statement::Introspect(introspection(reader))))
}

fn introspection(reader: &mut Reader) -> Introspection {
    let text = reader.text().split_whitespace().collect::<Vec<_>>().join(" ");
    let (mut headings, mut strings) = (vec![String::new()], Vec::new());
    let (mut depth, mut in_select_list) = (0, true);
    while !reader.at_end() {
        let token = reader.next_token().token;
        strings.extend(string_of(&token).map(str::to_owned));
        match token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth -= 1,
            _ if depth > 0 || !in_select_list => {}
            Token::Comma => headings.push(String::new()),
            Token::Word(word) if word.keyword == Keyword::FROM => in_select_list = false,
            Token::Word(word) => *headings.last_mut().expect("never empty") = word.value,
            _ => {}
        }
    }
    Introspection { text, headings, strings }
}

fn reads_postgres_catalog(reader: &Reader) -> bool {
    let all = (0..).map(|index| &reader.token_at(index).token).take_while(|token| **token != Token::EOF);
    let mut tokens = all.filter(|token| !matches!(token, Token::Whitespace(_)));
    while tokens.any(|token| matches!(token, Token::Word(word) if word.keyword == Keyword::FROM)) {
        if tokens.next().is_some_and(|schema| is_word(schema, "pg_catalog") || is_word(schema, "information_schema")) {
            return true;
        }
    }
    reader.text().starts_with("SELECT pg_catalog.pg_get_viewdef(")
}

/// The view of `SYS` that a statement reads, in lower case.
pub fn view_of(statement: &hosted::Statement) -> Option<String> {
    let (hosted::Statement::Select(query) | hosted::Statement::CopyTo { query, .. }) = statement else { return None };
    let Some(hosted::Source::Table(hosted::Target { table, .. })) = &query.from else { return None };
    table.schema.as_ref()?.eq_ignore_ascii_case("sys").then(|| table.name.to_ascii_lowercase())
}

fn call(reader: &mut Reader, as_query: bool) -> Result<Call> {
    let position = reader.position();
    let (schema, procedure) = reader.qualified_name()?;
    if schema.is_some_and(|schema| !schema.eq_ignore_ascii_case("sys")) {
        return Err(reader.expected("a procedure of SYS").at(position).with_hint("HELP lists them."));
    }
    let has_none = reader.consume_tokens(&[Token::LParen, Token::RParen]);
    let arguments = if has_none { Vec::new() } else { reader.list(argument)? };
    Ok(Call { procedure: procedure.to_ascii_uppercase(), arguments, as_query })
}

fn argument(reader: &mut Reader) -> Result<Argument> {
    let wrong = reader.expected("a string in single quotes, a number, TRUE, FALSE, NULL or a parameter");
    constant(reader.parse_expr()?).ok_or(wrong)
}

/// Drivers that fill in parameters themselves wrap them in parentheses and casts.
fn constant(mut expression: Expr) -> Option<Argument> {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expression {
        expression = *inner;
    }
    let text = match expression {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match constant(*expr)? {
            Argument::Constant(Some(digits)) => format!("-{digits}"),
            _ => return None,
        },
        Expr::Value(value) => match value.value {
            Value::Null => return Some(Argument::Constant(None)),
            Value::Placeholder(name) => {
                let number: u16 = name.strip_prefix('$')?.parse().ok()?;
                return Some(Argument::Parameter(number.checked_sub(1)?.into()));
            }
            Value::Number(digits, _) => digits,
            Value::Boolean(truth) => truth.to_string(),
            other => other.into_string()?,
        },
        _ => return None,
    };
    Some(Argument::Constant(Some(text)))
}

fn object(reader: &mut Reader) -> Result<Object> {
    let kinds = ["ALL", "ASYNCEVENTLISTENER", "DISKSTORE", "SOURCE", "USER", "TABLE", "MAPPINGS"];
    Ok(match reader.one_of("ALL or a kind of object", &kinds)? {
        "ALL" => Object::All,
        "ASYNCEVENTLISTENER" => Object::Listener(reader.name()?),
        "DISKSTORE" => Object::Store(reader.name()?),
        "SOURCE" => Object::Source(reader.name()?),
        "USER" => Object::User(reader.identifier()?),
        "TABLE" => reader.qualified_name().map(|(schema, table)| Object::Table { schema, table })?,
        _ => Object::Mappings(mappings::owner(reader)?),
    })
}
