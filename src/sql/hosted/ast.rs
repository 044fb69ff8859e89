//! Statements on hosted tables. They hold only what the engine can run, and travel between members.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Type, TypeName};
use crate::sql::Name;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Statement {
    Select(Select),
    Insert(Insert),
    Update(Update),
    Delete(Delete),
    CopyFrom {
        table: TableRef,
        columns: Vec<Identifier>,
        format: CopyFormat,
    },
    CopyTo {
        query: Select,
        format: CopyFormat,
    },
    Truncate(Vec<TableRef>),
    Define(Definition),
    /// `VACUUM`, `ANALYZE` and the like, which have nothing to do here.
    Maintain {
        tag: String,
        tables: Vec<TableRef>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Definition {
    CreateSchema { name: String, if_not_exists: bool, ignored: Vec<String> },
    DropSchema { names: Vec<String>, if_exists: bool, cascade: bool },
    CreateTable(CreateTable),
    AlterTable { table: TableRef, if_exists: bool, changes: Vec<TableChange> },
    DropTable { tables: Vec<TableRef>, if_exists: bool },
    CreateIndex { table: TableRef },
    DropIndex,
}

impl Definition {
    pub fn tag(&self) -> &'static str {
        match self {
            Definition::CreateSchema { .. } => "CREATE SCHEMA",
            Definition::DropSchema { .. } => "DROP SCHEMA",
            Definition::CreateTable(_) => "CREATE TABLE",
            Definition::AlterTable { .. } => "ALTER TABLE",
            Definition::DropTable { .. } => "DROP TABLE",
            Definition::CreateIndex { .. } => "CREATE INDEX",
            Definition::DropIndex => "DROP INDEX",
        }
    }
}

/// A folded name, and where it stands in the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identifier {
    pub name: String,
    pub position: usize,
}

/// A table as it was written, which may leave the schema to the search path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableRef {
    pub schema: Option<String>,
    pub name: String,
    pub position: usize,
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub table: TableRef,
    pub alias: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Select {
    pub items: Vec<Item>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub order: Vec<Order>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub for_update: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Table(Target),
    /// `generate_series(first, last [, step])`.
    Series {
        bounds: Vec<Expr>,
        alias: String,
        column: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Item {
    /// `*`, or `t.*`.
    All(Option<String>),
    One {
        expr: Expr,
        alias: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Insert {
    pub target: Target,
    pub columns: Vec<Identifier>,
    /// `OVERRIDING SYSTEM VALUE`.
    pub overriding: bool,
    pub rows: InsertRows,
    pub conflict: Conflict,
    pub returning: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum InsertRows {
    Values(Vec<Vec<Expr>>),
    Query(Box<Select>),
}

/// What an insert does where its key is taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Conflict {
    Fail,
    /// `PUT INTO`.
    Replace,
    Skip(Option<Arbiter>),
    Update {
        arbiter: Arbiter,
        assignments: Vec<Assignment>,
        filter: Option<Expr>,
    },
}

/// How `ON CONFLICT` names the key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Arbiter {
    Columns(Vec<Identifier>),
    Constraint(String),
}

pub type Assignment = (Identifier, Expr);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    pub target: Target,
    pub assignments: Vec<Assignment>,
    pub filter: Option<Expr>,
    pub returning: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delete {
    pub target: Target,
    pub filter: Option<Expr>,
    pub returning: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyFormat {
    pub csv: bool,
    pub header: Heading,
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    pub null: String,
}

/// Whether the first line of COPY's data names the columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Heading {
    Absent,
    Present,
    /// On input, the names must be those of the columns.
    Match,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTable {
    pub table: TableRef,
    pub if_not_exists: bool,
    /// The columns, and then the rest, as changes to an empty table.
    pub changes: Vec<TableChange>,
    /// `EVICTION BY LRUCOUNT n EVICTACTION DESTROY`.
    pub max_rows: Option<u64>,
    /// The disk store that `PERSISTENT` names.
    pub disk_store: Option<Name>,
    /// The placement and tuning clauses that were given.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TableChange {
    AddColumn { column: ColumnDefinition, if_not_exists: bool },
    AddKey { name: Option<String>, columns: Vec<Identifier> },
    AddCheck { name: Option<String>, sql: String },
    SetListeners(BTreeSet<Name>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub type_name: TypeName,
    pub not_null: bool,
    /// As SQL.
    pub default: Option<String>,
    /// Set for identity and serial columns.
    pub sequence: Option<Sequence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// Whether it refuses values of the user's.
    pub always: bool,
    pub start: i64,
    /// Positive.
    pub increment: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expr {
    pub kind: ExprKind,
    pub position: usize,
}

/// Whether two expressions on one table are written alike, wherever they stand.
impl PartialEq for Expr {
    fn eq(&self, other: &Expr) -> bool {
        match (&self.kind, &other.kind) {
            (ExprKind::Column { name: a, .. }, ExprKind::Column { name: b, .. }) => a == b,
            (a, b) => a == b,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExprKind {
    /// A quoted string and NULL have [`Type::Unknown`], until their use decides.
    Literal(Option<String>, Type),
    /// `$1` is 0.
    Parameter(usize),
    Column {
        table: Option<String>,
        name: String,
    },
    Default,
    Cast(Box<Expr>, TypeName),
    Signed {
        minus: bool,
        operand: Box<Expr>,
    },
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    IsNull(Box<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    /// The value, and its lower and upper bound.
    Between(Box<[Expr; 3]>),
    In(Box<Expr>, Vec<Expr>),
    /// `= ANY(ARRAY[...])`, whose members settle their type without the value.
    AnyOf(Box<Expr>, Vec<Expr>),
    /// `value = ANY(array)`, where the array may have been cast to one of `element`.
    InArray {
        operands: Box<[Expr; 2]>,
        element: Option<TypeName>,
    },
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<[Expr; 2]>,
        otherwise: Option<Box<Expr>>,
    },
    /// A function, or an operator that works as one, such as `||` and `like`. `count(*)` has no arguments.
    Call {
        name: String,
        arguments: Vec<Expr>,
        distinct: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `IS NOT DISTINCT FROM`.
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">=", "="][self as usize]
    }
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }
}
