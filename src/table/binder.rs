//! From parsed expressions to nodes: finds columns, settles types, infers those of parameters, and
//! works out whatever is constant.

use std::collections::BTreeSet;

use super::aggregate::{self, Aggregate};
use super::cast::{self, Coercion};
use super::node::{Environment, Function, Node, Operation, Varies};
use super::value::Value;
use super::{function, json, time, typing};
use crate::error::{Code, Error, Result};
use crate::sql::hosted::{Arithmetic, Comparison, Expr, ExprKind, Type, TypeName};
use crate::sql::nearest;

/// What binding may make beyond the statement's own text: constants that are worked out, and the
/// operands that `BETWEEN` and its like repeat, which double the tree each time that they nest.
const MAX_DERIVED_BYTES: usize = 128 << 20;

/// Columns that expressions can read.
#[derive(Clone)]
pub struct Range {
    pub name: String,
    pub columns: Vec<(String, TypeName)>,
    /// Where its cells start among those that an expression is evaluated on.
    pub offset: usize,
    /// Whether its columns are found only with its name before them.
    pub qualified: bool,
    /// The numbers of its columns, in the order of their names.
    by_name: Vec<usize>,
}

impl Range {
    pub fn new(name: &str, columns: Vec<(String, TypeName)>) -> Range {
        let mut by_name = Vec::from_iter(0..columns.len());
        by_name.sort_unstable_by_key(|&column| &columns[column].0);
        Range { name: name.into(), columns, offset: 0, qualified: false, by_name }
    }

    /// The same columns under another name, with their cells from `offset` on.
    pub fn again(&self, name: &str, offset: usize, qualified: bool) -> Range {
        Range { name: name.into(), offset, qualified, ..self.clone() }
    }

    /// The cell and the type of a column.
    fn find(&self, name: &str) -> Option<(usize, TypeName)> {
        let found = self.by_name.binary_search_by_key(&name, |&column| self.columns[column].0.as_str()).ok()?;
        Some((self.offset + self.by_name[found], self.columns[self.by_name[found]].1))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Of an array, that of its elements.
    pub ty: Type,
    pub is_array: bool,
}

impl Parameter {
    fn declared(type_oid: u32) -> Parameter {
        let element = Type::from_array_oid(type_oid);
        Parameter { ty: element.unwrap_or(Type::from_oid(type_oid)), is_array: element.is_some() }
    }
}

#[derive(Default)]
pub struct Binder {
    pub ranges: Vec<Range>,
    pub parameters: Vec<Parameter>,
    /// For [`Environment::hoist`].
    pub hoisted: Vec<Node>,
    /// Set where aggregates are allowed. Each is read as the column of its number.
    pub aggregates: Option<Vec<Aggregate>>,
    /// The cells that were read outside aggregates.
    pub read: BTreeSet<usize>,
    /// Set while a table's defaults and checks are bound, which must mean the same in every session.
    pub reads_utc: bool,
    /// The last `timestamptz` that was then read as UTC for want of a zone of its own.
    pub assumed_utc: Option<String>,
    /// Inside `CASE` and `COALESCE`, what fails may never be needed.
    conditional: bool,
    derived_bytes: usize,
}

impl Binder {
    pub fn new(parameter_oids: &[u32]) -> Binder {
        Binder { parameters: parameter_oids.iter().copied().map(Parameter::declared).collect(), ..Binder::default() }
    }

    /// Binds something to show or sort by, which is text unless it says otherwise.
    pub fn output(&mut self, expr: &Expr) -> Result<Node> {
        let node = self.bind(expr)?;
        if node.ty.base == Type::Unknown { self.implicit(node, Type::Text) } else { Ok(node) }
    }

    pub fn condition(&mut self, expr: &Expr, clause: &str) -> Result<Node> {
        self.typed(expr, Type::Bool.into(), &format_args!("argument of {clause}"))
    }

    /// Binds a value that is to be stored in, or used as, `what`.
    pub fn typed(&mut self, expr: &Expr, ty: TypeName, what: &dyn std::fmt::Display) -> Result<Node> {
        let node = self.bind(expr)?;
        self.assign(node, ty, what).map_err(|error| placed(error, expr))
    }

