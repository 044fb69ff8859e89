//! PostgreSQL's rules for the type in which values of several types meet.

use super::cast::Coercion;
use super::interval;
use crate::error::{Code, Error, Result};
use crate::sql::hosted::{Arithmetic, Comparison, Type};

/// The wider of two types of one family.
fn wider(a: Type, b: Type) -> Option<Type> {
    match (a, b) {
        (Type::Unknown, known) | (known, Type::Unknown) => Some(known),
        _ => Coercion::Implicit.allows(a.min(b), a.max(b)).then_some(a.max(b)),
    }
}

/// The type of the operands of an operator.
fn operands(a: Type, b: Type) -> Option<Type> {
    match (a.min(b), a.max(b)) {
        (narrow, Type::Float4) if narrow != Type::Float4 && narrow.is_number() => Some(Type::Float8),
        (Type::Char, Type::Varchar) => Some(Type::Char),
        (Type::Varchar | Type::Unknown, Type::Varchar | Type::Unknown) => Some(Type::Text),
        _ => wider(a, b),
    }
}

pub fn no_operator(symbol: &str, left: Type, right: Type) -> Error {
    if left == Type::Jsonb && (right == Type::Jsonb || symbol == "-") {
        return Error::new(Code::NOT_SUPPORTED, format!("the operator {symbol} is not supported on hosted jsonb"))
            .with_hint("Take out a member with ->>, and work on that.");
    }
    Error::new(Code::UNDEFINED_FUNCTION, format!("operator does not exist: {left} {symbol} {right}"))
        .with_hint("No operator matches the given name and argument types. You might need to add explicit type casts.")
}

pub fn is_ordered(ty: Type) -> bool {
    !matches!(ty, Type::Json | Type::Jsonb | Type::Other)
}

pub fn compared(comparison: Comparison, left: Type, right: Type) -> Result<Type> {
    let equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual | Comparison::Same);
    let works = |ty: &Type| is_ordered(*ty) || equality && *ty != Type::Json;
    operands(left, right).filter(works).ok_or_else(|| no_operator(comparison.symbol(), left, right))
}

/// The types that the operands take, and that of the result.
pub fn calculated(operator: Arithmetic, left: Type, right: Type) -> Result<[Type; 3]> {
    let works = |ty: &Type| ty.is_number() && (operator != Arithmetic::Remainder || *ty <= Type::Numeric);
    let signature = operands(left, right).filter(works).map(|ty| [ty; 3]);
    signature.or_else(|| interval::signature(operator, left, right)).ok_or_else(|| match (left, right) {
        (Type::Unknown, Type::Unknown) => {
            let message = format!("operator is not unique: unknown {} unknown", operator.symbol());
            Error::new(Code::from_text("42725"), message).with_hint("Cast one of the operands.")
        }
        _ => no_operator(operator.symbol(), left, right),
    })
}

/// The type of a `CASE`, a `COALESCE` or a list. Among strings, the first stays.
pub fn common(construct: &str, types: impl IntoIterator<Item = Type>) -> Result<Type> {
    let common = types.into_iter().try_fold(Type::Unknown, |a, b| match wider(a, b) {
        Some(_) if a.is_string() => Ok(a),
        Some(ty) => Ok(ty),
        None => Err(Error::new(Code::DATATYPE_MISMATCH, format!("{construct} types {a} and {b} cannot be matched"))),
    })?;
    Ok(if common == Type::Unknown { Type::Text } else { common })
}
