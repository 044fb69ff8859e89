//! Hosted tables: their rows in memory, their values, and the expressions that work on them.

mod tables;

pub use tables::Tables;
