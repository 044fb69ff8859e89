//! The Avro type of each column, and the names that Avro allows.

use std::fmt::Write;
use std::ops::Range;

use serde_json::{Value, json};

use super::binary::{bytes, long};
use super::{Fit, NULL, TEXT, VALUE};
use crate::event::{Column, oid};
use crate::format::array::{ArrayItem, parse_array};
use crate::format::value::{self, MICROS_A_DAY};

/// The years 1 to 9999, in days since 1970. Many Avro libraries fail on any other.
const READABLE_DAYS: Range<i64> = -719_162..2_932_897;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Uuid,
    Decimal { precision: i32, scale: i32 },
    Date,
    Time,
    Timestamp(&'static str),
}

pub struct Type {
    kind: Kind,
    array_delimiter: Option<u8>,
}

impl Type {
    pub fn of(column: &Column) -> Type {
        let kind = match column.scalar_oid() {
            oid::BOOL => Kind::Boolean,
            oid::INT2 | oid::INT4 => Kind::Int,
            oid::INT8 | oid::OID => Kind::Long,
            oid::FLOAT4 => Kind::Float,
            oid::FLOAT8 => Kind::Double,
            oid::BYTEA => Kind::Bytes,
            oid::UUID => Kind::Uuid,
            oid::NUMERIC => match value::precision_and_scale(column.type_modifier) {
                Some((precision, scale)) if (0..=precision).contains(&scale) => Kind::Decimal { precision, scale },
                _ => Kind::String,
            },
            oid::DATE => Kind::Date,
            oid::TIME => Kind::Time,
            oid::TIMESTAMP => Kind::Timestamp("local-timestamp-micros"),
            oid::TIMESTAMPTZ => Kind::Timestamp("timestamp-micros"),
            _ => Kind::String,
        };
        Type { kind, array_delimiter: column.array_delimiter() }
    }

    /// Whether PostgreSQL has values of the type that Avro's has not.
    fn has_odd_values(&self) -> bool {
        self.array_delimiter.is_some()
            || matches!(self.kind, Kind::Decimal { .. } | Kind::Date | Kind::Time | Kind::Timestamp(_))
    }

    pub fn schema(&self, fit: Fit) -> Value {
        let mut branches = vec![json!("null"), self.kind.schema()];
        if self.array_delimiter.is_some() {
            branches = vec![json!("null"), json!({"type": "array", "items": branches})];
        }
        if fit == Fit::Wide && self.has_odd_values() {
            branches.push(json!("string"));
        }
        branches.into()
    }

    /// Writes the branch of the union and the value. `None` if the text is not of this type at all.
    #[inline]
    pub fn write(&self, text: &[u8], out: &mut Vec<u8>) -> Option<Fit> {
        let start = out.len();
        out.push(VALUE);
        let written = match self.array_delimiter {
            None => self.kind.write(text, out),
            Some(delimiter) => self.write_array(text, delimiter, out),
        };
        if written.is_some() {
            return Some(Fit::Plain);
        }
        out.truncate(start);
        out.push(TEXT);
        bytes(out, text);
        self.has_odd_values().then_some(Fit::Wide)
    }

    fn write_array(&self, text: &[u8], delimiter: u8, out: &mut Vec<u8>) -> Option<()> {
        let items = parse_array(str::from_utf8(text).ok()?, delimiter)?;
        if !items.is_empty() {
            long(out, items.len() as i64);
        }
        for item in items {
            match item {
                ArrayItem::Null => out.push(NULL),
                ArrayItem::Text(text) => {
                    out.push(VALUE);
                    self.kind.write(text.as_bytes(), out)?;
                }
                ArrayItem::Nested(_) => return None,
            }
        }
        long(out, 0);
        Some(())
    }
}

impl Kind {
    #[inline]
    fn write(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Kind::Boolean => out.push(u8::from(text == b"t")),
            Kind::Int | Kind::Long => long(out, value::integer(text)?),
            Kind::Float => out.extend(value::parse::<f32>(text)?.to_le_bytes()),
            Kind::Double => out.extend(value::parse::<f64>(text)?.to_le_bytes()),
            Kind::Bytes => bytes(out, &value::bytea(text)?),
            Kind::String | Kind::Uuid => bytes(out, text),
            Kind::Decimal { scale, .. } => value::unscaled(text, scale, |unscaled| bytes(out, unscaled))?,
            Kind::Date => long(out, value::date(text).filter(|days| READABLE_DAYS.contains(days))?),
            Kind::Time => long(out, value::time(text).filter(|&micros| micros < MICROS_A_DAY)?),
            Kind::Timestamp(_) => {
                long(
                    out,
                    value::timestamp(text).filter(|micros| READABLE_DAYS.contains(&micros.div_euclid(MICROS_A_DAY)))?,
                );
            }
        }
        Some(())
    }

    fn schema(self) -> Value {
        let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
        match self {
            Kind::Boolean => json!("boolean"),
            Kind::Int => json!("int"),
            Kind::Long => json!("long"),
            Kind::Float => json!("float"),
            Kind::Double => json!("double"),
            Kind::Bytes => json!("bytes"),
            Kind::String => json!("string"),
            Kind::Uuid => logical("string", "uuid"),
            Kind::Decimal { precision, scale } => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            Kind::Date => logical("int", "date"),
            Kind::Time => logical("long", "time-micros"),
            Kind::Timestamp(name) => logical("long", name),
        }
    }
}

/// Writes what Avro does not allow in a name as `_uXXXX`. Different names stay different, since what
/// would read as such an escape is escaped too.
pub fn legal_name(name: &str) -> String {
    let mut legal = String::new();
    for (at, character) in name.char_indices() {
        let is_escape = matches!(&name.as_bytes()[at..], [b'_', b'u', rest @ ..]
            if rest.get(..4).is_some_and(|digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'A'..=b'F'))));
        if character.is_ascii_alphabetic() || (character.is_ascii_digit() && at > 0) || (character == '_' && !is_escape)
        {
            legal.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(legal, "_u{unit:04X}").expect("a string takes any text");
            }
        }
    }
    legal
}

#[cfg(test)]
mod tests {
    use super::legal_name;

    #[test]
    fn names_are_legal_and_distinct() {
        assert_eq!(legal_name("last_update"), "last_update");
        assert_eq!(legal_name("2nd.try"), "_u0032nd_u002Etry");
        assert_eq!(legal_name("fee$x"), "fee_u0024x");
        assert_eq!(legal_name("fee_u0024x"), "fee_u005Fu0024x");
        assert_eq!(legal_name("倉😀"), "_u5009_uD83D_uDE00");
    }
}
