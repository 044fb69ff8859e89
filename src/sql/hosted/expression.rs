//! Expressions, by precedence climbing.
//!
//! Everything that walks an expression recurses, so this is where its depth is bounded. Chains of
//! `AND` and `OR`, and `IN` lists, are flat and do not count.

use sqlparser::tokenizer::Token;

use super::{Arithmetic, Comparison, Expr, ExprKind, Type, TypeName, is_next, names, refuse, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::Reader;
use crate::sql::reader::string_of;

const MAX_DEPTH: usize = 100;

/// Functions that are written without parentheses.
const NILADIC: &[&str] = &[
    "current_timestamp",
    "current_date",
    "current_time",
    "localtimestamp",
    "localtime",
    "current_user",
    "session_user",
    "current_role",
    "user",
    "current_catalog",
    "current_schema",
];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Lowest,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Membership,
    Other,
    Sum,
    Product,
    Sign,
    Cast,
}

pub fn parse_expr(reader: &mut Reader) -> Result<Expr> {
    Climber { reader, depth: 0, height: 0 }.above(Precedence::Lowest)
}

/// A `DEFAULT`, which must leave a `NOT NULL` after it alone.
pub fn parse_default(reader: &mut Reader) -> Result<Expr> {
    Climber { reader, depth: 0, height: 0 }.above(Precedence::Membership)
}

struct Climber<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// Of the recursion.
    depth: usize,
    /// Of the tallest tree that was read at this depth.
    height: usize,
}

impl Climber<'_, '_> {
    fn any(&mut self) -> Result<Expr> {
        self.above(Precedence::Lowest)
    }

    /// Reads an expression whose operators all bind tighter than `floor`.
    fn above(&mut self, floor: Precedence) -> Result<Expr> {
        let beside = std::mem::take(&mut self.height);
        self.depth += 1;
        self.check_depth()?;
        let mut expr = Expr { position: self.reader.position(), kind: self.operand()? };
        while let Some(precedence) = self.next_precedence().filter(|next| *next > floor) {
            self.height += 1;
            self.check_depth()?;
            expr = Expr { position: self.reader.position(), kind: self.operator(expr, precedence)? };
        }
        self.depth -= 1;
        self.height = beside.max(self.height + 1);
        Ok(expr)
    }

    fn check_depth(&self) -> Result<()> {
        if self.depth.max(self.height) > MAX_DEPTH {
            let message = format!("an expression is nested more than {MAX_DEPTH} deep");
            return Err(Error::new(Code::TOO_COMPLEX, message).at(self.reader.position()));
        }
        Ok(())
    }

    fn next_precedence(&self) -> Option<Precedence> {
        let reader = &self.reader;
        let tests = |word: &&str| reader.peek_word(word) || reader.peek_words(&["NOT", word]);
        Some(match reader.peek_token_ref().token {
            Token::DoubleColon => Precedence::Cast,
            Token::Mul | Token::Div | Token::Mod => Precedence::Product,
            Token::Plus | Token::Minus => Precedence::Sum,
            Token::StringConcat | Token::Arrow | Token::LongArrow => Precedence::Other,
            Token::Eq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => Precedence::Comparison,
            Token::Comma | Token::RParen | Token::RBracket | Token::EOF => return None,
            Token::Word(_) if reader.peek_word("OR") => Precedence::Or,
            Token::Word(_) if reader.peek_word("AND") => Precedence::And,
            Token::Word(_) if ["IS", "ISNULL", "NOTNULL"].iter().any(|word| reader.peek_word(word)) => Precedence::Is,
            Token::Word(_) if ["IN", "BETWEEN", "LIKE", "ILIKE", "SIMILAR"].iter().any(tests) => Precedence::Membership,
            Token::Word(_) if reader.peek_word("COLLATE") || reader.peek_words(&["AT", "TIME"]) => Precedence::Other,
            ref token if is_lacked_operator(token) => Precedence::Other,
            _ => return None,
        })
    }

    fn operator(&mut self, left: Expr, precedence: Precedence) -> Result<ExprKind> {
        match precedence {
            Precedence::Or => self.chain(left, "OR", precedence).map(ExprKind::Or),
            Precedence::And => self.chain(left, "AND", precedence).map(ExprKind::And),
            Precedence::Is => self.test(left),
            Precedence::Comparison => self.comparison(left),
            Precedence::Membership => self.membership(left),
            Precedence::Cast => {
                self.reader.advance_token();
                self.cast(left)
            }
            _ => self.binary(left, precedence),
        }
    }

