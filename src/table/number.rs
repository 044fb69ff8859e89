//! Integers, floats and decimals, with PostgreSQL's ranges, rounding and scales.

use std::num::IntErrorKind;
use std::sync::Arc;

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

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
    let magnitude = match count {
        ..=19 => digits.fold(0u64, |sum, digit| sum * 10 + u64::from(digit - b'0')).into(),
        _ => BigInt::parse_bytes(&digits.collect::<Vec<u8>>(), 10).unwrap_or_default(),
    };
    decimal(BigDecimal::new(if trimmed.starts_with('-') { -magnitude } else { magnitude }, scale))
}

fn overflow() -> Error {
    Error::new(Code::NUMBER_OUT_OF_RANGE, "value overflows numeric format")
}

/// Every decimal is made here, so that none has a negative scale or passes the limits.
pub fn decimal(mut number: BigDecimal) -> Result<Value<'static>> {
    let scale = number.fractional_digit_count();
    if number.as_bigint_and_scale().0.bits() > MAX_WHOLE_DIGITS as u64 && whole_digits(&number) > MAX_WHOLE_DIGITS {
        return Err(overflow());
    }
    if !(0..=MAX_SCALE).contains(&scale) {
        number = number.with_scale_round(scale.clamp(0, MAX_SCALE), RoundingMode::HalfUp);
    }
    Ok(Value::Decimal(Arc::new(number)))
}

fn whole_digits(number: &BigDecimal) -> i64 {
    number.digits() as i64 - number.fractional_digit_count()
}

pub fn round(value: Value<'_>, scale: i64, mode: RoundingMode) -> Result<Value<'_>> {
    match value {
        Value::Decimal(number) if number.fractional_digit_count() != scale => {
            decimal(number.with_scale_round(scale.clamp(-MAX_WHOLE_DIGITS, MAX_SCALE), mode))
        }
        value => Ok(value),
    }
}

/// Rounds to `numeric(digits, scale)`.
pub fn fit(value: Value<'_>, digits: u32, scale: i16) -> Result<Value<'_>> {
    let room = i64::from(digits) - i64::from(scale);
    match round(value, scale.into(), RoundingMode::HalfUp)? {
        Value::Decimal(number) if number.is_zero() || whole_digits(&number) <= room => Ok(Value::Decimal(number)),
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
        Value::Decimal(number) if number.sign() == Sign::Minus => -1.0,
        Value::Decimal(number) if number.sign() == Sign::Plus => 1.0,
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
        (Value::Decimal(number), Type::Float4 | Type::Float8) => {
            Value::Float(parse_float(&number.to_plain_string(), to)?)
        }
        (Value::Decimal(number), _) if to.is_integer() => {
            Value::Int(integer(number.with_scale_round(0, RoundingMode::HalfUp).to_i64(), to)?)
        }
        (Value::Float(float), Type::Float4) => Value::Float(checked_float(float, to, float.is_finite(), float != 0.0)?),
        (Value::Float(float), Type::Numeric) if float.is_finite() => {
            let digits = if from == Type::Float4 { 5 } else { 14 };
            decimal(format!("{float:.digits$e}").parse::<BigDecimal>().unwrap_or_default().normalized())?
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
        (Value::Decimal(_), Value::Decimal(b)) if divides && b.is_zero() => Err(division_by_zero()),
        (Value::Decimal(a), Value::Decimal(b)) => {
            let (a, b) = (a.as_ref(), b.as_ref());
            let (a_scale, b_scale) = (a.fractional_digit_count(), b.fractional_digit_count());
            decimal(match operator {
                Arithmetic::Add => (a + b).with_scale(a_scale.max(b_scale)),
                Arithmetic::Subtract => (a - b).with_scale(a_scale.max(b_scale)),
                Arithmetic::Multiply => (a * b).with_scale(a_scale + b_scale),
                Arithmetic::Divide => divide(a, b),
                Arithmetic::Remainder => (a % b).with_scale(a_scale.max(b_scale)),
            })
        }
        (Value::Decimal(_), Value::Float(infinity)) if divides && infinity.is_infinite() => match operator {
            Arithmetic::Divide => decimal(BigDecimal::zero()),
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
        Value::Decimal(number) => decimal(-number.as_ref()),
        _ => Ok(Value::Null),
    }
}

/// PostgreSQL gives a quotient at least 16 digits, by an estimate made in base 10,000.
fn divide(a: &BigDecimal, b: &BigDecimal) -> BigDecimal {
    let leading = |number: &BigDecimal| {
        let weight = if number.is_zero() { 0 } else { (whole_digits(number) - 1).div_euclid(4) };
        (weight, number.abs().with_scale(-4 * weight).into_bigint_and_scale().0)
    };
    let ((a_weight, a_first), (b_weight, b_first)) = (leading(a), leading(b));
    let weight = a_weight - b_weight - i64::from(a_first <= b_first);
    let (divisor, b_scale) = b.as_bigint_and_scale();
    let scale = (16 - 4 * weight).max(a.fractional_digit_count()).max(b_scale).clamp(0, 1000);
    let dividend = a.with_scale(scale + 1 + b_scale).into_bigint_and_scale().0;
    BigDecimal::new(dividend / divisor.as_ref(), scale + 1).with_scale_round(scale, RoundingMode::HalfUp)
}
