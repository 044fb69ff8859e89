//! Events as listeners get them, and their encodings.

mod event;

pub use event::{Event, Route};
