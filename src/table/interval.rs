//! Intervals, and arithmetic on dates and times.

use std::fmt;

use jiff::Span;

use super::time::{self, DAY, HOUR, MINUTE, SECOND, Scanner, Zone};
use super::value::{Value, excerpt};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::{Arithmetic, Type};

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

/// The spellings of each unit, and its months, days and microseconds.
const UNITS: [(&[&str], i32, i32, i64); 9] = [
    (&["y", "yr", "yrs", "year", "years"], 12, 0, 0),
    (&["mon", "mons", "month", "months"], 1, 0, 0),
    (&["w", "week", "weeks"], 0, 7, 0),
    (&["d", "day", "days"], 0, 1, 0),
    (&["h", "hr", "hrs", "hour", "hours"], 0, 0, HOUR),
    (&["m", "min", "mins", "minute", "minutes"], 0, 0, MINUTE),
    (&["", "s", "sec", "secs", "second", "seconds"], 0, 0, SECOND),
    (&["ms", "millisecond", "milliseconds"], 0, 0, 1000),
    (&["us", "microsecond", "microseconds"], 0, 0, 1),
];

impl Interval {
    /// Reads the likes of `1 year 2.5 days -03:04:05 ago`.
    pub fn parse(text: &str) -> Result<Interval> {
        Interval::read(&text.trim_ascii().to_ascii_lowercase()).ok_or_else(|| {
            Error::new(Code::INVALID_DATETIME, format!("invalid input syntax for type interval: \"{}\"", excerpt(text)))
                .with_hint("Write it as in '2 days 3 hours' or '01:30:00'.")
        })
    }

    fn read(mut rest: &str) -> Option<Interval> {
        let mut take = |accept: fn(char) -> bool| {
            let after = rest.trim_start_matches(accept);
            let taken = &rest[..rest.len() - after.len()];
            rest = after.trim_ascii_start();
            (taken, rest.is_empty())
        };
        let (mut total, mut counts_days) = (Interval::default(), false);
        loop {
            let (amount, _) = take(|c| c.is_ascii_digit() || "+-.:".contains(c));
            let (unit, is_last) = take(|c| c.is_ascii_alphabetic());
            if counts_days && !amount.contains(':') && !unit.starts_with('h') {
                return None;
            }
            // A bare number is seconds at the end, and days before hours, as in `3 04:05:06`.
            counts_days = unit.is_empty() && !is_last && !amount.contains(':');
            let unit = if counts_days { "days" } else { unit };
            if amount.contains(':') {
                let mut scanner = Scanner(amount.strip_prefix(['+', '-']).unwrap_or(amount));
                let [hour, minute, second, fraction] = scanner.clock().filter(|_| scanner.0.is_empty())?;
                let micros = ((hour * 60 + minute) * 60 + second).checked_mul(SECOND)?.checked_add(fraction)?;
                let micros = if amount.starts_with('-') { -micros } else { micros };
                total = total.plus(Interval { micros, ..Interval::default() })?;
            } else if !amount.is_empty() {
                let &(_, months, days, micros) = UNITS.iter().find(|entry| entry.0.contains(&unit))?;
                total = total.plus(Interval { months, days, micros }.times(amount.parse().ok()?)?)?;
            }
            match (unit, is_last) {
                ("ago", true) => return total.negated(),
                _ if amount.is_empty() || amount.contains(':') && !unit.is_empty() => return None,
                (_, true) => return Some(total),
                (_, false) => {}
            }
        }
    }

