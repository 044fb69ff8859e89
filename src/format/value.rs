//! Reads PostgreSQL's text for the types that some format holds in another shape.

use std::str::FromStr;

use bigdecimal::num_bigint::BigInt;

use crate::error::{Code, Error};
use crate::event::Column;

/// The error for a value that a format has no way to hold.
pub fn unfit(column: &Column, text: &[u8], format: &str) -> Error {
    // Only short values, such as NaN, explain anything.
    let value = if text.len() <= 40 { String::from_utf8_lossy(text) } else { "the value".into() };
    let message = format!("{format} cannot hold {value} in column \"{}\" of type {}", column.name, column.type_name);
    Error::new(Code::DATA_EXCEPTION, message)
}

pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub fn integer(text: &[u8]) -> Option<i64> {
    // The short way serves all but the longest and negative numbers.
    number(text).or_else(|| parse(text))
}

/// The precision and scale in the type modifier of a `numeric`.
pub fn precision_and_scale(modifier: i32) -> Option<(i32, i32)> {
    // The scale is a signed number of eleven bits.
    (modifier >= 4).then(|| ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024))
}

/// Hands `take` a decimal times ten to the `scale`, in the fewest bytes of big-endian two's
/// complement. `None` if that is no whole number.
pub fn unscaled(text: &[u8], scale: i32, take: impl FnOnce(&[u8])) -> Option<()> {
    let (negative, text) = text.strip_prefix(b"-").map_or((false, text), |text| (true, text));
    let (whole, fraction) = split_fraction(text);
    let kept = whole.len().saturating_add_signed(scale as isize);
    let digits = whole.iter().chain(fraction);
    if whole.is_empty() || !digits.clone().all(u8::is_ascii_digit) || digits.clone().skip(kept).any(|&d| d != b'0') {
        return None;
    }
    let digits = digits.chain(std::iter::repeat(&b'0')).take(kept);
    if kept <= 38 {
        let magnitude = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        let value = if negative { -magnitude } else { magnitude };
        let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
        take(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
    } else {
        let magnitude = big_number(&digits.copied().collect::<Vec<u8>>())?;
        take(&if negative { -magnitude } else { magnitude }.to_signed_bytes_be());
    }
    Some(())
}

/// By halves, since `BigInt` parses in quadratic time and multiplies in less.
fn big_number(digits: &[u8]) -> Option<BigInt> {
    if digits.len() <= 10_000 {
        return BigInt::parse_bytes(digits, 10);
    }
    let (high, low) = digits.split_at(digits.len() / 2);
    // A power of five is shorter than that of ten, and the twos are a shift.
    Some(((big_number(high)? * BigInt::from(5).pow(low.len() as u32)) << low.len()) + big_number(low)?)
}

/// What stands before and after the decimal point.
pub fn split_fraction(text: &[u8]) -> (&[u8], &[u8]) {
    text.iter().position(|&byte| byte == b'.').map_or((text, &[]), |point| (&text[..point], &text[point + 1..]))
}

/// Days since 1970.
pub fn date(text: &[u8]) -> Option<i64> {
    split_date(text).map(|(days, _)| days)
}

/// Microseconds since 1970, in UTC if there is an offset.
pub fn timestamp(text: &[u8]) -> Option<i64> {
    let (days, rest) = split_date(text)?;
    days.checked_mul(MICROS_A_DAY)?.checked_add(time(rest.strip_prefix(b" ")?)?)
}

/// jiff ends at the year 9999, and PostgreSQL does not.
fn split_date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (text, before_christ) = split_era(text);
    let (year, rest) = text.split_at(text.iter().position(|&byte| byte == b'-')?);
    let ([_, m1, m2, _, d1, d2], rest) = rest.split_first_chunk()?;
    let (year, month, day) = (number(year)?, number(&[*m1, *m2])?, number(&[*d1, *d2])?);
    // With years that begin in March, the leap day comes last.
    let year = if before_christ { 1 - year } else { year } - i64::from(month <= 2);
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    Some((year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 719_469, rest))
}

