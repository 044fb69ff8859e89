//! Reads PostgreSQL's text for the types that some format holds in another shape.

pub fn bytea(text: &[u8]) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix(b"\\x")?).ok()
}

/// Writes a date, time or timestamp as ISO 8601. The infinities stay as they are.
pub fn write_iso(out: &mut Vec<u8>, text: &[u8]) {
    let (text, before_christ) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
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
