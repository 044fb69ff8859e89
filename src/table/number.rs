//! Integers, floats and decimals, with PostgreSQL's ranges, rounding and scales.

use std::num::IntErrorKind;
use std::sync::Arc;

use super::decimal::{Decimal, Rounding};
use super::value::{Value, excerpt, invalid};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::{Arithmetic, Type};

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

pub fn out_of_range(ty: Type) -> Error {
    Error::new(Code::NUMBER_OUT_OF_RANGE, format!("{ty} out of range"))
}

fn text_out_of_range(text: &str, ty: Type) -> Error {
    Error::new(Code::NUMBER_OUT_OF_RANGE, format!("value \"{}\" is out of range for type {ty}", excerpt(text)))
}

pub fn division_by_zero() -> Error {
    Error::new(Code::DIVISION_BY_ZERO, "division by zero")
}

/// Checks an integer, which is `None` if it has overflowed already, against its type.
pub fn integer(value: Option<i64>, ty: Type) -> Result<i64> {
    let fits = |&value: &i64| match ty {
        Type::Int2 => i16::try_from(value).is_ok(),
        Type::Int4 => i32::try_from(value).is_ok(),
        _ => true,
    };
    value.filter(fits).ok_or_else(|| out_of_range(ty))
}

pub fn parse_integer(text: &str, ty: Type) -> Result<i64> {
    match text.trim_ascii().parse::<i64>() {
        Err(cause) if matches!(cause.kind(), IntErrorKind::Empty | IntErrorKind::InvalidDigit) => {
            Err(invalid(ty, text))
        }
        parsed => integer(parsed.ok(), ty).map_err(|_| text_out_of_range(text, ty)),
    }
}

pub fn parse_float(text: &str, ty: Type) -> Result<f64> {
    let trimmed = text.trim_ascii();
    let parsed = if ty == Type::Float4 { trimmed.parse::<f32>().map(f64::from) } else { trimmed.parse() };
    let float = parsed.map_err(|_| invalid(ty, text))?;
    let mut mantissa = trimmed.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (float.is_infinite() || float == 0.0) && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err(text_out_of_range(text, ty));
    }
    Ok(float)
}

/// The shortest digits that read back exactly.
pub fn format_float(float: f64, ty: Type) -> String {
    if !float.is_finite() {
        return float.to_string().replace("inf", "Infinity");
    }
    let single = ty == Type::Float4;
    let scientific = if single { format!("{:e}", float as f32) } else { format!("{float:e}") };
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 if single => (float as f32).to_string(),
        -4..15 if !single => float.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

pub fn parse_decimal(text: &str) -> Result<Value<'static>> {
    let trimmed = text.trim_ascii();
    let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
    if unsigned.starts_with(['n', 'N', 'i', 'I']) {
        return trimmed.parse().map(Value::Float).map_err(|_| invalid(Type::Numeric, text));
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, count) = (whole.bytes().chain(fraction.bytes()), whole.len() + fraction.len());
    let well_formed = count > 0 && digits.clone().all(|byte| byte.is_ascii_digit());
    let exponent = exponent.parse::<i64>().ok().filter(|_| well_formed).ok_or_else(|| invalid(Type::Numeric, text))?;
    let scale = (fraction.len() as i64).saturating_sub(exponent);
    // Checked on the text, since reading or scaling a huge number is what takes the time.
    if scale > MAX_SCALE || (count as i64).saturating_sub(scale) > MAX_WHOLE_DIGITS {
        return Err(overflow());
    }
    decimal(Decimal::of_digits(trimmed.starts_with('-'), &digits.collect::<Vec<u8>>(), scale))
}

fn overflow() -> Error {
    Error::new(Code::NUMBER_OUT_OF_RANGE, "value overflows numeric format")
}

/// Every decimal is made here, so that none has a negative scale or passes the limits.
pub fn decimal(mut number: Decimal) -> Result<Value<'static>> {
    if !(0..=MAX_SCALE).contains(&number.scale()) {
        number = number.round(number.scale().clamp(0, MAX_SCALE), Rounding::Nearest);
    }
    if number.whole_digits() > MAX_WHOLE_DIGITS { Err(overflow()) } else { Ok(Value::Decimal(Arc::new(number))) }
}