    pub fn assign(&mut self, node: Node, ty: TypeName, what: &dyn std::fmt::Display) -> Result<Node> {
        if !Coercion::Assignment.allows(node.ty.base, ty.base) {
            let message = format!("{what} must be of type {}, not {}", ty.base, node.ty.base);
            return Err(Error::new(Code::DATATYPE_MISMATCH, message).with_hint("Rewrite or cast the expression."));
        }
        self.coerce(node, ty, Coercion::Assignment)
    }

    pub fn bind(&mut self, expr: &Expr) -> Result<Node> {
        match &expr.kind {
            ExprKind::Literal(text, ty) => literal(text.as_deref(), *ty),
            ExprKind::Parameter(index) => Ok(self.parameter(*index)),
            ExprKind::Column { table, name } => self.column(table.as_deref(), name),
            ExprKind::Default => Err(Error::new(Code::SYNTAX_ERROR, "DEFAULT is not allowed in this context")),
            ExprKind::Cast(operand, ty) => self.cast(operand, *ty),
            ExprKind::Signed { minus, operand } => self.signed(*minus, operand),
            ExprKind::Not(operand) => self.logic(Operation::Not, "NOT", std::slice::from_ref(operand)),
            ExprKind::And(operands) => self.logic(Operation::Junction { decided_by: false }, "AND", operands),
            ExprKind::Or(operands) => self.logic(Operation::Junction { decided_by: true }, "OR", operands),
            ExprKind::IsNull(operand) => self.is_null(operand),
            ExprKind::Compare(comparison, operands) => self.comparison(*comparison, operands),
            ExprKind::Arithmetic(operator, operands) => self.arithmetic(*operator, operands),
            ExprKind::Between(operands) => self.between(operands),
            ExprKind::In(value, members) => self.in_list(value, members),
            ExprKind::AnyOf(value, members) => self.any_of(value, members),
            ExprKind::InArray { operands, element } => self.in_array(operands, *element),
            ExprKind::Case { subject, branches, otherwise } => self.conditionally(|binder| {
                match subject.as_ref().map(|subject| binder.output(subject)).transpose()? {
                    Some(subject) => {
                        binder.once(subject, |binder, it| binder.case(Some(it), branches, otherwise.as_deref()))
                    }
                    None => binder.case(None, branches, otherwise.as_deref()),
                }
            }),
            ExprKind::Call { name, arguments, distinct } => self.call(name, arguments, *distinct),
        }
        .map_err(|error| placed(error, expr))
    }

    fn all(&mut self, exprs: &[Expr]) -> Result<Vec<Node>> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    fn node(&mut self, operation: Operation, operands: Vec<Node>, ty: impl Into<TypeName>) -> Result<Node> {
        let ty = ty.into();
        let is_zoned = |ty: TypeName| ty.base == Type::Timestamptz;
        let depends_on_zone = is_zoned(ty) || operands.iter().any(|operand| is_zoned(operand.ty));
        let least = if depends_on_zone { Varies::ByExecution } else { Varies::Never };
        let varies = operands.iter().map(|operand| operand.varies).fold(least, Varies::max);
        let node = Node { operation, operands, ty, varies };
        match (varies == Varies::Never).then(|| node.owned(&[], &Environment::default())) {
            Some(Ok(value)) => self.spend(value.heap_bytes()).map(|()| Node::constant(value, ty)),
            Some(Err(error)) if !self.conditional => Err(error),
            _ => Ok(node),
        }
    }

    fn hoist(&mut self, node: Node) -> Node {
        if node.varies != Varies::ByExecution || node.operands.is_empty() || self.conditional {
            return node;
        }
        let hoisted = Node::leaf(Operation::Hoisted(self.hoisted.len()), node.ty, node.varies);
        self.hoisted.push(node);
        hoisted
    }

    fn repeat(&mut self, node: &Node) -> Result<Node> {
        self.spend(node.bytes()).map(|()| node.clone())
    }

    /// Binds something that repeats `subject`, such that a `random()` in it is still drawn only once.
    fn once(&mut self, subject: Node, bind: impl FnOnce(&mut Binder, Node) -> Result<Node>) -> Result<Node> {
        if !subject.is_volatile() {
            return bind(self, subject);
        }
        let body = bind(self, Node::leaf(Operation::Subject, subject.ty, Varies::ByRow))?;
        let ty = body.ty;
        self.node(Operation::With, vec![subject, body], ty)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.derived_bytes += bytes;
        if self.derived_bytes > MAX_DERIVED_BYTES {
            return Err(Error::new(Code::TOO_COMPLEX, "the statement's expressions take too much memory"));
        }
        Ok(())
    }

