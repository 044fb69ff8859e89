//! Runs statements: DDL, work on hosted tables, and the views and procedures of `SYS`.

pub mod admin;
pub mod hosted;
mod interrupt;
mod outcome;
mod session;
mod settings;
mod transaction;
pub mod verify;

pub use interrupt::{Canceller, shutting_down};
pub use outcome::{Description, Field, Notice, Outcome};
pub use session::{Login, Prepared, Services, Session};
pub use settings::Settings;
pub use transaction::Status;