fn split_era(text: &[u8]) -> (&[u8], bool) {
    text.strip_suffix(b" BC").map_or((text, false), |text| (text, true))
}

/// Microseconds since midnight, less the offset if there is one.
pub fn time(text: &[u8]) -> Option<i64> {
    match text.iter().position(|byte| matches!(byte, b'+' | b'-')) {
        Some(sign) => Some(clock(&text[..sign])? - signed_clock(&text[sign..])?),
        None => clock(text),
    }
}

/// The microseconds in `h[:mm[:ss[.f]]]`.
fn clock(text: &[u8]) -> Option<i64> {
    let (whole, fraction) = split_fraction(text);
    let mut micros =
        if fraction.is_empty() { 0 } else { number(fraction)? * 10i64.pow(6u32.checked_sub(fraction.len() as u32)?) };
    for (part, unit) in whole.split(|&byte| byte == b':').zip([3_600_000_000, 60_000_000, 1_000_000]) {
        micros = number(part)?.checked_mul(unit)?.checked_add(micros)?;
    }
    Some(micros)
}

fn signed_clock(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', rest @ ..] => Some(-clock(rest)?),
        [b'+', rest @ ..] | rest => clock(rest),
    }
}

/// The microseconds in an interval such as `1 year -2 mons +3 days 04:05:06`, at 365.25 days a year.
pub fn interval(text: &[u8]) -> Option<i64> {
    const MICROS_A_MONTH: i64 = MICROS_A_DAY * 1461 / 48;
    let mut words = text.split(|&byte| byte == b' ');
    let mut micros = 0i64;
    while let Some(amount) = words.next() {
        micros = micros.checked_add(match words.next() {
            Some(b"year" | b"years") => parse::<i64>(amount)?.checked_mul(12 * MICROS_A_MONTH)?,
            Some(b"mon" | b"mons") => parse::<i64>(amount)?.checked_mul(MICROS_A_MONTH)?,
            Some(b"day" | b"days") => parse::<i64>(amount)?.checked_mul(MICROS_A_DAY)?,
            Some(_) => return None,
            None => signed_clock(amount)?,
        })?;
    }
    Some(micros)
}

pub fn bytea(text: &[u8]) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix(b"\\x")?).ok()
}

/// Writes a date, time or timestamp as ISO 8601. The infinities stay as they are.
pub fn write_iso(out: &mut Vec<u8>, text: &[u8]) {
    let (text, before_christ) = split_era(text);
    let year_digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (year, mut rest) = text.split_at(year_digits);
    if before_christ {
        // ISO 8601 has a year 0, which is 1 BC.
        let year = number(year).unwrap_or(1) - 1;
        out.extend(format!("{}{year:04}", if year > 0 { "-" } else { "" }).bytes());
    } else {
        out.extend((year_digits > 4).then_some(b'+'));
        out.extend_from_slice(year);
    }
    if let [b'-', _, _, b'-', _, _, b' ', time @ ..] = rest {
        out.extend_from_slice(&rest[..6]);
        out.push(b'T');
        rest = time;
    }
    match rest {
        [time @ .., b'+', b'0', b'0'] => out.extend(time.iter().chain(b"Z")),
        [.., b'+' | b'-', _, _] if rest.contains(&b':') => out.extend(rest.iter().chain(b":00")),
        _ => out.extend_from_slice(rest),
    }
}

