//! Which of PostgreSQL's types hold every value of which others, with nothing rounded or cut off.

use crate::event::Column;
use crate::event::oid::*;
use crate::format::value::precision_and_scale;
use crate::listener::database::description::TargetColumn;
use crate::listener::database::shape::Fit;

/// From here on, a type's number differs from one database to the next.
pub const FIRST_USER_TYPE: u32 = 10_000;
/// What a modifier counts beside the characters of a `varchar`.
const HEADER: i32 = 4;

#[derive(Clone, Copy)]
struct Type {
    /// For an array, its element's.
    oid: u32,
    modifier: i32,
    is_array: bool,
}

pub fn fit(source: &Column, target: &TargetColumn) -> Fit {
    let of = |oid, element: Option<u32>, modifier| Type {
        oid: element.unwrap_or(oid),
        modifier,
        is_array: element.is_some(),
    };
    let from = of(source.type_oid, source.element.map(|element| element.type_oid), source.type_modifier);
    let to = of(target.type_oid, target.element_oid, target.type_modifier);
    if holds(to, from) || from.is_array && source.type_name == target.type_name {
        Fit::Holds
    } else if holds(from, to) && from.oid < FIRST_USER_TYPE && to.oid < FIRST_USER_TYPE {
        Fit::Narrower
    } else {
        Fit::Unlike
    }
}

fn holds(to: Type, from: Type) -> bool {
    let takes_any_text = to.oid == TEXT || to.oid == VARCHAR && to.modifier < 0;
    if to.is_array != from.is_array || takes_any_text {
        return takes_any_text && (!to.is_array || from.is_array);
    }
    let is_as_long = to.modifier < 0 || (0..=to.modifier).contains(&from.modifier);
    let decimals = |it: Type| if it.modifier < 0 { 6 } else { it.modifier };
    let has_digits = |whole, fraction| {
        precision_and_scale(to.modifier)
            .is_none_or(|(precision, scale)| precision - scale >= whole && scale >= fraction)
    };
    let is_whole_within = |digits| precision_and_scale(from.modifier).is_some_and(|(p, s)| s <= 0 && p - s <= digits);
    match (from.oid, to.oid) {
        (VARCHAR | BPCHAR, VARCHAR) | (BPCHAR, BPCHAR) | (BIT | VARBIT, VARBIT) => is_as_long,
        (UUID, VARCHAR) => to.modifier >= 36 + HEADER,
        (UUID, BPCHAR) => to.modifier == 36 + HEADER,
        (INT2, INT4 | INT8 | FLOAT4 | FLOAT8) | (INT4, INT8 | FLOAT8) | (FLOAT4, FLOAT8) => true,
        (INT2, NUMERIC) => has_digits(5, 0),
        (INT4, NUMERIC) => has_digits(10, 0),
        (INT8, NUMERIC) => has_digits(19, 0),
        (NUMERIC, INT2) => is_whole_within(4),
        (NUMERIC, INT4) => is_whole_within(9),
        (NUMERIC, INT8) => is_whole_within(18),
        (FLOAT4 | FLOAT8, NUMERIC) => to.modifier < 0,
        (NUMERIC, NUMERIC) => precision_and_scale(from.modifier).map_or(to.modifier < 0, |(p, s)| has_digits(p - s, s)),
        (TIME, TIME) | (TIMETZ, TIMETZ) | (TIMESTAMP, TIMESTAMP | TIMESTAMPTZ) | (TIMESTAMPTZ, TIMESTAMPTZ) => {
            decimals(to) >= decimals(from)
        }
        (DATE, TIMESTAMP | TIMESTAMPTZ) | (JSON, JSONB) | (JSONB, JSON) => true,
        // These refuse the text that they cannot read.
        (TEXT | VARCHAR | BPCHAR, UUID | JSON | JSONB | XML) => true,
        (TEXT | VARCHAR | BPCHAR, FIRST_USER_TYPE..) => to.modifier < 0,
        (FIRST_USER_TYPE.., FIRST_USER_TYPE..) => to.modifier < 0 || to.modifier == from.modifier,
        _ => from.oid == to.oid && (to.modifier < 0 || to.modifier == from.modifier),
    }
}
