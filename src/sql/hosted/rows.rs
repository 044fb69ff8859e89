//! `SELECT`, `INSERT`, `PUT`, `UPDATE` and `DELETE`, each from after its first word.

use sqlparser::tokenizer::Token;

use super::ast::*;
use super::{is_next, names, parse_expr, refuse, separated, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::Reader;

pub fn select(reader: &mut Reader) -> Result<Select> {
    refuse(reader, &["DISTINCT"])?;
    _ = reader.word("ALL");
    let mut select = Select { items: separated(reader, item)?, ..Select::default() };
    refuse(reader, &["INTO"])?;
    select.from = reader.word("FROM").then(|| source(reader)).transpose()?;
    select.filter = filter(reader)?;
    if reader.peek_word("GROUP") {
        return Err(unsupported(reader, "GROUP BY"));
    }
    refuse(reader, &["HAVING", "WINDOW", "UNION", "INTERSECT", "EXCEPT"])?;
    if reader.words(&["ORDER", "BY"]) {
        select.order = separated(reader, order)?;
    }
    loop {
        if select.limit.is_none() && reader.word("LIMIT") {
            select.limit = (!reader.word("ALL")).then(|| parse_expr(reader)).transpose()?;
        } else if select.limit.is_none() && reader.word("FETCH") {
            reader.one_of("FIRST", &["FIRST", "NEXT"])?;
            let one = Expr { kind: ExprKind::Literal(Some("1".into()), super::Type::Int4), position: 0 };
            select.limit = Some(if reader.peek_word("ROW") { one } else { parse_expr(reader)? });
            reader.one_of("ROWS", &["ROWS", "ROW"]).and_then(|_| refuse(reader, &["WITH"]))?;
            reader.expect_word("ONLY")?;
        } else if select.offset.is_none() && reader.word("OFFSET") {
            select.offset = Some(parse_expr(reader)?);
            _ = reader.word("ROWS") || reader.word("ROW");
        } else if reader.words(&["FOR", "UPDATE"]) || reader.words(&["FOR", "NO", "KEY", "UPDATE"]) {
            select.for_update = true;
        } else {
            return refuse(reader, &["FOR", "OF", "NOWAIT", "SKIP"]).map(|()| select);
        }
    }
}

/// These columns of every row, or with none named, all columns.
pub fn select_all(table: TableRef, columns: Vec<Identifier>) -> Select {
    let item = |Identifier { name, position }| Item::One {
        expr: Expr { kind: ExprKind::Column { table: None, name }, position },
        alias: None,
    };
    let items = if columns.is_empty() { vec![Item::All(None)] } else { columns.into_iter().map(item).collect() };
    Select { items, from: Some(Source::Table(Target { table, alias: None })), ..Select::default() }
}

fn item(reader: &mut Reader) -> Result<Item> {
    if reader.consume_token(&Token::Mul) {
        return Ok(Item::All(None));
    }
    if let [Token::Word(_), Token::Period, Token::Mul] = reader.peek_tokens_ref().map(|next| &next.token) {
        let table = names::name(reader)?;
        _ = reader.consume_tokens(&[Token::Period, Token::Mul]);
        return Ok(Item::All(Some(table)));
    }
    Ok(Item::One { expr: parse_expr(reader)?, alias: names::alias(reader)? })
}

fn source(reader: &mut Reader) -> Result<Source> {
    if is_next(reader, Token::LParen) {
        return Err(unsupported(reader, "a subquery"));
    }
    let table = names::table(reader)?;
    let source = if !is_next(reader, Token::LParen) {
        Source::Table(Target { table, alias: names::alias(reader)? })
    } else if table.name == "generate_series" {
        let bounds = reader.list(parse_expr)?;
        let alias = names::alias(reader)?.unwrap_or(table.name);
        let column = if is_next(reader, Token::LParen) { reader.list(names::name)?.remove(0) } else { alias.clone() };
        Source::Series { bounds, alias, column }
    } else {
        return Err(unsupported(reader, &format!("the function {table} in FROM")).at(table.position));
    };
    let joins =
        ["JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL"].iter().any(|word| reader.peek_word(word));
    if joins || is_next(reader, Token::Comma) { Err(unsupported(reader, "a join")) } else { Ok(source) }
}

fn filter(reader: &mut Reader) -> Result<Option<Expr>> {
    reader.word("WHERE").then(|| parse_expr(reader)).transpose()
}

fn order(reader: &mut Reader) -> Result<Order> {
    let expr = parse_expr(reader)?;
    refuse(reader, &["USING"])?;
    let descending = !reader.word("ASC") && reader.word("DESC");
    let nulls_first = reader.words(&["NULLS", "FIRST"]) || !reader.words(&["NULLS", "LAST"]) && descending;
    Ok(Order { expr, descending, nulls_first })
}

fn returning(reader: &mut Reader) -> Result<Vec<Item>> {
    if reader.word("RETURNING") { separated(reader, item) } else { Ok(Vec::new()) }
}

pub fn columns(reader: &mut Reader) -> Result<Vec<Identifier>> {
    if is_next(reader, Token::LParen) { reader.list(names::column) } else { Ok(Vec::new()) }
}

pub fn insert(reader: &mut Reader, replaces: bool) -> Result<Insert> {
    reader.expect_word("INTO")?;
    let table = names::table(reader)?;
    let alias = reader.word("AS").then(|| names::name(reader)).transpose()?;
    let columns = columns(reader)?;
    let overriding = reader.words(&["OVERRIDING", "SYSTEM", "VALUE"]);
    let rows = if columns.is_empty() && reader.words(&["DEFAULT", "VALUES"]) {
        InsertRows::Values(vec![Vec::new()])
    } else if reader.one_of("VALUES", &["VALUES", "SELECT"])? == "VALUES" {
        InsertRows::Values(separated(reader, |reader| reader.list(parse_expr))?)
    } else {
        InsertRows::Query(select(reader)?.into())
    };
    let conflict = if replaces { Conflict::Replace } else { conflict(reader)? };
    Ok(Insert { target: Target { table, alias }, columns, overriding, rows, conflict, returning: returning(reader)? })
}

fn conflict(reader: &mut Reader) -> Result<Conflict> {
    if !reader.words(&["ON", "CONFLICT"]) {
        return Ok(Conflict::Fail);
    }
    let arbiter = match reader.words(&["ON", "CONSTRAINT"]) {
        true => Some(Arbiter::Constraint(names::name(reader)?)),
        false => Some(columns(reader)?).filter(|columns| !columns.is_empty()).map(Arbiter::Columns),
    };
    let position = reader.position();
    refuse(reader, &["WHERE"])?;
    reader.expect_word("DO")?;
    if reader.one_of("NOTHING or UPDATE", &["NOTHING", "UPDATE"])? == "NOTHING" {
        return Ok(Conflict::Skip(arbiter));
    }
    let arbiter = arbiter.ok_or_else(|| {
        let error = Error::new(Code::SYNTAX_ERROR, "ON CONFLICT DO UPDATE needs the key's columns or constraint");
        error.with_hint("For example, ON CONFLICT (id).").at(position)
    })?;
    Ok(Conflict::Update { arbiter, assignments: assignments(reader)?, filter: filter(reader)? })
}

fn assignments(reader: &mut Reader) -> Result<Vec<Assignment>> {
    reader.expect_word("SET")?;
    let groups = separated(reader, |reader| {
        let several = is_next(reader, Token::LParen);
        let columns = if several { columns(reader)? } else { vec![names::column(reader)?] };
        reader.symbol(Token::Eq)?;
        let (position, says_row) = (reader.position(), several && reader.word("ROW"));
        let is_list = says_row || several && is_next(reader, Token::LParen);
        let values = if is_list { reader.list(parse_expr)? } else { vec![parse_expr(reader)?] };
        // One value in parentheses is only that value.
        if several && !says_row && values.len() == 1 {
            let error = Error::new(Code::NOT_SUPPORTED, "a list of columns must be set to a row of values");
            return Err(error.with_hint("Write SET a = 1, SET (a) = ROW(1) or SET (a, b) = (1, 2).").at(position));
        }
        if values.len() != columns.len() {
            return Err(reader.expected("as many values as columns"));
        }
        Ok(columns.into_iter().zip(values))
    })?;
    Ok(groups.into_iter().flatten().collect())
}

fn target(reader: &mut Reader) -> Result<Target> {
    Ok(Target { table: names::table(reader)?, alias: names::alias(reader)? })
}

pub fn update(reader: &mut Reader) -> Result<Update> {
    let (target, assignments) = (target(reader)?, assignments(reader)?);
    refuse(reader, &["FROM"])?;
    Ok(Update { target, assignments, filter: filter(reader)?, returning: returning(reader)? })
}

pub fn delete(reader: &mut Reader) -> Result<Delete> {
    reader.expect_word("FROM")?;
    let target = target(reader)?;
    refuse(reader, &["USING"])?;
    Ok(Delete { target, filter: filter(reader)?, returning: returning(reader)? })
}