fn number(digits: &[u8]) -> Option<i64> {
    let add = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

/// Writes `value` with leading zeros.
pub fn write_digits<const WIDTH: usize>(out: &mut Vec<u8>, mut value: i64) {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    out.extend(digits);
}

/// Writes microseconds since midnight as `10:00:00.000000Z`.
pub fn write_time_of_day(out: &mut Vec<u8>, micros: i64) {
    let seconds = micros / 1_000_000;
    write_digits::<2>(out, seconds / 3600);
    out.push(b':');
    write_digits::<2>(out, seconds / 60 % 60);
    out.push(b':');
    write_digits::<2>(out, seconds % 60);
    out.push(b'.');
    write_digits::<6>(out, micros % 1_000_000);
    out.push(b'Z');
}

pub const MICROS_A_DAY: i64 = 86_400_000_000;

/// Writes a clock's reading as `2027-01-02T10:00:00.000000Z`.
pub fn write_instant(out: &mut Vec<u8>, micros: i64) {
    let date = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_microsecond(micros).unwrap_or_default());
    write_digits::<4>(out, date.year().into());
    out.push(b'-');
    write_digits::<2>(out, date.month().into());
    out.push(b'-');
    write_digits::<2>(out, date.day().into());
    out.push(b'T');
    write_time_of_day(out, micros.rem_euclid(MICROS_A_DAY));
}

/// Writes a WAL position as `0/16B3748`.
pub fn write_lsn(out: &mut Vec<u8>, lsn: u64) {
    let half = |out: &mut Vec<u8>, half: u32| {
        let digits = (0..=half.max(1).ilog2() / 4).rev();
        out.extend(digits.map(|place| b"0123456789ABCDEF"[(half >> (4 * place)) as usize & 15]));
    };
    half(out, (lsn >> 32) as u32);
    out.push(b'/');
    half(out, lsn as u32);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn dates_and_times_become_iso_8601() {
        for (text, iso) in [
            ("2027-01-02", "2027-01-02"),
            ("2027-01-02 10:00:00.5", "2027-01-02T10:00:00.5"),
            ("2027-01-02 10:00:00+00", "2027-01-02T10:00:00Z"),
            ("0001-01-02 BC", "0000-01-02"),
            ("0044-03-15 10:00:00+00 BC", "-0043-03-15T10:00:00Z"),
            ("12345-01-02", "+12345-01-02"),
            ("10:00:00-08", "10:00:00-08:00"),
            ("10:00:00+05:30", "10:00:00+05:30"),
            ("-infinity", "-infinity"),
        ] {
            assert_eq!(written(|out| write_iso(out, text.as_bytes())), iso);
        }
        assert_eq!(written(|out| write_instant(out, 1_741_500_000_100_000)), "2025-03-09T06:00:00.100000Z");
        assert_eq!(written(|out| write_lsn(out, 0x16B3748)), "0/16B3748");
    }

    #[test]
    fn days_are_counted_as_jiff_counts_them() {
        let epoch = jiff::civil::date(1970, 1, 1);
        for day in jiff::civil::date(1, 1, 1).series(jiff::Span::new().days(97)) {
            assert_eq!(date(day.to_string().as_bytes()), Some((day - epoch).get_days().into()), "{day}");
        }
        assert_eq!(timestamp(b"1970-01-01 05:30:00.25+05:30"), Some(250_000));
        assert_eq!(timestamp(b"294276-12-31 23:59:59"), None);
        assert_eq!(timestamp(b"-infinity"), None);
    }

    #[test]
    fn decimals_keep_every_digit_or_are_refused() {
        let bytes = |text: &str, scale| {
            let mut found = Vec::new();
            unscaled(text.as_bytes(), scale, |bytes| found.extend(bytes)).map(|()| found)
        };
        for digits in (1..45).flat_map(|length| ["9".repeat(length), format!("-{}", 1u128 << (2 * length + 1))]) {
            assert_eq!(bytes(&digits, 0), Some(digits.parse::<BigInt>().unwrap().to_signed_bytes_be()));
        }
        let huge = -BigInt::from(7).pow(30_000);
        assert_eq!(bytes(&huge.to_string(), 0), Some(huge.to_signed_bytes_be()));
        assert_eq!(bytes("1", 25_001), Some(BigInt::from(10).pow(25_001).to_signed_bytes_be()));
        assert_eq!(bytes("0", -2), Some(vec![0]));
        assert_eq!(bytes("1200", -2), Some(vec![12]));
        assert_eq!(bytes("1.2", 2), Some(vec![120]));
        assert_eq!([bytes("1.234", 2), bytes("NaN", 2), bytes("-Infinity", 0)], [None, None, None]);
    }
}
