//! The functions, and the operators that work as functions. Each gives NULL if an argument is NULL.

use foldhash::HashSet;

use super::cast::{Coercion, cast};
use super::decimal::Rounding;
use super::node::{Environment, Function, Varies};
use super::time::{self, DAY, HOUR, MINUTE, SECOND, Zone};
use super::value::{Value, check_size};
use super::{json, like, number};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::Type::{self, *};

pub struct Signature {
    /// Its names, with spaces between.
    names: &'static str,
    pub takes: &'static [Type],
    pub gives: Type,
    pub varies: Varies,
    pub function: Function,
}

const fn pure(names: &'static str, takes: &'static [Type], gives: Type, function: Function) -> Signature {
    Signature { names, takes, gives, varies: Varies::Never, function }
}

const fn varying(names: &'static str, gives: Type, varies: Varies, function: Function) -> Signature {
    Signature { names, takes: &[], gives, varies, function }
}

const fn of_session(names: &'static str, gives: Type, function: Function) -> Signature {
    varying(names, gives, Varies::ByExecution, function)
}

const VERSION: &str = concat!("PostgreSQL 15.0 (aftercommit ", env!("CARGO_PKG_VERSION"), ")");

/// Where several could take the arguments and none takes them as they are, the first does.
const FUNCTIONS: &[Signature] = &[
    of_session("now current_timestamp transaction_timestamp", Timestamptz, |_, session| Ok(Value::Int(session.now))),
    of_session("localtimestamp", Timestamp, |_, session| now_as(Timestamp, session)),
    of_session("current_date", Date, |_, session| now_as(Date, session)),
    of_session("localtime current_time", Time, |_, session| now_as(Time, session)),
    of_session("current_user session_user current_role user", Text, |_, session| text(session.user)),
    of_session("current_database current_catalog", Text, |_, session| text(session.database)),
    of_session("current_schema", Text, |_, session| text(session.schema)),
    varying("clock_timestamp", Timestamptz, Varies::ByRow, |_, _| Ok(Value::Int(crate::event::now()))),
    varying("random", Float8, Varies::ByRow, |_, _| Ok(Value::Float(rand::random()))),
    varying("gen_random_uuid", Uuid, Varies::ByRow, |_, _| Ok(uuid::Uuid::new_v4().to_string().into())),
    pure("version", &[], Text, |_, _| text(VERSION)),
    pure("pg_is_in_recovery", &[], Bool, |_, _| Ok(Value::Bool(false))),
    pure("||", &[Text, Text], Text, |a, _| concatenate(a[0].as_str(), a[1].as_str())),
    pure("||", &[Bytea, Bytea], Bytea, |a, _| concatenate(a[0].as_str(), &a[1].as_str()[2..])),
    pure("||", &[Jsonb, Jsonb], Jsonb, |a, _| json::concatenate(a[0].as_str(), a[1].as_str())),
    pure("like", &[Text, Text, Text], Bool, |a, _| like(a)),
    pure("like", &[Char, Text, Text], Bool, |a, _| like(a)),
    pure("like", &[Name, Text, Text], Bool, |a, _| ilike(a)),
    pure("ilike", &[Text, Text, Text], Bool, |a, _| ilike(a)),
    pure("ilike", &[Char, Text, Text], Bool, |a, _| ilike(a)),
    pure("lower", &[Text], Text, |a, _| Ok(lower(a[0].as_str()).into())),
    pure("upper", &[Text], Text, |a, _| Ok(map_each(a[0].as_str(), char::to_uppercase).into())),
    pure("length char_length character_length", &[Text], Int4, |a, _| count(a[0].as_str().chars().count())),
    pure("octet_length", &[Text], Int4, |a, _| count(a[0].as_str().len())),
    pure("octet_length", &[Char], Int4, |a, _| count(a[0].as_str().len())),
    pure("length octet_length", &[Bytea], Int4, |a, _| count(a[0].as_str().len() / 2 - 1)),
    pure("btrim", &[Text], Text, |a, _| text(a[0].as_str().trim_matches(' '))),
    pure("ltrim", &[Text], Text, |a, _| text(a[0].as_str().trim_start_matches(' '))),
    pure("rtrim", &[Text], Text, |a, _| text(a[0].as_str().trim_end_matches(' '))),
    pure("btrim", &[Text, Text], Text, |a, _| text(a[0].as_str().trim_matches(among(&a[1])))),
    pure("ltrim", &[Text, Text], Text, |a, _| text(a[0].as_str().trim_start_matches(among(&a[1])))),
    pure("rtrim", &[Text, Text], Text, |a, _| text(a[0].as_str().trim_end_matches(among(&a[1])))),
    pure("substring", &[Text, Text], Text, |_, _| Err(no_patterns())),
    pure("substring", &[Text, Text, Text], Text, |_, _| Err(no_patterns())),
    pure("substr substring", &[Text, Int4], Text, |a, _| substring(a[0].as_str(), a[1].as_int(), i64::MAX / 2)),
    pure("substr substring", &[Text, Int4, Int4], Text, |a, _| substring(a[0].as_str(), a[1].as_int(), a[2].as_int())),
    pure("replace", &[Text, Text, Text], Text, |a, _| replace(a[0].as_str(), a[1].as_str(), a[2].as_str())),
    pure("repeat", &[Text, Int4], Text, |a, _| repeat(a[0].as_str(), a[1].as_int().max(0) as usize)),
    pure("abs", &[Float8], Float8, |a, _| float(&a[0], f64::abs)),
    pure("abs", &[Float4], Float4, |a, _| float(&a[0], f64::abs)),
    pure("abs", &[Int2], Int2, |a, _| number::integer(a[0].as_int().checked_abs(), Int2).map(Value::Int)),
    pure("abs", &[Int4], Int4, |a, _| number::integer(a[0].as_int().checked_abs(), Int4).map(Value::Int)),
    pure("abs", &[Int8], Int8, |a, _| number::integer(a[0].as_int().checked_abs(), Int8).map(Value::Int)),
    pure("abs", &[Numeric], Numeric, |a, _| match &a[0] {
        Value::Decimal(number) => number::decimal(number.abs()),
        special => float(special, f64::abs),
    }),
    pure("round", &[Float8], Float8, |a, _| float(&a[0], f64::round_ties_even)),
    pure("floor", &[Float8], Float8, |a, _| float(&a[0], f64::floor)),
    pure("ceil ceiling", &[Float8], Float8, |a, _| float(&a[0], f64::ceil)),
    pure("trunc", &[Float8], Float8, |a, _| float(&a[0], f64::trunc)),
    pure("round", &[Numeric], Numeric, |a, _| round(a, Rounding::Nearest)),
    pure("round", &[Numeric, Int4], Numeric, |a, _| round(a, Rounding::Nearest)),
    pure("floor", &[Numeric], Numeric, |a, _| round(a, Rounding::Floor)),
    pure("ceil ceiling", &[Numeric], Numeric, |a, _| round(a, Rounding::Ceiling)),
    pure("trunc", &[Numeric], Numeric, |a, _| round(a, Rounding::TowardZero)),
    pure("trunc", &[Numeric, Int4], Numeric, |a, _| round(a, Rounding::TowardZero)),
    pure("date_trunc", &[Text, Timestamptz], Timestamptz, |a, session| date_trunc(a, session.zone)),
    pure("date_trunc", &[Text, Timestamp], Timestamp, |a, _| date_trunc(a, None)),
    pure("->", &[Jsonb, Text], Jsonb, |a, _| json::member(a[0].as_str(), &a[1])),
    pure("->", &[Jsonb, Int4], Jsonb, |a, _| json::member(a[0].as_str(), &a[1])),
    pure("->", &[Json, Text], Json, |a, _| json::member(a[0].as_str(), &a[1])),
    pure("->", &[Json, Int4], Json, |a, _| json::member(a[0].as_str(), &a[1])),
    pure("->>", &[Jsonb, Text], Text, |a, _| json::member_text(a[0].as_str(), &a[1])),
    pure("->>", &[Jsonb, Int4], Text, |a, _| json::member_text(a[0].as_str(), &a[1])),
    pure("->>", &[Json, Text], Text, |a, _| json::member_text(a[0].as_str(), &a[1])),
    pure("->>", &[Json, Int4], Text, |a, _| json::member_text(a[0].as_str(), &a[1])),
];

