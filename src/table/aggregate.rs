//! `count`, `sum`, `avg`, `min` and `max`.

use std::collections::HashSet;

use super::key::Key;
use super::node::{Environment, Node};
use super::number;
use super::value::Value;
use crate::error::Result;
use crate::event::Cell;
use crate::sql::hosted::{Arithmetic, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Count,
    Sum,
    Average,
    Min,
    Max,
}

impl Kind {
    pub fn named(name: &str) -> Option<Kind> {
        Some(match name {
            "count" => Kind::Count,
            "sum" => Kind::Sum,
            "avg" => Kind::Average,
            "min" => Kind::Min,
            "max" => Kind::Max,
            _ => return None,
        })
    }

    /// The type of the result, if it takes such an argument.
    pub fn gives(self, argument: Type) -> Option<Type> {
        match (self, argument) {
            (Kind::Count, _) | (Kind::Sum, Type::Int2 | Type::Int4) => Some(Type::Int8),
            (Kind::Sum | Kind::Average, Type::Int2 | Type::Int4 | Type::Int8) => Some(Type::Numeric),
            (Kind::Average, Type::Float4) => Some(Type::Float8),
            (Kind::Sum | Kind::Average, _) => argument.is_number().then_some(argument),
            (_, Type::Bool | Type::Uuid | Type::Json | Type::Jsonb | Type::Other) => None,
            (_, Type::Varchar | Type::Unknown) => Some(Type::Text),
            _ => Some(argument),
        }
    }
}

#[derive(Debug)]
pub struct Aggregate {
    pub kind: Kind,
    /// Of the result's type, unless it is only counted.
    pub argument: Node,
    pub distinct: bool,
    pub ty: Type,
}

pub struct Accumulator<'a> {
    aggregate: &'a Aggregate,
    count: i64,
    value: Value<'static>,
    seen: HashSet<Key>,
}

impl<'a> Accumulator<'a> {
    pub fn new(aggregate: &'a Aggregate) -> Accumulator<'a> {
        Accumulator { aggregate, count: 0, value: Value::Null, seen: HashSet::new() }
    }

    /// Returns how much more memory it now takes.
    pub fn add(&mut self, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<usize> {
        let Aggregate { kind, argument, distinct, ty } = self.aggregate;
        let value = argument.evaluate(cells, environment)?;
        if value.is_null() || *distinct && !self.seen.insert(Key::of([(value.borrowed(), argument.ty.base)])) {
            return Ok(0);
        }
        let bytes = if *distinct { 2 * size_of::<Key>() + value.heap_bytes() } else { 0 };
        self.count += 1;
        self.value = match kind {
            Kind::Count => return Ok(bytes),
            _ if self.count == 1 => value.into_owned(),
            Kind::Sum | Kind::Average => number::calculate(Arithmetic::Add, &self.value, &value, *ty)?,
            Kind::Min if value.compare_as(&self.value, *ty).is_le() => value.into_owned(),
            Kind::Max if value.compare_as(&self.value, *ty).is_ge() => value.into_owned(),
            Kind::Min | Kind::Max => return Ok(bytes),
        };
        Ok(bytes)
    }

    pub fn finish(self) -> Result<Value<'static>> {
        let (count, ty) = (Value::Int(self.count), self.aggregate.ty);
        match self.aggregate.kind {
            Kind::Count => Ok(count),
            Kind::Average if self.count > 0 => {
                number::calculate(Arithmetic::Divide, &self.value, &number::convert(count, Type::Int8, ty)?, ty)
            }
            _ => Ok(self.value),
        }
    }
}
