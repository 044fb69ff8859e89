//! Runs statements: DDL, work on hosted tables, and the views and procedures of `SYS`.

pub mod admin;
pub mod hosted;
mod outcome;
pub mod verify;

pub use outcome::{Description, Field, Notice, Outcome};