    fn chain(&mut self, first: Expr, word: &str, precedence: Precedence) -> Result<Vec<Expr>> {
        let mut operands = vec![first];
        while self.reader.word(word) {
            operands.push(self.above(precedence)?);
        }
        Ok(operands)
    }

    fn binary(&mut self, left: Expr, precedence: Precedence) -> Result<ExprKind> {
        let token = self.reader.peek_token().token;
        let operator = match token {
            Token::Plus => Some(Arithmetic::Add),
            Token::Minus => Some(Arithmetic::Subtract),
            Token::Mul => Some(Arithmetic::Multiply),
            Token::Div => Some(Arithmetic::Divide),
            Token::Mod => Some(Arithmetic::Remainder),
            Token::StringConcat | Token::Arrow | Token::LongArrow => None,
            _ => return Err(unsupported(self.reader, &format!("the operator {token}"))),
        };
        self.reader.advance_token();
        let operands = [left, self.above(precedence)?];
        Ok(match operator {
            Some(operator) => ExprKind::Arithmetic(operator, operands.into()),
            None => call(&token.to_string(), operands.into()),
        })
    }

    fn cast(&mut self, operand: Expr) -> Result<ExprKind> {
        let ty = names::type_name(self.reader)?;
        if is_next(self.reader, Token::LBracket) {
            return Err(unsupported(self.reader, "an array outside ANY and ALL"));
        }
        Ok(ExprKind::Cast(operand.into(), ty))
    }

    /// What follows `IS`.
    fn test(&mut self, left: Expr) -> Result<ExprKind> {
        let position = left.position;
        let word = self.reader.one_of("IS", &["IS", "ISNULL", "NOTNULL"])?;
        let negated = word == "NOTNULL" || word == "IS" && self.reader.word("NOT");
        let truth = |text: Option<&str>| Expr { kind: ExprKind::Literal(text.map(Into::into), Type::Bool), position };
        const TESTS: &[&str] = &["NULL", "TRUE", "FALSE", "UNKNOWN", "DISTINCT"];
        let (right, negated) = match if word == "IS" { self.reader.one_of("a test", TESTS)? } else { "NULL" } {
            "NULL" => return Ok(not_if(negated, ExprKind::IsNull(left.into()), position)),
            "DISTINCT" => (self.reader.expect_word("FROM").and_then(|()| self.above(Precedence::Is))?, !negated),
            "UNKNOWN" => (truth(None), negated),
            word => (truth(Some(word)), negated),
        };
        Ok(not_if(negated, ExprKind::Compare(Comparison::Same, [left, right].into()), position))
    }

    fn comparison(&mut self, left: Expr) -> Result<ExprKind> {
        let (position, comparison) = (
            left.position,
            match self.reader.next_token().token {
                Token::Eq => Comparison::Equal,
                Token::Neq => Comparison::NotEqual,
                Token::Lt => Comparison::Less,
                Token::LtEq => Comparison::LessOrEqual,
                Token::Gt => Comparison::Greater,
                _ => Comparison::GreaterOrEqual,
            },
        );
        match comparison {
            Comparison::Equal if self.reader.word("ANY") || self.reader.word("SOME") => self.array(left),
            Comparison::NotEqual if self.reader.word("ALL") => Ok(not_if(true, self.array(left)?, position)),
            _ => {
                refuse(self.reader, &["ANY", "SOME", "ALL"])?;
                let right = self.above(Precedence::Comparison)?;
                if self.next_precedence() == Some(Precedence::Comparison) {
                    return Err(self.reader.expected("AND or OR between two comparisons"));
                }
                Ok(ExprKind::Compare(comparison, [left, right].into()))
            }
        }
    }

