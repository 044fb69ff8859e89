//! Runs statements: DDL, work on hosted tables, and the views and procedures of `SYS`.

pub mod admin;
mod context;
pub mod hosted;
mod outcome;
mod settings;
pub mod verify;

pub use context::{Context, Services};
pub use outcome::{Description, Field, Notice, Outcome};
pub use settings::{SERVER_VERSION, Settings};