pub fn round(value: Value<'_>, scale: i64, rounding: Rounding) -> Result<Value<'_>> {
    match value {
        Value::Decimal(number) if number.scale() != scale => {
            decimal(number.round(scale.clamp(-MAX_WHOLE_DIGITS, MAX_SCALE), rounding))
        }
        value => Ok(value),
    }
}

/// Rounds to `numeric(digits, scale)`.
pub fn fit(value: Value<'_>, digits: u32, scale: i16) -> Result<Value<'_>> {
    let room = i64::from(digits) - i64::from(scale);
    match round(value, scale.into(), Rounding::Nearest)? {
        Value::Decimal(number) if number.sign() == 0 || number.whole_digits() <= room => Ok(Value::Decimal(number)),
        Value::Float(float) if float.is_nan() => Ok(Value::Float(float)),
        _ => Err(Error::new(Code::NUMBER_OUT_OF_RANGE, "numeric field overflow").with_detail(format!(
            "A field with precision {digits}, scale {scale} must round to an absolute value less than 10^{room}."
        ))),
    }
}

/// Beside NaN or an infinity, only the sign of a decimal matters.
pub fn float_or_sign(value: &Value<'_>) -> f64 {
    match value {
        Value::Float(float) => *float,
        Value::Decimal(number) => number.sign().into(),
        _ => 0.0,
    }
}

pub fn convert(value: Value<'_>, from: Type, to: Type) -> Result<Value<'_>> {
    const INT8_LIMIT: f64 = -(i64::MIN as f64);
    Ok(match (value, to) {
        (Value::Int(int), Type::Numeric) => decimal(int.into())?,
        (Value::Int(int), Type::Float4) => Value::Float((int as f32).into()),
        (Value::Int(int), Type::Float8) => Value::Float(int as f64),
        (Value::Int(int), _) => Value::Int(integer(Some(int), to)?),
        (Value::Decimal(number), Type::Float4 | Type::Float8) => Value::Float(parse_float(&number.text(), to)?),
        (Value::Decimal(number), _) if to.is_integer() => {
            Value::Int(integer(number.round(0, Rounding::Nearest).text().parse().ok(), to)?)
        }
        (Value::Float(float), Type::Float4) => Value::Float(checked_float(float, to, float.is_finite(), float != 0.0)?),
        (Value::Float(float), Type::Numeric) if float.is_finite() => {
            let digits = if from == Type::Float4 { 5 } else { 14 };
            let scientific = format!("{float:.digits$e}");
            let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
            parse_decimal(&format!("{}e{exponent}", mantissa.trim_end_matches('0')))?
        }
        (Value::Float(float), _) if to.is_integer() && from == Type::Numeric => {
            return Err(Error::new(Code::NOT_SUPPORTED, format!("cannot convert {float} to {to}")));
        }
        (Value::Float(float), _) if to.is_integer() => {
            let whole = float.round_ties_even();
            Value::Int(integer((-INT8_LIMIT..INT8_LIMIT).contains(&whole).then_some(whole as i64), to)?)
        }
        (value, _) => value,
    })
}

/// Rounds a result to its type, and refuses one that should have been finite or other than zero.
fn checked_float(float: f64, ty: Type, finite: bool, nonzero: bool) -> Result<f64> {
    let float = if ty == Type::Float4 { (float as f32).into() } else { float };
    if finite && float.is_infinite() || nonzero && float == 0.0 {
        let way = if float == 0.0 { "underflow" } else { "overflow" };
        return Err(Error::new(Code::NUMBER_OUT_OF_RANGE, format!("value out of range: {way}")));
    }
    Ok(float)
}

/// Both numbers are of type `ty`, and neither is NULL.
pub fn calculate(operator: Arithmetic, a: &Value<'_>, b: &Value<'_>, ty: Type) -> Result<Value<'static>> {
    let divides = matches!(operator, Arithmetic::Divide | Arithmetic::Remainder);
    match (a, b) {
        (Value::Int(_), Value::Int(0)) if divides => Err(division_by_zero()),
        (&Value::Int(a), &Value::Int(b)) => {
            let result = match operator {
                Arithmetic::Add => a.checked_add(b),
                Arithmetic::Subtract => a.checked_sub(b),
                Arithmetic::Multiply => a.checked_mul(b),
                Arithmetic::Divide => a.checked_div(b),
                Arithmetic::Remainder => Some(a.wrapping_rem(b)),
            };
            integer(result, ty).map(Value::Int)
        }
        (Value::Decimal(_), Value::Decimal(b)) if divides && b.sign() == 0 => Err(division_by_zero()),
        (Value::Decimal(a), Value::Decimal(b)) => decimal(match operator {
            Arithmetic::Add => a.plus(b),
            Arithmetic::Subtract => a.plus(&b.negated()),
            // Known beforehand, which spares the longest multiplications.
            Arithmetic::Multiply if a.whole_digits() + b.whole_digits() - 1 > MAX_WHOLE_DIGITS => {
                return Err(overflow());
            }
            Arithmetic::Multiply => a.times(b),
            Arithmetic::Divide => divide(a, b),
            Arithmetic::Remainder => a.remainder(b),
        }),
        (Value::Decimal(_), Value::Float(infinity)) if divides && infinity.is_infinite() => match operator {
            Arithmetic::Divide => decimal(Decimal::default()),
            _ => Ok(a.clone().into_owned()),
        },
        _ => {
            let (a, b) = (float_or_sign(a), float_or_sign(b));
            let (result, nonzero) = match operator {
                _ if divides && b == 0.0 && !a.is_nan() => return Err(division_by_zero()),
                Arithmetic::Add => (a + b, false),
                Arithmetic::Subtract => (a - b, false),
                Arithmetic::Multiply => (a * b, a != 0.0 && b != 0.0),
                Arithmetic::Divide => (a / b, a != 0.0 && b.is_finite()),
                Arithmetic::Remainder => (a % b, false),
            };
            checked_float(result, ty, a.is_finite() && b.is_finite(), nonzero).map(Value::Float)
        }
    }
}

pub fn negate(value: &Value<'_>, ty: Type) -> Result<Value<'static>> {
    match value {
        Value::Int(int) => integer(int.checked_neg(), ty).map(Value::Int),
        Value::Float(float) => Ok(Value::Float(-float)),
        Value::Decimal(number) => decimal(number.negated()),
        _ => Ok(Value::Null),
    }
}

/// PostgreSQL gives a quotient at least 16 digits, by an estimate made in base 10,000.
fn divide(a: &Decimal, b: &Decimal) -> Decimal {
    let leading = |number: &Decimal| {
        let weight = if number.sign() == 0 { 0 } else { (number.whole_digits() - 1).div_euclid(4) };
        (weight, number.magnitude_at(-4 * weight).first().copied())
    };
    let ((a_weight, a_first), (b_weight, b_first)) = (leading(a), leading(b));
    let weight = a_weight - b_weight - i64::from(a_first <= b_first);
    let scale = (16 - 4 * weight).max(a.scale()).max(b.scale()).clamp(0, 1000);
    a.quotient(b, scale + 1).round(scale, Rounding::Nearest)
}