    /// The length by which intervals compare, with months of 30 days.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY) + i128::from(self.micros)
    }

    fn plus(self, other: Interval) -> Option<Interval> {
        Some(Interval {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    fn negated(self) -> Option<Interval> {
        let (months, days) = (self.months.checked_neg()?, self.days.checked_neg()?);
        Some(Interval { months, days, micros: self.micros.checked_neg()? })
    }

    /// Fractions of a month go to the days, and those of a day to the time.
    fn times(self, factor: f64) -> Option<Interval> {
        let months = f64::from(self.months) * factor;
        let days = f64::from(self.days) * factor + (months.fract() * 30e6).round() / 1e6;
        let micros = (self.micros as f64 * factor + days.fract() * DAY as f64).round();
        let fits = months.abs().max(days.abs()) <= i32::MAX.into() && micros.abs() < i64::MAX as f64;
        fits.then_some(Interval { months: months as i32, days: days as i32, micros: micros as i64 })
    }

    /// Months and days are those of the zone's calendar.
    fn after(self, mut instant: i64, zone: Zone<'_>) -> Option<i64> {
        if self.months != 0 || self.days != 0 {
            let local = time::to_local(instant, zone).ok()?;
            let date = time::date_of(local).checked_add(Span::new().try_months(self.months).ok()?).ok()?;
            let date = date.checked_add(Span::new().try_days(self.days).ok()?).ok()?;
            instant = time::from_local(time::midnight(date) + local.rem_euclid(DAY), zone).ok()?;
        }
        instant.checked_add(self.micros)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut text, mut plus) = (String::new(), "");
        for (amount, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if amount != 0 {
                let (sign, plural) = (if amount > 0 { plus } else { "" }, if amount == 1 { "" } else { "s" });
                text += &format!("{sign}{amount} {unit}{plural} ");
                plus = if amount < 0 { "+" } else { "" };
            }
        }
        if self.micros != 0 || text.is_empty() {
            text += if self.micros < 0 { "-" } else { plus };
            time::push_clock(&mut text, self.micros.unsigned_abs());
        }
        f.write_str(text.trim_end())
    }
}

/// The types that two operands take and the type of the result, where there is such an operator.
pub fn signature(operator: Arithmetic, left: Type, right: Type) -> Option<[Type; 3]> {
    use Arithmetic::{Add, Divide, Multiply, Subtract};
    use Type::{Date, Float8, Int2, Int4, Interval, Time, Timestamp, Unknown};
    Some(match (operator, left, right) {
        (Add | Subtract, Date, Int2 | Int4) => [Date, Int4, Date],
        (Subtract, Date | Unknown, Date) | (Subtract, Date, Unknown) => [Date, Date, Int4],
        (Subtract, Time | Unknown, Time) | (Subtract, Time, Unknown) => [Time, Time, Interval],
        (Subtract, _, Unknown) if left.is_instant() => [left, left, Interval],
        (Subtract, Unknown, _) if right.is_instant() => [right, right, Interval],
        (Subtract, _, _) if left.is_instant() && right.is_instant() => [left.max(right), left.max(right), Interval],
        (Add | Subtract, Date, Interval) | (Add, Date, Time) => [Timestamp, right, Timestamp],
        (Add | Subtract, _, Interval | Unknown) if left != Date && left.is_instant() => [left, Interval, left],
        (Add | Subtract, Time | Interval, Interval | Unknown) => [left, Interval, left],
        (Multiply | Divide, Interval, _) if right.is_number() || right == Unknown => [Interval, Float8, Interval],
        _ => return None,
    })
}

/// The operands fit a [`signature`] whose result is `ty`, and neither is NULL.
pub fn calculate(
    operator: Arithmetic,
    a: &Value<'_>,
    b: &Value<'_>,
    ty: Type,
    zone: Zone<'_>,
) -> Result<Value<'static>> {
    let subtracts = operator == Arithmetic::Subtract;
    let signed = |interval: Interval| if subtracts { interval.negated() } else { Some(interval) };
    let result = match (a, b) {
        (&Value::Int(instant), _) if ty.is_instant() && time::is_infinite(instant) => Some(Value::Int(instant)),
        (&Value::Int(instant), &Value::Int(amount)) if ty.is_instant() => {
            let micros = amount.checked_mul(if ty == Type::Date { DAY } else { 1 } * if subtracts { -1 } else { 1 });
            Some(Value::Int(time::instant(micros.and_then(|micros| instant.checked_add(micros)))?))
        }
        (&Value::Int(a), &Value::Int(b)) if time::is_infinite(a) || time::is_infinite(b) => None,
        (&Value::Int(a), &Value::Int(b)) if ty == Type::Int4 => Some(Value::Int((a - b) / DAY)),
        (&Value::Int(a), &Value::Int(b)) => {
            Some(Value::Interval(Interval { months: 0, days: ((a - b) / DAY) as i32, micros: (a - b) % DAY }))
        }
        (&Value::Int(clock), &Value::Interval(interval)) if ty == Type::Time => {
            signed(interval).map(|interval| Value::Int((clock + interval.micros % DAY).rem_euclid(DAY)))
        }
        (&Value::Int(instant), &Value::Interval(interval)) => {
            let zone = zone.filter(|_| ty == Type::Timestamptz);
            Some(Value::Int(time::instant(signed(interval).and_then(|interval| interval.after(instant, zone)))?))
        }
        (&Value::Interval(a), &Value::Interval(b)) => signed(b).and_then(|b| a.plus(b)).map(Value::Interval),
        (_, Value::Float(0.0)) if operator == Arithmetic::Divide => return Err(super::number::division_by_zero()),
        (&Value::Interval(interval), &Value::Float(factor)) => {
            interval.times(if operator == Arithmetic::Divide { factor.recip() } else { factor }).map(Value::Interval)
        }
        _ => None,
    };
    result.ok_or_else(time::out_of_range)
}
