//! Rust values as the rows of a result.

use std::sync::Arc;

use crate::error::Error;
use crate::event::{Cell, Micros, Row, TableName, oid};
use crate::exec::{Field, Outcome};
use crate::sql::Name;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// Text that compares without case.
    Caseless,
    Boolean,
    Integer,
    Bigint,
    Timestamp,
    Json,
}

impl Kind {
    pub fn oid(self) -> u32 {
        match self {
            Kind::Text | Kind::Caseless => oid::TEXT,
            Kind::Boolean => oid::BOOL,
            Kind::Integer => oid::INT4,
            Kind::Bigint => oid::INT8,
            Kind::Timestamp => oid::TIMESTAMPTZ,
            Kind::Json => oid::JSON,
        }
    }
}

pub type Columns<'a> = &'a [(&'a str, Kind)];

pub fn fields(columns: Columns) -> Arc<[Field]> {
    columns.iter().map(|&(name, kind)| Field { name: name.into(), type_oid: kind.oid(), type_modifier: -1 }).collect()
}

pub fn answer(columns: Columns, rows: impl IntoIterator<Item = Row>) -> Outcome {
    Outcome::Rows { tag: "SELECT".into(), fields: fields(columns), rows: rows.into_iter().collect() }
}

/// A value as PostgreSQL's text, or NULL.
pub trait Text {
    fn text(&self) -> Option<String>;
}

macro_rules! as_displayed {
    ($($type:ty),*) => {
        $(impl Text for $type {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        })*
    };
}

as_displayed!(str, String, char, u16, u32, u64, usize, Name, TableName, Error);

impl Text for bool {
    fn text(&self) -> Option<String> {
        Some(if *self { "t" } else { "f" }.into())
    }
}

impl<T: Text> Text for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

impl<T: Text + ?Sized> Text for &T {
    fn text(&self) -> Option<String> {
        T::text(self)
    }
}

pub const NULL: Option<&str> = None;

pub fn timestamp(time: Micros) -> Option<String> {
    Some(jiff::Timestamp::from_microsecond(time).ok()?.strftime("%Y-%m-%d %H:%M:%S%.f+00").to_string())
}

pub fn row_of(values: &[Option<String>]) -> Row {
    values.iter().map(|value| Cell::from(value.as_deref())).collect()
}

macro_rules! row {
    ($($value:expr),* $(,)?) => {
        $crate::exec::admin::answer::row_of(&[$($crate::exec::admin::answer::Text::text(&$value)),*])
    };
}

pub(super) use row;