    fn conditionally(&mut self, bind: impl FnOnce(&mut Binder) -> Result<Node>) -> Result<Node> {
        let outer = std::mem::replace(&mut self.conditional, true);
        let node = bind(self);
        self.conditional = outer;
        node
    }

    fn parameter(&mut self, index: usize) -> Node {
        if self.parameters.len() <= index {
            self.parameters.resize(index + 1, Parameter::declared(0));
        }
        let Parameter { ty, is_array } = self.parameters[index];
        Node::leaf(Operation::Parameter(index), if is_array { Type::Other } else { ty }, Varies::ByExecution)
    }

    pub fn range(&self, table: &str) -> Result<&Range> {
        let missing = || Error::new(Code::UNDEFINED_TABLE, format!("missing FROM-clause entry for table \"{table}\""));
        self.ranges.iter().find(|range| range.name == table).ok_or_else(missing)
    }

    fn column(&mut self, table: Option<&str>, name: &str) -> Result<Node> {
        let ranges: Vec<&Range> = match table {
            Some(table) => vec![self.range(table)?],
            None => self.ranges.iter().filter(|range| !range.qualified).collect(),
        };
        let mut found = ranges.iter().filter_map(|range| range.find(name));
        let (index, ty) = match (found.next(), found.next()) {
            (Some(column), None) => column,
            (None, _) => {
                return Err(no_column(name, ranges.iter().flat_map(|range| &range.columns).map(|it| it.0.as_str())));
            }
            _ => {
                return Err(Error::new(Code::from_text("42702"), format!("column reference \"{name}\" is ambiguous"))
                    .with_hint("Put the table's name, or EXCLUDED, before it."));
            }
        };
        self.read.insert(index);
        Ok(Node::column(index, ty))
    }

    fn implicit(&mut self, node: Node, ty: Type) -> Result<Node> {
        self.coerce(node, ty.into(), Coercion::Implicit)
    }

    fn coerce(&mut self, mut node: Node, ty: TypeName, coercion: Coercion) -> Result<Node> {
        match (&node.operation, node.ty.base) {
            (&Operation::Parameter(index), Type::Unknown) => {
                let parameter = &mut self.parameters[index];
                parameter.ty = if parameter.ty == Type::Unknown { ty.base } else { parameter.ty };
                node = self.parameter(index);
            }
            // A malformed literal is an error even where it would never be evaluated.
            (Operation::Constant(Value::Text(text)), Type::Unknown) => match Value::parse(text, ty.base, None)? {
                _ if ty.base == Type::Timestamptz && !self.reads_utc => {}
                value => {
                    if ty.base == Type::Timestamptz && time::lacks_zone(text) {
                        self.assumed_utc = Some(text.to_string());
                    }
                    node = Node::constant(value.into_owned(), ty.base);
                }
            },
            _ => {}
        }
        if !coercion.allows(node.ty.base, ty.base) {
            return Err(Error::new(Code::CANNOT_CAST, format!("cannot cast type {} to {}", node.ty.base, ty.base)));
        }
        // What an operation does depends on its type, so only a plain value can just take another.
        if node.ty == ty || node.operands.is_empty() && cast::is_free(node.ty, ty) {
            return Ok(Node { ty, ..node });
        }
        self.node(Operation::Cast(coercion), vec![node], ty)
    }

    /// A value of type `ty` in the form in which it compares.
    pub fn comparable(&mut self, node: Node, ty: Type) -> Result<Node> {
        let node = self.implicit(node, ty)?;
        let normalize: Function = match ty {
            Type::Char => return self.implicit(node, Type::Text),
            Type::Name => |text, _| Ok(function::lower(text[0].as_str()).into()),
            Type::Jsonb => |jsonb, _| Ok(json::comparable(jsonb[0].as_str()).into()),
            _ => return Ok(node),
        };
        self.node(Operation::Call(normalize), vec![node], Type::Text)
    }

    fn cast(&mut self, operand: &Expr, ty: TypeName) -> Result<Node> {
        let node = self.bind(operand)?;
        self.coerce(node, ty, Coercion::Explicit)
    }

