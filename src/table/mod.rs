//! Hosted tables: their rows in memory, their values, and the expressions that work on them.

mod filter;
mod tables;

pub use filter::Filter;
pub use tables::Tables;
