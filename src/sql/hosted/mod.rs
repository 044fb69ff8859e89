//! The grammar of hosted tables: a small part of PostgreSQL's, with GemFire XD's clauses.
//!
//! It reads only what the engine can run, so that no clause is ever parsed and then overlooked.

mod ast;
mod types;

pub use ast::*;
use sqlparser::parser::Parser;
pub use types::{Type, TypeName};

use crate::error::Result;

/// Reads one statement, up to its `;`.
pub fn parse(_reader: &mut Parser<'_>) -> Result<Statement> {
    todo!()
}

pub fn parse_expr(_reader: &mut Parser<'_>) -> Result<Expr> {
    todo!()
}