    fn signed(&mut self, minus: bool, operand: &Expr) -> Result<Node> {
        let node = self.bind(operand)?;
        match (minus, node.ty.base) {
            (true, ty) if ty.is_number() => self.node(Operation::Negate, vec![node], ty),
            (true, Type::Interval) => {
                let operands = vec![node, Node::constant(Value::Float(-1.0), Type::Float8)];
                self.node(Operation::Arithmetic(Arithmetic::Multiply), operands, Type::Interval)
            }
            (true, Type::Unknown) => Err(Error::new(Code::from_text("42725"), "operator is not unique: - unknown")),
            (false, ty) if ty.is_number() => self.implicit(node, ty),
            (false, Type::Unknown) => self.implicit(node, Type::Float8),
            (_, ty) => {
                let sign = if minus { '-' } else { '+' };
                Err(Error::new(Code::UNDEFINED_FUNCTION, format!("operator does not exist: {sign} {ty}")))
            }
        }
    }

    fn logic(&mut self, operation: Operation, word: &str, operands: &[Expr]) -> Result<Node> {
        let operands = operands.iter().map(|operand| self.condition(operand, word)).collect::<Result<_>>()?;
        self.node(operation, operands, Type::Bool)
    }

    fn is_null(&mut self, operand: &Expr) -> Result<Node> {
        let operand = self.bind(operand)?;
        self.node(Operation::IsNull, vec![operand], Type::Bool)
    }

    fn comparison(&mut self, comparison: Comparison, [left, right]: &[Expr; 2]) -> Result<Node> {
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        self.compare(comparison, left, right)
    }

    fn compare(&mut self, comparison: Comparison, left: Node, right: Node) -> Result<Node> {
        let ty = typing::compared(comparison, left.ty.base, right.ty.base)?;
        let (left, right) = (self.comparable(left, ty)?, self.comparable(right, ty)?);
        let right = if left.varies == Varies::ByRow { self.hoist(right) } else { right };
        self.node(Operation::Compare(comparison), vec![left, right], Type::Bool)
    }

    fn arithmetic(&mut self, operator: Arithmetic, [left, right]: &[Expr; 2]) -> Result<Node> {
        let (mut left, mut right) = (self.bind(left)?, self.bind(right)?);
        let commutes = matches!(operator, Arithmetic::Add | Arithmetic::Multiply);
        let works = |a: &Node, b: &Node| typing::calculated(operator, a.ty.base, b.ty.base).is_ok();
        if commutes && !works(&left, &right) && works(&right, &left) {
            std::mem::swap(&mut left, &mut right);
        }
        let [left_type, right_type, ty] = typing::calculated(operator, left.ty.base, right.ty.base)?;
        let operands = vec![self.implicit(left, left_type)?, self.implicit(right, right_type)?];
        self.node(Operation::Arithmetic(operator), operands, ty)
    }

    fn between(&mut self, [value, low, high]: &[Expr; 3]) -> Result<Node> {
        let (value, low, high) = (self.bind(value)?, self.bind(low)?, self.bind(high)?);
        let again = self.repeat(&value)?;
        let above = self.compare(Comparison::GreaterOrEqual, value, low)?;
        let below = self.compare(Comparison::LessOrEqual, again, high)?;
        self.node(Operation::Junction { decided_by: false }, vec![above, below], Type::Bool)
    }

    /// As in PostgreSQL, two or more members that read no column take one type with the value, so a
    /// `real` is `IN (0.1, 0.2)` though it does not equal `0.1`. Any other member is compared by itself.
    fn in_list(&mut self, value: &Expr, members: &[Expr]) -> Result<Node> {
        let (value, members) = (self.bind(value)?, self.all(members)?);
        let (fixed, mut single): (Vec<_>, _) = members.into_iter().partition(|member| member.varies < Varies::ByRow);
        let mut tests = Vec::new();
        match typing::common("IN", [&value].into_iter().chain(&fixed).map(|node| node.ty.base)) {
            Ok(element) if fixed.len() > 1 => {
                let value = self.repeat(&value)?;
                tests.push(self.among(value, fixed, element)?);
            }
            _ => single.extend(fixed),
        }
        for member in single {
            let value = self.repeat(&value)?;
            tests.push(self.compare(Comparison::Equal, value, member)?);
        }
        match <[Node; 1]>::try_from(tests) {
            Ok([only]) => Ok(only),
            Err(tests) => self.node(Operation::Junction { decided_by: true }, tests, Type::Bool),
        }
    }

