//! Text to statements.

mod clauses;
pub mod hosted;
mod name;
mod pattern;
pub mod session;

pub use clauses::{CacheMode, MappingClauses, MappingOptions, Role};
pub use name::Name;
pub use pattern::{Pattern, Patterns, TableFilter};