/// PostgreSQL's best-known other functions, which are refused rather than said not to exist.
const LACKED: &str = "age array_agg ascii bit_length bool_and bool_or chr concat concat_ws currval date_bin date_part decode \
    div encode every exp format generate_series initcap json_agg json_build_object jsonb_agg jsonb_array_length \
    jsonb_build_array jsonb_build_object jsonb_set jsonb_typeof lastval ln log lpad make_date make_interval md5 mod \
    nextval pg_sleep pg_typeof pi pow power regexp_match regexp_replace reverse rpad setval sha256 sign split_part sqrt \
    starts_with statement_timestamp stddev string_agg strpos timezone to_char to_date to_hex to_json to_jsonb to_number \
    to_timestamp translate unnest variance";

/// Why [`find`] found nothing.
pub fn missing(name: &str, given: &[Type]) -> Error {
    let call = format!("{name}({})", given.iter().map(Type::to_string).collect::<Vec<_>>().join(", "));
    let error = match LACKED.split(' ').any(|lacked| lacked == name) || given.first() == Some(&Bytea) {
        true => Error::new(Code::NOT_SUPPORTED, format!("function {call} is not supported on hosted tables")),
        false => Error::new(Code::UNDEFINED_FUNCTION, format!("function {call} does not exist")),
    };
    error.with_hint("Hosted tables have only some of PostgreSQL's functions, and arguments may need casts.")
}