    fn any_of(&mut self, value: &Expr, members: &[Expr]) -> Result<Node> {
        let (value, members) = (self.bind(value)?, self.all(members)?);
        let types = members.iter().map(|member| member.ty.base);
        let element = if members.is_empty() { value.ty.base } else { typing::common("ARRAY", types)? };
        self.among(value, members, element)
    }

    fn among(&mut self, value: Node, members: Vec<Node>, element: Type) -> Result<Node> {
        let ty = typing::compared(Comparison::Equal, value.ty.base, element)?;
        let convert = |member| self.implicit(member, element).and_then(|member| self.comparable(member, ty));
        let members = members.into_iter().map(convert).collect::<Result<_>>()?;
        let set = self.node(Operation::List, members, Type::Other)?;
        self.contains(value, ty, set)
    }

    fn in_array(&mut self, [value, array]: &[Expr; 2], cast: Option<TypeName>) -> Result<Node> {
        let (value, array, element) = (self.bind(value)?, self.bind(array)?, cast.map(|ty| ty.base));
        let like_value = typing::compared(Comparison::Equal, value.ty.base, Type::Unknown)?;
        let element = match (&array.operation, array.ty.base) {
            (&Operation::Parameter(index), Type::Unknown) => {
                self.parameters[index] = Parameter { ty: element.unwrap_or(like_value), is_array: true };
                self.parameters[index].ty
            }
            (&Operation::Parameter(index), _) if self.parameters[index].is_array => {
                element.unwrap_or(self.parameters[index].ty)
            }
            (_, ty) if ty == Type::Unknown || ty.is_string() && element.is_some() => element.unwrap_or(like_value),
            _ => return Err(Error::new(Code::WRONG_OBJECT_TYPE, "ANY and ALL need an array on their right")),
        };
        let ty = typing::compared(Comparison::Equal, value.ty.base, element)?;
        let each = self.coerce(Node::column(0, Type::Text), cast.unwrap_or(element.into()), Coercion::Explicit)?;
        // The element is no column of the row, so it does not make the set vary with it.
        let each = Node { varies: Varies::ByExecution, ..self.comparable(each, ty)? };
        let set = self.node(Operation::Array, vec![array, each], Type::Other)?;
        self.contains(value, ty, set)
    }

    fn contains(&mut self, value: Node, ty: Type, set: Node) -> Result<Node> {
        let operands = vec![self.comparable(value, ty)?, self.hoist(set)];
        self.node(Operation::In, operands, Type::Bool)
    }

    fn case(&mut self, subject: Option<Node>, branches: &[[Expr; 2]], otherwise: Option<&Expr>) -> Result<Node> {
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for [condition, result] in branches {
            conditions.push(match &subject {
                Some(subject) => {
                    let (subject, candidate) = (self.repeat(subject)?, self.bind(condition)?);
                    self.compare(Comparison::Equal, subject, candidate)?
                }
                None => self.condition(condition, "CASE/WHEN")?,
            });
            results.push(self.bind(result)?);
        }
        let otherwise = otherwise.map_or_else(|| literal(None, Type::Unknown), |otherwise| self.bind(otherwise))?;
        let ty = typing::common("CASE", [&otherwise].into_iter().chain(&results).map(|result| result.ty.base))?;
        let mut operands = Vec::new();
        for (condition, result) in conditions.into_iter().zip(results) {
            operands.extend([condition, self.implicit(result, ty)?]);
        }
        operands.push(self.implicit(otherwise, ty)?);
        self.node(Operation::Case, operands, ty)
    }

    fn call(&mut self, name: &str, arguments: &[Expr], distinct: bool) -> Result<Node> {
        match (name, arguments, aggregate::Kind::named(name)) {
            (_, [] | [_], Some(kind)) => self.aggregate(name, kind, arguments.first(), distinct),
            _ if distinct => Err(Error::new(Code::WRONG_OBJECT_TYPE, format!("{name} is not an aggregate function"))),
            ("coalesce", [_, ..], _) => {
                self.conditionally(|binder| binder.choice(Operation::Coalesce, name, arguments))
            }
            ("greatest", [_, ..], _) => self.choice(Operation::Extreme { greatest: true }, name, arguments),
            ("least", [_, ..], _) => self.choice(Operation::Extreme { greatest: false }, name, arguments),
            ("nullif", [value, unwanted], _) => self.null_if(value, unwanted),
            _ => self.function(name, arguments),
        }
    }