    /// What follows `= ANY`: the only place where there are arrays.
    fn array(&mut self, left: Expr) -> Result<ExprKind> {
        self.reader.symbol(Token::LParen)?;
        let listed = self.reader.word("ARRAY") && self.reader.consume_token(&Token::LBracket);
        let mut members = if listed { self.until(Token::RBracket)? } else { vec![self.above(Precedence::Cast)?] };
        let mut element = None;
        if self.reader.consume_token(&Token::DoubleColon) {
            element = Some(names::type_name(self.reader)?);
            self.reader.symbol(Token::LBracket).and_then(|()| self.reader.symbol(Token::RBracket))?;
        }
        self.reader.symbol(Token::RParen)?;
        if !listed {
            return Ok(ExprKind::InArray { operands: [left, members.remove(0)].into(), element });
        }
        if let Some(element) = element {
            members = members.into_iter().map(|member| cast_to(member, element)).collect();
        }
        Ok(ExprKind::AnyOf(left.into(), members))
    }

    fn membership(&mut self, left: Expr) -> Result<ExprKind> {
        let (position, negated) = (left.position, self.reader.word("NOT"));
        refuse(self.reader, &["SIMILAR"])?;
        let kind = match self.reader.one_of("a test", &["IN", "BETWEEN", "LIKE", "ILIKE"])? {
            "IN" => {
                self.reader.symbol(Token::LParen)?;
                ExprKind::In(left.into(), self.listed(Token::RParen)?)
            }
            "BETWEEN" => {
                refuse(self.reader, &["SYMMETRIC", "ASYMMETRIC"])?;
                let low = self.above(Precedence::Membership)?;
                self.reader.expect_word("AND")?;
                ExprKind::Between([left, low, self.above(Precedence::Membership)?].into())
            }
            like => {
                refuse(self.reader, &["ANY", "SOME", "ALL"])?;
                let pattern = self.above(Precedence::Membership)?;
                let escape = match self.reader.word("ESCAPE") {
                    true => self.above(Precedence::Membership)?,
                    false => Expr { kind: ExprKind::Literal(Some("\\".into()), Type::Text), position },
                };
                call(&like.to_ascii_lowercase(), vec![left, pattern, escape])
            }
        };
        Ok(not_if(negated, kind, position))
    }

    /// Any number of expressions with commas between them, and then `close`.
    fn until(&mut self, close: Token) -> Result<Vec<Expr>> {
        if self.reader.consume_token(&close) { Ok(Vec::new()) } else { self.listed(close) }
    }

    /// As [`Climber::until`], with at least one.
    fn listed(&mut self, close: Token) -> Result<Vec<Expr>> {
        let mut items = vec![self.any()?];
        while self.reader.consume_token(&Token::Comma) {
            items.push(self.any()?);
        }
        refuse(self.reader, &["FROM", "ORDER"])?;
        if self.reader.consume_token(&close) {
            Ok(items)
        } else {
            Err(self.reader.expected(&format!("a comma or {close}")))
        }
    }

    fn operand(&mut self) -> Result<ExprKind> {
        if let Some(literal) = literal(self.reader)? {
            Ok(literal)
        } else if self.reader.consume_token(&Token::LParen) {
            let inner = self.any()?;
            if is_next(self.reader, Token::Comma) {
                return Err(unsupported(self.reader, "a row of values"));
            }
            self.reader.symbol(Token::RParen).map(|()| inner.kind)
        } else if self.reader.consume_token(&Token::Minus) {
            self.above(Precedence::Sign).map(negative)
        } else if self.reader.consume_token(&Token::Plus) {
            self.above(Precedence::Sign).map(|operand| ExprKind::Signed { minus: false, operand: operand.into() })
        } else if self.reader.word("NOT") {
            self.above(Precedence::Not).map(|operand| ExprKind::Not(operand.into()))
        } else if self.reader.word("CASE") {
            self.case()
        } else {
            self.named()
        }
    }

    fn case(&mut self) -> Result<ExprKind> {
        let subject = (!self.reader.peek_word("WHEN")).then(|| self.any()).transpose()?.map(Box::new);
        let mut branches = Vec::new();
        while branches.is_empty() || self.reader.peek_word("WHEN") {
            branches.push([self.after("WHEN")?, self.after("THEN")?]);
        }
        let otherwise = self.reader.word("ELSE").then(|| self.any()).transpose()?.map(Box::new);
        self.reader.expect_word("END").map(|()| ExprKind::Case { subject, branches, otherwise })
    }

    fn after(&mut self, word: &str) -> Result<Expr> {
        self.reader.expect_word(word).and_then(|()| self.any())
    }

