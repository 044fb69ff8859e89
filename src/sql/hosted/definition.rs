//! `CREATE`, `ALTER` and `DROP` of schemas, tables and indexes, each from after its first word.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::expression::parse_default;
use super::{Type, names, parse_expr, placement, refuse, separated, skip_group, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::Reader;

const IF_NOT_EXISTS: &[&str] = &["IF", "NOT", "EXISTS"];
const IF_EXISTS: &[&str] = &["IF", "EXISTS"];

/// Reads which kind of thing is defined.
fn kind(reader: &mut Reader) -> Result<&'static str> {
    const LACKED: &[&str] = &[
        "UNIQUE",
        "VIEW",
        "MATERIALIZED",
        "SEQUENCE",
        "FUNCTION",
        "PROCEDURE",
        "TRIGGER",
        "TYPE",
        "DOMAIN",
        "EXTENSION",
        "DATABASE",
        "TEMP",
        "TEMPORARY",
        "UNLOGGED",
        "OR",
        "GLOBAL",
    ];
    refuse(reader, LACKED)?;
    ["TABLE", "SCHEMA", "INDEX"].into_iter().find(|kind| reader.word(kind)).ok_or_else(|| {
        let all = ["TABLE", "SCHEMA", "INDEX", "ASYNCEVENTLISTENER", "SOURCE", "DISKSTORE", "USER"];
        reader.expected_one_of("the kind of thing to define", &all)
    })
}

pub fn create(reader: &mut Reader) -> Result<Definition> {
    let kind = kind(reader)?;
    _ = kind == "INDEX" && reader.word("CONCURRENTLY");
    let if_not_exists = reader.words(IF_NOT_EXISTS);
    match kind {
        "TABLE" => create_table(reader, if_not_exists).map(Definition::CreateTable),
        "SCHEMA" => {
            let (name, mut ignored) = (names::name(reader)?, Vec::new());
            refuse(reader, &["AUTHORIZATION"])?;
            if reader.words(&["DEFAULT", "SERVER", "GROUPS"]) {
                reader.names()?;
                ignored.push("SERVER GROUPS".into());
            }
            Ok(Definition::CreateSchema { name, if_not_exists, ignored })
        }
        _ => {
            if !reader.peek_word("ON") {
                names::table(reader)?;
            }
            let table = reader.expect_word("ON").and_then(|()| names::table(reader))?;
            if reader.word("USING") {
                reader.identifier()?;
            }
            skip_group(reader)?;
            while reader.word("INCLUDE") || reader.word("WITH") {
                skip_group(reader)?;
            }
            if reader.word("WHERE") {
                parse_expr(reader)?;
            }
            Ok(Definition::CreateIndex { table })
        }
    }
}

fn create_table(reader: &mut Reader, if_not_exists: bool) -> Result<CreateTable> {
    let table = names::table(reader)?;
    refuse(reader, &["AS", "PARTITION", "OF"])?;
    let changes = columns_first(reader.list(element)?);
    let mut create =
        CreateTable { table, if_not_exists, changes, max_rows: None, disk_store: None, ignored: Vec::new() };
    placement::clauses(reader, &mut create)?;
    Ok(create)
}

pub fn alter(reader: &mut Reader) -> Result<Definition> {
    refuse(reader, &["SCHEMA", "INDEX"])?;
    kind(reader)?;
    let (if_exists, table) = (reader.words(IF_EXISTS), names::table(reader)?);
    let changes = separated(reader, |reader| {
        if reader.words(&["SET", "ASYNCEVENTLISTENER"]) {
            return Ok(vec![TableChange::SetListeners(reader.names()?)]);
        }
        if !reader.word("ADD") {
            return Err(unsupported(reader, "this kind of ALTER TABLE")
                .with_hint("It can ADD a column, a PRIMARY KEY or a CHECK, and SET ASYNCEVENTLISTENER."));
        }
        let is_column = reader.word("COLUMN");
        let if_not_exists = reader.words(IF_NOT_EXISTS);
        if is_column || if_not_exists { column(reader, if_not_exists) } else { element(reader) }
    })?;
    Ok(Definition::AlterTable { table, if_exists, changes: columns_first(changes) })
}

/// So a constraint may name a column that is written after it.
fn columns_first(groups: Vec<Vec<TableChange>>) -> Vec<TableChange> {
    let mut changes = groups.concat();
    changes.sort_by_key(|change| !matches!(change, TableChange::AddColumn { .. }));
    changes
}

pub fn drop(reader: &mut Reader) -> Result<Definition> {
    let (kind, if_exists) = (kind(reader)?, reader.words(IF_EXISTS));
    let (names, tables) = match kind {
        "SCHEMA" => (separated(reader, names::name)?, Vec::new()),
        _ => (Vec::new(), separated(reader, names::table)?),
    };
    let cascade = !reader.word("RESTRICT") && reader.word("CASCADE");
    Ok(match kind {
        "SCHEMA" => Definition::DropSchema { names, if_exists, cascade },
        "TABLE" => Definition::DropTable { tables, if_exists },
        _ => Definition::DropIndex,
    })
}

/// A column or a constraint of the table.
fn element(reader: &mut Reader) -> Result<Vec<TableChange>> {
    match constraint(reader, None)? {
        Some(constraint) => Ok(vec![constraint]),
        None => column(reader, false),
    }
}

