//! Bound expressions, and their evaluation. They are as deep as the parser allows, and no deeper.

use std::cmp::Ordering;

use super::cast::{Coercion, cast, is_canonical};
use super::time::Zone;
use super::value::{Value, parse_array};
use super::{interval, number};
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Micros, RowBuilder};
use crate::sql::hosted::{Arithmetic, Comparison, Type, TypeName};

#[derive(Clone, Debug)]
pub struct Node {
    pub operation: Operation,
    pub operands: Vec<Node>,
    pub ty: TypeName,
    pub varies: Varies,
}

/// How often an expression's value can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Varies {
    Never,
    ByExecution,
    ByRow,
}

/// Its arguments are never NULL.
pub type Function = fn(&[Value<'_>], &Environment<'_>) -> Result<Value<'static>>;

#[derive(Clone, Debug)]
pub enum Operation {
    Constant(Value<'static>),
    Parameter(usize),
    /// One of [`Environment::hoisted`].
    Hoisted(usize),
    Column(usize),
    Cast(Coercion),
    Negate,
    Not,
    /// `AND` is decided by a false operand, and `OR` by a true one.
    Junction {
        decided_by: bool,
    },
    IsNull,
    Compare(Comparison),
    Arithmetic(Arithmetic),
    /// A value and a set.
    In,
    /// Makes a set of its operands.
    List,
    /// Makes a set of an array's text. The second operand reads an element as column 0.
    Array,
    /// Conditions, each followed by its result, and then the result if none holds.
    Case,
    /// Works out its first operand, which the second then reads as [`Operation::Subject`].
    With,
    Subject,
    Coalesce,
    /// `GREATEST` or `LEAST`.
    Extreme {
        greatest: bool,
    },
    Call(Function),
}

/// What stays the same throughout one execution of a statement.
#[derive(Default)]
pub struct Environment<'a> {
    pub parameters: Vec<Value<'a>>,
    /// What is worked out once and not for each row, such as an `IN` list of parameters.
    pub hoisted: Vec<Value<'static>>,
    /// When the transaction began.
    pub now: Micros,
    pub user: &'a str,
    pub database: &'a str,
    pub schema: &'a str,
    pub zone: Zone<'a>,
}

impl Environment<'_> {
    pub fn hoist(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            self.hoisted.push(node.owned(&[], self)?);
        }
        Ok(())
    }
}

const MAX_SET_BYTES: usize = 128 << 20;

/// The error that reading a [`Cell::Absent`] gives.
pub const NOT_SENT: Code = Code::NULL_NOT_ALLOWED;

impl Node {
    pub fn constant(value: Value<'static>, ty: impl Into<TypeName>) -> Node {
        Node::leaf(Operation::Constant(value), ty, Varies::Never)
    }

    pub fn column(index: usize, ty: impl Into<TypeName>) -> Node {
        Node::leaf(Operation::Column(index), ty, Varies::ByRow)
    }

    pub fn leaf(operation: Operation, ty: impl Into<TypeName>, varies: Varies) -> Node {
        Node { operation, operands: Vec::new(), ty: ty.into(), varies }
    }