    /// A column or a call.
    fn named(&mut self) -> Result<ExprKind> {
        if ["SELECT", "EXISTS", "WITH"].iter().any(|word| self.reader.peek_word(word)) {
            return Err(unsupported(self.reader, "a subquery"));
        }
        refuse(self.reader, &["ARRAY", "LEFT", "RIGHT"])?;
        if is_lacked_operator(&self.reader.peek_token_ref().token) {
            return Err(unsupported(self.reader, "this operator"));
        }
        if self.reader.word("CAST") {
            self.reader.symbol(Token::LParen)?;
            let operand = self.any()?;
            let cast = self.reader.expect_word("AS").and_then(|()| self.cast(operand))?;
            return self.reader.symbol(Token::RParen).map(|()| cast);
        }
        // GemFire XD also has `CURRENT TIMESTAMP` and its like, in two words.
        let mut takes = |name: &str| {
            self.reader.word(name) || name.split_once('_').is_some_and(|(a, b)| self.reader.words(&[a, b]))
        };
        if let Some(name) = NILADIC.iter().find(|name| takes(name)) {
            _ = self.reader.consume_tokens(&[Token::LParen, Token::RParen]);
            if is_next(self.reader, Token::LParen) {
                return Err(unsupported(self.reader, &format!("a precision after {name}")));
            }
            return Ok(call(name, Vec::new()));
        }
        if !names::is_name_next(self.reader) {
            return Err(self.reader.expected("an expression"));
        }
        let (mut table, mut name) = (None, names::name(self.reader)?);
        while self.reader.consume_token(&Token::Period) {
            table = Some(std::mem::replace(&mut name, names::label(self.reader)?));
        }
        match self.reader.consume_token(&Token::LParen) {
            true => {
                self.call(table.filter(|schema| schema != "pg_catalog").map_or(name.clone(), |it| it + "." + &name))
            }
            false => Ok(ExprKind::Column { table, name }),
        }
    }

    fn call(&mut self, name: String) -> Result<ExprKind> {
        refuse(self.reader, &["ALL", "BOTH", "LEADING", "TRAILING", "FROM", "VARIADIC"])?;
        let distinct = self.reader.word("DISTINCT");
        let counts_rows = name == "count" && !distinct && self.reader.consume_tokens(&[Token::Mul, Token::RParen]);
        let arguments = match name.as_str() {
            _ if counts_rows => Vec::new(),
            "count" if is_next(self.reader, Token::RParen) => {
                return Err(
                    Error::new(Code::WRONG_OBJECT_TYPE, "write count(*) to count rows").at(self.reader.position())
                );
            }
            "substring" => self.substring()?,
            "trim" => return self.call("btrim".into()),
            "extract" | "position" | "overlay" | "row" => {
                return Err(unsupported(self.reader, &format!("the function {name}")));
            }
            _ => self.until(Token::RParen)?,
        };
        refuse(self.reader, &["OVER", "FILTER", "WITHIN"])?;
        Ok(ExprKind::Call { name, arguments, distinct })
    }

    /// Its arguments have commas between them, or are `text [FROM start] [FOR length]` in either order.
    fn substring(&mut self) -> Result<Vec<Expr>> {
        let text = self.any()?;
        if self.reader.consume_token(&Token::Comma) {
            return Ok([text].into_iter().chain(self.listed(Token::RParen)?).collect());
        }
        let mut clause = |word| self.reader.word(word).then(|| self.any()).transpose();
        let (start, length) = (clause("FROM")?, clause("FOR")?);
        let one = Expr { kind: number("1".into()), position: text.position };
        let bounds = match (if start.is_some() { start } else { clause("FROM")? }, length) {
            (None, Some(length)) => [Some(one), Some(cast_to(length, Type::Int4.into()))],
            (start, length) => [start, length],
        };
        self.reader.symbol(Token::RParen)?;
        Ok([text].into_iter().chain(bounds.into_iter().flatten()).collect())
    }
}

