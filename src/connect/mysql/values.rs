//! MySQL's tables and values, in PostgreSQL's types and text.
//!
//! Each type becomes one that holds all its values: `BOOLEAN` is a `tinyint` and so a `smallint`,
//! and `TIME`, which runs to 838 hours, an `interval`. Zero dates have no counterpart and are errors.

use std::io::Write;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{quote_identifier, quote_literal};
use crate::error::{Code, Error, Result};
use crate::event::{Column, Schema, TableName, oid};

/// How a column is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Decimal { precision: i32, scale: i32 },
    Float,
    Double,
    Bits(i32),
    Text,
    Bytes,
    Date,
    DateTime,
    Timestamp,
    Time,
}

pub struct Table {
    /// Its origin is left to the caller.
    pub schema: Schema,
    pub columns: Vec<TableColumn>,
}

pub struct TableColumn {
    pub quoted_name: String,
    pub kind: Kind,
    /// The character set and the collation of text.
    pub collation: Option<(String, String)>,
}

/// Name, type, full type, nullability, length, precision, scale, character set and collation.
type Described =
    (String, String, String, String, Option<i64>, Option<i32>, Option<i32>, Option<String>, Option<String>);

/// `None` if the table does not exist, or the user may not see it.
pub async fn describe(connection: &mut Conn, name: &TableName) -> Result<Option<Table>> {
    let of_table =
        format!("WHERE table_schema = {} AND table_name = {}", quote_literal(&name.schema), quote_literal(&name.name));
    let columns = format!(
        "SELECT column_name, data_type, column_type, is_nullable, character_maximum_length, numeric_precision, \
         numeric_scale, character_set_name, collation_name FROM information_schema.columns {of_table} \
         ORDER BY ordinal_position"
    );
    let described: Vec<Described> = connection.query(columns).await?;
    let (columns, readers): (Vec<_>, Vec<_>) = described.into_iter().map(column).unzip();
    let mut schema = Schema { table: name.clone(), columns, ..Schema::default() };
    let key = format!(
        "SELECT column_name FROM information_schema.statistics {of_table} AND index_name = 'PRIMARY' \
         ORDER BY seq_in_index"
    );
    let key: Vec<String> = connection.query(key).await?;
    schema.key = key.iter().map(|name| schema.position(name)).collect::<Option<_>>().unwrap_or_default();
    Ok((!readers.is_empty()).then_some(Table { schema, columns: readers }))
}

fn column(described: Described) -> (Column, TableColumn) {
    let (name, data_type, full_type, nullable, length, precision, scale, character_set, collation) = described;
    let (precision, scale) = (precision.unwrap_or(0), scale.unwrap_or(0));
    let plain = |kind, type_oid, type_name: &str| (kind, type_oid, type_name.to_owned(), -1);
    let numeric = |kind, precision: i32, scale: i32| {
        (kind, oid::NUMERIC, format!("numeric({precision},{scale})"), (precision << 16 | scale) + 4)
    };
    let (kind, type_oid, type_name, type_modifier) = match (data_type.as_str(), full_type.contains("unsigned")) {
        ("tinyint" | "year", _) | ("smallint", false) => plain(Kind::Integer, oid::INT2, "smallint"),
        ("smallint" | "mediumint", _) | ("int", false) => plain(Kind::Integer, oid::INT4, "integer"),
        ("int", _) | ("bigint", false) => plain(Kind::Integer, oid::INT8, "bigint"),
        ("bigint", _) => numeric(Kind::Integer, 20, 0),
        ("decimal", _) => numeric(Kind::Decimal { precision, scale }, precision, scale),
        ("float", _) => plain(Kind::Float, oid::FLOAT4, "real"),
        ("double", _) => plain(Kind::Double, oid::FLOAT8, "double precision"),
        ("bit", _) => (Kind::Bits(precision), oid::BIT, format!("bit({precision})"), precision),
        ("date", _) => plain(Kind::Date, oid::DATE, "date"),
        ("datetime", _) => plain(Kind::DateTime, oid::TIMESTAMP, "timestamp without time zone"),
        ("timestamp", _) => plain(Kind::Timestamp, oid::TIMESTAMPTZ, "timestamp with time zone"),
        ("time", _) => plain(Kind::Time, oid::INTERVAL, "interval"),
        ("json", _) => plain(Kind::Text, oid::JSON, "json"),
        ("uuid", _) => plain(Kind::Text, oid::UUID, "uuid"),
        ("char" | "varchar", _) => {
            let length = length.unwrap_or(0).max(1) as i32;
            (Kind::Text, oid::VARCHAR, format!("character varying({length})"), length + 4)
        }
        (other, _) if collation.is_some() || other.starts_with("inet") => plain(Kind::Text, oid::TEXT, "text"),
        _ => plain(Kind::Bytes, oid::BYTEA, "bytea"),
    };
    let reader = TableColumn { quoted_name: quote_identifier(&name), kind, collation: character_set.zip(collation) };
    (Column { name, type_oid, type_modifier, type_name, not_null: nullable == "NO", ..Column::default() }, reader)
}

impl Kind {
    /// What to select, in the text protocol, to get all of the value of `expression`.
    pub fn select(self, expression: &str) -> String {
        match self {
            // The sum drops the zeroes of ZEROFILL. A float alone would be shown with only six digits.
            Kind::Integer | Kind::Decimal { .. } => format!("{expression} + 0"),
            Kind::Float | Kind::Double => format!("{expression} * 1e0"),
            Kind::Bits(bits) => format!("LPAD(BIN({expression} + 0), {bits}, '0')"),
            _ => expression.to_owned(),
        }
    }

    /// Appends PostgreSQL's text for what [`Kind::select`] gave.
    pub fn to_postgres(self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if self == Kind::Bytes {
            out.extend(b"\\x");
            out.extend(hex::encode(value).as_bytes());
            return Ok(());
        }
        let unfit = |code, what: &str| Error::new(code, format!("holds {what}"));
        let text = str::from_utf8(value).map_err(|_| unfit(Code::INVALID_CHARACTER, "text that is not UTF-8"))?;
        let trimmed = || if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
        match self {
            Kind::Float => {
                let wide: f64 = text.parse().map_err(|_| unfit(Code::INVALID_TEXT, "a malformed number"))?;
                let shortest = format!("{:?}", wide as f32);
                out.extend(shortest.strip_suffix(".0").unwrap_or(&shortest).as_bytes());
            }
            Kind::Date | Kind::DateTime | Kind::Timestamp if !starts_with_date(text) => {
                return Err(unfit(Code::INVALID_DATETIME, "a zero or impossible date"));
            }
            Kind::Timestamp => write!(out, "{}+00", trimmed())?,
            Kind::DateTime | Kind::Time => out.extend(trimmed().as_bytes()),
            _ => out.extend(value),
        }
        Ok(())
    }
}

fn starts_with_date(text: &str) -> bool {
    text.get(..10).and_then(|date| date.parse::<jiff::civil::Date>().ok()).is_some_and(|date| date.year() > 0)
}