    fn choice(&mut self, operation: Operation, name: &str, arguments: &[Expr]) -> Result<Node> {
        let operands = self.all(arguments)?;
        let ty = typing::common(&name.to_uppercase(), operands.iter().map(|operand| operand.ty.base))?;
        if !matches!(operation, Operation::Coalesce) {
            typing::compared(Comparison::Less, ty, ty)?;
        }
        let operands = operands.into_iter().map(|operand| self.implicit(operand, ty)).collect::<Result<_>>()?;
        self.node(operation, operands, ty)
    }

    fn null_if(&mut self, value: &Expr, unwanted: &Expr) -> Result<Node> {
        let (value, unwanted) = (self.bind(value)?, self.bind(unwanted)?);
        let (own, compared) = (value.ty.base, typing::compared(Comparison::Equal, value.ty.base, unwanted.ty.base)?);
        // These have operators of their own with wider types, so they are not converted.
        let stays = own.is_integer() && compared.is_integer() || own == Type::Float4 || own.is_instant();
        let value = self.implicit(value, if stays { own } else { compared })?;
        self.once(value, |binder, value| {
            let (again, ty) = (binder.repeat(&value)?, value.ty);
            let is_unwanted = binder.compare(Comparison::Equal, again, unwanted)?;
            binder.node(Operation::Case, vec![is_unwanted, Node::constant(Value::Null, ty), value], ty)
        })
    }

    fn function(&mut self, name: &str, arguments: &[Expr]) -> Result<Node> {
        let arguments = self.all(arguments)?;
        let given: Vec<Type> = arguments.iter().map(|argument| argument.ty.base).collect();
        let joins_text = name == "||" && given.iter().any(|ty| ty.is_string() || *ty == Type::Unknown);
        let as_text = || function::find(name, &[Type::Text; 2]).filter(|_| joins_text);
        let signature = function::find(name, &given).or_else(as_text).ok_or_else(|| function::missing(name, &given))?;
        if arguments.is_empty() {
            return Ok(Node::leaf(Operation::Call(signature.function), signature.gives, signature.varies));
        }
        let pairs = arguments.into_iter().zip(signature.takes);
        let operands = pairs.map(|(node, ty)| self.coerce(node, (*ty).into(), Coercion::Assignment));
        let operands = operands.collect::<Result<_>>()?;
        self.node(Operation::Call(signature.function), operands, signature.gives)
    }

    fn aggregate(
        &mut self,
        name: &str,
        kind: aggregate::Kind,
        argument: Option<&Expr>,
        distinct: bool,
    ) -> Result<Node> {
        let Some(mut aggregates) = self.aggregates.take() else {
            return Err(Error::new(Code::GROUPING_ERROR, "aggregate functions are not allowed here"));
        };
        let outside = std::mem::take(&mut self.read);
        let argument = argument.map_or_else(|| literal(Some("t"), Type::Bool), |argument| self.output(argument))?;
        self.read = outside;
        let given = argument.ty.base;
        let missing = || Error::new(Code::UNDEFINED_FUNCTION, format!("function {name}({given}) does not exist"));
        let ty = kind.gives(given).ok_or_else(missing)?;
        let argument = match kind {
            aggregate::Kind::Count if distinct => {
                self.comparable(argument, typing::compared(Comparison::Equal, given, given)?)?
            }
            aggregate::Kind::Count => argument,
            _ => self.implicit(argument, ty)?,
        };
        let node = Node::column(aggregates.len(), ty);
        aggregates.push(Aggregate { kind, argument, distinct, ty });
        self.aggregates = Some(aggregates);
        Ok(node)
    }
}

fn literal(text: Option<&str>, ty: Type) -> Result<Node> {
    Ok(Node::constant(text.map_or(Ok(Value::Null), |text| Value::parse(text, ty, None))?.into_owned(), ty))
}

fn placed(error: Error, expr: &Expr) -> Error {
    if error.position.is_some() { error } else { error.at(expr.position) }
}

pub fn no_column<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = Error::new(Code::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"));
    match nearest(name, known) {
        Some(column) => error.with_hint(format!("Perhaps you meant the column \"{column}\".")),
        None => error,
    }
}
