//! The types of hosted values, and their names.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::event::oid;

/// Numbers, and dates with timestamps, stand in the order in which they widen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Float4,
    Float8,
    Char,
    Varchar,
    Text,
    Bytea,
    Time,
    Date,
    Timestamp,
    Timestamptz,
    Uuid,
    Json,
    Jsonb,
    /// Only in expressions.
    Interval,
    /// A name in a view, which compares without case.
    Name,
    /// A captured column of any other type, which is equal to another if its text is.
    Other,
    /// A quoted string, NULL or parameter whose use has not given it a type yet.
    Unknown,
}

/// Each type's number, the number of its array, its name in SQL, and its name in `pg_type`.
const TYPES: [(Type, u32, u32, &str, &str); 22] = [
    (Type::Bool, oid::BOOL, 1000, "boolean", "bool"),
    (Type::Int2, oid::INT2, 1005, "smallint", "int2"),
    (Type::Int4, oid::INT4, 1007, "integer", "int4"),
    (Type::Int8, oid::INT8, 1016, "bigint", "int8"),
    (Type::Numeric, oid::NUMERIC, 1231, "numeric", "numeric"),
    (Type::Float4, oid::FLOAT4, 1021, "real", "float4"),
    (Type::Float8, oid::FLOAT8, 1022, "double precision", "float8"),
    (Type::Char, oid::BPCHAR, 1014, "character", "bpchar"),
    (Type::Varchar, oid::VARCHAR, 1015, "character varying", "varchar"),
    (Type::Text, oid::TEXT, 1009, "text", "text"),
    (Type::Bytea, oid::BYTEA, 1001, "bytea", "bytea"),
    (Type::Time, oid::TIME, 1183, "time without time zone", "time"),
    (Type::Date, oid::DATE, 1182, "date", "date"),
    (Type::Timestamp, oid::TIMESTAMP, 1115, "timestamp without time zone", "timestamp"),
    (Type::Timestamptz, oid::TIMESTAMPTZ, 1185, "timestamp with time zone", "timestamptz"),
    (Type::Uuid, oid::UUID, 2951, "uuid", "uuid"),
    (Type::Json, oid::JSON, 199, "json", "json"),
    (Type::Jsonb, oid::JSONB, 3807, "jsonb", "jsonb"),
    (Type::Interval, oid::INTERVAL, 1187, "interval", "interval"),
    (Type::Name, oid::TEXT, 1009, "text", "text"),
    (Type::Other, oid::TEXT, 1009, "an uninterpreted type", "text"),
    (Type::Unknown, oid::TEXT, 1009, "unknown", "text"),
];

impl Type {
    pub fn from_oid(type_oid: u32) -> Type {
        match type_oid {
            0 | oid::UNKNOWN => Type::Unknown,
            oid::NAME | oid::CHAR => Type::Text,
            oid::OID => Type::Int8,
            _ => TYPES.iter().find(|entry| entry.1 == type_oid).map_or(Type::Other, |entry| entry.0),
        }
    }

    /// The type of an array's elements.
    pub fn from_array_oid(array_oid: u32) -> Option<Type> {
        TYPES.iter().find(|entry| entry.2 == array_oid).map(|entry| entry.0)
    }

    pub fn from_short_name(name: &str) -> Option<Type> {
        TYPES.iter().find(|entry| entry.4 == name).map(|entry| entry.0)
    }

    pub fn oid(self) -> u32 {
        TYPES[self as usize].1
    }

    pub fn array_oid(self) -> u32 {
        TYPES[self as usize].2
    }

    pub fn short_name(self) -> &'static str {
        TYPES[self as usize].4
    }

    pub fn is_integer(self) -> bool {
        (Type::Int2..=Type::Int8).contains(&self)
    }

    pub fn is_number(self) -> bool {
        (Type::Int2..=Type::Float8).contains(&self)
    }

    pub fn is_string(self) -> bool {
        matches!(self, Type::Char | Type::Varchar | Type::Text | Type::Name)
    }

    /// Whether it is a date or a timestamp.
    pub fn is_instant(self) -> bool {
        (Type::Date..=Type::Timestamptz).contains(&self)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(TYPES[*self as usize].3)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeName {
    pub base: Type,
    /// The length of a string, the digits of a number, or the fractional digits of a time.
    pub size: Option<u32>,
    /// Of a `numeric` that has a size.
    pub scale: i16,
}

impl From<Type> for TypeName {
    fn from(base: Type) -> TypeName {
        TypeName { base, size: None, scale: 0 }
    }
}

impl TypeName {
    /// PostgreSQL's `atttypmod`.
    pub fn modifier(self) -> i32 {
        match (self.base, self.size.map(|size| size as i32)) {
            (_, None) => -1,
            (Type::Numeric, Some(digits)) => (digits << 16 | i32::from(self.scale) & 0x7ff) + 4,
            (Type::Char | Type::Varchar, Some(length)) => length + 4,
            (_, Some(digits)) => digits,
        }
    }
}

/// As PostgreSQL's `format_type` writes it.
impl fmt::Display for TypeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.base, self.size) {
            (Type::Char, None) => f.write_str("bpchar"),
            (base, None) => base.fmt(f),
            (Type::Numeric, Some(digits)) => write!(f, "numeric({digits},{})", self.scale),
            (Type::Char | Type::Varchar, Some(length)) => write!(f, "{}({length})", self.base),
            (base, Some(digits)) => f.write_str(&base.to_string().replacen(' ', &format!("({digits}) "), 1)),
        }
    }
}