pub fn find(name: &str, given: &[Type]) -> Option<&'static Signature> {
    let takes = |signature: &Signature, accept: fn(Type, Type) -> bool| {
        signature.takes.len() == given.len() && given.iter().zip(signature.takes).all(|(from, to)| accept(*from, *to))
    };
    let mut named = FUNCTIONS.iter().filter(|signature| signature.names.split(' ').any(|known| known == name));
    let exact = named.clone().find(|signature| takes(signature, |from, to| from == to || from == Unknown));
    exact.or_else(|| named.find(|signature| takes(signature, |from, to| Coercion::Implicit.allows(from, to))))
}

fn text(text: &str) -> Result<Value<'static>> {
    Ok(text.to_owned().into())
}

fn count(count: usize) -> Result<Value<'static>> {
    Ok(Value::Int(count as i64))
}

fn float(value: &Value<'_>, function: fn(f64) -> f64) -> Result<Value<'static>> {
    Ok(Value::Float(function(number::float_or_sign(value))))
}

fn round(arguments: &[Value<'_>], mode: Rounding) -> Result<Value<'static>> {
    number::round(arguments[0].clone().into_owned(), arguments.get(1).map_or(0, Value::as_int), mode)
}

fn among(characters: &Value<'_>) -> impl Fn(char) -> bool + use<> {
    let characters: HashSet<char> = characters.as_str().chars().collect();
    move |character| characters.contains(&character)
}

fn concatenate(a: &str, b: &str) -> Result<Value<'static>> {
    check_size(a.len() + b.len()).map(|()| [a, b].concat().into())
}

fn repeat(text: &str, times: usize) -> Result<Value<'static>> {
    check_size(text.len().saturating_mul(times)).map(|()| text.repeat(times).into())
}

fn replace(within: &str, old: &str, new: &str) -> Result<Value<'static>> {
    if old.is_empty() {
        return text(within);
    }
    check_size(within.len() + within.matches(old).count() * new.len().saturating_sub(old.len()))?;
    Ok(within.replace(old, new).into())
}

fn substring(text: &str, start: i64, length: i64) -> Result<Value<'static>> {
    if length < 0 {
        return Err(Error::new(Code::from_text("22011"), "negative substring length not allowed"));
    }
    let (skipped, end) = ((start - 1).max(0) as usize, (start - 1 + length).max(0) as usize);
    Ok(text.chars().take(end).skip(skipped).collect::<String>().into())
}

fn no_patterns() -> Error {
    Error::new(Code::NOT_SUPPORTED, "substring with a pattern is not supported on hosted tables")
        .with_hint("If a position is meant, cast it to integer.")
}

pub fn lower(text: &str) -> String {
    map_each(text, |letter| letter.to_lowercase().take(1))
}

/// A letter whose other case is several letters, such as `ß`, stays as it is.
fn map_each<I: ExactSizeIterator<Item = char>>(text: &str, map: fn(char) -> I) -> String {
    text.chars()
        .map(|letter| Some(map(letter)).filter(|to| to.len() == 1).and_then(I::last).unwrap_or(letter))
        .collect()
}

fn like(arguments: &[Value<'_>]) -> Result<Value<'static>> {
    like::like(arguments[0].as_str(), arguments[1].as_str(), arguments[2].as_str(), |part| part).map(Value::Bool)
}

fn ilike(arguments: &[Value<'_>]) -> Result<Value<'static>> {
    let text = lower(arguments[0].as_str());
    like::like(&text, arguments[1].as_str(), arguments[2].as_str(), |part| lower(&part)).map(Value::Bool)
}

fn now_as(ty: Type, session: &Environment<'_>) -> Result<Value<'static>> {
    cast(Value::Int(session.now), Timestamptz, ty.into(), Coercion::Explicit, session.zone)
}

fn date_trunc(arguments: &[Value<'_>], zone: Zone<'_>) -> Result<Value<'static>> {
    let (unit, instant) = (arguments[0].as_str(), arguments[1].as_int());
    let micros = time::to_local(instant, zone)?;
    if time::is_infinite(micros) {
        return Ok(Value::Int(micros));
    }
    let (date, floor) = (time::date_of(micros), |step: i64| micros - micros.rem_euclid(step));
    let start = match unit.to_ascii_lowercase().trim_end_matches('s') {
        "microsecond" => micros,
        "millisecond" => floor(1000),
        "second" => floor(SECOND),
        "minute" => floor(MINUTE),
        "hour" => floor(HOUR),
        "day" => floor(DAY),
        "week" => floor(DAY) - DAY * i64::from(date.weekday().to_monday_zero_offset()),
        "month" => time::midnight(date.first_of_month()),
        "quarter" => time::midnight(jiff::civil::date(date.year(), date.month() - (date.month() - 1) % 3, 1)),
        "year" => time::midnight(date.first_of_year()),
        _ => return Err(Error::new(Code::INVALID_PARAMETER, format!("unit \"{unit}\" not recognized"))),
    };
    // Within an hour the offset stays, which tells apart the two passes of an hour that repeats.
    Ok(Value::Int(if start >= floor(HOUR) { instant - (micros - start) } else { time::from_local(start, zone)? }))
}