    pub fn holds(&self, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<bool> {
        Ok(matches!(self.evaluate(cells, environment)?, Value::Bool(true)))
    }

    pub fn write(&self, cells: &[Cell<'_>], environment: &Environment<'_>, row: &mut RowBuilder) -> Result<()> {
        match self.verbatim(cells) {
            Some(cell) => row.push(cell),
            None => self.evaluate(cells, environment)?.write(self.ty.base, row),
        }
        Ok(())
    }

    /// The cell whose text this is, if it would come out just as it went in.
    fn verbatim<'a>(&self, cells: &[Cell<'a>]) -> Option<Cell<'a>> {
        match (&self.operation, self.operands.as_slice()) {
            (Operation::Column(index), _) => cells.get(*index).copied(),
            (Operation::Cast(_), [text]) if text.ty.base == Type::Unknown => {
                text.verbatim(cells).filter(|cell| matches!(cell, Cell::Text(text) if is_canonical(text, self.ty)))
            }
            _ => None,
        }
    }

    pub fn evaluate<'a>(&'a self, cells: &[Cell<'a>], environment: &'a Environment<'_>) -> Result<Value<'a>> {
        let operand = |index: usize| self.operands[index].evaluate(cells, environment);
        Ok(match &self.operation {
            Operation::Constant(value) => value.borrowed(),
            Operation::Parameter(index) => environment.parameters[*index].borrowed(),
            Operation::Hoisted(index) => environment.hoisted[*index].borrowed(),
            Operation::Column(index) => match cells.get(*index) {
                None | Some(Cell::Absent) => return Err(Error::new(NOT_SENT, "a column that is needed was not sent")),
                Some(cell) => Value::read(*cell, self.ty.base)?,
            },
            Operation::Cast(coercion) => {
                cast(operand(0)?, self.operands[0].ty.base, self.ty, *coercion, environment.zone)?
            }
            Operation::Negate => number::negate(&operand(0)?, self.ty.base)?,
            Operation::Not => match operand(0)? {
                Value::Bool(truth) => Value::Bool(!truth),
                _ => Value::Null,
            },
            Operation::Junction { decided_by } => self.junction(*decided_by, cells, environment)?,
            Operation::IsNull => Value::Bool(operand(0)?.is_null()),
            Operation::Compare(comparison) => compare(*comparison, &operand(0)?, &operand(1)?),
            Operation::Arithmetic(operator) => match (operand(0)?, operand(1)?) {
                (Value::Null, _) | (_, Value::Null) => Value::Null,
                (a, b) if self.operands[0].ty.base.is_number() => number::calculate(*operator, &a, &b, self.ty.base)?,
                (a, b) => interval::calculate(*operator, &a, &b, self.ty.base, environment.zone)?,
            },
            Operation::In => contains(&operand(1)?, &operand(0)?),
            Operation::List => set(self.operands.iter().map(|member| member.owned(cells, environment)))?,
            Operation::Array => match operand(0)? {
                Value::Text(text) => set(parse_array(&text)?
                    .iter()
                    .map(|element| self.operands[1].owned(&[element.as_deref().into()], environment)))?,
                _ => Value::Null,
            },
            Operation::Case => self.chosen(cells, environment)?.evaluate(cells, environment)?,
            Operation::With => self.with_subject(cells, environment)?,
            Operation::Subject => Value::read(cells[cells.len() - 1], self.ty.base)?,
            Operation::Coalesce => {
                let mut values = (0..self.operands.len()).map(operand);
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))?
            }
            Operation::Extreme { greatest } => {
                let values = (0..self.operands.len()).map(operand).collect::<Result<Vec<_>>>()?;
                let order = |a: &Value, b: &Value| {
                    if *greatest { b.compare_as(a, self.ty.base) } else { a.compare_as(b, self.ty.base) }
                };
                values.into_iter().filter(|value| !value.is_null()).min_by(order).unwrap_or(Value::Null)
            }
            Operation::Call(function) => {
                let arguments = (0..self.operands.len()).map(operand).collect::<Result<Vec<_>>>()?;
                if arguments.iter().any(Value::is_null) { Value::Null } else { function(&arguments, environment)? }
            }
        })
    }

    pub fn owned(&self, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<Value<'static>> {
        self.evaluate(cells, environment).map(Value::into_owned)
    }

    /// An operand that was not sent matters only if no other decides.
    fn junction(&self, decided_by: bool, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<Value<'static>> {
        let mut outcome = Ok(Value::Bool(!decided_by));
        for operand in &self.operands {
            match operand.evaluate(cells, environment) {
                Ok(Value::Bool(truth)) if truth == decided_by => return Ok(Value::Bool(truth)),
                Ok(Value::Bool(_)) => {}
                Ok(_) => outcome = outcome.and(Ok(Value::Null)),
                Err(error) if error.code == NOT_SENT => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    /// The subject goes after the row's cells.
    fn with_subject(&self, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<Value<'static>> {
        let subject = self.operands[0].evaluate(cells, environment)?.into_text(self.operands[0].ty.base);
        self.operands[1].owned(&[cells, &[subject.as_deref().into()]].concat(), environment)
    }

    fn chosen(&self, cells: &[Cell<'_>], environment: &Environment<'_>) -> Result<&Node> {
        let (branches, otherwise) = self.operands.as_chunks();
        for [condition, result] in branches {
            if condition.holds(cells, environment)? {
                return Ok(result);
            }
        }
        Ok(&otherwise[0])
    }

    /// Whether it can give another value each time, even on the same row.
    pub fn is_volatile(&self) -> bool {
        let is_source = matches!(self.operation, Operation::Call(_)) && self.operands.is_empty();
        self.varies == Varies::ByRow && (is_source || self.operands.iter().any(Node::is_volatile))
    }

    pub fn bytes(&self) -> usize {
        let own = if let Operation::Constant(value) = &self.operation { value.heap_bytes() } else { 0 };
        size_of::<Node>() + own + self.operands.iter().map(Node::bytes).sum::<usize>()
    }

    /// The column that this is, apart from casts that keep its values apart.
    pub fn as_column(&self) -> Option<usize> {
        match (&self.operation, self.operands.as_slice()) {
            (Operation::Column(index), _) => Some(*index),
            (Operation::Cast(_), [padded]) if padded.ty.base == Type::Char && self.ty == Type::Text.into() => {
                padded.as_column()
            }
            _ => None,
        }
    }
}

fn compare(comparison: Comparison, a: &Value<'_>, b: &Value<'_>) -> Value<'static> {
    let holds = match comparison {
        Comparison::Same => Ordering::is_eq,
        _ if a.is_null() || b.is_null() => return Value::Null,
        Comparison::Equal => Ordering::is_eq,
        Comparison::NotEqual => Ordering::is_ne,
        Comparison::Less => Ordering::is_lt,
        Comparison::LessOrEqual => Ordering::is_le,
        Comparison::Greater => Ordering::is_gt,
        Comparison::GreaterOrEqual => Ordering::is_ge,
    };
    Value::Bool(holds(a.compare(b)))
}

fn set(members: impl Iterator<Item = Result<Value<'static>>>) -> Result<Value<'static>> {
    let mut bytes = 0;
    let mut counted = |member: Value<'static>| {
        bytes += member.heap_bytes();
        if bytes > MAX_SET_BYTES {
            Err(Error::new(Code::LIMIT_EXCEEDED, "a list has over 128 MB of values"))
        } else {
            Ok(member)
        }
    };
    let mut members = members.map(|member| member.and_then(&mut counted)).collect::<Result<Vec<_>>>()?;
    members.sort_unstable_by(Value::compare);
    Ok(Value::Set(members.into()))
}

fn contains(set: &Value<'_>, value: &Value<'_>) -> Value<'static> {
    match set {
        Value::Set(members) if members.is_empty() => Value::Bool(false),
        Value::Set(members) if !value.is_null() => match members.binary_search_by(|member| member.compare(value)) {
            Err(_) if members.last().is_some_and(Value::is_null) => Value::Null,
            found => Value::Bool(found.is_ok()),
        },
        _ => Value::Null,
    }
}