/// A key or a check, of the table or of `column`. A name may also come before `NOT NULL`.
fn constraint(reader: &mut Reader, column: Option<&Identifier>) -> Result<Option<TableChange>> {
    let name = reader.word("CONSTRAINT").then(|| names::name(reader)).transpose()?;
    if let Some(word) = ["UNIQUE", "FOREIGN", "REFERENCES"].into_iter().find(|word| reader.peek_word(word)) {
        return Err(unsupported(reader, if word == "UNIQUE" { "UNIQUE" } else { "a foreign key" })
            .with_hint("Only the primary key, NOT NULL and CHECK are enforced. Leave this one to the target."));
    }
    refuse(reader, &["LIKE", "DEFERRABLE", "COLLATE"])?;
    if reader.words(&["PRIMARY", "KEY"]) {
        let columns = column.map_or_else(|| reader.list(names::column), |column| Ok(vec![column.clone()]))?;
        Ok(Some(TableChange::AddKey { name, columns }))
    } else if reader.word("CHECK") {
        reader.symbol(Token::LParen)?;
        let sql = as_written(reader, parse_expr)?;
        reader.symbol(Token::RParen).map(|()| Some(TableChange::AddCheck { name, sql }))
    } else if name.is_some() && column.is_none() {
        Err(reader.expected("PRIMARY KEY or CHECK"))
    } else {
        Ok(None)
    }
}

fn as_written(reader: &mut Reader, parse: fn(&mut Reader) -> Result<Expr>) -> Result<String> {
    let start = reader.position();
    parse(reader).map(|_| reader.text_since(start))
}

fn column(reader: &mut Reader, if_not_exists: bool) -> Result<Vec<TableChange>> {
    const SERIALS: [(&str, Type); 6] = [
        ("SERIAL", Type::Int4),
        ("SERIAL4", Type::Int4),
        ("BIGSERIAL", Type::Int8),
        ("SERIAL8", Type::Int8),
        ("SMALLSERIAL", Type::Int2),
        ("SERIAL2", Type::Int2),
    ];
    let identifier = names::column(reader)?;
    let serial = SERIALS.iter().find(|(word, _)| reader.word(word));
    let (type_name, length) = serial.map_or_else(|| names::column_type(reader), |(_, ty)| Ok(((*ty).into(), None)))?;
    let mut sequence = serial.map(|_| Sequence { always: false, start: 1, increment: 1 });
    let (mut changes, mut default, mut not_null, mut nullable) = (Vec::new(), None, false, false);
    loop {
        let is_free = default.is_none() && sequence.is_none();
        if let Some(constraint) = constraint(reader, Some(&identifier))? {
            changes.push(constraint);
        } else if reader.words(&["NOT", "NULL"]) {
            not_null = true;
        } else if is_free && (reader.word("DEFAULT") || reader.words(&["WITH", "DEFAULT"])) {
            default = Some(as_written(reader, parse_default)?);
        } else if is_free && reader.word("GENERATED") {
            sequence = Some(identity(reader, type_name.base)?);
        } else if reader.word("NULL") {
            nullable = true;
        } else {
            break;
        }
    }
    let not_null = not_null || sequence.is_some();
    if nullable && not_null {
        let message = format!("conflicting NULL/NOT NULL declarations for column \"{}\"", identifier.name);
        let hint = "Keep one of them. A serial or identity column is always NOT NULL.";
        return Err(Error::new(Code::SYNTAX_ERROR, message).with_hint(hint).at(identifier.position));
    }
    let limit = length.map(|length| format!("length({}) <= {length}", names::quote(&identifier.name)));
    changes.extend(limit.map(|sql| TableChange::AddCheck { name: None, sql }));
    let column = ColumnDefinition { name: identifier.name, type_name, not_null, default, sequence };
    changes.insert(0, TableChange::AddColumn { column, if_not_exists });
    Ok(changes)
}

/// What follows `GENERATED`. GemFire XD puts commas between the options.
fn identity(reader: &mut Reader, ty: Type) -> Result<Sequence> {
    let always = !reader.words(&["BY", "DEFAULT"]) && reader.expect_word("ALWAYS").map(|()| true)?;
    if !reader.words(&["AS", "IDENTITY"]) {
        return Err(unsupported(reader, "a generated column other than an identity"));
    }
    if !ty.is_integer() {
        return Err(Error::new(Code::INVALID_PARAMETER, "an identity column must be smallint, integer or bigint"));
    }
    let mut sequence = Sequence { always, start: 1, increment: 1 };
    if reader.consume_token(&Token::LParen) {
        while !reader.consume_token(&Token::RParen) {
            refuse(reader, &["MINVALUE", "MAXVALUE", "CYCLE", "CACHE"])?;
            let option = reader.one_of("an option of the identity", &["START", "INCREMENT"])?;
            _ = reader.word("WITH") || reader.word("BY");
            let expected = reader.expected("a positive whole number");
            let value =
                reader.next_token().token.to_string().parse().ok().filter(|value| *value > 0).ok_or(expected)?;
            *if option == "START" { &mut sequence.start } else { &mut sequence.increment } = value;
            _ = reader.consume_token(&Token::Comma);
        }
    }
    Ok(sequence)
}