/// A constant or a parameter, if one is next.
fn literal(reader: &mut Reader) -> Result<Option<ExprKind>> {
    let kind = match &reader.peek_token_ref().token {
        Token::Number(_, is_long) if *is_long || touches_word(reader) => {
            return Err(reader.expected("a space between this number and the letters after it"));
        }
        Token::Number(digits, _) => number(digits.replace('_', "")),
        Token::HexStringLiteral(digits) => ExprKind::Literal(Some(format!("\\x{digits}")), Type::Bytea),
        Token::Placeholder(name) => match name.strip_prefix('$').and_then(|number| number.parse::<u16>().ok()) {
            Some(number @ 1..) => ExprKind::Parameter(usize::from(number) - 1),
            _ => return Err(Error::new(Code::UNDEFINED_PARAMETER, format!("there is no parameter {name}"))),
        },
        Token::Word(_) if reader.peek_word("NULL") => ExprKind::Literal(None, Type::Unknown),
        Token::Word(_) if reader.peek_word("TRUE") => ExprKind::Literal(Some("t".into()), Type::Bool),
        Token::Word(_) if reader.peek_word("FALSE") => ExprKind::Literal(Some("f".into()), Type::Bool),
        Token::Word(_) if reader.peek_word("DEFAULT") => ExprKind::Default,
        Token::Word(_) => return typed_string(reader),
        token => match string_of(token) {
            Some(text) => ExprKind::Literal(Some(text.into()), Type::Unknown),
            None => return Ok(None),
        },
    };
    reader.advance_token();
    Ok(Some(kind))
}

/// Any of PostgreSQL's other operators, such as `~`, `@>` and `?`.
fn is_lacked_operator(token: &Token) -> bool {
    matches!(token, Token::ShiftLeft | Token::ShiftRight | Token::ArrowAt)
        || !matches!(token, Token::Word(_)) && token.to_string().starts_with(['~', '!', '@', '#', '^', '&', '|', '?'])
}

fn touches_word(reader: &Reader) -> bool {
    let after = reader.peek_nth_token_ref(1);
    matches!(&after.token, Token::Word(word) if word.quote_style.is_none())
        && after.span.start == reader.peek_token_ref().span.end
}

/// `DATE '2027-01-31'` and its like.
fn typed_string(reader: &mut Reader) -> Result<Option<ExprKind>> {
    let zoned = ["WITH", "WITHOUT"].iter().any(|word| reader.peek_words(&["TIMESTAMP", word]));
    if !zoned && string_of(&reader.peek_nth_token_ref(1).token).is_none() {
        return Ok(None);
    }
    let Some(ty) = names::known_type(reader)? else { return Ok(None) };
    let (position, mut text) = (reader.position(), reader.string()?);
    let units = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
    if let Some(unit) = units.into_iter().find(|unit| ty.base == Type::Interval && reader.peek_word(unit)) {
        // PostgreSQL would drop all that is finer than the unit.
        if unit != "SECOND" && text.trim().parse::<i64>().is_err() {
            return Err(unsupported(reader, "a unit after an interval that is no whole number"));
        }
        reader.advance_token();
        text.push_str(unit);
    }
    let ty = if ty.base == Type::Char { ty.base.into() } else { ty };
    Ok(Some(cast_to(Expr { kind: ExprKind::Literal(Some(text), Type::Unknown), position }, ty).kind))
}

fn number(text: String) -> ExprKind {
    let ty = match text.parse::<i64>().map(i32::try_from) {
        Ok(Ok(_)) => Type::Int4,
        Ok(Err(_)) => Type::Int8,
        Err(_) => Type::Numeric,
    };
    ExprKind::Literal(Some(text), ty)
}

/// The sign is part of a number, or the least integer would not be one.
fn negative(operand: Expr) -> ExprKind {
    match operand.kind {
        ExprKind::Literal(Some(text), ty) if ty.is_number() => {
            number(text.strip_prefix('-').map_or_else(|| format!("-{text}"), Into::into))
        }
        _ => ExprKind::Signed { minus: true, operand: operand.into() },
    }
}

fn cast_to(operand: Expr, ty: TypeName) -> Expr {
    Expr { position: operand.position, kind: ExprKind::Cast(operand.into(), ty) }
}

fn call(name: &str, arguments: Vec<Expr>) -> ExprKind {
    ExprKind::Call { name: name.into(), arguments, distinct: false }
}

fn not_if(negated: bool, kind: ExprKind, position: usize) -> ExprKind {
    if negated { ExprKind::Not(Expr { kind, position }.into()) } else { kind }
}
